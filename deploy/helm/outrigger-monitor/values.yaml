# It grows with the number of partitions that the groups read.
resources:
  requests: { cpu: 50m, memory: 128Mi }
  limits: { memory: 512Mi }

# The name of a Secret. Each of its keys becomes a file in /run/secrets/webhook, for `webhook-file`,
# `webhook-headers-file` and `webhook-template`.
webhookSecret: ""
# With a webhook, the monitor notes on a volume what it has posted, so that a restart loses no recovery.
state:
  # Default: the cluster's own.
  storageClassName: ""
  size: 1Gi

# Of the values in ../outrigger/values.yaml, it takes these, and `args`, `env` and `ipv6`.
outrigger:
  image:
    repository: ""
  # Required: the monitor's TOML file, with the brokers.
  config: ""
  kafkaSecret: ""
  podMonitor:
    enabled: false
  alerts:
    enabled: false
  dashboard:
    enabled: false
