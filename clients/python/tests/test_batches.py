"""What a session sends for a batch handler whose calls fail."""

import random
import unittest
from collections.abc import Callable
from unittest import mock

from outrigger import Fatal, NotNow, Record, Reject
from outrigger._decode import Response
from outrigger._failure_log import FailureLog
from outrigger._health import Health
from outrigger._job import Job
from outrigger._lanes import Lanes
from outrigger._outbox import Outbox
from outrigger._session import Session, Terms
from outrigger.v1 import consumer_pb2 as pb

Handler = Callable[[list[Record]], object]


def batch(partition: int, keys: str, failed_before: tuple[int, ...] = ()) -> pb.Batch:
    """Its id is its partition, and it has a record for each letter."""
    records = [
        pb.Record(offset=offset, key=key.encode(), failed_attempts=int(offset in failed_before))
        for offset, key in enumerate(keys)
    ]
    return pb.Batch(id=str(partition), topic="orders", partition=partition, records=records)


def raising_for(*offsets: int) -> Handler:
    def handle(records: list[Record]) -> None:
        bad = any(record.offset in offsets for record in records)
        records.clear()
        if bad:
            raise ValueError("a row is bad")

    return handle


def failing(errors: dict[int, BaseException]) -> Handler:
    return lambda records: [record.fail(errors[record.offset]) for record in records if record.offset in errors]


