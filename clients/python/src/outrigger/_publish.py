"""Records to write, and what became of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from . import _json
from ._limits import MAX_HEADERS, MAX_RECORDS
from ._names import BinaryName
from .v1 import consumer_pb2
from .v1 import producer_pb2 as pb

Headers = Sequence[tuple[str, bytes | str | None]]


@dataclass(frozen=True)
class NewRecord:
    """A record to publish. Text is written as UTF-8, and a value of None is a tombstone."""

    value: bytes | str | None
    _: KW_ONLY
    key: bytes | str | None = None
    headers: Headers = ()
    partition: int | None = None
    """By default, the one that Kafka's Java producer picks for the key."""
    timestamp_ms: int | None = None

    @classmethod
    def json(
        cls,
        value: Any,
        *,
        key: bytes | str | None = None,
        headers: Headers = (),
        partition: int | None = None,
        timestamp_ms: int | None = None,
    ) -> "NewRecord":
        """A record whose value is `value` as JSON. A `Decimal` is written as a number, with all of its digits."""
        return cls(_json.write(value), key=key, headers=headers, partition=partition, timestamp_ms=timestamp_ms)


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """The registry's schema that JSON is written with. With nothing set, it is the latest of the topic's subject."""

    subject: str | None = None
    version: int | None = None
    id: str | None = None
    """In place of a version: an id or a GUID, as in `Record.value_schema`."""
    message: str | None = None
    """For a Protobuf schema that has several."""


@dataclass(frozen=True)
class Published:
    """Where a record was written."""

    partition: int
    offset: int


@dataclass(frozen=True)
class PublishFailure:
    """Why a record was not confirmed. producer.proto lists the codes; with UNCONFIRMED it may have been written."""

    code: str
    message: str


class PublishError(Exception):
    """Some records were not confirmed. `results` has an entry for each record of the call, in their order."""

    def __init__(self, results: Sequence[Published | PublishFailure]) -> None:
        super().__init__(results)
        self.results = results

    def __str__(self) -> str:
        failures = [result for result in self.results if isinstance(result, PublishFailure)]
        first = "".join(f"; the first with {failure.code}: {failure.message}" for failure in failures[:1])
        return f"{len(failures)} of {len(self.results)} records failed{first}"


def encode(data: bytes | str | None) -> bytes | None:
    return data.encode() if isinstance(data, str) else data


def _header(name: str, value: bytes | str | None) -> consumer_pb2.Header:
    if isinstance(name, BinaryName):
        return consumer_pb2.Header(raw_name=name.raw, value=encode(value))
    return consumer_pb2.Header(name=name, value=encode(value))


def record_to_proto(record: NewRecord, trace: Mapping[str, str]) -> consumer_pb2.NewRecord:
    """The headers in `trace` go into the record, in place of any with the same names."""
    headers = record.headers
    if trace:
        headers = [*(header for header in headers if header[0] not in trace), *trace.items()]
    return consumer_pb2.NewRecord(
        key=encode(record.key),
        value=encode(record.value),
        tombstone=record.value is None or None,
        headers=[_header(name, value) for name, value in headers],
        partition=record.partition,
        timestamp_ms=record.timestamp_ms,
    )


def encoding_to_proto(encoding: Encoding | None) -> consumer_pb2.Encoding | None:
    return consumer_pb2.Encoding(**vars(encoding)) if encoding else None


def request(
    topic: str, records: Iterable[NewRecord], trace: Mapping[str, str], *encodings: Encoding | None
) -> pb.PublishRequest:
    of_key, of_value = map(encoding_to_proto, encodings)
    message = pb.PublishRequest(topic=topic, key_encoding=of_key, value_encoding=of_value)
    message.records.extend(record_to_proto(record, trace) for record in records)
    if len(message.records) > MAX_RECORDS or sum(len(record.headers) for record in message.records) > MAX_HEADERS:
        raise ValueError(f"one call may publish at most {MAX_RECORDS} records and {MAX_HEADERS} headers")
    return message


def confirmed(response: pb.PublishResponse) -> list[Published]:
    results = [
        PublishFailure(result.error.code, result.error.message)
        if result.HasField("error")
        else Published(result.partition, result.offset)
        for result in response.results
    ]
    published = [result for result in results if isinstance(result, Published)]
    if len(published) < len(results):
        raise PublishError(results)
    return published
