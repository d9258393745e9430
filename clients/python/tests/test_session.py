"""A job's offsets and its records are kept apart, and must not drift: an ack names what the handler got."""

import time
import unittest
from unittest import mock

from outrigger import Fatal, NotNow, Subscription
from outrigger._decode import Response
from outrigger._failure_log import FailureLog
from outrigger._health import Health
from outrigger._job import Job
from outrigger._lanes import Lanes
from outrigger._outbox import Outbox
from outrigger._session import Session, Terms
from outrigger._subscription import to_proto
from outrigger.v1 import consumer_pb2 as pb

KEYS = {0: b"a", 3: None, 4: b"b", 9: b"a"}


def session_with_a_batch(ordering: pb.Ordering, batch_size: int | None) -> tuple[Session, list[Job]]:
    """Each record's value is its offset."""
    subscription, lanes = pb.Subscription(ordering=ordering), Lanes[Job](len(KEYS))
    terms = Terms(subscription, len(KEYS), batch_size, 300, 600, 10, "", 1 << 20)
    session = Session(terms, lanes, Outbox(lambda: None), FailureLog(), Health())
    records = [pb.Record(offset=offset, key=key, value=bytes([offset])) for offset, key in KEYS.items()]
    session.receive(Response(pb.ConsumeResponse(batches=[pb.Batch(id="id", records=records)]).SerializeToString()))
    return session, [turn.work for turn in lanes.start()]


def settled(session: Session) -> list[tuple[pb.Outcome, list[int]]]:
    requests = iter(session.outbox.take, None)
    return [(each.outcome, list(each.offsets)) for request in requests for each in request.settle.settlements]


class Jobs(unittest.TestCase):
    def test_each_call_gets_the_records_of_its_offsets(self) -> None:
        for ordering, batch_size, expected in [
            (pb.ORDERING_PARTITION, None, [[[0], [3], [4], [9]]]),
            (pb.ORDERING_KEY, None, [[[0], [9]], [[3]], [[4]]]),
            (pb.ORDERING_NONE, None, [[[0]], [[3]], [[4]], [[9]]]),
            (pb.ORDERING_PARTITION, 10, [[[0, 3, 4, 9]]]),
            (pb.ORDERING_KEY, 10, [[[0, 3, 4, 9]]]),
        ]:
            with self.subTest(ordering=ordering, batch_size=batch_size):
                session, jobs = session_with_a_batch(ordering, batch_size)
                for job, calls in zip(jobs, expected, strict=True):
                    for call in [*calls, []]:
                        records = job.start_call()
                        self.assertEqual([job.offsets[each] for each in job.parts.running], call)
                        got = [(record.offset, record.key, record.value) for record in records]
                        self.assertEqual(got, [(offset, KEYS[offset], bytes([offset])) for offset in call])
                        if call:
                            session.settle(job, None)

    def test_drain_releases_what_has_not_started(self) -> None:
        session, (job,) = session_with_a_batch(pb.ORDERING_PARTITION, None)
        job.start_call()

        session.drain()
        session.settle(job, None)

        self.assertEqual(job.start_call(), [])
        self.assertEqual(settled(session), [(pb.OUTCOME_RELEASE, [3, 4, 9]), (pb.OUTCOME_ACK, [0])])


class BaseExceptionGroup(BaseException):
    """Stands in for the class that Python 3.10 lacks."""

    def __init__(self, *exceptions: Exception) -> None:
        self.exceptions = exceptions


class Stopping(unittest.TestCase):
    def test_fatal_among_other_errors_of_a_group_is_a_release(self) -> None:
        session, (job,) = session_with_a_batch(pb.ORDERING_PARTITION, None)
        job.start_call()

        session.settle(job, BaseExceptionGroup(ValueError(), Fatal()))

        self.assertEqual(settled(session), [(pb.OUTCOME_RELEASE, [0, 3, 4, 9])])


class PuttingOff(unittest.TestCase):
    def releases_a_batch_that_arrives(
        self, error: BaseException, seconds_later: float, *events: pb.Event, in_force: Subscription | None = None
    ) -> bool:
        now = time.monotonic()
        session, (job,) = session_with_a_batch(pb.ORDERING_PARTITION, None)
        if in_force:
            subscribed = pb.Event(subscribed=pb.Subscribe(subscription=to_proto(in_force)))
            session.receive(Response(pb.ConsumeResponse(events=[subscribed]).SerializeToString()))
        with mock.patch("time.monotonic", lambda: now):
            job.start_call()
            session.settle(job, error)
            self.assertEqual(settled(session), [(pb.OUTCOME_NOT_NOW, [0])])
            now += seconds_later
            late = pb.Batch(id="late", partition=1, records=[pb.Record(offset=0)])
            session.receive(Response(pb.ConsumeResponse(events=events, batches=[late]).SerializeToString()))
        return settled(session) == [(pb.OUTCOME_RELEASE, [])]

    def test_only_batches_that_were_on_their_way_are_released(self) -> None:
        for delay, whole, seconds_later, released in [
            (60, True, 0.5, True),
            (60, True, 1.5, False),
            (0.2, True, 0.5, False),
            (60, False, 0.5, False),
        ]:
            with self.subTest(delay=delay, whole=whole, seconds_later=seconds_later):
                error = NotNow(delay=delay, whole_subscription=whole)
                self.assertEqual(self.releases_a_batch_that_arrives(error, seconds_later), released)

    def test_not_now_without_a_delay_lasts_for_the_first_wait_in_force(self) -> None:
        for in_force, released in [
            (Subscription(initial_backoff=60), True),
            (Subscription(retry_delays=[60, 0]), True),
            (Subscription(retry_delays=[0, 60]), False),
        ]:
            with self.subTest(in_force=in_force):
                error = NotNow(whole_subscription=True)
                self.assertEqual(self.releases_a_batch_that_arrives(error, 0.5, in_force=in_force), released)

    def test_not_now_that_was_stale_holds_nothing_back(self) -> None:
        stale = pb.Event(stale=pb.Settlement(outcome=pb.OUTCOME_NOT_NOW))
        self.assertFalse(self.releases_a_batch_that_arrives(NotNow(delay=60, whole_subscription=True), 0, stale))

    def test_group_of_not_nows_counts_as_its_widest(self) -> None:
        wide = [NotNow(delay=delay, whole_subscription=True) for delay in (0.1, 60)]
        group = BaseExceptionGroup(NotNow(delay=90), *wide)
        self.assertTrue(self.releases_a_batch_that_arrives(group, 0.5))


class Requests(unittest.TestCase):
    def test_none_passes_the_counts_of_the_sidecar(self) -> None:
        for batches, offsets in [(25_000, 1), (5, 90_000)]:
            outbox = Outbox(lambda: None)
            for batch in range(batches):
                outbox.ack(str(batch), [0] * offsets)

            counts = [len(request.settle.settlements) for request in iter(outbox.take, None)]

            self.assertEqual(sum(counts), batches)
            self.assertLessEqual(max(counts), min(10_000, 200_000 // offsets))
