# A ConfigMap for Grafana's dashboard loader. A cluster needs it only once.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: outrigger-dashboard
    files: [outrigger.json]
    options:
      labels: { grafana_dashboard: "1" }
      disableNameSuffixHash: true
