"""An application that wants each Avro order as a dict. `bench/run.rs` describes the arguments and what is printed.

The setting `via` says how it gets them: from the sidecar with `json` or `orjson`, or from the brokers with
`deserializer` or `fastavro`. Those two need `registry`, and pass any other setting to librdkafka.
"""

import io
import json
import queue
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

import fastavro
import grpc
import orjson
from confluent_kafka import Consumer
from confluent_kafka.schema_registry import SchemaRegistryClient, prefix_schema_id_deserializer
from confluent_kafka.schema_registry.avro import AvroDeserializer
from outrigger.v1 import consumer_pb2 as pb
from outrigger.v1.consumer_pb2_grpc import ConsumerServiceStub

Decode = Callable[[bytes], Any]

FIELDS = 20


class Tally:
    """Checks that every order comes whole, once and in order, adds them up, and keeps the time."""

    def __init__(self, lanes: int, records: int) -> None:
        self.expected = [0] * lanes
        self.remaining = records
        self.started: float | None = None
        self.total_cents = 0

    def take(self, values: list[bytes], decode: Decode) -> None:
        if self.started is None:
            # Before the clock starts, since a peer's first record fetches its schema.
            decode(values[0])
            self.started = time.monotonic()
            print("first", flush=True)
        for value in values:
            order = decode(value)
            lane = order["lane"]
            if order["sequence"] != self.expected[lane] or len(order) != FIELDS:
                sys.exit(f"lane {lane} gave {order} when its record {self.expected[lane]} was due")
            self.expected[lane] += 1
            self.total_cents += order["total_cents"]
        self.remaining -= len(values)
        if self.remaining == 0:
            figures = {"seconds": time.monotonic() - self.started, "total_cents": self.total_cents}
            print("last\nfigures", json.dumps(figures), flush=True)


def from_sidecar(address: str, group: str, topic: str, tally: Tally, decode: Decode) -> None:
    requests: queue.SimpleQueue[pb.ConsumeRequest | None] = queue.SimpleQueue()
    subscription = pb.Subscription(group=group, topics=[topic], value_format=pb.FORMAT_REGISTRY)
    requests.put(pb.ConsumeRequest(subscribe=pb.Subscribe(subscription=subscription)))
    with grpc.insecure_channel(address) as channel:
        for response in ConsumerServiceStub(channel).Consume(iter(requests.get, None)):
            for batch in response.batches:
                tally.take([record.value for record in batch.records], decode)
                ack = pb.Settlement(batch=batch.id, all=True, outcome=pb.OUTCOME_ACK)
                requests.put(pb.ConsumeRequest(settle=pb.SettleRequest(settlements=[ack])))
            if tally.remaining == 0:
                requests.put(None)


def from_brokers(address: str, group: str, topic: str, tally: Tally, decode: Decode, settings: dict[str, str]) -> None:
    # At its default of a second, the pause after a full queue would leave the application idle.
    own = {"auto.offset.reset": "earliest", "fetch.queue.backoff.ms": "10"}
    consumer = Consumer({"bootstrap.servers": address, "group.id": group, **own, **settings})
    consumer.subscribe([topic])
    while tally.remaining:
        messages = consumer.consume(min(1000, tally.remaining), timeout=0.1)
        if messages:
            tally.take([message.value() or b"" for message in messages], decode)
    # Commits.
    consumer.close()


def deserializer(registry: SchemaRegistryClient) -> Decode:
    """At its fastest: no reader's schema, no look at headers, and no context, which would bring subjects and rules."""
    decode: Decode = AvroDeserializer(registry, conf={"schema.id.deserializer": prefix_schema_id_deserializer})
    return decode


def by_hand(registry: SchemaRegistryClient) -> Decode:
    """The library that AvroDeserializer calls, with nothing around it."""
    schemas: dict[bytes, Any] = {}

    def decode(value: bytes) -> Any:
        payload = io.BytesIO(value)
        prefix = payload.read(5)
        if prefix not in schemas:
            text = registry.get_schema(int.from_bytes(prefix, "big")).schema_str
            schemas[prefix] = fastavro.parse_schema(json.loads(text or ""))
        return fastavro.schemaless_reader(payload, schemas[prefix], None)

    return decode


def main() -> None:
    address, group, topic, lanes, records, *rest = sys.argv[1:]
    settings = dict(setting.split("=", 1) for setting in rest)
    tally = Tally(int(lanes), int(records))
    via = settings.pop("via")
    if via in ("json", "orjson"):
        from_sidecar(address, group, topic, tally, json.loads if via == "json" else orjson.loads)
    else:
        registry = SchemaRegistryClient({"url": settings.pop("registry")})
        decode = {"deserializer": deserializer, "fastavro": by_hand}[via](registry)
        from_brokers(address, group, topic, tally, decode, settings)
    signal.pause()


if __name__ == "__main__":
    main()
