"""A real sidecar on its embedded broker, for the length of a test."""

import contextlib
import importlib.metadata
import json
import math
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Mapping

from .._decode import Response
from .._endpoint import StrPath
from .._publish import NewRecord, Published
from .._record import Record
from .._threads import Client
from ..v1 import consumer_pb2 as pb

_TAIL = "/outrigger.v1.ConsumerService/Tail"
# Seconds. Each takes far less, unless something is wrong.
_START_TIMEOUT = _READ_TIMEOUT = 60
_STOP_TIMEOUT = 10


class SandboxError(Exception):
    """The sidecar is missing or did not start, or a group was not done in time."""


class Sandbox:
    """Runs `outrigger sandbox` on free ports, with publishing allowed. It ends with `close`, or with this process.

    Args:
        topics: The topics to create, as names or as a mapping from each name to its number of partitions.
        config: The sidecar's TOML file. Its named subscriptions are served, and their topics and dead-letter topics
            are created too.
        binary: The sidecar. Default: $OUTRIGGER_BINARY, or else that of the package `outrigger-sidecar`, or else
            `outrigger` on the PATH.
    """

    address: str
    """For `outrigger.Client` and `outrigger.aio.Client`."""
    http: str
    """The address of the sidecar's probes and metrics."""
    brokers: str
    """The address of the embedded broker, for a Kafka client."""
    client: Client

    def __init__(
        self,
        topics: Iterable[str] | Mapping[str, int] = (),
        *,
        config: StrPath | None = None,
        binary: StrPath | None = None,
    ) -> None:
        if isinstance(topics, str):
            raise TypeError(f"topics must be a list: write [{topics!r}]")
        self._binary = _find(binary)
        names = [f"{name}:{count}" for name, count in topics.items()] if isinstance(topics, Mapping) else topics
        command = [self._binary, "sandbox", *(f"--topic={name}" for name in names)]
        if config is not None:
            command.append(f"--config={os.fspath(config)}")
        with contextlib.ExitStack() as stack:
            # A file, since a pipe that nobody reads would fill up and stop the sidecar.
            log = stack.enter_context(tempfile.TemporaryFile())
            # The sidecar exits when its stdin closes, so it cannot outlive a test that is killed.
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
            stack.callback(_stop, process)
            if not (line := _first_line(process)):
                _stop(process)
                log.seek(0)
                raise SandboxError(f"the sandbox did not start: {log.read().decode(errors='replace').strip()}")
            ready = json.loads(line)
            self.address, self.http, self.brokers = ready["address"], ready["http"], ready["brokers"]
            self.client = stack.enter_context(Client(self.address))
            self._stack = stack.pop_all()

    def publish(self, topic: str, records: Iterable[NewRecord | Record]) -> list[Published]:
        """Of a `Record`, as from `testing.record`, it writes the key, the value and the headers."""
        new = (
            NewRecord(each.value, key=each.key, headers=each.headers) if isinstance(each, Record) else each
            for each in records
        )
        return self.client.publish(topic, new)

    def read(self, topic: str) -> list[Record]:
        """All that is in `topic` now, by partition and offset."""
        tail = self.client._channel.unary_stream(_TAIL, pb.TailRequest.SerializeToString, Response)
        request = pb.TailRequest(topic=topic, beginning=True)
        responses = tail(request, timeout=_READ_TIMEOUT, metadata=self.client._endpoint.metadata())
        records = [record for response in responses for batch in response.batches for record in batch.records()]
        return sorted(records, key=lambda record: (record.partition, record.offset))

    def wait_until_done(self, group: str, timeout: float = 30) -> None:
        """Blocks until `group` has committed all that is in its topics, or raises with what is left and why.

        With asyncio, call it through `asyncio.to_thread`, so that the consumer can run meanwhile.
        """
        options = [f"--address={self.address}", f"--group={group}", f"--timeout={math.ceil(timeout * 1000)}ms"]
        waited = subprocess.run([self._binary, "wait", *options], stdin=subprocess.DEVNULL, capture_output=True)
        if waited.returncode != 0:
            raise SandboxError(waited.stderr.decode(errors="replace").strip())

    def close(self) -> None:
        """Closes the client and stops the sidecar. Let consumers finish first."""
        self._stack.close()

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _find(binary: StrPath | None) -> str:
    name = os.fspath(binary or os.getenv("OUTRIGGER_BINARY") or _from_wheel() or "outrigger")
    if found := shutil.which(name):
        return found
    raise SandboxError(
        f"there is no program {name!r}. Install the package outrigger-sidecar from clients/python-binary in "
        "Outrigger's checkout, or run `cargo install --locked --path .` there, or set OUTRIGGER_BINARY to a built one."
    )


def _from_wheel() -> StrPath | None:
    """The environment's scripts are not on the PATH unless it is activated."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("outrigger-sidecar") or ():
            if file.name == "outrigger":
                return str(file.locate())
    return None


def _first_line(process: "subprocess.Popen[bytes]") -> bytes:
    """Empty if the process ends first, or takes too long."""
    assert process.stdout
    timer = threading.Timer(_START_TIMEOUT, process.kill)
    timer.start()
    try:
        return process.stdout.readline()
    finally:
        timer.cancel()


def _stop(process: "subprocess.Popen[bytes]") -> None:
    # Leaving closes the pipes, and waits.
    with process:
        process.terminate()
        try:
            process.wait(_STOP_TIMEOUT)
        except subprocess.TimeoutExpired:
            process.kill()
