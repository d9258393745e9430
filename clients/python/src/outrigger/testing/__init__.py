"""For an application's tests.

    outcomes = testing.run(handle, [testing.record({"id": 7}), testing.record(b"not JSON")])
    assert [outcome.kind for outcome in outcomes] == ["ack", "retry"]

`run` and its kin need no process and no network. `Sandbox` starts a real sidecar on its embedded broker.
"""

from ._run import Outcome, record, run, run_async, run_batches, run_batches_async
from ._sandbox import Sandbox, SandboxError

__all__ = ["Outcome", "Sandbox", "SandboxError", "record", "run", "run_async", "run_batches", "run_batches_async"]
