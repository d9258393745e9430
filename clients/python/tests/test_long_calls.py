"""What a session does about calls that take long, on a fake clock."""

import unittest
from unittest import mock

from outrigger._decode import Response
from outrigger._failure_log import FailureLog
from outrigger._health import Health
from outrigger._job import Job
from outrigger._lanes import Lanes
from outrigger._outbox import Outbox
from outrigger._session import Session, Terms
from outrigger.v1 import consumer_pb2 as pb


class LongCalls(unittest.TestCase):
    def attach(self, concurrency: int, timeout: float | None, records: int) -> None:
        """Delivers one batch, of which each record is a lane."""
        self.now = 0.0
        for patch in mock.patch("time.monotonic", lambda: self.now), mock.patch("outrigger._session.log"):
            patch.start()
            self.addCleanup(patch.stop)
        subscription, self.lanes = pb.Subscription(ordering=pb.ORDERING_NONE), Lanes[Job](concurrency)
        terms = Terms(subscription, concurrency, None, 86_400, timeout, 60, "", 1 << 20)
        self.session = Session(terms, self.lanes, Outbox(lambda: None), FailureLog(), Health())
        events = [pb.Event(subscribed=pb.Subscribe(subscription=subscription))]
        batch = pb.Batch(id="id", records=[pb.Record(offset=offset) for offset in range(records)])
        self.session.receive(Response(pb.ConsumeResponse(events=events, batches=[batch]).SerializeToString()))
        self.sent()

    def wait(self, seconds: float) -> None:
        for _ in range(int(seconds * 4)):
            self.now += 0.25
            self.session.tick()

    def sent(self) -> list[str]:
        said = []
        for request in iter(self.session.outbox.take, None):
            if request.HasField("window"):
                said.append(f"window {request.window.max_records}")
            said += [f"{pb.Outcome.Name(each.outcome)[8:]} {each.offsets[0]}" for each in request.settle.settlements]
        return said

    def test_timeout_cancels_one_call_of_a_batch(self) -> None:
        self.attach(2, 10, 2)
        first, second = (turn.work for turn in self.lanes.start())
        (early,) = first.start_call()
        self.wait(5)
        (late,) = second.start_call()

        self.wait(7)

        self.assertEqual((early.cancelled, late.cancelled), (True, False))
        self.assertEqual(self.sent(), ["EXTEND 0"])

    def test_quick_calls_keep_what_waits_behind_them(self) -> None:
        self.attach(1, 10, 8)
        for _ in range(8):
            (turn,) = self.lanes.start()
            turn.work.start_call()
            self.wait(0.5)
            self.session.settle(turn.work, None)
            self.lanes.finish(turn)

        self.assertEqual(self.sent(), ["ACK 0"])
        self.assertFalse(self.session.holds_work)

    def test_window_is_shut_for_as_long_as_a_call_without_a_timeout_has_the_slot(self) -> None:
        self.attach(1, None, 3)
        (turn,) = self.lanes.start()
        (record,) = turn.work.start_call()

        self.wait(1.5)
        self.assertEqual(self.sent(), ["window 0", "RELEASE 1", "RELEASE 2"])
        self.wait(3600)
        self.assertFalse(record.cancelled)
        self.session.settle(turn.work, None)
        self.lanes.finish(turn)
        self.session.reopen()

        self.assertEqual(self.sent(), ["window 2", "ACK 0"])
