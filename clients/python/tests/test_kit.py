"""The test kit, short of a sidecar that starts."""

import sys
import unittest

from outrigger import Fatal, NotNow, Record, Reject, Retry, testing

ERRORS = {
    "retry": Retry("later", delay=5),
    "reject": Reject("never"),
    "wait": NotNow("busy", whole_subscription=True),
    "fatal": Fatal("gone"),
}


def handle(record: Record) -> None:
    if error := ERRORS.get(record.json()):
        raise error


def kinds(outcomes: list[testing.Outcome]) -> str:
    return " ".join(outcome.kind for outcome in outcomes)


class Runs(unittest.TestCase):
    def test_failure_stops_its_lane(self) -> None:
        records = [testing.record("retry", key="a"), testing.record("ok", key="a"), testing.record("ok", key="b")]

        self.assertEqual(kinds(testing.run(handle, records)), "retry not_run not_run")
        self.assertEqual(kinds(testing.run(handle, records, ordering="key")), "retry not_run ack")
        first, *rest = testing.run(handle, records, ordering="none")
        self.assertEqual(
            (first.reason, first.delay, first.error, kinds(rest)), ("later", 5, ERRORS["retry"], "ack ack")
        )

    def test_offsets_follow_on_in_each_partition(self) -> None:
        same = testing.record(1)
        records = [same, same, testing.record(1, partition=1), testing.record(1, offset=7), same]

        self.assertEqual([outcome.record.offset for outcome in testing.run(handle, records)], [0, 1, 0, 7, 8])

    def test_batch_is_split(self) -> None:
        sizes = []

        def handle_all(records: list[Record]) -> None:
            sizes.append(len(records))
            for record in records:
                handle(record)

        records = map(testing.record, ["ok", "reject", "ok", "ok", "ok"])
        outcomes = testing.run_batches(handle_all, records, ordering="none", batch_size=4)

        self.assertEqual((kinds(outcomes), sizes), ("ack reject ack ack ack", [4, 2, 1, 1, 2, 1]))

    def test_putting_off_the_subscription_ends_the_pass(self) -> None:
        outcomes = testing.run(handle, map(testing.record, ["wait", "ok"]), ordering="none")

        self.assertEqual(kinds(outcomes), "not_now not_run")

    def test_fatal_counts_after_another_failure_of_its_record(self) -> None:
        def fail_twice(record: Record) -> None:
            record.fail(ERRORS["reject"])
            record.fail(ERRORS["fatal"])

        with self.assertRaises(Fatal):
            testing.run(fail_twice, [testing.record(1)])

    def test_fatal_is_raised(self) -> None:
        self.assertRaises(Fatal, testing.run, handle, [testing.record("fatal")])


class Starting(unittest.TestCase):
    def test_missing_binary_says_how_to_get_one(self) -> None:
        with self.assertRaisesRegex(testing.SandboxError, "outrigger-sidecar"):
            testing.Sandbox(binary="no-such-program")

    def test_program_that_exits_is_quoted(self) -> None:
        with self.assertRaisesRegex(testing.SandboxError, "did not start: .*sandbox"):
            testing.Sandbox(binary=sys.executable)
