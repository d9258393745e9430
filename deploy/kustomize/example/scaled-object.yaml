# docs/guides/autoscaling.md says what to change here.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: billing
spec:
  scaleTargetRef:
    name: billing
  minReplicaCount: 0
  maxReplicaCount: 100
  cooldownPeriod: 300
  fallback: { failureThreshold: 3, replicas: 1, behavior: currentReplicasIfHigher }
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        ignoreNullValues: "false"
        threshold: "1000"
        query: |-
          clamp_max(
            max(outrigger_monitor_ready_records{cluster="local", consumer_group="billing"}),
            scalar(max(outrigger_monitor_partitions{cluster="local", consumer_group="billing"})) * 1000
          )
