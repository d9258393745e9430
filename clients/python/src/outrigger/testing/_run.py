"""Runs a handler over a list of records, with the consumer's own rules for outcomes and splitting."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from .. import _job, _json
from .._outcome import setback
from .._outputs import Output, Outputs, from_proto
from .._parts import Parts, Verdict
from .._publish import Headers, encode
from .._record import Record
from ..v1 import consumer_pb2 as pb

Ordering = Literal["partition", "key", "none"]
Kind = Literal["ack", "retry", "reject", "not_now", "not_run"]

_KINDS: dict[int, Kind] = {pb.OUTCOME_RETRY: "retry", pb.OUTCOME_REJECT: "reject", pb.OUTCOME_NOT_NOW: "not_now"}
_NO_OFFSET = -1


@dataclass(frozen=True)
class Outcome:
    """What became of a record. With "not_run", it was neither acked nor charged, and a consumer would get it again."""

    record: Record = field(repr=False)
    kind: Kind
    reason: str = ""
    delay: float | None = None
    """In seconds, if the handler gave one."""
    error: BaseException | None = None
    outputs: list[Output] = field(default_factory=list, hash=False)
    """What its ack would carry, with keys and values as bytes. It is empty unless the record was acked."""


def record(
    value: Any,
    *,
    key: bytes | str | None = None,
    headers: Headers = (),
    topic: str = "test",
    partition: int = 0,
    offset: int = _NO_OFFSET,
    failed_attempts: int = 0,
) -> Record:
    """A record of `value` as JSON. Bytes are taken as they are, and None is a tombstone.

    If it has no offset, `run` gives it the next one of its partition.
    """
    return Record(
        topic=topic,
        partition=partition,
        offset=offset,
        key=encode(key),
        value=value if value is None or isinstance(value, bytes) else _json.write(value).encode(),
        headers=[(name, encode(content)) for name, content in headers],
        redeliveries=failed_attempts,
        failed_attempts=failed_attempts,
    )


def run(
    handler: Callable[[Record], object], records: Iterable[Record], *, ordering: Ordering = "partition"
) -> list[Outcome]:
    """Calls `handler` as `Client.consumer` would, and returns an outcome for each record, in their order.

    It is one pass with no waiting, so the records behind a failure in their lane are not run. `Fatal` is raised here.
    """
    return _Pass(records, ordering).run(lambda some: handler(some[0]))


def run_batches(
    handler: Callable[[list[Record]], object],
    records: Iterable[Record],
    *,
    ordering: Ordering = "partition",
    batch_size: int = 500,
    across_partitions: bool = False,
    dead_letters: bool = False,
) -> list[Outcome]:
    """Like `run`, for `Client.batch_consumer`. `dead_letters` stands for a subscription with a dead-letter topic."""
    return _Pass(records, ordering, batch_size, across_partitions, dead_letters).run(handler)


async def run_async(
    handler: Callable[[Record], Awaitable[object]], records: Iterable[Record], *, ordering: Ordering = "partition"
) -> list[Outcome]:
    """Like `run`, for a handler of `outrigger.aio`."""
    return await _Pass(records, ordering).run_async(lambda some: handler(some[0]))


async def run_batches_async(
    handler: Callable[[list[Record]], Awaitable[object]],
    records: Iterable[Record],
    *,
    ordering: Ordering = "partition",
    batch_size: int = 500,
    across_partitions: bool = False,
    dead_letters: bool = False,
) -> list[Outcome]:
    """Like `run_batches`, for a handler of `outrigger.aio`."""
    return await _Pass(records, ordering, batch_size, across_partitions, dead_letters).run_async(handler)


class _Pass:
    """Stands in for the sidecar: it makes batches, and holds back the lanes that have stopped."""

    def __init__(
        self,
        records: Iterable[Record],
        ordering: Ordering,
        batch_size: int | None = None,
        across_partitions: bool = True,
        dead_letters: bool = False,
    ) -> None:
        if ordering not in ("partition", "key", "none"):
            raise ValueError(f'ordering must be "partition", "key" or "none", not {ordering!r}')
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"batch_size must be positive, not {batch_size}")
        self._single, self._batch_size = batch_size is None, batch_size or 1
        self._across_partitions, self._dead_letters = across_partitions, dead_letters
        self._records = _numbered(records)
        self._lanes = [_lane(each, index, ordering) for index, each in enumerate(self._records)]
        self._outcomes = [Outcome(each, "not_run") for each in self._records]
        self._stopped: set[Hashable] = set()
        self._put_off = False
        self._raised: BaseException | None = None
        """What the latest call raised."""

    def run(self, handler: Callable[[list[Record]], object]) -> list[Outcome]:
        for records in self._calls():
            try:
                _job.take_result(handler(records), records[0] if self._single else None)
            except Exception as error:
                self._raised = error
        return self._outcomes

    async def run_async(self, handler: Callable[[list[Record]], Awaitable[object]]) -> list[Outcome]:
        for records in self._calls():
            try:
                result: object = handler(records)
                result = await result if inspect.isawaitable(result) else result
                _job.take_result(result, records[0] if self._single else None)
            # The rest are the test's own: its cancellation, or its framework's way to fail it.
            except Exception as error:
                self._raised = error
        return self._outcomes

    def _calls(self) -> Iterator[list[Record]]:
        for batch in self._batches():
            records = [self._records[index] for index in batch]
            failed_before = [position for position, each in enumerate(records) if each.failed_attempts]
            parts = Parts.of_batch([self._lanes[index] for index in batch], failed_before)
            while parts.waiting and not self._put_off:
                part, self._raised = parts.start(), None
                call, chosen = _job.begin(records, part)
                yield chosen
                marks, call.marks = _job.by_position(call.marks, records, part), None
                outputs = _job.by_position(call.take_outputs(), records, part)
                self._note(batch, parts.conclude(self._raised, marks, dead_letters=self._dead_letters), outputs)

    def _batches(self) -> Iterator[list[int]]:
        sources: dict[Hashable, list[int]] = {}
        for index, each in enumerate(self._records):
            sources.setdefault(self._across_partitions or (each.topic, each.partition), []).append(index)
        for indexes in sources.values():
            batch: list[int] = []
            for index in indexes:
                if self._lanes[index] not in self._stopped:
                    batch.append(index)
                if len(batch) == self._batch_size:
                    yield batch
                    batch = []
            yield batch

    def _note(self, batch: Sequence[int], verdict: Verdict, outputs: Mapping[int, Outputs]) -> None:
        if verdict.fatal is not None:
            raise verdict.fatal
        for position in verdict.acked:
            emitted = list(map(from_proto, outputs[position].messages)) if position in outputs else []
            self._outcomes[batch[position]] = Outcome(self._records[batch[position]], "ack", outputs=emitted)
        self._stopped.update(self._lanes[batch[position]] for position in verdict.released)
        for positions, error in verdict.failed:
            assert error is not None
            settlement, reason, _ = setback(error)
            delay = settlement.delay.ToNanoseconds() / 1e9 if settlement.HasField("delay") else None
            self._put_off |= settlement.whole_subscription
            for index in (batch[position] for position in positions):
                self._outcomes[index] = Outcome(self._records[index], _KINDS[settlement.outcome], reason, delay, error)
                self._stopped.add(self._lanes[index])


def _numbered(records: Iterable[Record]) -> list[Record]:
    """Copies, so that a test can use its records again."""
    copies = [copy.copy(each) for each in records]
    following: dict[tuple[str, int], int] = {}
    for each in copies:
        if each.offset == _NO_OFFSET:
            each.offset = following.get((each.topic, each.partition), 0)
        following[each.topic, each.partition] = each.offset + 1
    return copies


def _lane(record: Record, index: int, ordering: Ordering) -> Hashable:
    if ordering == "partition":
        return record.topic, record.partition
    return (record.topic, record.partition, record.key) if ordering == "key" and record.key is not None else index
