"""Tests a handler alone, and then behind a real sidecar. Run `pytest`, with the extras `pydantic` and `sidecar`."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import outrigger
from outrigger import testing


@dataclass
class Order:
    id: int
    cents: int


class Billing:
    def __init__(self) -> None:
        self.billed: list[int] = []

    def handle(self, record: outrigger.Record) -> None:
        if order := record.json(Order):
            self.billed.append(order.id)


ORDERS = [
    testing.record({"id": 1, "cents": 1250}, key="ada"),
    testing.record({"id": 2, "cents": "a lot"}, key="bob"),
    testing.record({"id": 3, "cents": 300}, key="ada"),
]


def test_order_that_does_not_fit_is_rejected() -> None:
    billing = Billing()

    outcomes = testing.run(billing.handle, ORDERS, ordering="key")

    assert [outcome.kind for outcome in outcomes] == ["ack", "reject", "ack"]
    assert "cents" in outcomes[1].reason
    assert billing.billed == [1, 3]


def test_order_that_does_not_fit_becomes_a_dead_letter() -> None:
    billing = Billing()
    with testing.Sandbox(config=Path(__file__).with_name("billing.toml")) as sandbox, ThreadPoolExecutor() as threads:
        sandbox.publish("orders", ORDERS)
        consumer = sandbox.client.consumer(outrigger.Subscription(name="billing"), billing.handle)
        running = threads.submit(consumer.run)
        try:
            sandbox.wait_until_done("billing")
        finally:
            consumer.stop()
            running.result()

        assert billing.billed == [1, 3]
        assert [letter.key for letter in sandbox.read("orders.dead")] == [b"bob"]
