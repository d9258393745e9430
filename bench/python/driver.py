"""Runs the asyncio example as a contestant. `bench/run.rs` describes the arguments and what is printed."""

import asyncio
import json
import struct
import sys
import time

from outrigger.v1.consumer_pb2 import Record
from parallel import consume

# The start of a value, as `bench/payload.rs` lays it out: lane, sequence, due time (skipped), work in microseconds.
PAYLOAD = struct.Struct(">II8xI")


class Tally:
    """Does each record's work, checks that it comes once and in order, and keeps the time."""

    def __init__(self, lanes: int, records: int) -> None:
        self.expected = [0] * lanes
        self.remaining = records
        self.started: float | None = None
        self.work_seconds = 0.0

    async def handle(self, record: Record) -> None:
        begun = time.monotonic()
        if self.started is None:
            self.started = begun
            print("first", flush=True)
        lane, sequence, work_us = PAYLOAD.unpack_from(record.value)
        if sequence != self.expected[lane]:
            # The example would turn an ordinary exception into a retry.
            sys.exit(f"lane {lane} gave its record {sequence} when {self.expected[lane]} was due")
        await asyncio.sleep(work_us / 1e6)
        ended = time.monotonic()
        self.work_seconds += ended - begun
        self.expected[lane] += 1
        self.remaining -= 1
        if self.remaining == 0:
            print("last")
            figures = {"seconds": ended - self.started, "work_seconds": self.work_seconds}
            print("figures", json.dumps(figures), flush=True)


def main() -> None:
    address, group, topic, lanes, records, *rest = sys.argv[1:]
    settings = dict(setting.split("=", 1) for setting in rest)
    tally = Tally(int(lanes), int(records))
    asyncio.run(consume(address, group, [topic], tally.handle, int(settings["concurrency"])))


if __name__ == "__main__":
    main()
