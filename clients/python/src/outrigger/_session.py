"""The protocol of one Consume stream, with no IO. Threads and asyncio drive the same code."""

import time
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat

from ._decode import Delivery, Response
from ._errors import Retry
from ._failure_log import FailureLog
from ._health import Health
from ._hooks import Hooks, Partition
from ._job import Batch, Job, by_position
from ._lanes import Lanes
from ._limits import MAX_OFFSETS, MAX_PARTITIONS
from ._outbox import Outbox
from ._outcome import log, setback
from ._outputs import Outputs
from ._parts import Parts, Verdict
from ._reconnect import CANCEL_GRACE
from ._record import Record
from ._subscription import duration
from .v1 import consumer_pb2 as pb

_NO_LIMIT = 2**31 - 1
_MAX_BATCH_WAIT = 3600
# After the subscription is put off, batches that were already on their way are released for at most this long. Later
# ones mean that the sidecar has gone on, and releasing those would only bring them back at once.
_ON_THEIR_WAY_SECONDS = 1.0
# How often the running calls are looked at, which spares each of them a timer.
_LOOK_SECONDS = 0.25
# A call that has run for this long is not a quick one, and work that has waited as long beside it goes back.
_PATIENCE_SECONDS = 1.0

_RELEASE = pb.Settlement(outcome=pb.OUTCOME_RELEASE)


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
    batch_wait: float = 0
    across_partitions: bool = False

    def __post_init__(self) -> None:
        for name in ("concurrency", "batch_size", "ack_deadline", "handler_timeout"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ValueError(f"{name} must be positive, not {value}")
        if not 0 <= self.batch_wait <= _MAX_BATCH_WAIT:
            raise ValueError(f"batch_wait must be from 0 to {_MAX_BATCH_WAIT} seconds, not {self.batch_wait}")


class Session:
    def __init__(
        self,
        terms: Terms,
        lanes: Lanes[Job],
        outbox: Outbox,
        failures: FailureLog,
        health: Health,
        hooks: Hooks | None = None,
    ) -> None:
        self.outbox = outbox
        self.attached = False
        self.highest_acks: dict[tuple[str, int], int] = {}
        self.stale_ack: str | None = None
        """Describes an ack that the sidecar reported stale while the consumer was stopping."""
        self._terms, self._lanes, self._failures, self._health = terms, lanes, failures, health
        self._hooks = hooks
        self._in_force = terms.subscription
        self._held: dict[str, Batch] = {}
        self._gated: list[tuple[Job, set[Hashable]]] = []
        """The jobs that wait for the hook of a partition that was assigned."""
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
        if terms.batch_size:
            gather = pb.Gather(max_wait=duration(terms.batch_wait), across_partitions=terms.across_partitions)
            window.gather.CopyFrom(gather)
        subscribe = pb.Subscribe(
            subscription=terms.subscription,
            window=window,
            ack_deadline=duration(terms.ack_deadline),
            client_name=terms.client_name,
            hands_over=hooks is not None and hooks.hands_over,
        )
        outbox.send(pb.ConsumeRequest(subscribe=subscribe))

    @property
    def holds_work(self) -> bool:
        return bool(self._held)

    @property
    def group(self) -> str:
        return self._in_force.group

    def receive(self, response: Response) -> None:
        for event in response.events:
            match event.WhichOneof("event"):
                case "subscribed":
                    self._attach(event.subscribed.subscription)
                case "assigned" if self._hooks:
                    self._hooks.assigned(_partitions(event.assigned))
                case "revoking":
                    self._release_partitions(moving := _partitions(event.revoking))
                    if self._hooks:
                        self._hooks.revoking(moving, self._hand_over)
                case "revoked" if self._hooks:
                    # Their batches may be withdrawn only in a later response, and no call may start after the hook.
                    self._release_partitions(gone := _partitions(event.revoked))
                    self._hooks.revoked(gone)
                case "withdrawn":
                    log.info("work was withdrawn: %s", event.withdrawn.reason)
                    self._withdraw([self._held[each] for each in event.withdrawn.batches if each in self._held])
                case "stale" if event.stale.outcome == pb.OUTCOME_ACK:
                    self._ack_was_stale(event.stale.batch)
                case "stale" if event.stale.outcome == pb.OUTCOME_NOT_NOW:
                    self._releasing_until = 0.0
                case "notice":
                    log.warning("%s: %s", event.notice.code, event.notice.message)
        if self._draining or (self._releasing_until and time.monotonic() < self._releasing_until):
            for delivery in response.batches:
                self.outbox.settle(pb.Settlement(batch=delivery.id, all=True, outcome=pb.OUTCOME_RELEASE))
        elif self._terms.across_partitions and response.batches:
            self._hold_together(response.batches)
        elif self._terms.batch_size or self._in_force.ordering == pb.ORDERING_PARTITION:
            for delivery in response.batches:
                self._hold_together([delivery])
        else:
            for delivery in response.batches:
                self._hold_by_lane(delivery)

    def admit(self) -> None:
        """Queues the jobs whose partitions the hooks have made ready."""
        gated, self._gated = self._gated, []
        for job, lanes in gated:
            if job.parts.waiting:
                self._queue(job, lanes)

    def settle(self, job: Job, error: BaseException | None) -> BaseException | None:
        """The job's call has ended. Returns the error that stops the consumer, if there is one."""
        call, job.call = job.call, None
        assert call
        marked, call.marks = call.marks, None
        outputs = None if call.outputs is None else by_position(call.take_outputs(), job.records, job.parts.running)
        if error is None and not marked and not job.cancelled:
            if outputs:
                self._ack_in_order(job, job.parts.succeed(), outputs)
                return None
            if job.parts.is_batch:
                self._ack(job, job.parts.succeed())
                return None
            # The same for one record, written out for speed. Its batch is held, or the call would have been cancelled.
            batch, offset = job.batches[0], job.offsets[job.parts.succeed()[0]]
            if offset > self.highest_acks.get(batch.partition, -1):
                self.highest_acks[batch.partition] = offset
            self.outbox.ack(batch.id, [offset])
            self._forget(batch, 1)
            return None
        marks = by_position(marked, job.records, job.parts.running)
        if job.cancelled:
            self._health.ended(job)
            timeout = Retry(self._timeout_reason()) if job.timed_out else None
            verdict = job.parts.cancel(error, marks, timeout)
        else:
            verdict = job.parts.conclude(error, marks, dead_letters=bool(self._in_force.retry.dead_letter_topic))
        if verdict.fatal is not None:
            # First, or the record would come straight back.
            self.drain()
        self._carry_out(job, verdict, outputs or {})
        return verdict.fatal

    def release(self, job: Job) -> None:
        """Gives back what the job has not started, and lets it start nothing more."""
        if rest := job.parts.end():
            self._settle(job, rest, _RELEASE)
            if self.outbox.full:
                # The job may be waiting for room, which it no longer needs.
                self.outbox.on_room()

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
        if self._hooks:
            self._hooks.stop()

    def cancel_calls(self) -> None:
        """Follows `drain`. Each call keeps its records until it ends, and they are released then."""
        for turn in self._lanes.running:
            self._cancel(turn.work)

    def end(self) -> None:
        """The stream has ended, and the sidecar takes back all that it held."""
        self._draining = True
        self._withdraw(list(self._held.values()))
        if self._hooks:
            self._hooks.lose_all()

    def _ack_was_stale(self, batch: str) -> None:
        if self._draining:
            self.stale_ack = (
                f"an ack of the batch {batch} was stale: its records were taken back or its outputs refused"
            )
        elif batch in self._held:
            # An ack that is undone takes back the rest of its lane, so calls for those records would be in vain.
            self._release([self._held[batch]])

    def _look(self, now: float) -> None:
        timeout = self._terms.handler_timeout
        calls = [turn.work for turn in self._lanes.running if turn.work.call]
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
        overdue = self._lanes.remove_waiting(lambda job: now >= job.batches[0].arrived_at + _PATIENCE_SECONDS)
        # While a slot is free the window stays open for other lanes, and a blocked one may come again to wait its time.
        if overdue and self._lanes.full and self.attached and not self._shut and not self._draining:
            self._shut = True
            self._set_window(0)
        # The sidecar sends partitions again in the order of their release, so each gets its turn.
        for job in overdue:
            self.release(job)

    def _cancel(self, job: Job) -> None:
        if job.call and not job.cancelled:
            job.cancelled = job.call.cancelled = True
            job.hangs_at = time.monotonic() + CANCEL_GRACE
            self._health.cancelled(job)
            if job.interrupt:
                job.interrupt()

    def _report_hung(self, job: Job) -> None:
        job.hangs_at = None
        first = job.place(job.parts.running[0])
        log.warning("the handler of %s was cancelled and has not ended, so the client is unhealthy", first)
        if job.timed_out:
            for batch, offsets in job.held(job.parts.running):
                hung = pb.Settlement(batch=batch.id, offsets=offsets, outcome=pb.OUTCOME_EXTEND, hung=True)
                hung.reason = self._timeout_reason()
                self.outbox.settle(hung)

    def _timeout_reason(self) -> str:
        return f"the handler timed out after {self._terms.handler_timeout:g} s"

    def _carry_out(self, job: Job, verdict: Verdict, outputs: Mapping[int, Outputs]) -> None:
        # A failure takes back the later records of its lane, so all that comes later must be settled before it.
        self._ack_in_order(job, verdict.acked, outputs)
        put_off: list[pb.Settlement] = []
        for positions, error in reversed(verdict.failed):
            if error is None:
                self._settle(job, positions, _RELEASE)
                continue
            settlement, reason, unexpected = setback(error)
            if not self._settle(job, positions, settlement):
                continue
            if settlement.outcome != pb.OUTCOME_NOT_NOW:
                verb = "rejecting" if settlement.outcome == pb.OUTCOME_REJECT else "retrying"
                self._failures.add(f"{verb} {job.place(positions[0])}", reason, unexpected)
            elif settlement.whole_subscription:
                put_off.append(settlement)
        if self._in_force.ordering == pb.ORDERING_KEY and self._in_force.key_format >= pb.FORMAT_REGISTRY:
            # Keys that decode alike can differ in bytes. Then they are other lanes, which were not taken back.
            self._settle(job, verdict.taken_back, _RELEASE)
        else:
            # No later batch has any of these lanes: we hold one per partition, and a key is in one batch at a time.
            for batch, offsets in job.held(verdict.taken_back):
                self._forget(batch, len(offsets))
        self._settle(job, verdict.released, _RELEASE)
        for settlement in put_off:
            self._put_off(settlement)

    def _ack_in_order(self, job: Job, positions: Sequence[int], outputs: Mapping[int, Outputs]) -> None:
        """Each record that has outputs gets an ack of its own, and the records between them share one."""
        start = 0
        for index, position in enumerate(positions):
            if position in outputs and outputs[position].messages:
                self._ack(job, positions[start:index])
                self._ack(job, [position], outputs[position])
                start = index + 1
        self._ack(job, positions[start:])

    def _ack(self, job: Job, positions: Sequence[int], outputs: Outputs | None = None) -> None:
        for batch, offsets in job.held(positions):
            if offsets[-1] > self.highest_acks.get(batch.partition, -1):
                self.highest_acks[batch.partition] = offsets[-1]
            if outputs:
                self.outbox.ack_with(batch.id, offsets[0], outputs)
            elif len(offsets) == batch.size > 1:
                self.outbox.ack_all(batch.id, batch.size)
            else:
                self.outbox.ack(batch.id, offsets)
            self._forget(batch, len(offsets))

    def _settle(self, job: Job, positions: Sequence[int], outcome: pb.Settlement) -> bool:
        """Returns whether any of the records was still held."""
        held = job.held(positions)
        for batch, offsets in held:
            settlement = pb.Settlement(batch=batch.id, offsets=offsets)
            settlement.MergeFrom(outcome)
            self.outbox.settle(settlement)
            self._forget(batch, len(offsets))
        return bool(held)

    def _put_off(self, not_now: pb.Settlement) -> None:
        # These releases follow the not-now, so the sidecar does not send their records straight back.
        self._release(list(self._held.values()))
        retry = self._in_force.retry
        first_wait = retry.delays[0] if retry.delays else retry.initial_backoff
        nanos = not_now.delay.ToNanoseconds() or first_wait.ToNanoseconds()
        until = time.monotonic() + min(nanos / 1e9, _ON_THEIR_WAY_SECONDS)
        self._releasing_until = max(self._releasing_until, until)

    def _hand_over(self, partitions: Sequence[Partition]) -> None:
        for start in range(0, len(partitions), MAX_PARTITIONS):
            some = partitions[start : start + MAX_PARTITIONS]
            names = [pb.TopicPartition(topic=topic, partition=partition) for topic, partition in some]
            self.outbox.send(pb.ConsumeRequest(hand_over=pb.Partitions(partitions=names)))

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

    def _hold(self, delivery: Delivery) -> Batch:
        size = len(delivery.offsets)
        batch = self._held[delivery.id] = Batch(delivery.id, delivery.partition, size, size, time.monotonic())
        return batch

    def _lanes_of(self, delivery: Delivery) -> list[Hashable]:
        offsets, partition = delivery.offsets, delivery.partition
        if self._in_force.ordering == pb.ORDERING_PARTITION:
            return [partition] * len(offsets)
        keys = delivery.keys() if self._in_force.ordering == pb.ORDERING_KEY else repeat(None)
        return [(partition, offset if key is None else key) for offset, key in zip(offsets, keys, strict=False)]

    def _hold_together(self, deliveries: Sequence[Delivery]) -> None:
        """Makes one job of all their records."""
        offsets: list[int] = []
        lanes: list[Hashable] = []
        failed_before: list[int] = []
        for delivery in deliveries:
            failed_before += [len(offsets) + position for position in delivery.failed_before()]
            offsets += delivery.offsets
            lanes += self._lanes_of(delivery)
        parts = Parts.of_batch(lanes, failed_before) if self._terms.batch_size else Parts.of_single_records(lanes)
        job = Job(self, [self._hold(each) for each in deliveries], offsets, parts, partial(_records, deliveries), [])
        for batch in job.batches:
            batch.jobs.append(job)
        by_partition = self._in_force.ordering == pb.ORDERING_PARTITION
        self._queue(job, set(job.partitions) if by_partition else set(lanes))

    def _hold_by_lane(self, delivery: Delivery) -> None:
        batch = self._hold(delivery)
        batches = (batch,)
        by_lane: dict[Hashable, list[Record]] = {}
        for lane, record in zip(self._lanes_of(delivery), delivery.records(), strict=True):
            by_lane.setdefault(lane, []).append(record)
        for lane, records in by_lane.items():
            parts = Parts.of_single_records([lane] * len(records))
            batch.jobs.append(Job(self, batches, [record.offset for record in records], parts, None, records))
            self._queue(batch.jobs[-1], {lane})

    def _queue(self, job: Job, lanes: set[Hashable]) -> None:
        if self._hooks and self._hooks.holds_up(job.partitions):
            self._gated.append((job, lanes))
        else:
            self._lanes.add(job, lanes)

    def _release_partitions(self, partitions: Iterable[Partition]) -> None:
        chosen = set(partitions)
        self._release([batch for batch in self._held.values() if batch.partition in chosen])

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
        for job in [job for batch in batches for job in batch.jobs]:
            # A job across partitions has other batches, which go back once no call is working on them.
            if job.call:
                self._cancel(job)
            else:
                self.release(job)


def _partitions(message: pb.Partitions) -> list[Partition]:
    return [Partition(each.topic, each.partition) for each in message.partitions]


def _records(deliveries: Sequence[Delivery]) -> list[Record]:
    records = deliveries[0].records()
    for delivery in deliveries[1:]:
        records += delivery.records()
    return records
