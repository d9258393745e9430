apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  # - scaled-object.yaml
components:
  - ../sidecar
  # - ../operators
  # - ../pod-monitor
  # - ../alerts
  # - ../dashboard
images:
  - { name: outrigger, newName: registry.example.com/outrigger, newTag: 0.1.0 }
configMapGenerator:
  - name: outrigger
    files: [outrigger.toml]
