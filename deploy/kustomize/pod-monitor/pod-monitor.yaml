apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: outrigger
spec:
  selector: {}
  podMetricsEndpoints:
    - port: outrigger-http
