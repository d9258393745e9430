"""Consumes and publishes Kafka records through the Outrigger sidecar.

    with outrigger.Client() as client:
        orders = outrigger.Subscription(group="billing", topics=["orders"], ordering="key")
        client.consumer(orders, handle, concurrency=32).run()

`outrigger.aio` has the same for asyncio, `outrigger.testing` a kit for tests, and `outrigger.v1` the generated stubs.
"""

from ._errors import Fatal, NotNow, Reject, Retry
from ._filter import Filter
from ._hooks import Partition
from ._names import BinaryName
from ._outputs import Output
from ._publish import Encoding, NewRecord, Published, PublishError, PublishFailure
from ._record import Origin, Record
from ._subscription import Schema, Subscription
from ._threads import Client, Consumer

__all__ = [
    "BinaryName",
    "Client",
    "Consumer",
    "Encoding",
    "Fatal",
    "Filter",
    "NewRecord",
    "NotNow",
    "Origin",
    "Output",
    "Partition",
    "PublishError",
    "PublishFailure",
    "Published",
    "Record",
    "Reject",
    "Retry",
    "Schema",
    "Subscription",
]
