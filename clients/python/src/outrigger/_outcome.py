"""Turns what a handler raised or returned into an outcome."""

import concurrent.futures
import logging
from collections.abc import AsyncGenerator, Awaitable, Coroutine, Generator

from ._errors import Fatal, NotNow, Reject, Retry
from ._subscription import duration
from .v1 import consumer_pb2 as pb

log = logging.getLogger("outrigger")

_MAX_DELAY = 30 * 24 * 3600


def require_finished(result: object, what: str = "handler") -> None:
    """Raises if a handler returned work that is still to be done, which an ack would lose."""
    if result is not None and isinstance(result, Awaitable | Generator | AsyncGenerator | concurrent.futures.Future):
        if isinstance(result, Coroutine):
            result.close()
        raise TypeError(
            f"the {what} returned a {type(result).__name__}: it must finish its work, and if it is async, "
            "be given to outrigger.aio"
        )


def fatal_in(error: BaseException) -> BaseException | None:
    """What a handler raised to stop the consumer, if it did."""
    return next((leaf for leaf in _leaves(error) if isinstance(leaf, Fatal | SystemExit | KeyboardInterrupt)), None)


def cause_of(error: BaseException) -> BaseException:
    """An exception group counts as a NotNow, a Reject or a Retry if it holds nothing else."""
    leaves = _leaves(error)
    waits = [leaf for leaf in leaves if isinstance(leaf, NotNow)]
    if len(waits) == len(leaves):
        return max(waits, key=lambda wait: (wait.whole_subscription is True, _delay(wait) or 0))
    if all(isinstance(leaf, Reject) for leaf in leaves) or all(isinstance(leaf, Retry) for leaf in leaves):
        return leaves[0]
    return error


def setback(error: BaseException) -> tuple[pb.Settlement, str, BaseException | None]:
    """A settlement for `error` that names no records yet, the whole reason, and the error if its traceback is of use.

    Never raises, since the records would then stay held for good.
    """
    error = cause_of(error)
    named = isinstance(error, NotNow | Reject | Retry)
    try:
        reason = str(error) if named else f"{type(error).__name__}: {error}"
    except Exception:
        reason = type(error).__name__
    settlement = pb.Settlement(
        outcome=pb.OUTCOME_REJECT if isinstance(error, Reject) else pb.OUTCOME_RETRY,
        delay=duration(_delay(error)),
        # One that is not UTF-8 would end the stream.
        reason=reason[:1024].encode(errors="replace").decode(),
    )
    if isinstance(error, NotNow):
        settlement.outcome, settlement.whole_subscription = pb.OUTCOME_NOT_NOW, error.whole_subscription is True
    return settlement, reason, None if named else error


def _delay(error: BaseException) -> float | None:
    """One that is out of range would end the stream."""
    asked = error.delay if isinstance(error, NotNow | Retry) else None
    return min(max(0, asked), _MAX_DELAY) if isinstance(asked, int | float) else None


def _leaves(error: BaseException) -> list[BaseException]:
    """A task group wraps what its tasks raise. Python 3.10 has that class only from a backport, so go by its name."""
    if any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__):
        return [leaf for inner in getattr(error, "exceptions", ()) for leaf in _leaves(inner)] or [error]
    return [error]
