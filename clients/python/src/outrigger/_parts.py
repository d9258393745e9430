"""Cuts a job into calls of the handler, and decides what each call's result means for its records.

It knows a record only by its position in the job and by its lane, so the consumer and the test kit share it.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ._errors import NotNow, Reject
from ._outcome import cause_of, fatal_in

# After this many records in a row have raised alone, the fault is taken for an outage, and the job ends. Splitting on
# would make two calls for each record.
_MAX_FAILED_ALONE = 3

Marks = Mapping[int, BaseException]
"""What `Record.fail` was given, by position."""


@dataclass
class Verdict:
    """What becomes of records after a call. All positions are in ascending order."""

    acked: Sequence[int] = ()
    failed: list[tuple[Sequence[int], BaseException | None]] = field(default_factory=list)
    """Records that stop their lanes, each group with its error. None is for a release, which costs no attempt."""
    taken_back: list[int] = field(default_factory=list)
    """The later records of those lanes, which the sidecar takes back by itself."""
    released: Sequence[int] = ()
    """The rest of a job that ends early."""
    fatal: BaseException | None = None


class Parts:
    __slots__ = ("lanes", "waiting", "running", "is_batch", "_ended", "_failed_alone")

    def __init__(self, lanes: Sequence[Hashable], waiting: list[Sequence[int]], is_batch: bool) -> None:
        self.lanes, self.is_batch = lanes, is_batch
        self.waiting = waiting
        """The parts that have not started, with the next one last. None is empty."""
        self.running: Sequence[int] = ()
        self._ended = False
        self._failed_alone = 0

    @classmethod
    def of_single_records(cls, lanes: Sequence[Hashable]) -> "Parts":
        return cls(lanes, [(0,)] if len(lanes) == 1 else list(zip(reversed(range(len(lanes))))), False)

    @classmethod
    def of_batch(cls, lanes: Sequence[Hashable], failed_before: Iterable[int]) -> "Parts":
        """A record that has failed before is likely to again, so it is a part by itself."""
        parts: list[Sequence[int]] = []
        start = 0
        for position in failed_before:
            parts += range(start, position), range(position, position + 1)
            start = position + 1
        parts.append(range(start, len(lanes)))
        return cls(lanes, [part for part in reversed(parts) if part], True)

    def start(self) -> Sequence[int]:
        """The records of the next call, which `succeed`, `conclude` or `cancel` must follow."""
        self.running = self.waiting.pop()
        return self.running

    def end(self) -> list[int]:
        """Starts no further part, and returns the records that have not started."""
        self._ended = True
        rest = [position for part in reversed(self.waiting) for position in part]
        self.waiting.clear()
        return rest

    def succeed(self) -> Sequence[int]:
        """The call has returned, and failed no record. Returns those to ack."""
        part, self.running, self._failed_alone = self.running, (), 0
        return part

    def conclude(self, error: BaseException | None, marks: Marks, *, dead_letters: bool) -> Verdict:
        """The call has raised `error`, or has returned. `dead_letters` says whether rejects have a topic to go to."""
        if error is None:
            return self._go_through(self.succeed(), marks, dead_letters)
        if fatal_in(error) is not None:
            return self.cancel(error, marks, None)
        part, self.running = self.running, ()
        put_off = isinstance(cause_of(error), NotNow)
        if len(part) > 1 and not put_off:
            half = len(part) // 2
            self.waiting += part[half:], part[:half]
            return Verdict(released=self.end() if self._ended else ())
        self._failed_alone += 1
        return self._fail(part, error, ends=put_off or self._failed_alone >= _MAX_FAILED_ALONE)

    def cancel(self, error: BaseException | None, marks: Marks, timeout: BaseException | None) -> Verdict:
        """The call was cancelled, so only a fatal result counts. `timeout` is what to charge, if anything."""
        part, self.running = self.running, ()
        verdict = Verdict(released=[*part, *self.end()]) if timeout is None else self._fail(part, timeout, ends=True)
        verdict.fatal = _first_fatal(marks.values() if error is None else [error])
        return verdict

    def _fail(self, part: Sequence[int], error: BaseException, *, ends: bool) -> Verdict:
        taken_back = self._stop({self.lanes[position] for position in part})
        return Verdict(failed=[(part, error)], taken_back=taken_back, released=self.end() if ends else ())

    def _go_through(self, part: Sequence[int], marks: Marks, dead_letters: bool) -> Verdict:
        acked: list[int] = []
        verdict = Verdict(acked, fatal=_first_fatal(marks.values()))
        stopped: set[Hashable] = set()
        for position in part:
            lane, error = self.lanes[position], marks.get(position)
            if lane in stopped:
                verdict.taken_back.append(position)
            elif error is None:
                acked.append(position)
            else:
                verdict.failed.append(([position], error if fatal_in(error) is None else None))
                # A dead letter never comes again, so the work that was done behind it is in order.
                if not (dead_letters and isinstance(cause_of(error), Reject)):
                    stopped.add(lane)
        verdict.taken_back += self._stop({self.lanes[failed[0]] for failed, _ in verdict.failed})
        return verdict

    def _stop(self, lanes: set[Hashable]) -> list[int]:
        """Takes the records of `lanes` out of the parts that wait, and returns them."""
        dropped = [each for part in reversed(self.waiting) for each in part if self.lanes[each] in lanes]
        if dropped:
            kept = ([each for each in part if self.lanes[each] not in lanes] for part in self.waiting)
            self.waiting = [part for part in kept if part]
        return dropped


def _first_fatal(errors: Iterable[BaseException]) -> BaseException | None:
    return next((fatal for error in errors if (fatal := fatal_in(error)) is not None), None)
