"""The peer that uses Prosody. `bench/run.rs` describes the arguments after the first two, and what is printed.

Usage: prosody_peer.py CASSANDRA_JARS NEW_FOLDER ADDRESS GROUP TOPIC LANES RECORDS [KEY=VALUE]...

The settings are `max_concurrency` and `max_uncommitted`. Prosody reads only JSON, so a value is an array that begins
with the lane, the sequence number and the work in microseconds. Each run has a Cassandra of its own, so that none runs
during another contestant's turn.
"""

import asyncio
import os
import sys
import time
from pathlib import Path

import cassandra_node
from contest import Job

# Prosody reads this when it is imported. Its log must not be taken for the lines that the harness waits for.
os.environ["PROSODY_LOG"] = "error"

from prosody import Context, EventHandler, ExciseMessage, Message, ProsodyClient, Timer  # noqa: E402

Value = tuple[int, int, int, str]


# A new Cassandra spends most of its CPU on compiling, so another group reads this many records first.
WARM_UP_RECORDS = 10_000


class MessagesOnly(EventHandler[Value, None]):
    async def on_excise(self, context: Context, message: ExciseMessage) -> None:
        """The topic has no tombstones."""

    async def on_timer(self, context: Context, timer: Timer) -> None:
        """No timer is set."""


class WarmUp(MessagesOnly):
    def __init__(self, records: int) -> None:
        self.remaining = records
        self.finished = asyncio.Event()

    async def on_message(self, context: Context, message: Message[Value]) -> None:
        self.remaining -= 1
        if self.remaining == 0:
            self.finished.set()


class Handler(MessagesOnly):
    def __init__(self, job: Job) -> None:
        self.job = job
        self.work_seconds = 0.0

    async def on_message(self, context: Context, message: Message[Value]) -> None:
        job = self.job
        job.start()
        begun = time.monotonic()
        lane, sequence, work_us, _filler = message.payload
        if sequence != job.expected[lane]:
            job.out_of_order(lane, sequence)
        if work_us:
            await asyncio.sleep(work_us / 1e6)
            self.work_seconds += time.monotonic() - begun
        job.expected[lane] += 1
        job.remaining -= 1
        if job.remaining == 0:
            job.finish(work_seconds=self.work_seconds)


async def connect(job: Job, group: str, cassandra: str, folder: Path) -> ProsodyClient:
    return await ProsodyClient.create(
        bootstrap_servers=job.address,
        group_id=group,
        subscribed_topics=job.topic,
        cassandra_nodes=cassandra,
        state_cache_dir=str(folder / group),
        max_concurrency=int(job.settings["max_concurrency"]),
        max_uncommitted=int(job.settings["max_uncommitted"]),
        # At the default of 100 ms, it rests that long whenever `max_uncommitted` is reached.
        poll_interval=0.01,
        # It would write events about each record to another topic.
        telemetry_enabled=False,
        probe_port=None,
        peer_bind_address="127.0.0.1:0",
    )


async def consume(job: Job, cassandra: str, folder: Path) -> None:
    warm_up = WarmUp(min(job.remaining, WARM_UP_RECORDS))
    client = await connect(job, f"{job.group}-warm-up", cassandra, folder)
    await client.subscribe(warm_up)
    await warm_up.finished.wait()
    await client.shutdown()

    client = await connect(job, job.group, cassandra, folder)
    await client.subscribe(Handler(job))
    await asyncio.Event().wait()


def main() -> None:
    jars, folder = Path(sys.argv[1]), Path(sys.argv[2])
    job = Job(sys.argv[3:])
    asyncio.run(consume(job, cassandra_node.start(jars, folder), folder))


if __name__ == "__main__":
    main()
