"""Tests an async batch handler alone, and then behind a real sidecar. Run `pytest`, with the extra `sidecar`."""

import asyncio
import unittest
from pathlib import Path

import outrigger.aio
from outrigger import testing

ORDERS = [testing.record({"id": 1, "cents": 1250}), testing.record({"id": 2, "cents": -5})]


async def bill(records: list[outrigger.Record]) -> None:
    for record in records:
        if record.json()["cents"] < 0:
            record.fail(outrigger.Reject("the total is negative"))


class Billing(unittest.IsolatedAsyncioTestCase):
    async def test_negative_order_is_rejected(self) -> None:
        good, bad = await testing.run_batches_async(bill, ORDERS)

        assert (good.kind, bad.kind, bad.reason) == ("ack", "reject", "the total is negative")

    async def test_negative_order_becomes_a_dead_letter(self) -> None:
        with testing.Sandbox(config=Path(__file__).with_name("billing.toml")) as sandbox:
            sandbox.publish("orders", ORDERS)
            async with outrigger.aio.Client(sandbox.address) as client:
                consumer = client.batch_consumer(outrigger.Subscription(name="billing"), bill)
                running = asyncio.create_task(consumer.run())
                try:
                    await asyncio.to_thread(sandbox.wait_until_done, "billing")
                finally:
                    consumer.stop()
                    await running

            assert [letter.json()["id"] for letter in sandbox.read("orders.dead")] == [2]
