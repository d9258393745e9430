apiVersion: v2
name: example
description: A service that has Outrigger as its sidecar
version: 0.1.0
dependencies:
  - name: outrigger
    version: 0.1.0
    repository: file://../outrigger
