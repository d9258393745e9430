apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: outrigger
          env:
            - { name: OUTRIGGER_LISTEN, value: "0.0.0.0:9470" }
            - { name: OUTRIGGER_AUTH_TOKEN_FILE, value: /run/secrets/outrigger/token }
          ports:
            - { name: outrigger-grpc, containerPort: 9470 }
          volumeMounts:
            - { name: outrigger-token, mountPath: /run/secrets/outrigger, readOnly: true }
      volumes:
        - name: outrigger-token
          secret: { secretName: outrigger-token }
