"""What follows the end of a stream."""

import random

import grpc

from ._outcome import log

# Seconds for cancelled handlers to end, and for the sidecar to confirm the last commit.
CANCEL_GRACE = 1.0
COMMIT_TIMEOUT = 15.0

_FIRST_DELAY, _MAX_DELAY = 0.1, 5.0
# The first two are the sidecar's. gRPC itself gives any of them for a connection that broke.
_PASSING = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.ABORTED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.UNKNOWN,
}


class Backoff:
    def __init__(self) -> None:
        self._delay = _FIRST_DELAY

    def after(self, error: Exception | None, attached: bool) -> float:
        """The seconds to wait before the next stream. Raises an error that calling again would not mend."""
        if error is None:
            cause = "the stream ended"
        elif isinstance(error, grpc.RpcError) and error.code() in _PASSING:
            cause = f"{error.code().name}: {error.details()}"
        else:
            raise error
        self._delay = _FIRST_DELAY if attached else min(2 * self._delay, _MAX_DELAY)
        log.warning("waiting for the sidecar: %s", cause)
        return self._delay * random.uniform(0.5, 1)
