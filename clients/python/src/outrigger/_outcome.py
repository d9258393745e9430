"""Turns what a handler raised or returned into an outcome."""

import concurrent.futures
import logging
from collections.abc import AsyncGenerator, Awaitable, Coroutine, Generator

from ._record import Reject, Retry
from ._subscription import duration
from .v1 import consumer_pb2 as pb

log = logging.getLogger("outrigger")

_MAX_DELAY = 24 * 3600


def require_finished(result: object) -> None:
    """Raises if a handler returned work that is still to be done, which an ack would lose."""
    if result is not None and isinstance(result, Awaitable | Generator | AsyncGenerator | concurrent.futures.Future):
        if isinstance(result, Coroutine):
            result.close()
        raise TypeError(
            f"the handler returned a {type(result).__name__}: it must finish its work, and if it is async, "
            "be given to outrigger.aio"
        )


def failure(batch: str, partition: tuple[str, int], offsets: list[int], error: BaseException) -> pb.Settlement:
    """Never raises, since its records would then stay held for good."""
    leaves = _leaves(error)
    if all(isinstance(leaf, Reject) for leaf in leaves) or all(isinstance(leaf, Retry) for leaf in leaves):
        error = leaves[0]
    named = isinstance(error, Reject | Retry)
    try:
        reason = str(error) if named else f"{type(error).__name__}: {error}"
    except Exception:
        reason = type(error).__name__
    outcome, verb = (pb.OUTCOME_REJECT, "rejecting") if isinstance(error, Reject) else (pb.OUTCOME_RETRY, "retrying")
    log.warning("%s %s/%d@%d: %s", verb, *partition, offsets[0], reason, exc_info=None if named else error)
    # A delay out of range, or a reason that is not UTF-8, would end the stream.
    asked = error.delay if isinstance(error, Retry) else None
    delay = min(max(0, asked), _MAX_DELAY) if isinstance(asked, int | float) else None
    reason = reason[:1024].encode(errors="replace").decode()
    return pb.Settlement(batch=batch, offsets=offsets, outcome=outcome, delay=duration(delay), reason=reason)


def _leaves(error: BaseException) -> list[BaseException]:
    """A task group wraps what its tasks raise. Python 3.10 has that class only from a backport, so go by its name."""
    if any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__):
        return [leaf for inner in getattr(error, "exceptions", ()) for leaf in _leaves(inner)] or [error]
    return [error]
