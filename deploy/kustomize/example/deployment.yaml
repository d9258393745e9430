apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
  labels:
    outrigger: sidecar
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: billing
  template:
    metadata:
      labels:
        app.kubernetes.io/name: billing
    spec:
      containers:
        # Put your service here. This stand-in prints each record to its log, and acks it.
        - name: service
          image: outrigger
          args: [consume, --subscription=billing]
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
