"""The waits before a record comes again, as they go to the sidecar."""

import math
import unittest

from outrigger import NotNow, Retry, Subscription
from outrigger._outcome import setback
from outrigger._subscription import to_proto
from outrigger.v1 import consumer_pb2 as pb

DAY = 24 * 3600


class Delays(unittest.TestCase):
    def test_list_is_sent_with_its_zeros_and_no_backoff(self) -> None:
        for delays in [[0], [0, 1.5, 0, 30 * DAY]]:
            with self.subTest(delays=delays):
                wire = to_proto(Subscription(retry_delays=delays)).SerializeToString()
                retry = pb.Subscription.FromString(wire).retry
                self.assertEqual([each.ToNanoseconds() / 1e9 for each in retry.delays], delays)
                self.assertFalse(retry.HasField("initial_backoff") or retry.HasField("max_backoff"))

    def test_empty_list_is_no_policy(self) -> None:
        self.assertFalse(to_proto(Subscription(name="billing", retry_delays=[])).HasField("retry"))

    def test_what_is_no_list_of_numbers_is_refused(self) -> None:
        for delays in [5, "5", ["5"], [None], iter([5])]:
            with self.subTest(delays=delays), self.assertRaisesRegex(TypeError, "retry_delays must be a list"):
                Subscription(retry_delays=delays)  # type: ignore[arg-type]

    def test_delay_of_a_handler_is_sent_as_it_is_up_to_30_days(self) -> None:
        for kind in (Retry, NotNow):
            for asked, sent in [(-1, 0), (2, 2), (30, 30), (31, 30), (math.inf, 30)]:
                with self.subTest(kind=kind, days=asked):
                    settlement, _, _ = setback(kind(delay=asked * DAY))
                    self.assertEqual(settlement.delay.ToSeconds(), sent * DAY)
