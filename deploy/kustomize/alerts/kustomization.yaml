# The rules cover every sidecar and monitor that Prometheus scrapes, so a cluster needs them only once.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [rules.yaml]
