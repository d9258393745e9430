# A headless Service, `outrigger`, through which one command reaches all sidecars of the group. The key `token` of the
# Secret `outrigger-token` guards them, and the pod's first container gets it too. List it after ../sidecar.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [service.yaml]
patches:
  - path: guard.yaml
    target: { kind: Deployment, labelSelector: outrigger=sidecar }
replacements:
  - source: { kind: Deployment, fieldPath: spec.selector.matchLabels }
    targets:
      - select: { kind: Service, name: outrigger }
        fieldPaths: [spec.selector]
        options: { create: true }
  - source: { kind: Service, name: outrigger, fieldPath: metadata.annotations.token-secret }
    targets:
      - select: { kind: Deployment, labelSelector: outrigger=sidecar }
        fieldPaths: ["spec.template.spec.containers.0.env.[name=OUTRIGGER_AUTH_TOKEN].valueFrom.secretKeyRef.name"]
        options: { create: true }
  - source: { kind: Service, name: outrigger, fieldPath: metadata.annotations.token-key }
    targets:
      - select: { kind: Deployment, labelSelector: outrigger=sidecar }
        fieldPaths: ["spec.template.spec.containers.0.env.[name=OUTRIGGER_AUTH_TOKEN].valueFrom.secretKeyRef.key"]
        options: { create: true }
