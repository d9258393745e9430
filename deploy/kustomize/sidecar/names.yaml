# With `namePrefix`, a ScaledObject must follow its Deployment's new name.
nameReference:
  - kind: Deployment
    fieldSpecs:
      - { kind: ScaledObject, path: spec/scaleTargetRef/name }
