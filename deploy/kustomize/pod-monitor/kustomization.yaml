# Has the Prometheus Operator scrape the sidecars.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [pod-monitor.yaml]
replacements:
  - source: { kind: Deployment, fieldPath: spec.selector }
    targets:
      - select: { kind: PodMonitor, name: outrigger }
        fieldPaths: [spec.selector]
