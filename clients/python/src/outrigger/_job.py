"""The work that a session holds."""

import copy
import time
from bisect import bisect_left
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from ._lanes import Lanes
from ._outcome import require_finished
from ._outputs import returned
from ._parts import Parts
from ._record import Call, Record

if TYPE_CHECKING:
    from ._session import Session

T = TypeVar("T")


@dataclass(eq=False)
class Batch:
    id: str
    partition: tuple[str, int]
    size: int
    unsettled: int
    arrived_at: float
    jobs: "list[Job]" = field(default_factory=list)
    withdrawn: bool = False
    """The sidecar has taken it back, or its stream has ended."""


@dataclass(eq=False, slots=True)
class Job:
    """Records whose calls run one after another in one slot: one lane of a batch, or all of one or more batches.

    A call that is cancelled is the job's last.
    """

    session: "Session"
    batches: Sequence[Batch]
    offsets: list[int]
    """By position. A handler may change its records, so they are not asked."""
    parts: Parts
    make_records: Callable[[], list[Record]] | None
    """Fills `records` for the first call, and is then dropped with the response that it holds."""
    records: list[Record]
    interrupt: Callable[[], object] | None = None
    call: Call | None = None
    """The call that is under way, if there is one."""
    started_at: float = 0
    cancelled: bool = False
    timed_out: bool = False
    hangs_at: float | None = None
    """When to report the cancelled call if it has not ended. None once that is done."""

    @property
    def partitions(self) -> list[tuple[str, int]]:
        return [batch.partition for batch in self.batches]

    def start_call(self) -> list[Record]:
        """The records for the next call of the handler, which `Session.settle` must follow. Empty once it is over."""
        parts = self.parts
        if not parts.waiting:
            return []
        if self.make_records:
            self.records, self.make_records = self.make_records(), None
        self.started_at = time.monotonic()
        if parts.is_batch:
            self.call, records = begin(self.records, parts.start())
            return records
        # The same for one record, written out because it is the usual case and function calls are most of its cost.
        parts.running = part = parts.waiting.pop()
        record = self.records[part[0]]
        record._call = self.call = Call()
        return [record]

    def take_result(self, result: object) -> None:
        """For a call that has returned something other than None."""
        take_result(result, None if self.parts.is_batch else self.records[self.parts.running[0]])

    def held(self, positions: Sequence[int]) -> list[tuple[Batch, list[int]]]:
        """The offsets at `positions` for each batch that has any and is not withdrawn."""
        if len(self.batches) == 1:
            batch = self.batches[0]
            return [(batch, _at(self.offsets, positions))] if positions and not batch.withdrawn else []
        found, start = [], 0
        for batch in self.batches:
            own = positions[bisect_left(positions, start) : bisect_left(positions, start + batch.size)]
            if own and not batch.withdrawn:
                found.append((batch, _at(self.offsets, own)))
            start += batch.size
        return found

    def place(self, position: int) -> str:
        """Names a record for the log."""
        within = position
        for batch in self.batches:
            if within < batch.size:
                break
            within -= batch.size
        topic, partition = batch.partition
        return f"{topic}/{partition}@{self.offsets[position]}"


def _at(items: list[T], positions: Sequence[int]) -> list[T]:
    """A batch that has not failed is a range, which is much quicker to take."""
    if isinstance(positions, range):
        return items[positions.start : positions.stop]
    return [items[position] for position in positions]


def begin(records: list[Record], part: Sequence[int]) -> tuple[Call, list[Record]]:
    """Starts a call with the records at `part`. They are in a new list, which the handler may change."""
    call, chosen = Call(), _at(records, part)
    if chosen[0]._call is not None:
        # The batch was split. Tasks that its failed call left running still have the old records, and what they emit
        # must not be added to what this call emits.
        for position in part:
            records[position] = copy.copy(records[position])
        chosen = _at(records, part)
    for record in chosen:
        record._call = call
    return call, chosen


def take_result(result: object, record: Record | None) -> None:
    """Emits any outputs that a handler has returned. `record` is None for a batch handler."""
    require_finished(result)
    if outputs := returned(result):
        if record is None:
            raise TypeError("a batch handler cannot return outputs: call emit on the record that each comes from")
        assert record._call
        record._call.emit(record, outputs)


def by_position(marked: dict[int, T] | None, records: list[Record], part: Sequence[int]) -> dict[int, T]:
    """Finds the records at `part` in what a call's `marks` or `outputs` held when it ended."""
    if not marked:
        return {}
    return {position: marked[id(records[position])] for position in part if id(records[position]) in marked}


def is_handling(lanes: Lanes[Job], partitions: Container[tuple[str, int]]) -> bool:
    """Whether a call is under way in a job that has records of any of `partitions`."""
    jobs = (turn.work for turn in lanes.running if turn.work.call)
    return any(each in partitions for job in jobs for each in job.partitions)
