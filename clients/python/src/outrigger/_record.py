"""What a handler gets."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, TypeVar, overload

from . import _json, _outputs, _typed
from ._errors import Fatal
from ._outputs import Output, Outputs
from ._publish import Encoding, NewRecord

T = TypeVar("T")

# Guards the outputs of every call, since a handler may emit from several threads. A lock for each call would slow down
# the handlers that emit nothing.
_EMITTING = threading.Lock()


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a record was first written."""

    topic: str
    partition: int
    offset: int


class Call:
    """One call of a handler, as its records know it. It holds no records, so one that is kept keeps little else."""

    __slots__ = ("cancelled", "marks", "outputs", "trace")

    def __init__(self) -> None:
        self.cancelled = False
        self.marks: dict[int, BaseException] | None = {}
        """What `Record.fail` was given, by the record's `id()`. None once the call has ended."""
        self.outputs: dict[int, Outputs] | None = None
        """What each record has emitted, by its `id()`. None until one does."""
        self.trace: Callable[[], Mapping[str, str]] | None = None
        """Gives the headers that carry the trace's context, if the call has a span."""

    def emit(self, record: "Record", outputs: Iterable[Output]) -> None:
        trace = self.trace() if self.trace else {}
        messages = [_outputs.to_proto(each, trace) for each in outputs]
        with _EMITTING:
            # The end of the call clears `marks` and then looks at `outputs`. This does the two in the other order, so
            # either that end waits for the lock, or this sees that the call has ended.
            if self.outputs is None:
                self.outputs = {}
            marks = self.marks
            if marks is None:
                raise _not_running("emit")
            own = self.outputs.get(id(record))
            if own is None:
                own = self.outputs[id(record)] = Outputs()
            own.add(messages)
            if own.rejection:
                marks.setdefault(id(record), own.rejection)

    def take_outputs(self) -> dict[int, Outputs] | None:
        """Follows the clearing of `marks`."""
        with _EMITTING:
            outputs, self.outputs = self.outputs, None
        return outputs


def _not_running(method: str) -> RuntimeError:
    return RuntimeError(f"{method} must be called on a record that a handler was given, before that handler returns")


# These fields are mostly at their defaults, so they are kept in one tuple that such records share.
RARE = (
    "redeliveries",
    "failed_attempts",
    "key_schema",
    "value_schema",
    "key_message",
    "value_message",
    "redriven_from",
)
USUAL: tuple[Any, ...] = (0, 0, "", "", "", "", None)


@dataclass(init=False, kw_only=True)
class Record:
    """A Kafka record. Topic, partition and offset identify it. A null key or value is None."""

    # A type checker would not let a program assign to the fields that are properties.
    if not TYPE_CHECKING:
        __slots__ = ("topic", "partition", "offset", "key", "value", "timestamp_ms", "_headers", "_rare", "_call")

    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]
    timestamp_ms: int
    """Since 1970; -1 if the record has none."""
    redeliveries: int
    """How often this sidecar sent the record before."""
    failed_attempts: int
    key_schema: str
    """With the format "registry": the writer's schema id."""
    value_schema: str
    key_message: str
    """For a registry's Protobuf schema that has several messages: the full name of this one."""
    value_message: str
    redriven_from: Origin | None
    """Set if `outrigger redrive` has sent the record back. Later records of its key may have been handled since."""

    def __init__(
        self,
        *,
        topic: str = "",
        partition: int = 0,
        offset: int = 0,
        key: bytes | None = None,
        value: bytes | None = None,
        headers: Sequence[tuple[str, bytes | None]] = (),
        timestamp_ms: int = -1,
        redeliveries: int = 0,
        failed_attempts: int = 0,
        key_schema: str = "",
        value_schema: str = "",
        key_message: str = "",
        value_message: str = "",
        redriven_from: Origin | None = None,
    ) -> None:
        self.topic, self.partition, self.offset = topic, partition, offset
        self.key, self.value, self.timestamp_ms = key, value, timestamp_ms
        self._headers: Sequence[tuple[str, bytes | None]] | None = headers
        rare = redeliveries, failed_attempts, key_schema, value_schema, key_message, value_message, redriven_from
        self._rare: tuple[Any, ...] = rare
        self._call: Call | None = None

    @property
    def cancelled(self) -> bool:
        """Whether the call has timed out, has outlasted the shutdown timeout, or has had its record taken back.

        A thread cannot be interrupted, so long work should look at this.
        """
        return self._call is not None and self._call.cancelled

    def fail(self, error: BaseException) -> None:
        """Gives this record the outcome that raising `error` would, once the handler has returned normally.

        The later records of its lane are not acked, and come again behind it, unless `error` is a `Reject` and the
        subscription has a dead-letter topic. A record's first failure counts, unless a later one is `Fatal`. Raises
        RuntimeError if no handler is running with this record, since the failure would be lost.
        """
        if not isinstance(error, BaseException):
            raise TypeError(f"fail takes an exception, not {type(error).__name__}")
        marks = self._call.marks if self._call else None
        if marks is None:
            raise _not_running("fail")
        if id(self) not in marks or isinstance(error, Fatal):
            marks[id(self)] = error

    def emit(
        self,
        topic: str,
        records: NewRecord | Iterable[NewRecord],
        *,
        key_encoding: Encoding | None = None,
        value_encoding: Encoding | None = None,
    ) -> None:
        """Adds outputs to this record's ack. The arguments are those of `Client.publish`, but nothing is sent yet.

        The outputs are dropped unless this call of the handler ends with the record acked. If they come to more than
        4 MiB, 10,000 records or 100,000 headers, the record is rejected as if by `fail`. Raises ValueError for an
        output that is malformed, and RuntimeError if no handler is running with this record.
        """
        if self._call is None:
            raise _not_running("emit")
        listed = records if isinstance(records, Iterable) else [records]
        outputs = (Output(topic, each, key_encoding=key_encoding, value_encoding=value_encoding) for each in listed)
        self._call.emit(self, outputs)

    @overload
    def json(self, /) -> Any: ...
    @overload
    def json(self, kind: type[T], /) -> T | None: ...
    @overload
    def json(self, kind: object, /) -> Any: ...
    def json(self, kind: object = None, /) -> Any:
        """The value, parsed as JSON. None for a tombstone. A number that a float would change is a `Decimal`.

        With `kind`, such as a pydantic model or a dataclass, the value is read strictly as that type, and `Reject` is
        raised if it does not fit. That needs pydantic.
        """
        if self.value is None:
            return None
        return _json.parse(self.value) if kind is None else _typed.parse(self.value, kind)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the fields, but takes no part in the call."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Record.__init__(self)
        for name, value in state.items():
            setattr(self, name, value)


def _headers_property() -> property:
    """Makes the empty list of a record without headers only if it is asked for.

    With a list each, a batch of 500 is more than the 700 new objects at which the garbage collector starts.
    """

    def read(record: Record) -> Sequence[tuple[str, bytes | None]]:
        if record._headers is None:
            record._headers = []
        return record._headers

    def write(record: Record, headers: Sequence[tuple[str, bytes | None]]) -> None:
        record._headers = headers

    return property(read, write)


def _rare_property(index: int) -> property:
    def write(record: Record, value: object) -> None:
        record._rare = (*record._rare[:index], value, *record._rare[index + 1 :])

    return property(lambda record: record._rare[index], write)


# Within the class, the dataclass would take each property for its field's default.
for _name, _property in [
    ("headers", _headers_property()),
    *((name, _rare_property(RARE.index(name))) for name in RARE),
]:
    setattr(Record, _name, _property)
