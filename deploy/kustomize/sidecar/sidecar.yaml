apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      # Twice the sum of the shutdown timeout and 30 s, since your service stops first and then the sidecar.
      terminationGracePeriodSeconds: 180
      initContainers:
        - name: outrigger
          image: outrigger
          # This makes it a sidecar: it starts before your service, and stops after it.
          restartPolicy: Always
          args: [serve]
          env:
            - { name: OUTRIGGER_CONFIG, value: /etc/outrigger/outrigger.toml }
            - { name: OUTRIGGER_HTTP_LISTEN, value: "0.0.0.0:9471" }
            - { name: OUTRIGGER_MEMORY_BUDGET, value: 64MiB }
            - { name: OUTRIGGER_SHUTDOWN_TIMEOUT, value: 60s }
            - name: OUTRIGGER_POD_ID
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
          ports:
            - { name: outrigger-http, containerPort: 9471 }
          startupProbe:
            httpGet: { path: /healthz, port: 9471 }
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: 9471 }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: 9471 }
            periodSeconds: 5
            timeoutSeconds: 5
          # The request is the memory budget and 64 MiB, and the limit is twice the request.
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 256Mi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: outrigger-config, mountPath: /etc/outrigger, readOnly: true }
            - { name: outrigger-kafka, mountPath: /run/secrets/kafka, readOnly: true }
      volumes:
        - name: outrigger-config
          configMap: { name: outrigger }
        - name: outrigger-kafka
          secret: { secretName: outrigger-kafka, optional: true }
