apiVersion: v2
name: outrigger
description: Templates that add the Outrigger sidecar to your own Deployment
type: library
version: 0.1.0
appVersion: 0.1.0
# The first version that has native sidecars on by default.
kubeVersion: ">=1.29.0-0"
