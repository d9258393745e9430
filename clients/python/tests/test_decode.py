"""The reading by columns, against the generated classes."""

import copy
import dataclasses
import pickle
import random
import unittest

from outrigger import Origin, Record
from outrigger._decode import Response
from outrigger.v1 import consumer_pb2 as pb

BYTES = [None, b"", b"\xff", b"x" * 200]
CHOICES: dict[str, list[object]] = {
    "timestamp_ms": [-1, 0, 1_800_000_000_000],
    "key": [*BYTES],
    "value": [*BYTES],
    "redeliveries": [0, 1, 300],
    "failed_attempts": [0, 2],
    "key_schema": ["", "1", "2"],
    "value_schema": ["", "1", "3"],
    "value_message": ["", "shop.Order"],
}
ORIGINS = [None, None, Origin("orders", 0, 0), Origin("first", 200, 2**40)]
HEADERS: list[list[tuple[str, bytes | None]]] = [
    [],
    [("trace", b"1")],
    [("trace", b"2"), ("é", b""), ("trace", b"3")],
    [("null", None)],
    [("", b"unnamed")],
    [("", None)],
]


def random_records(chance: random.Random, topic: str, partition: int) -> list[Record]:
    """Each field has one value or two, so that all, some and none of a batch's records have it."""
    choices = {name: chance.choices(values, k=2) for name, values in CHOICES.items()}
    headers, origins = chance.choices(HEADERS, k=2), chance.choices(ORIGINS, k=2)
    records = []
    for offset in range(first := chance.choice([0, 2**40]), first + chance.randint(1, 8)):
        records.append(Record(topic=topic, partition=partition, offset=offset, headers=chance.choice(headers)))
        records[-1].redriven_from = chance.choice(origins)
        for name, values in choices.items():
            setattr(records[-1], name, chance.choice(values))
    return records


def batch_of(records: list[Record]) -> pb.Batch:
    batch = pb.Batch(id="id", topic=records[0].topic, partition=records[0].partition)
    for record in records:
        batch.records.add(
            offset=record.offset,
            tombstone=record.value is None,
            headers=[pb.Header(name=name, value=value) for name, value in record.headers],
            redriven_from=dataclasses.asdict(record.redriven_from) if record.redriven_from else None,
            **{name: getattr(record, name) for name in CHOICES},
        )
    return batch


def decode(message: pb.ConsumeResponse) -> Response:
    return Response(message.SerializeToString())


class Decoding(unittest.TestCase):
    def test_records_come_out_as_they_went_in(self) -> None:
        for seed in range(1000):
            chance = random.Random(seed)
            sent = [random_records(chance, "orders", partition) for partition in range(chance.randint(1, 3))]

            deliveries = decode(pb.ConsumeResponse(batches=map(batch_of, sent))).batches

            self.assertEqual([list(each.records()) for each in deliveries], sent, f"seed {seed}")
            for delivery, records in zip(deliveries, sent, strict=True):
                self.assertEqual(delivery.offsets, [record.offset for record in records], f"seed {seed}")

    def test_events_keep_their_order(self) -> None:
        events = [pb.Event(notice=pb.Notice(code="JOINING")), pb.Event(withdrawn=pb.Withdrawn(batches=["a"]))]
        self.assertEqual(decode(pb.ConsumeResponse(events=events)).events, events)

    def test_record_without_headers_has_an_empty_list_of_its_own(self) -> None:
        (delivery,) = decode(pb.ConsumeResponse(batches=[batch_of([Record(offset=0), Record(offset=1)])])).batches
        first, second = delivery.records()
        self.assertEqual(dataclasses.replace(first, offset=1), second)
        self.assertEqual(first.headers, [])
        self.assertIs(first.headers, first.headers)
        self.assertIsNot(first.headers, second.headers)

    def test_records_share_nothing_that_a_program_can_change(self) -> None:
        (delivery,) = decode(pb.ConsumeResponse(batches=[batch_of([Record(offset=0), Record(offset=1)])])).batches
        first, second = delivery.records()
        first.failed_attempts, first.redriven_from = 3, Origin("first", 1, 2)
        self.assertEqual((second.failed_attempts, second.redriven_from, first.redeliveries), (0, None, 0))
        for same in copy.copy(first), copy.deepcopy(first), pickle.loads(pickle.dumps(first)):
            self.assertEqual(same, first)
        self.assertEqual(Record(**dataclasses.asdict(second)), second)

    def test_header_name_that_is_not_text_is_readable_and_keeps_its_bytes(self) -> None:
        batch = batch_of([Record(headers=[("caf\ufffd", b"1"), ("trace", b"2")])])
        batch.records[0].headers[0].raw_name = b"caf\xe9"
        (record,) = decode(pb.ConsumeResponse(batches=[batch])).batches[0].records()
        self.assertEqual(record.headers, [("caf\ufffd", b"1"), ("trace", b"2")])
        copied = copy.deepcopy(record.headers)
        self.assertEqual([getattr(name, "raw", None) for name, _ in copied], [b"caf\xe9", None])

    def test_record_that_an_application_makes_keeps_its_headers(self) -> None:
        self.assertEqual(Record().headers, ())
        self.assertIn("headers=[('trace', None)]", repr(Record(headers=[("trace", None)])))

    def test_fields_of_a_newer_sidecar_are_skipped(self) -> None:
        records = [Record(offset=offset, value=b"v", headers=[("trace", b"1")]) for offset in range(2)]
        message = pb.ConsumeResponse(batches=[batch_of(records)])
        (batch,) = message.batches
        for each in (message, batch, batch.records[0], batch.records[0].headers[0]):
            each.MergeFromString(b"\xa0\x06\x07")  # Field 100, with the value 7.
        self.assertEqual(list(decode(message).batches[0].records()), records)
