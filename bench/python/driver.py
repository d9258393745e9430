"""Works on many keys at once with asyncio. `bench/run.rs` describes the arguments and what is printed.

The setting `concurrency` says on how many.
"""

import asyncio
import struct
import sys
import time

import outrigger.aio
from contest import Job

# The start of a value, as `bench/payload.rs` lays it out: lane, sequence, due time (skipped), work in microseconds.
PAYLOAD = struct.Struct(">II8xI")


async def consume(job: Job) -> None:
    work_seconds = 0.0

    async def handle(record: outrigger.Record) -> None:
        nonlocal work_seconds
        job.start()
        begun = time.monotonic()
        lane, sequence, work_us = PAYLOAD.unpack_from(record.value or b"")
        if sequence != job.expected[lane]:
            job.out_of_order(lane, sequence)
        await asyncio.sleep(work_us / 1e6)
        work_seconds += time.monotonic() - begun
        job.expected[lane] += 1
        job.remaining -= 1
        if job.remaining == 0:
            job.finish(work_seconds=work_seconds)

    async with outrigger.aio.Client(job.address) as client:
        subscription = outrigger.Subscription(group=job.group, topics=[job.topic], ordering="key")
        await client.consumer(subscription, handle, concurrency=int(job.settings["concurrency"])).run()


if __name__ == "__main__":
    asyncio.run(consume(Job(sys.argv[1:])))
