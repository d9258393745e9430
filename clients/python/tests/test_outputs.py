"""What a handler emits goes out once, with its record's ack, in order and within the sidecar's limits."""

import asyncio
import threading
import unittest
from collections.abc import Callable
from decimal import Decimal
from unittest import mock

from outrigger import BinaryName, Consumer, Encoding, NewRecord, Output, Record, Subscription, aio, testing
from outrigger._decode import Response
from outrigger._failure_log import FailureLog
from outrigger._health import Health
from outrigger._job import Job
from outrigger._lanes import Lanes
from outrigger._outbox import Outbox
from outrigger._session import Session, Terms
from outrigger._subscription import to_proto
from outrigger.v1 import consumer_pb2 as pb
from outrigger.v1 import producer_pb2

LARGE = NewRecord(bytes(3 << 20))


def terms(batch_size: int | None = None) -> Terms:
    return Terms(pb.Subscription(ordering=pb.ORDERING_PARTITION), 1, batch_size, 300, 600, 10, "", 1 << 20)


class Stage:
    """A session that holds one batch of one partition."""

    def __init__(self, count: int, batch_size: int | None = None, on_room: Callable[[], None] = lambda: None) -> None:
        lanes = Lanes[Job](1)
        self.session = Session(terms(batch_size), lanes, Outbox(lambda: None, on_room), FailureLog(), Health())
        self.session.outbox.take()
        self.receive(batches=[pb.Batch(id="id", records=[pb.Record(offset=offset) for offset in range(count)])])
        (self.job,) = (turn.work for turn in lanes.start())

    def receive(self, **fields: object) -> None:
        self.session.receive(Response(pb.ConsumeResponse(**fields).SerializeToString()))

    def run(self, handler: Callable[[list[Record]], object]) -> None:
        while records := self.job.start_call():
            failure = None
            try:
                handler(records)
            except Exception as error:
                failure = error
            self.session.settle(self.job, failure)

    def requests(self) -> list[pb.ConsumeRequest]:
        return list(iter(self.session.outbox.take, None))

    def sent(self) -> list[str]:
        return [
            f"{pb.Outcome.Name(each.outcome)[8:]} {list(each.offsets)}"
            + "".join(f" {output.record.value.decode()}" for output in each.outputs)
            for request in self.requests()
            for each in request.settle.settlements
        ]


def emit_offset(record: Record) -> None:
    record.emit("out", NewRecord(str(record.offset)))


class Acks(unittest.TestCase):
    def test_each_record_with_outputs_has_its_own_ack_which_no_later_one_overtakes(self) -> None:
        for batch_size in (None, 10):
            stage = Stage(6, batch_size)

            stage.run(lambda records: [emit_offset(each) for each in reversed(records) if each.offset in (2, 3)])

            self.assertEqual(stage.sent(), ["ACK [0, 1]", "ACK [2] 2", "ACK [3] 3", "ACK [4, 5]"])
            self.assertFalse(stage.session.holds_work)

    def test_split_batch_emits_once_even_if_its_failed_call_left_work_running(self) -> None:
        stage, left_running = Stage(2, 10), []

        def handle(records: list[Record]) -> None:
            for record in records:
                emit_offset(record)
            if len(records) > 1:
                left_running.extend(records)
                raise ValueError
            with self.assertRaisesRegex(RuntimeError, "before that handler returns"):
                emit_offset(left_running[records[0].offset])

        stage.run(handle)

        self.assertEqual(stage.sent(), ["ACK [0] 0", "ACK [1] 1"])

    def test_outputs_of_a_failed_record_and_of_those_behind_it_are_dropped(self) -> None:
        stage = Stage(3, 10)

        with self.assertLogs("outrigger"):
            stage.run(lambda records: [*map(emit_offset, records), records[1].fail(ValueError())])

        self.assertEqual(stage.sent(), ["ACK [0] 0", "RETRY [1]"])

    def test_outputs_of_a_cancelled_call_are_dropped(self) -> None:
        stage = Stage(1)

        stage.run(lambda records: [emit_offset(records[0]), stage.session.cancel_calls()])

        self.assertEqual(stage.sent(), ["RELEASE [0]"])

    def test_ack_that_is_undone_gives_back_what_has_not_started(self) -> None:
        stage = Stage(3)
        emit_offset(stage.job.start_call()[0])
        stage.session.settle(stage.job, None)

        stage.receive(events=[pb.Event(stale=pb.Settlement(batch="id", offsets=[0], outcome=pb.OUTCOME_ACK))] * 2)

        self.assertEqual(stage.sent(), ["ACK [0] 0", "RELEASE [1, 2]"])
        self.assertIsNone(stage.session.stale_ack)

    def test_no_request_passes_a_limit(self) -> None:
        for outputs in ([NewRecord("")] * 6000, [NewRecord("", headers=[("", None)] * 60_000)], [LARGE]):
            stage = Stage(3)

            stage.run(lambda records, outputs=outputs: records[0].emit("out", outputs))

            self.assertEqual([len(request.settle.settlements) for request in stage.requests()], [1, 1, 1])

    def test_largest_outputs_fit_in_a_request(self) -> None:
        stage = Stage(2)
        small = NewRecord(bytes(900_000))

        stage.run(
            lambda records: records[0].emit("out", NewRecord(bytes((4 << 20) - 1100)) if records[0].offset else small)
        )

        self.assertEqual([request.ByteSize() >> 20 for request in stage.requests()], [0, 3])


