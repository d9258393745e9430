replicas: 2

# ../outrigger/values.yaml describes all that can go here.
outrigger:
  image:
    repository: registry.example.com/outrigger
  kafkaSecret: outrigger-kafka
  config: |
    brokers = ["kafka.example.com:9093"]
    log-format = "json"
    only-named = true

    [kafka-property]
    "security.protocol" = "sasl_ssl"
    "sasl.mechanism" = "SCRAM-SHA-512"
    "sasl.username" = "billing"
    # Without this line, the image's public CAs are trusted.
    "ssl.ca.location" = "/run/secrets/kafka/ca.pem"

    [kafka-secret]
    "sasl.password" = "/run/secrets/kafka/password"

    [subscriptions.billing]
    group = "billing"
    topics = ["orders"]
    ordering = "key"
    # After this many failures a record is parked: its key waits for an operator, in order, and other keys go on.
    max-attempts = 5
