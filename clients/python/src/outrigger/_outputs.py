"""Records that a handler emits, which are written with its record's ack.

They are checked here, within the handler's call, since the sidecar would end the whole stream for a malformed one.
"""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

from ._errors import Reject
from ._limits import MAX_HEADERS, MAX_NAME_BYTES, MAX_OUTPUT_BYTES, MAX_RECORDS
from ._names import BinaryName
from ._publish import Encoding, NewRecord, encoding_to_proto, record_to_proto
from .v1 import consumer_pb2 as pb

_TOPIC = re.compile(r"(?!\.\.?\Z)[a-zA-Z0-9._-]{1,249}")
_GUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_DECIMAL = re.compile(r"[0-9]{1,10}")
# The most that an output's tag and length take in its settlement.
_FRAME_BYTES = 5


@dataclass(frozen=True, eq=False)
class Output:
    """A record to write with an ack. A handler of single records may return one, or a list of them.

    Two are equal if they write the same, so a text equals its bytes.
    """

    topic: str
    record: NewRecord
    _: KW_ONLY
    key_encoding: Encoding | None = None
    value_encoding: Encoding | None = None

    def __eq__(self, other: object) -> bool:
        return to_proto(self, {}) == to_proto(other, {}) if isinstance(other, Output) else NotImplemented


class Outputs:
    """What one record has emitted in one call."""

    __slots__ = ("messages", "size", "headers", "rejection")

    def __init__(self) -> None:
        self.messages: list[pb.Output] = []
        self.size = self.headers = 0
        self.rejection: Reject | None = None
        """Set once they no longer fit in one request. Nothing is kept from then on."""

    def add(self, messages: list[pb.Output]) -> None:
        if self.rejection:
            return
        self.messages += messages
        for message in messages:
            self.size += message.ByteSize() + _FRAME_BYTES
            self.headers += len(message.record.headers)
        if self.size > MAX_OUTPUT_BYTES:
            self._reject("4 MiB")
        elif len(self.messages) > MAX_RECORDS:
            self._reject(f"{MAX_RECORDS} records")
        elif self.headers > MAX_HEADERS:
            self._reject(f"{MAX_HEADERS} headers")

    def _reject(self, limit: str) -> None:
        self.messages, self.rejection = [], Reject(f"the record's outputs pass the limit of {limit} for one ack")


def to_proto(output: Output, trace: Mapping[str, str]) -> pb.Output:
    """Raises for anything that the sidecar would call malformed."""
    topic, record = output.topic, output.record
    if not isinstance(record, NewRecord):
        raise TypeError(f"an output needs a NewRecord, not {type(record).__name__}")
    if not _TOPIC.fullmatch(topic):
        raise ValueError(f"{topic[:255]!r} is not a topic's name: give 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-'")
    if record.partition is not None and record.partition < 0:
        raise ValueError(f"the partition {record.partition} is negative: leave it out to go by the key")
    if record.timestamp_ms is not None and record.timestamp_ms < 0:
        raise ValueError(f"the timestamp {record.timestamp_ms} is negative: leave it out for the present time")
    return pb.Output(
        topic=topic,
        record=record_to_proto(record, trace),
        key_encoding=_checked(output.key_encoding),
        value_encoding=_checked(output.value_encoding),
    )


def from_proto(message: pb.Output) -> Output:
    """For the test kit. Keys, values and the values of headers are bytes."""
    record = message.record
    headers = [
        (BinaryName(each.raw_name) if each.raw_name else each.name, each.value if each.HasField("value") else None)
        for each in record.headers
    ]
    return Output(
        message.topic,
        NewRecord(
            None if record.tombstone else record.value,
            key=record.key if record.HasField("key") else None,
            headers=headers,
            partition=record.partition if record.HasField("partition") else None,
            timestamp_ms=record.timestamp_ms or None,
        ),
        key_encoding=_encoding(message.key_encoding) if message.HasField("key_encoding") else None,
        value_encoding=_encoding(message.value_encoding) if message.HasField("value_encoding") else None,
    )


def returned(result: object) -> list[Output]:
    """The outputs in what a handler returned. A value that has none is ignored."""
    items = result if isinstance(result, list | tuple) else [result]
    outputs = [each for each in items if isinstance(each, Output)]
    if 0 < len(outputs) < len(items):
        raise TypeError("the handler returned a list of outputs that also holds something else")
    return outputs


def _checked(encoding: Encoding | None) -> pb.Encoding | None:
    message = encoding_to_proto(encoding)
    if message is None:
        return None
    if max(len(message.subject.encode()), len(message.message.encode())) > MAX_NAME_BYTES:
        raise ValueError(f"an encoding's subject and message may each have at most {MAX_NAME_BYTES} bytes")
    if message.id and message.version:
        raise ValueError("an encoding may have an id or a version, but not both")
    if message.id and not (_GUID.fullmatch(message.id) or (_DECIMAL.fullmatch(message.id) and int(message.id) < 2**31)):
        raise ValueError("an encoding's id must be a schema's id in decimal, or its GUID")
    return message


def _encoding(message: pb.Encoding) -> Encoding:
    return Encoding(**{field.name: value for field, value in message.ListFields()})
