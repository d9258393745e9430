"""The protocol of one Consume stream, with no IO. Threads and asyncio drive the same code."""

import time
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat

from ._decode import Delivery, Response
from ._failure_log import FailureLog
from ._health import Health
from ._job import Batch, Job
from ._lanes import Lanes
from ._limits import MAX_OFFSETS
from ._outbox import Outbox
from ._outcome import fatal_in, log, setback
from ._reconnect import CANCEL_GRACE
from ._record import Record, Retry
from ._subscription import duration
from .v1 import consumer_pb2 as pb

_NO_LIMIT = 2**31 - 1
# After the subscription is put off, batches that were already on their way are released for at most this long. Later
# ones mean that the sidecar has gone on, and releasing those would only bring them back at once.
_ON_THEIR_WAY_SECONDS = 1.0
# How often the running calls are looked at, which spares each of them a timer.
_LOOK_SECONDS = 0.25
# A call that has run for this long is not a quick one, and work that has waited as long beside it goes back.
_PATIENCE_SECONDS = 1.0


@dataclass(frozen=True)
class Terms:
    subscription: pb.Subscription
    concurrency: int
    batch_size: int | None
    """None for a handler of single records."""
    ack_deadline: float
    handler_timeout: float | None
    shutdown_timeout: float
    client_name: str
    max_message_bytes: int

    def __post_init__(self) -> None:
        for name in ("concurrency", "batch_size", "ack_deadline", "handler_timeout"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ValueError(f"{name} must be positive, not {value}")


class Session:
    def __init__(self, terms: Terms, lanes: Lanes[Job], outbox: Outbox, failures: FailureLog, health: Health) -> None:
        self.outbox = outbox
        self.attached = False
        self.highest_acks: dict[tuple[str, int], int] = {}
        self.stale_ack: str | None = None
        """Describes an ack that the sidecar reported stale while the consumer was stopping."""
        self._terms, self._lanes, self._failures, self._health = terms, lanes, failures, health
        self._in_force = terms.subscription
        self._held: dict[str, Batch] = {}
        self._draining = False
        self._releasing_until = 0.0
        self._shut = False
        """The window is shut until a slot is free."""
        self._extended_at = self._looked_at = time.monotonic()
        # The sidecar sizes the window of partition ordering itself. Any other opens once the ordering is known.
        self._sized_by_sidecar = not self._in_force.name and self._in_force.ordering <= pb.ORDERING_PARTITION
        window = pb.Window(
            max_records=None if self._sized_by_sidecar else 0,
            # The settlement of a whole batch must fit in one request.
            max_batch_records=min(terms.batch_size, MAX_OFFSETS) if terms.batch_size else None,
            max_message_bytes=terms.max_message_bytes,
        )
        subscribe = pb.Subscribe(
            subscription=terms.subscription,
            window=window,
            ack_deadline=duration(terms.ack_deadline),
            client_name=terms.client_name,
        )
        outbox.send(pb.ConsumeRequest(subscribe=subscribe))

    @property
    def holds_work(self) -> bool:
        return bool(self._held)

    def receive(self, response: Response) -> None:
        for event in response.events:
            match event.WhichOneof("event"):
                case "subscribed":
                    self._attach(event.subscribed.subscription)
                case "revoking":
                    moving = {(each.topic, each.partition) for each in event.revoking.partitions}
                    self._release([batch for batch in self._held.values() if batch.partition in moving])
                case "withdrawn":
                    log.info("work was withdrawn: %s", event.withdrawn.reason)
                    self._withdraw([self._held[each] for each in event.withdrawn.batches if each in self._held])
                case "stale" if self._draining and event.stale.outcome == pb.OUTCOME_ACK:
                    self.stale_ack = f"an ack of the batch {event.stale.batch} was stale: its records were taken back"
                case "stale" if event.stale.outcome == pb.OUTCOME_NOT_NOW:
                    self._releasing_until = 0.0
                case "notice":
                    log.warning("%s: %s", event.notice.code, event.notice.message)
        for batch in response.batches:
            self._hold(batch)

    def take(self, job: Job) -> list[Record]:
        """The records for the job's next call of the handler, which `settle` must follow. Empty once it is over."""
        if not job.waiting:
            return []
        if self._terms.batch_size:
            job.running, records = list(job.waiting), list(job.records)
            job.waiting.clear()
        else:
            job.running, records = [job.waiting.popleft()], [next(job.records)]
        # A batch handler may change the list that it gets.
        job.running_records, job.started_at = tuple(records), time.monotonic()
        return records

    def settle(self, job: Job, error: BaseException | None) -> None:
        """The job's call has ended."""
        batch, offsets = job.batch, job.running
        fatal = error is not None and fatal_in(error) is not None
        if fatal:
            # First, or the record would come straight back.
            self.drain()
        if job.cancelled:
            self._health.ended(job)
        if not batch.withdrawn:
            if job.timed_out:
                self._set_back(job, Retry(self._timeout_reason()))
            elif job.cancelled or fatal:
                self.outbox.settle(pb.Settlement(batch=batch.id, offsets=offsets, outcome=pb.OUTCOME_RELEASE))
            elif error is not None:
                self._set_back(job, error)
            else:
                if offsets[-1] > self.highest_acks.get(batch.partition, -1):
                    self.highest_acks[batch.partition] = offsets[-1]
                self.outbox.ack(batch.id, offsets)
            self._forget(batch, len(offsets))
        job.running = job.running_records = ()

    def release(self, job: Job) -> None:
        """Gives back what the job has not started."""
        if offsets := list(job.waiting):
            job.waiting.clear()
            self.outbox.settle(pb.Settlement(batch=job.batch.id, offsets=offsets, outcome=pb.OUTCOME_RELEASE))
            self._forget(job.batch, len(offsets))

    def tick(self) -> float:
        """Does what is due, and returns the seconds until it should be called again."""
        # What is held is extended three times in each ack deadline.
        interval, now = self._terms.ack_deadline / 3, time.monotonic()
        if now >= self._extended_at + interval:
            self._extended_at = now
            for batch in self._held:
                self.outbox.settle(pb.Settlement(batch=batch, all=True, outcome=pb.OUTCOME_EXTEND))
        if now >= self._looked_at + _LOOK_SECONDS:
            self._looked_at = now
            self._look(now)
        return min(self._extended_at + interval, self._looked_at + _LOOK_SECONDS) - now

    def reopen(self) -> None:
        """Takes batches again, if the window was shut for want of a slot and there is one now."""
        # A window would go ahead of a not-now that has just put off the subscription.
        if self._shut and not self._draining and not self._lanes.full and time.monotonic() >= self._releasing_until:
            self._shut = False
            self._open_window()

    def drain(self) -> None:
        """Starts nothing more."""
        if self._draining:
            return
        self._draining = True
        self._set_window(0)
        self._release(list(self._held.values()))

    def cancel_calls(self) -> None:
        """Follows `drain`. Each call keeps its records until it ends, and they are released then."""
        for turn in self._lanes.running:
            self._cancel(turn.work)

    def end(self) -> None:
        """The stream has ended, and the sidecar takes back all that it held."""
        self._draining = True
        self._withdraw(list(self._held.values()))

    def _look(self, now: float) -> None:
        timeout = self._terms.handler_timeout
        calls = [turn.work for turn in self._lanes.running if turn.work.running]
        for job in calls:
            if timeout and not job.timed_out and now >= job.started_at + timeout:
                self._cancel(job)
                job.timed_out, job.hangs_at = True, now + CANCEL_GRACE
            elif job.hangs_at is not None and now >= job.hangs_at:
                self._report_hung(job)
        if any(now >= job.started_at + _PATIENCE_SECONDS for job in calls):
            self._give_back(now)
        self.reopen()

    def _give_back(self, now: float) -> None:
        """Releases work that has waited too long for a slot or for its lane, so that another client can have it."""
        overdue = self._lanes.remove_waiting(lambda job: now >= job.batch.arrived_at + _PATIENCE_SECONDS)
        # While a slot is free the window stays open for other lanes, and a blocked one may come again to wait its time.
        if overdue and self._lanes.full and self.attached and not self._shut and not self._draining:
            self._shut = True
            self._set_window(0)
        # The sidecar sends partitions again in the order of their release, so each gets its turn.
        for job in overdue:
            self.release(job)

    def _cancel(self, job: Job) -> None:
        if job.running and not job.cancelled:
            job.cancelled, job.hangs_at = True, time.monotonic() + CANCEL_GRACE
            self._health.cancelled(job)
            for record in job.running_records:
                record._cancelled = True
            if job.interrupt:
                job.interrupt()

    def _report_hung(self, job: Job) -> None:
        job.hangs_at = None
        log.warning("the handler of %s was cancelled and has not ended, so the client is unhealthy", str(job))
        if job.timed_out and not job.batch.withdrawn:
            hung = pb.Settlement(batch=job.batch.id, offsets=job.running, outcome=pb.OUTCOME_EXTEND, hung=True)
            hung.reason = self._timeout_reason()
            self.outbox.settle(hung)

    def _timeout_reason(self) -> str:
        return f"the handler timed out after {self._terms.handler_timeout:g} s"

    def _set_back(self, job: Job, error: BaseException) -> None:
        batch = job.batch
        settlement, reason, unexpected = setback(batch.id, job.running, error)
        self.outbox.settle(settlement)
        if self._in_force.ordering == pb.ORDERING_KEY and self._in_force.key_format >= pb.FORMAT_REGISTRY:
            # Keys that decode alike can differ in bytes. Then they are other lanes, which were not taken back.
            self.release(job)
        # The sidecar takes back the rest of the lane. No later batch has any of it: we hold one per partition, and a
        # key is in one batch at a time.
        self._forget(batch, len(job.waiting))
        job.waiting.clear()
        if settlement.outcome != pb.OUTCOME_NOT_NOW:
            verb = "rejecting" if settlement.outcome == pb.OUTCOME_REJECT else "retrying"
            self._failures.add(f"{verb} {job}", reason, unexpected)
        elif settlement.whole_subscription:
            # These releases follow the not-now, so the sidecar does not send their records straight back.
            self._release(list(self._held.values()))
            retry = self._in_force.retry
            first_wait = retry.delays[0] if retry.delays else retry.initial_backoff
            nanos = settlement.delay.ToNanoseconds() or first_wait.ToNanoseconds()
            until = time.monotonic() + min(nanos / 1e9, _ON_THEIR_WAY_SECONDS)
            self._releasing_until = max(self._releasing_until, until)

    def _attach(self, in_force: pb.Subscription) -> None:
        self.attached, self._in_force = True, in_force
        if not self._draining and not self._sized_by_sidecar:
            self._open_window()

    def _open_window(self) -> None:
        in_force = self._in_force
        # Twice what can run, so that no slot is idle while an ack and the next record are on their way.
        size = 2 * self._terms.concurrency * (self._terms.batch_size or in_force.max_per_key or 1)
        self._set_window(_NO_LIMIT if in_force.ordering == pb.ORDERING_PARTITION else min(size, _NO_LIMIT))

    def _set_window(self, max_records: int) -> None:
        self.outbox.send(pb.ConsumeRequest(window=pb.Window(max_records=max_records)))

    def _hold(self, delivery: Delivery) -> None:
        if self._draining or (self._releasing_until and time.monotonic() < self._releasing_until):
            self.outbox.settle(pb.Settlement(batch=delivery.id, all=True, outcome=pb.OUTCOME_RELEASE))
            return
        offsets, partition = delivery.offsets, delivery.partition
        batch = self._held[delivery.id] = Batch(delivery.id, partition, len(offsets), time.monotonic())
        records = delivery.records()
        if self._in_force.ordering == pb.ORDERING_PARTITION:
            self._queue(batch, offsets, records, {partition})
            return
        keys = delivery.keys() if self._in_force.ordering == pb.ORDERING_KEY else repeat(None)
        lanes = [(partition, offset if key is None else key) for offset, key in zip(offsets, keys, strict=False)]
        if self._terms.batch_size:
            self._queue(batch, offsets, records, set(lanes))
            return
        by_lane: dict[Hashable, list[Record]] = {}
        for lane, record in zip(lanes, records, strict=True):
            by_lane.setdefault(lane, []).append(record)
        for each, its_records in by_lane.items():
            self._queue(batch, [record.offset for record in its_records], iter(its_records), {each})

    def _queue(self, batch: Batch, offsets: Iterable[int], records: Iterator[Record], lanes: set[Hashable]) -> None:
        batch.jobs.append(Job(self, batch, deque(offsets), records))
        self._lanes.add(batch.jobs[-1], lanes)

    def _release(self, batches: list[Batch]) -> None:
        for job in [job for batch in batches for job in batch.jobs]:
            self.release(job)

    def _forget(self, batch: Batch, count: int) -> None:
        batch.unsettled -= count
        if not batch.unsettled:
            del self._held[batch.id]
            batch.jobs.clear()

    def _withdraw(self, batches: list[Batch]) -> None:
        for batch in batches:
            batch.withdrawn = True
            del self._held[batch.id]
            for job in batch.jobs:
                job.waiting.clear()
                self._cancel(job)
