"""Prints the demo's orders, 32 customers at once and in order for each."""

import signal

import outrigger


def handle(record: outrigger.Record) -> None:
    order = record.json()
    if order["total_cents"] < 0:
        raise outrigger.Reject("the total is negative")
    print(f"order {order['id']} of {order['customer']}\n", end="", flush=True)


with outrigger.Client() as client:
    orders = outrigger.Subscription(group="billing", topics=["orders"], ordering="key")
    consumer = client.consumer(orders, handle, concurrency=32)
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: consumer.stop())
    print("committed:", consumer.run())