class Batches(unittest.TestCase):
    def deliver(self, ordering: pb.Ordering, *batches: pb.Batch, dead: str = "", keys: pb.Format | None = None) -> None:
        retry = pb.RetryPolicy(dead_letter_topic=dead)
        subscription, lanes = pb.Subscription(ordering=ordering, retry=retry, key_format=keys), Lanes[Job](1)
        terms = Terms(subscription, 1, 100, 300, 600, 10, "", 1 << 20, across_partitions=True)
        self.failures = mock.Mock(FailureLog)
        self.session = Session(terms, lanes, Outbox(lambda: None), self.failures, Health())
        self.session.receive(Response(pb.ConsumeResponse(batches=batches).SerializeToString()))
        (self.job,) = (turn.work for turn in lanes.start())

    def tell(self, event: pb.Event) -> None:
        self.session.receive(Response(pb.ConsumeResponse(events=[event]).SerializeToString()))

    def handle(self, handler: Handler) -> list[list[int]]:
        """Returns the offsets of each call."""
        calls = []
        while records := self.job.start_call():
            calls.append([record.offset for record in records])
            try:
                handler(records)
            except Exception as error:
                self.fatal = self.session.settle(self.job, error)
            else:
                self.fatal = self.session.settle(self.job, None)
        self.assertFalse(self.session.holds_work)
        return calls

    def settlements(self) -> list[pb.Settlement]:
        return [each for request in iter(self.session.outbox.take, None) for each in request.settle.settlements]

    def sent(self) -> list[str]:
        return [
            f"{pb.Outcome.Name(each.outcome)[8:]} {each.batch}: {'all' if each.all else list(each.offsets)}"
            for each in self.settlements()
        ]

    def test_batches_of_a_response_are_one_call(self) -> None:
        self.deliver(pb.ORDERING_PARTITION, batch(0, "ab"), batch(1, "abc"))

        self.assertEqual(self.handle(raising_for()), [[0, 1, 0, 1, 2]])
        self.assertEqual(self.sent(), ["ACK 0: all", "ACK 1: all"])
        self.assertEqual(self.session.highest_acks, {("orders", 0): 1, ("orders", 1): 2})

    def test_halving_charges_one_record_and_stops_its_lane(self) -> None:
        self.deliver(pb.ORDERING_KEY, batch(0, "abcbd"))

        self.assertEqual(self.handle(raising_for(1)), [[0, 1, 2, 3, 4], [0, 1], [0], [1], [2, 4]])
        self.assertEqual(self.sent(), ["ACK 0: [0, 2, 4]", "RETRY 0: [1]"])
        self.failures.add.assert_called_once_with("retrying orders/0@1", "ValueError: a row is bad", mock.ANY)

    def test_record_that_has_failed_before_is_called_alone(self) -> None:
        self.deliver(pb.ORDERING_PARTITION, batch(0, "abc", (0,)), batch(1, "abcd", (1,)))

        self.assertEqual(self.handle(raising_for()), [[0], [1, 2, 0], [1], [2, 3]])

    def test_three_lone_failures_in_a_row_end_the_job(self) -> None:
        self.deliver(pb.ORDERING_NONE, batch(0, "a" * 8))

        self.handle(raising_for(0, 2, 3, 4))

        retries = [f"RETRY 0: [{offset}]" for offset in (2, 3, 4)]
        self.assertEqual(self.sent(), ["RETRY 0: [0]", "ACK 0: [1]", *retries, "RELEASE 0: [5, 6, 7]"])

    def test_failures_follow_the_acks_in_descending_order(self) -> None:
        for dead, expected in [
            ("dead", ["ACK 0: [0, 2]", "RETRY 0: [3]", "REJECT 0: [1]"]),
            ("", ["ACK 0: [0]", "REJECT 0: [1]"]),
        ]:
            with self.subTest(dead=dead):
                self.deliver(pb.ORDERING_PARTITION, batch(0, "abcde"), dead=dead)
                self.handle(failing({1: Reject(), 3: ValueError(), 4: Reject()}))
                self.assertEqual(self.sent(), expected)

    def test_dead_letter_stops_its_lane_in_later_parts(self) -> None:
        self.deliver(pb.ORDERING_KEY, batch(0, "aabab", (2,)), dead="dead")

        self.assertEqual(self.handle(failing({0: Reject()})), [[0, 1], [2], [4]])

    def test_keys_that_decode_alike_are_released(self) -> None:
        self.deliver(pb.ORDERING_KEY, batch(0, "aab"), keys=pb.FORMAT_REGISTRY)

        self.handle(failing({0: NotNow()}))

        self.assertEqual(self.sent(), ["ACK 0: [2]", "NOT_NOW 0: [0]", "RELEASE 0: [1]"])

    def test_marks_of_a_call_that_raises_are_dropped(self) -> None:
        def handle(records: list[Record]) -> None:
            if len(records) > 1:
                records[0].fail(Reject())
                raise ValueError

        self.deliver(pb.ORDERING_NONE, batch(0, "ab"))
        self.handle(handle)

        self.assertEqual(self.sent(), ["ACK 0: [0, 1]"])

    def test_fatal_mark_releases_its_record(self) -> None:
        self.deliver(pb.ORDERING_NONE, batch(0, "abc"))

        self.handle(failing({1: Fatal()}))

        self.assertIsInstance(self.fatal, Fatal)
        self.assertEqual(self.sent(), ["ACK 0: [0, 2]", "RELEASE 0: [1]"])

    def test_fail_after_the_call_raises(self) -> None:
        kept: list[Record] = []
        self.deliver(pb.ORDERING_NONE, batch(0, "a"))
        self.handle(kept.extend)

        for record in kept[0], Record():
            with self.assertRaisesRegex(RuntimeError, "before that handler returns"):
                record.fail(Reject())

    def test_call_that_raises_while_its_partition_moves_is_not_split(self) -> None:
        self.deliver(pb.ORDERING_NONE, batch(0, "ab"), batch(1, "a"))
        self.job.start_call()
        self.tell(pb.Event(revoking=pb.Partitions(partitions=[pb.TopicPartition(topic="orders", partition=1)])))
        self.session.settle(self.job, ValueError())

        self.assertEqual(self.handle(raising_for()), [])
        self.assertEqual(self.sent(), ["RELEASE 0: [0, 1]", "RELEASE 1: [0]"])

    def test_other_batches_go_back_once_a_withdrawn_call_has_ended(self) -> None:
        self.deliver(pb.ORDERING_PARTITION, batch(0, "a"), batch(1, "abc", (1,)))
        records = self.job.start_call()

        self.tell(pb.Event(withdrawn=pb.Withdrawn(batches=["0"])))

        self.assertEqual(([record.cancelled for record in records], self.sent()), ([True, True], []))
        self.session.settle(self.job, None)
        self.assertEqual(self.sent(), ["RELEASE 1: [0, 1, 2]"])

    def test_sidecar_finds_each_record_settled_once_or_taken_back(self) -> None:
        for seed in range(300):
            chance = random.Random(seed)
            keys = ["".join(chance.choices("abcd", k=chance.randint(1, 12))) for _ in range(chance.randint(1, 3))]
            batches = [batch(index, each, tuple(chance.choices(range(30), k=2))) for index, each in enumerate(keys)]
            self.deliver(pb.ORDERING_KEY, *batches, dead=chance.choice(["", "dead"]))

            def handle(records: list[Record], chance: random.Random = chance) -> None:
                for record in records:
                    if chance.random() < 0.2:
                        record.fail(chance.choice([ValueError, Reject, Reject, NotNow])())
                if chance.random() < 0.5:
                    raise chance.choice([ValueError] * 9 + [NotNow])()

            self.handle(handle)

            held = [set(range(len(each))) for each in keys]
            for each in self.settlements():
                own, lanes = held[int(each.batch)], keys[int(each.batch)]
                named = set(own if each.all else each.offsets)
                self.assertLessEqual(named, own, f"seed {seed}")
                own -= named
                if each.outcome != pb.OUTCOME_ACK:
                    own -= {later for later in own for one in named if later > one and lanes[later] == lanes[one]}
            self.assertFalse(any(held), f"seed {seed}")
