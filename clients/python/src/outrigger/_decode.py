"""Reads a ConsumeResponse by columns, since the generated class makes an object of every record to give its fields.

Protobuf merges the occurrences of a field that is not repeated. So if `Batch.records` is declared as one record whose
fields are all repeated, the same bytes parse into a list of offsets, a list of values, and so on. A field that only
some records have would not line up, and is taken from the generated class.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import islice, repeat, starmap
from operator import attrgetter
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from ._names import BinaryName
from ._record import RARE, USUAL, Origin, Record
from .v1 import consumer_pb2 as pb

CONSUME = "/outrigger.v1.ConsumerService/Consume"

Headers = list[tuple[str, bytes | None]]


def _response_class() -> Any:
    """A variant of the generated ConsumeResponse, whose batches are columns and whose events stay encoded."""
    file = descriptor_pb2.FileDescriptorProto(name="columns.proto", package=pb.DESCRIPTOR.package, syntax="proto3")
    for name in ("ConsumeResponse", "Batch", "Record", "Header"):
        message = file.message_type.add()
        pb.DESCRIPTOR.message_types_by_name[name].CopyToProto(message)
        message.ClearField("oneof_decl")
        for field in message.field:
            field.ClearField("oneof_index")
            field.ClearField("proto3_optional")
            if field.name in ("records", "headers"):
                field.label = field.LABEL_OPTIONAL
            elif name in ("Record", "Header"):
                field.label = field.LABEL_REPEATED
            if field.name in ("events", "redriven_from"):
                field.type = field.TYPE_BYTES
                field.ClearField("type_name")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    classes = message_factory.GetMessageClassesForFiles([file.name], pool)
    return classes[pb.ConsumeResponse.DESCRIPTOR.full_name]


_Columns = _response_class()
_rare_columns = attrgetter(*RARE)


class Response:
    """A ConsumeResponse, or a TailResponse, which has the same fields."""

    def __init__(self, encoded: bytes) -> None:
        message, rows = _Columns.FromString(encoded), _Rows(encoded)
        self.events = [pb.Event.FromString(each) for each in message.events]
        self.batches = [Delivery(batch, rows, index) for index, batch in enumerate(message.batches)]


class _Rows:
    """The same response in the generated classes, parsed only if a batch needs that."""

    def __init__(self, encoded: bytes) -> None:
        self._encoded = encoded

    @cached_property
    def batches(self) -> Sequence[pb.Batch]:
        return pb.ConsumeResponse.FromString(self._encoded).batches


class Delivery:
    """A Batch. It keeps its whole response in memory, but the records that it makes do not."""

    def __init__(self, batch: Any, rows: _Rows, index: int) -> None:
        self._columns, self._response, self._index = batch.records, rows, index
        self.id: str = batch.id
        self.partition: tuple[str, int] = batch.topic, batch.partition
        # The sidecar sets it in every record, also when it is 0, so this counts the records.
        self.offsets: list[int] = self._columns.offset[:]

    def keys(self) -> Iterable[bytes | None]:
        return self._column("key", None, lambda row: row.key if row.HasField("key") else None)

    def failed_before(self) -> list[int]:
        """The positions of the records that have failed attempts."""
        if not self._columns.failed_attempts:
            return []
        return [position for position, count in enumerate(self._column("failed_attempts", 0)) if count]

    def records(self) -> list[Record]:
        """Ask when they are needed. Thousands that waited for their turn would keep the garbage collector busy."""
        topic, partition = self.partition
        # A call of __init__ is much slower.
        records: list[Record] = list(starmap(object.__new__, repeat((Record,), len(self.offsets))))
        values = self._column("value", None, lambda row: None if row.tombstone else row.value)
        times = self._column("timestamp_ms", 0)
        columns = zip(records, self.offsets, self.keys(), values, times, strict=False)
        for record, offset, key, value, timestamp_ms in columns:
            record.topic = topic
            record.partition = partition
            record.offset = offset
            record.key = key
            record.value = value
            record.timestamp_ms = timestamp_ms
            record._rare = USUAL
            record._headers = record._call = None
        if self._columns.HasField("headers"):
            for record, headers in zip(records, self._headers(), strict=True):
                record._headers = headers
        if any(_rare_columns(self._columns)):
            for record, rare in zip(records, self._rare(), strict=False):
                record._rare = rare
        return records

    @property
    def _rows(self) -> Sequence[pb.Record]:
        return self._response.batches[self._index].records

    def _column(self, name: str, absent: object, read: Callable[[pb.Record], object] | None = None) -> Iterable[Any]:
        column: Sequence[object] = getattr(self._columns, name)
        if not column:
            return repeat(absent)
        if len(column) == len(self.offsets):
            return column[:]
        return [read(row) if read else getattr(row, name) for row in self._rows]

    def _rare(self) -> Iterable[tuple[Any, ...]]:
        plain = [self._column(name, absent) for name, absent in zip(RARE[:-1], USUAL, strict=False)]
        origins = map(_origin, self._rows) if self._columns.redriven_from else repeat(None)
        return zip(*plain, origins, strict=False)

    def _headers(self) -> Iterable[Headers]:
        names, values = self._columns.headers.name, self._columns.headers.value
        counts = [len(row.headers) for row in self._rows]
        if len(names) == len(values) == sum(counts) and not self._columns.headers.raw_name:
            pairs = zip(names[:], values[:], strict=True)
            return (list(islice(pairs, count)) for count in counts)
        return (list(map(_header, row.headers)) for row in self._rows)


def _header(header: pb.Header) -> tuple[str, bytes | None]:
    name = BinaryName(header.raw_name) if header.raw_name else header.name
    return name, header.value if header.HasField("value") else None


def _origin(row: pb.Record) -> Origin | None:
    origin = row.redriven_from
    return Origin(origin.topic, origin.partition, origin.offset) if row.HasField("redriven_from") else None
