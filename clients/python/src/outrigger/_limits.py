"""What the sidecar takes in one request, as the proto files state it."""

MAX_TOPICS = 1000
MAX_SETTLEMENTS = 10_000
MAX_OFFSETS = 200_000
MAX_RECORDS = 10_000
MAX_HEADERS = 100_000
MAX_PARTITIONS = 10_000
MAX_NAME_BYTES = 255
# A request may have 4 MiB. This leaves room for the rest of an ack.
MAX_OUTPUT_BYTES = (4 << 20) - 1024
