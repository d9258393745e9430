# Turns everything on: helm template billing deploy/helm/example --values deploy/helm/example/all-options.yaml
outrigger:
  operators: { enabled: true, tokenSecret: outrigger-token }
  podMonitor: { enabled: true }
  alerts: { enabled: true }
  dashboard: { enabled: true }
  autoscaling:
    enabled: true
    deployment: billing
    group: billing
    prometheusUrl: http://prometheus.monitoring:9090
