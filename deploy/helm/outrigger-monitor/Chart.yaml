apiVersion: v2
name: outrigger-monitor
description: Judges the lag of every consumer group, and serves Burrow's API and the metrics for autoscaling
version: 0.1.0
appVersion: 0.1.0
dependencies:
  - name: outrigger
    version: 0.1.0
    repository: file://../outrigger