class BackPressure(unittest.TestCase):
    """Three large outputs fill the outbox. A request makes room for one more, and a drain ends the wait."""

    def test_thread_waits_for_room(self) -> None:
        consumer = Consumer(mock.Mock(), terms(), lambda _: Output("out", LARGE), None)
        stage = Stage(6, on_room=consumer._room.notify_all)
        waits, wait = threading.Semaphore(0), consumer._room.wait
        consumer._room.wait = lambda: (waits.release(), wait())
        worker = threading.Thread(target=consumer._run_job, args=(stage.job,), daemon=True)
        worker.start()

        for left, step in [(3, stage.session.outbox.take), (2, stage.session.drain)]:
            self.assertTrue(waits.acquire(timeout=30))
            with consumer._lock:
                self.assertEqual(len(stage.job.parts.waiting), left)
                step()

        worker.join(30)
        self.assertFalse(worker.is_alive())

    def test_task_waits_for_room(self) -> None:
        async def story() -> None:
            consumer = aio.Consumer(mock.Mock(), terms(), mock.AsyncMock(return_value=Output("out", LARGE)), None)
            stage = Stage(6, on_room=consumer._room.set)
            task = asyncio.create_task(consumer._run_job(stage.job))
            for left, step in [(3, stage.session.outbox.take), (2, stage.session.drain)]:
                for _ in range(20):
                    await asyncio.sleep(0)
                self.assertEqual(len(stage.job.parts.waiting), left)
                step()
            await asyncio.wait_for(task, 30)

        asyncio.run(story())


class Handlers(unittest.TestCase):
    def outcome(self, handler: Callable[[Record], object]) -> testing.Outcome:
        return testing.run(handler, [testing.record(1)])[0]

    def test_kit_shows_all_that_an_output_has(self) -> None:
        headers = [("h", None), (BinaryName(b"\xff"), b"v")]
        full = NewRecord.json(Decimal("0.10000000000000001"), key="", headers=headers, partition=0, timestamp_ms=5)

        outcome = self.outcome(
            lambda record: record.emit("out", [full, NewRecord(None)], value_encoding=Encoding(id="3"))
        )

        first, second = outcome.outputs
        expected = NewRecord(b"0.10000000000000001", key=b"", headers=headers, partition=0, timestamp_ms=5)
        self.assertEqual((first.record, first.key_encoding, first.value_encoding), (expected, None, Encoding(id="3")))
        self.assertEqual(second, Output("out", NewRecord(None), value_encoding=Encoding(id="3")))

    def test_returned_outputs_follow_those_that_were_emitted_and_other_values_are_ignored(self) -> None:
        first, other = Output("out", NewRecord("0")), Output("other", NewRecord("1"))
        for result, more in [(other, [other]), ([other] * 2, [other] * 2), ([], []), ([1], []), (other.record, [])]:
            outcome = self.outcome(lambda record, result=result: emit_offset(record) or result)
            self.assertEqual((outcome.kind, outcome.outputs), ("ack", [first, *more]))

    def test_outputs_that_would_be_lost_fail_the_call(self) -> None:
        output = Output("out", NewRecord(""))
        (of_batch,) = testing.run_batches(lambda _: [output], [testing.record(1)])
        for outcome in (of_batch, self.outcome(lambda _: [output, None])):
            self.assertIsInstance(outcome.error, TypeError)

    def test_malformed_output_fails_its_own_call(self) -> None:
        good = NewRecord("")
        for output, cause in [
            *((Output(topic, good), "topic's name") for topic in ("", "..", "a b", "a\n", "a" * 250)),
            (Output("out", NewRecord("", partition=-1)), "partition"),
            (Output("out", NewRecord("", timestamp_ms=-1)), "timestamp"),
            (Output("out", "text"), "NewRecord"),
            (Output("out", good, key_encoding=Encoding(subject="é" * 128)), "255 bytes"),
            (Output("out", good, value_encoding=Encoding(id="1", version=1)), "not both"),
            (Output("out", good, value_encoding=Encoding(id="latest")), "GUID"),
        ]:
            outcome = self.outcome(lambda _, output=output: output)
            self.assertEqual((outcome.kind, outcome.outputs), ("retry", []))
            self.assertIn(cause, outcome.reason)

    def test_record_whose_outputs_pass_a_limit_is_rejected_alone(self) -> None:
        for half, cause in [
            ([LARGE], "4 MiB"),
            ([NewRecord("")] * 5001, "10000 records"),
            ([NewRecord("", headers=[("", None)] * 50_001)], "100000 headers"),
        ]:
            fitting, rejected = testing.run_batches(
                lambda records, half=half: [each.emit("out", half) for each in (*records, records[1])],
                [testing.record(1)] * 2,
            )
            self.assertEqual((fitting.kind, len(fitting.outputs)), ("ack", len(half)))
            self.assertEqual((rejected.kind, rejected.outputs), ("reject", []))
            self.assertIn(cause, rejected.reason)

    def test_emit_outside_a_call_is_an_error(self) -> None:
        for record in (testing.record(1), self.outcome(emit_offset).record):
            self.assertRaises(RuntimeError, emit_offset, record)


class Contract(unittest.TestCase):
    def test_subscription_asks_for_exactly_once(self) -> None:
        self.assertTrue(to_proto(Subscription(exactly_once=True)).exactly_once)

    def test_producers_stubs_still_have_the_messages_that_outputs_share(self) -> None:
        self.assertEqual((producer_pb2.NewRecord, producer_pb2.Encoding), (pb.NewRecord, pb.Encoding))
