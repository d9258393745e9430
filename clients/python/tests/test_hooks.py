"""Which hook runs next, and what the sidecar is told."""

import unittest

from outrigger import Partition
from outrigger._hooks import Hooks

A, B = Partition("orders", 0), Partition("orders", 1)


class Order(unittest.TestCase):
    def setUp(self) -> None:
        self.said: list[tuple[object, ...]] = []
        self.handling: set[Partition] = set()
        self.handed_over: list[Partition] = []
        self.hooks = Hooks(
            lambda partitions: self.said.append(("assigned", *partitions)),
            lambda partitions, lost: self.said.append(("lost" if lost else "revoked", *partitions)),
        )

    def start(self) -> bool:
        hook = self.hooks.start(lambda partitions: bool(partitions & self.handling))
        if hook:
            hook()
        return hook is not None

    def run_all(self) -> list[tuple[object, ...]]:
        self.said.clear()
        while self.start():
            self.hooks.finish(True)
        return self.said

    def own(self, *partitions: Partition) -> None:
        self.hooks.assigned(partitions)
        self.assertEqual(self.run_all(), [("assigned", *partitions)])

    def test_hand_over_follows_the_last_handler_and_the_hook(self) -> None:
        self.own(A, B)
        self.handling = {A, B}
        self.hooks.revoking([A], self.handed_over.extend)
        self.assertFalse(self.start())

        self.handling = {B}

        self.assertEqual((self.start(), self.handed_over), (True, []))
        self.hooks.finish(True)
        self.assertEqual((self.said[-1], self.handed_over), (("revoked", A), [A]))
        self.hooks.revoked([A])
        self.assertEqual(self.run_all(), [])

    def test_partition_that_is_revoked_before_its_hook_is_lost(self) -> None:
        self.own(A, B)
        self.hooks.revoking([A, B], self.handed_over.extend)
        self.hooks.revoked([A])

        self.assertEqual(self.run_all(), [("revoked", B), ("lost", A)])
        self.assertEqual(self.handed_over, [B])

    def test_partition_that_comes_again_waits_for_its_loss(self) -> None:
        self.own(A)
        self.handling = {A}
        self.hooks.lose_all()
        self.hooks.assigned([A])
        self.assertEqual((self.run_all(), self.hooks.holds_up([A])), ([], True))

        self.handling = set()

        self.assertEqual((self.run_all(), self.hooks.holds_up([A])), ([("lost", A), ("assigned", A)], False))

    def test_only_what_was_set_up_is_revoked_at_the_end(self) -> None:
        self.own(A)
        self.hooks.assigned([B])
        self.start()
        self.hooks.stop()
        self.hooks.finish(False)

        self.assertEqual(self.run_all(), [("revoked", A)])
        self.hooks.lose_all()
        self.assertEqual((self.run_all(), self.hooks.busy), ([], False))

    def test_handler_that_will_not_end_holds_up_only_its_own_partition_at_a_stop(self) -> None:
        self.own(A, B)
        self.handling = {A}
        self.hooks.stop()
        self.assertEqual(self.run_all(), [])

        self.hooks.hurry(lambda partitions: A in partitions)

        self.assertEqual(self.run_all(), [("revoked", B)])
        self.handling = set()
        self.assertEqual((self.run_all(), self.hooks.busy), ([("revoked", A)], False))
