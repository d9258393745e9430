"""When the asyncio client sends its acks, as a stand-in for the sidecar sees it."""

import asyncio
import unittest
from collections.abc import AsyncIterator, Awaitable, Callable
from unittest import mock

import grpc
import outrigger.aio
from outrigger import Record, Subscription
from outrigger.v1 import consumer_pb2 as pb
from outrigger.v1.consumer_pb2_grpc import ConsumerServiceServicer, add_ConsumerServiceServicer_to_server

PARTITIONS = 12


class Sidecar(ConsumerServiceServicer):
    """Delivers one record of each partition, all at once."""

    def __init__(self) -> None:
        self.acked = [asyncio.Event() for _ in range(PARTITIONS)]
        self.acks_by_request: list[int] = []

    async def Consume(self, requests: AsyncIterator[pb.ConsumeRequest], _: object) -> AsyncIterator[pb.ConsumeResponse]:
        subscribed = pb.Subscribe(subscription=pb.Subscription(ordering=pb.ORDERING_PARTITION))
        batches = [pb.Batch(id=str(each), partition=each, records=[pb.Record(offset=0)]) for each in range(PARTITIONS)]
        async for request in requests:
            if request.HasField("subscribe"):
                yield pb.ConsumeResponse(events=[pb.Event(subscribed=subscribed)], batches=batches)
            elif acks := [each for each in request.settle.settlements if each.outcome == pb.OUTCOME_ACK]:
                self.acks_by_request.append(len(acks))
                for ack in acks:
                    self.acked[int(ack.batch)].set()


class Acks(unittest.IsolatedAsyncioTestCase):
    async def consume_all(self, sidecar: Sidecar, handler: Callable[[Record], Awaitable[None]]) -> None:
        server = grpc.aio.server()
        add_ConsumerServiceServicer_to_server(sidecar, server)
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        self.addAsyncCleanup(server.stop, None)
        async with outrigger.aio.Client(f"127.0.0.1:{port}") as client:
            consumer = client.consumer(Subscription(group="billing", topics=["orders"]), handler)
            running = asyncio.create_task(consumer.run())
            try:
                await asyncio.wait_for(asyncio.gather(*(each.wait() for each in sidecar.acked)), 10)
            finally:
                consumer.stop()
                await running

    async def test_quick_handlers_share_a_request(self) -> None:
        sidecar = Sidecar()

        # So that a busy machine does not cut the gathering short.
        with mock.patch("outrigger.aio._GATHER_SECONDS", 10):
            await self.consume_all(sidecar, lambda _: asyncio.sleep(0))

        self.assertGreaterEqual(sidecar.acks_by_request[0], 3)

    async def test_ack_does_not_wait_for_the_next_handler(self) -> None:
        sidecar = Sidecar()

        async def handle(record: Record) -> None:
            if record.partition > 0:
                await sidecar.acked[record.partition - 1].wait()

        await self.consume_all(sidecar, handle)

        self.assertEqual(sidecar.acks_by_request, [1] * PARTITIONS)
