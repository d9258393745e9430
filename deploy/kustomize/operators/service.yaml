apiVersion: v1
kind: Service
metadata:
  name: outrigger
  annotations: { token-secret: outrigger-token, token-key: token }
spec:
  # The name then has an address for each pod.
  clusterIP: None
  # A pod whose service is not ready may still have partitions.
  publishNotReadyAddresses: true
  ports:
    - { name: grpc, port: 9470, appProtocol: grpc }
