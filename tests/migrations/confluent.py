"""A service on confluent-kafka. Takes BROKERS GROUP TOPIC [ASSIGNOR], and prints each record's partition and offset."""

import signal
import sys
import threading

from confluent_kafka import Consumer

brokers, group, topic, *assignor = sys.argv[1:]
config = {
    "bootstrap.servers": brokers,
    "group.id": group,
    "auto.offset.reset": "earliest",
    "heartbeat.interval.ms": 200,
    "auto.commit.interval.ms": 500,
}
if assignor:
    config["partition.assignment.strategy"] = assignor[0]

stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
consumer = Consumer(config)
consumer.subscribe([topic])
while not stopping.is_set():
    message = consumer.poll(0.1)
    if message is None:
        continue
    if message.error():
        print(message.error(), file=sys.stderr)
    else:
        print(message.partition(), message.offset(), flush=True)
consumer.close()
