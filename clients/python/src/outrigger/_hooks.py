"""Decides when hooks run. It outlives streams, so a partition that comes again waits for the hook about its loss."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ._outcome import log


class Partition(NamedTuple):
    """One partition of a topic."""

    topic: str
    partition: int


OnAssigned = Callable[[list[Partition]], object]
OnRevoked = Callable[[list[Partition], bool], object]
HookCall = Callable[[], object]
HandOver = Callable[[Sequence[Partition]], None]


@dataclass(eq=False)
class _Tenure:
    """A partition, from one assignment to its end."""

    partition: Partition
    ready: bool = False
    """`on_assigned` has returned, and `on_revoked` has not begun."""
    leaving: bool = False
    """`on_revoked` is queued, or has begun."""
    gone: bool = False
    """The sidecar has revoked it, or its stream has ended."""
    left: bool = False
    """`on_revoked` has returned."""
    hand_over: HandOver | None = None
    """Set while the sidecar waits to hear of that."""


class _Step(NamedTuple):
    assigns: bool
    tenures: list[_Tenure]


class Hooks:
    def __init__(self, on_assigned: OnAssigned | None, on_revoked: OnRevoked | None) -> None:
        self._on_assigned, self._on_revoked = on_assigned, on_revoked
        self._tenures: dict[tuple[str, int], _Tenure] = {}
        self._steps: deque[_Step] = deque()
        self._running: _Step | None = None
        self._stopping = self._closed = False

    @classmethod
    def of(cls, on_assigned: OnAssigned | None, on_revoked: OnRevoked | None) -> "Hooks | None":
        return None if on_assigned is None and on_revoked is None else cls(on_assigned, on_revoked)

    @property
    def hands_over(self) -> bool:
        return self._on_revoked is not None

    @property
    def busy(self) -> bool:
        return self._running is not None or bool(self._steps)

    def holds_up(self, partitions: Iterable[tuple[str, int]]) -> bool:
        """Whether a handler of these must wait for `on_assigned`."""
        return any(each in self._tenures and not self._tenures[each].ready for each in partitions)

    def assigned(self, partitions: Iterable[Partition]) -> None:
        new = [_Tenure(each) for each in partitions if each not in self._tenures or self._tenures[each].leaving]
        if new and not self._stopping:
            self._tenures.update((tenure.partition, tenure) for tenure in new)
            self._steps.append(_Step(True, new))

    def revoking(self, partitions: Sequence[Partition], hand_over: HandOver) -> None:
        tenures = [self._tenures[each] for each in partitions if each in self._tenures]
        self._leave(tenures)
        if self.hands_over:
            for tenure in tenures:
                tenure.hand_over = hand_over
            # The sidecar would wait in vain for those that have no hook to come.
            hand_over([each for each in partitions if each not in self._tenures or self._tenures[each].left])

    def revoked(self, partitions: Iterable[tuple[str, int]]) -> None:
        tenures = [self._tenures.pop(each) for each in partitions if each in self._tenures]
        for tenure in tenures:
            tenure.gone, tenure.hand_over = True, None
        self._leave(tenures)

    def lose_all(self) -> None:
        self.revoked(list(self._tenures))

    def stop(self) -> None:
        """The consumer starts no more handlers, and gives up all partitions once those that run have ended."""
        self._stopping = True
        self._leave(self._tenures.values())

    def hurry(self, is_handling: Callable[[set[Partition]], bool]) -> None:
        """Follows `stop`. A handler may never end, so the partitions that have none go first."""
        idle = [tenure for tenure in self._tenures.values() if not is_handling({tenure.partition})]
        self._steps.appendleft(_Step(False, idle))

    def close(self) -> None:
        """The time to stop is up, and no further hook starts."""
        if self.busy and not self._closed:
            log.warning("the consumer has stopped before its hooks were done")
        self._closed = True

    def start(self, is_handling: Callable[[set[Partition]], bool]) -> HookCall | None:
        """The next hook, if one may run now. The caller must call it, and then `finish`."""
        while self._steps and self._running is None and not self._closed:
            assigns, tenures = self._steps[0]
            if not assigns and is_handling({tenure.partition for tenure in tenures}):
                return None
            self._steps.popleft()
            if call := self._start_assigning(tenures) if assigns else self._start_revoking(tenures):
                return call
            self.finish(True)
        return None

    def finish(self, succeeded: bool) -> None:
        assert self._running
        (assigns, tenures), self._running = self._running, None
        if not succeeded:
            return
        for tenure in tenures:
            tenure.ready, tenure.left = assigns, not assigns
        if not assigns and (awaited := [tenure for tenure in tenures if tenure.hand_over]):
            # A step's partitions are all of one stream.
            assert awaited[0].hand_over
            awaited[0].hand_over([tenure.partition for tenure in awaited])

    def _leave(self, tenures: Iterable[_Tenure]) -> None:
        if staying := [tenure for tenure in tenures if not tenure.leaving]:
            for tenure in staying:
                tenure.leaving = True
            self._steps.append(_Step(False, staying))

    def _start_assigning(self, tenures: list[_Tenure]) -> HookCall | None:
        # Nothing is set up for a partition that can have no handler any more.
        wanted = [tenure for tenure in tenures if not tenure.gone and not self._stopping]
        self._running = _Step(True, wanted)
        if not wanted or self._on_assigned is None:
            return None
        return partial(self._on_assigned, [tenure.partition for tenure in wanted])

    def _start_revoking(self, tenures: list[_Tenure]) -> HookCall | None:
        # One call is about partitions that are all lost, or all not.
        lost, kept = [each for each in tenures if each.gone], [each for each in tenures if not each.gone]
        if lost and kept:
            self._steps.appendleft(_Step(False, lost))
        self._running = _Step(False, kept or lost)
        owed = [tenure.partition for tenure in kept or lost if tenure.ready]
        for tenure in kept or lost:
            tenure.ready = False
        if not owed or self._on_revoked is None:
            return None
        return partial(self._on_revoked, owed, not kept)
