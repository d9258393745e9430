# Adds the sidecar to the Deployment that has the label `outrigger: sidecar`. Your kustomization names the image
# `outrigger`, and makes the ConfigMap `outrigger` with the file outrigger.toml. ../example shows how.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: sidecar.yaml
    target: { kind: Deployment, labelSelector: outrigger=sidecar }
configurations: [names.yaml]
