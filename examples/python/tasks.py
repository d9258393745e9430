"""Prints the demo's orders with asyncio, 1,000 customers at once and in order for each."""

import asyncio
import signal

import outrigger
import outrigger.aio


async def handle(record: outrigger.Record) -> None:
    order = record.json()
    if order["total_cents"] < 0:
        raise outrigger.Reject("the total is negative")
    print(f"order {order['id']} of {order['customer']}", flush=True)


async def main() -> None:
    async with outrigger.aio.Client() as client:
        orders = outrigger.Subscription(group="billing", topics=["orders"], ordering="key")
        consumer = client.consumer(orders, handle, concurrency=1000)
        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, consumer.stop)
        print("committed:", await consumer.run())


asyncio.run(main())
