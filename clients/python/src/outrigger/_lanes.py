"""Decides which work may start. It outlives streams, so a lane that comes again waits for its old handler."""

from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class Turn(Generic[T]):
    work: T
    lanes: set[Hashable]
    waiting_for: int = 0
    followers: "list[Turn[T]]" = field(default_factory=list)


class Lanes(Generic[T]):
    """Work starts when all earlier work of its lanes has finished, and one of `slots` is free."""

    def __init__(self, slots: int) -> None:
        self.running = 0
        self._slots = slots
        self._last: dict[Hashable, Turn[T]] = {}
        self._ready: deque[Turn[T]] = deque()

    @property
    def backlogged(self) -> bool:
        """Whether any work waits only for a slot."""
        return bool(self._ready)

    def add(self, work: T, lanes: set[Hashable]) -> None:
        turn = Turn(work, lanes)
        for lane in lanes:
            if earlier := self._last.get(lane):
                earlier.followers.append(turn)
                turn.waiting_for += 1
            self._last[lane] = turn
        if not turn.waiting_for:
            self._ready.append(turn)

    def start(self) -> Iterator[Turn[T]]:
        """The caller must run each, and then `finish` it."""
        while self._ready and self.running < self._slots:
            self.running += 1
            yield self._ready.popleft()

    def finish(self, turn: Turn[T]) -> None:
        self.running -= 1
        for lane in turn.lanes:
            if self._last[lane] is turn:
                del self._last[lane]
        for follower in turn.followers:
            follower.waiting_for -= 1
            if not follower.waiting_for:
                self._ready.append(follower)
