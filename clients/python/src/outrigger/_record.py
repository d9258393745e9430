"""What a handler gets, and what it may raise."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any


class BinaryName(str):
    """A header's name that is not UTF-8. Its text has U+FFFD for the faulty bytes, and `raw` is what is published."""

    raw: bytes
    """The name as it was written."""

    def __new__(cls, raw: bytes) -> "BinaryName":
        name = super().__new__(cls, raw.decode(errors="replace"))
        name.raw = raw
        return name

    def __reduce__(self) -> tuple[type["BinaryName"], tuple[bytes]]:
        """Without this, `pickle` and `copy` would pass the text to `__new__`."""
        return BinaryName, (self.raw,)


class _LazyHeaders:
    """Makes the empty list of a record without headers only if it is asked for.

    With a list each, a batch of 500 is more than the 700 new objects at which the garbage collector starts.
    """

    __slots__ = ("_headers",)
    _headers: Sequence[tuple[str, bytes | None]] | None

    def _get_headers(self) -> Sequence[tuple[str, bytes | None]]:
        if self._headers is None:
            self._headers = []
        return self._headers

    def _set_headers(self, headers: Sequence[tuple[str, bytes | None]]) -> None:
        self._headers = headers


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a record was first written."""

    topic: str
    partition: int
    offset: int


@dataclass(kw_only=True, slots=True)
class Record(_LazyHeaders):
    """A Kafka record. Topic, partition and offset identify it. A null key or value is None."""

    topic: str = ""
    partition: int = 0
    offset: int = 0
    key: bytes | None = None
    value: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()
    timestamp_ms: int = -1
    """Since 1970; -1 if the record has none."""
    redeliveries: int = 0
    """How often this sidecar sent the record before."""
    failed_attempts: int = 0
    key_schema: str = ""
    """With the format "registry": the writer's schema id."""
    value_schema: str = ""
    key_message: str = ""
    """For a registry's Protobuf schema that has several messages: the full name of this one."""
    value_message: str = ""
    redriven_from: Origin | None = None
    """Set if `outrigger redrive` has sent the record back. Later records of its key may have been handled since."""
    _cancelled: bool = field(default=False, repr=False, compare=False)

    @property
    def cancelled(self) -> bool:
        """Whether the call has timed out, has outlasted the shutdown timeout, or has had its record taken back.

        A thread cannot be interrupted, so long work should look at this.
        """
        return self._cancelled

    def json(self) -> Any:
        """The value, parsed as JSON. None for a tombstone."""
        return None if self.value is None else json.loads(self.value)


# Within the class, the dataclass would take the property for the field's default.
Record.headers = property(Record._get_headers, Record._set_headers)  # type: ignore[assignment, misc]


class Reject(Exception):
    """Raised by a handler for a record that can never succeed. It is dead-lettered, or else parked."""


class Fatal(Exception):
    """Raised by a handler to stop the consumer, whose `run` drains and then raises it. The record costs no attempt."""


class Retry(Exception):
    """Raised by a handler to retry with no traceback in the log, after `delay` seconds or the usual back-off.

    A delay over 30 days is cut to that.
    """

    delay: float | None = None

    def __init__(self, reason: str = "", *, delay: float | timedelta | None = None) -> None:
        super().__init__(reason)
        if delay is not None:
            self.delay = _seconds(delay)


class NotNow(Exception):
    """Raised by a handler for a record that cannot be done yet, as after an API's Retry-After. It is no failure.

    The record comes again after `delay` seconds (at most 30 days), or else after the subscription's `initial_backoff`
    or the first of its `retry_delays`, and no attempt is counted. With `whole_subscription`, the sidecar sends no
    record at all until then, and this consumer gives back all that it has not started.
    """

    delay: float | None = None
    whole_subscription: bool = False

    def __init__(
        self, reason: str = "", *, delay: float | timedelta | None = None, whole_subscription: bool = False
    ) -> None:
        super().__init__(reason)
        if delay is not None:
            self.delay = _seconds(delay)
        if whole_subscription:
            self.whole_subscription = True


def _seconds(delay: float | timedelta) -> float:
    return delay.total_seconds() if isinstance(delay, timedelta) else float(delay)
