# A service with Outrigger as a native sidecar, for Kubernetes 1.29 or later. docs/guides/deploy.md says what to replace, and
# how to make the Secret, which is not here so that applying this file cannot overwrite it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: billing-outrigger
data:
  outrigger.toml: |
    brokers = ["kafka.example.com:9093"]
    memory-budget = "64MiB"
    log-format = "json"
    only-named = true

    [kafka-property]
    "security.protocol" = "sasl_ssl"
    "sasl.mechanism" = "SCRAM-SHA-512"
    "sasl.username" = "billing"
    # Without this line, the image's public CAs are trusted.
    "ssl.ca.location" = "/run/secrets/kafka/ca.pem"

    [subscriptions.billing]
    group = "billing"
    topics = ["orders"]
    ordering = "key"
    # After this many failures a record is parked: its key waits for an operator, in order, and other keys go on.
    max-attempts = 5
    # A dead letter lets later records of its key go first. Turn this on only if that does no harm.
    # dead-letter-topic = "orders.dead"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: billing
  template:
    metadata:
      labels:
        app.kubernetes.io/name: billing
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9471"
    spec:
      # The sidecar is stopped after the service, in what is left of this. Each waits up to 60 s for running work, and
      # needs under 80 s at worst.
      terminationGracePeriodSeconds: 180
      initContainers:
        - name: outrigger
          image: registry.example.com/outrigger:0.1.0
          # This makes it a sidecar: it starts before the service, and stops after it.
          restartPolicy: Always
          args:
            - serve
            - --config=/etc/outrigger/outrigger.toml
            - --kafka-secret=sasl.password=/run/secrets/kafka/password
          env:
            # Probes and scrapers come to the pod's IP. gRPC stays on 127.0.0.1:9470, which only this pod reaches.
            - name: OUTRIGGER_HTTP_LISTEN
              value: 0.0.0.0:9471
          ports:
            - name: outrigger-http
              containerPort: 9471
          # No probe depends on Kafka, so an outage there neither restarts the pod nor takes it out of its Services.
          startupProbe:
            httpGet: { path: /healthz, port: outrigger-http }
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: outrigger-http }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: outrigger-http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            # Raise it with memory-budget. There is none for CPU, since throttling would delay every record.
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
            # No subPath: a file mounted by one is not replaced when the Secret changes.
            - { name: kafka-secret, mountPath: /run/secrets/kafka, readOnly: true }
      containers:
        # Put your service here. This stand-in prints each record to its log, and acks it.
        - name: billing
          image: registry.example.com/outrigger:0.1.0
          args: [consume, --subscription=billing]
          env:
            - name: OUTRIGGER_ADDRESS
              value: 127.0.0.1:9470
            # The examples pass this to their library's serve_health.
            - name: HEALTH_ADDRESS
              value: ":8081"
          # Turn this on for your service; the stand-in does not answer it. It restarts a service whose handler was
          # cancelled a minute ago and has not ended, and does not depend on the sidecar or on Kafka.
          # livenessProbe:
          #   httpGet: { path: /, port: 8081 }
          #   periodSeconds: 10
          #   timeoutSeconds: 5
          #   failureThreshold: 6
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 128Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
      volumes:
        - name: outrigger-config
          configMap: { name: billing-outrigger }
        - name: kafka-secret
          secret: { secretName: billing-kafka }
