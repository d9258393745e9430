"""What the Python contestants share: the arguments and the three lines that `bench/run.rs` describes."""

import json
import os
import sys
import time
from collections.abc import Sequence
from typing import NoReturn


class Job:
    def __init__(self, arguments: Sequence[str]) -> None:
        self.address, self.group, self.topic, lanes, records, *rest = arguments
        self.settings = dict(setting.split("=", 1) for setting in rest)
        self.expected = [0] * int(lanes)
        """The sequence number that each lane is to have next."""
        self.remaining = int(records)
        self.started: float | None = None

    def start(self) -> None:
        """Starts the clock, unless it runs."""
        if self.started is None:
            self.started = time.monotonic()
            print("first", flush=True)

    def finish(self, **figures: float) -> None:
        assert self.started is not None
        print("last\nfigures", json.dumps({"seconds": time.monotonic() - self.started, **figures}), flush=True)

    def out_of_order(self, lane: int, got: object) -> NoReturn:
        """Ends the process, since an exception from a handler would only be retried."""
        print(f"lane {lane} gave {got} when its record {self.expected[lane]} was due", file=sys.stderr, flush=True)
        os._exit(1)
