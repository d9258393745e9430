# In your own chart's values, these go under `outrigger:`.

image:
  # Required, since no image is published.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""

# Required: the sidecar's TOML file, with the brokers and the subscriptions.
config: ""

# The name of a Secret. Each of its keys becomes a file in /run/secrets/kafka.
kafkaSecret: ""
# More arguments for `outrigger serve`, such as --kafka-secret=sasl.password=/run/secrets/kafka/password.
args: []
# More environment variables for the sidecar.
env: []

# The memory for records. The container's request and limit follow from it, and from the number of subscriptions.
memoryBudgetMiB: 64
subscriptions: 1
# There is no limit on CPU, since throttling would delay every record.
cpuRequest: 100m

# How long your service, and then the sidecar, wait for running work when the pod stops. The grace period follows from it.
drainSeconds: 60

# Gives the pod's name to --pod-id, so that a sidecar that crashes has its partitions back in seconds. It needs Kafka 2.4.
# Turn it off if you set --instance-id.
podId: true

# For a cluster whose pods have only IPv6 addresses.
ipv6: false

# A headless Service, RELEASE-outrigger, through which one command reaches all sidecars of the group.
operators:
  enabled: false
  # Required with it: the name of a Secret whose key `token` guards the sidecars. Your service gets it too.
  tokenSecret: ""

# These two need the Prometheus Operator. Your Prometheus may select them by their labels.
podMonitor:
  enabled: false
  labels: {}
# The rules cover every sidecar and monitor that Prometheus scrapes, so turn them on in one release only.
alerts:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard loader. It too is needed only once.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# A ScaledObject. It needs KEDA 2.17, and a Prometheus that scrapes `outrigger monitor`.
autoscaling:
  enabled: false
  # These three are required with it.
  deployment: ""
  group: ""
  prometheusUrl: ""
  # The monitor's name for the Kafka cluster.
  cluster: local
  # One replica is added for each this many records that are ready to be worked on.
  recordsPerReplica: 1000
  minReplicas: 0
  # There are never more replicas than partitions either.
  maxReplicas: 100
  # How long there must be no work before the last replica goes.
  cooldownSeconds: 300
