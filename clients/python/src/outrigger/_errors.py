"""What a handler may raise."""

from datetime import timedelta


class Reject(Exception):
    """Raised by a handler for a record that can never succeed. It is dead-lettered, or else parked."""


class Fatal(Exception):
    """Raised by a handler to stop the consumer, whose `run` drains and then raises it. The record costs no attempt."""


class Retry(Exception):
    """Raised by a handler to retry with no traceback in the log, after `delay` seconds or the usual back-off.

    A delay over 30 days is cut to that.
    """

    delay: float | None = None

    def __init__(self, reason: str = "", *, delay: float | timedelta | None = None) -> None:
        super().__init__(reason)
        if delay is not None:
            self.delay = _seconds(delay)


class NotNow(Exception):
    """Raised by a handler for a record that cannot be done yet, as after an API's Retry-After. It is no failure.

    The record comes again after `delay` seconds (at most 30 days), or else after the subscription's `initial_backoff`
    or the first of its `retry_delays`, and no attempt is counted. With `whole_subscription`, the sidecar sends no
    record at all until then, and this consumer gives back all that it has not started.
    """

    delay: float | None = None
    whole_subscription: bool = False

    def __init__(
        self, reason: str = "", *, delay: float | timedelta | None = None, whole_subscription: bool = False
    ) -> None:
        super().__init__(reason)
        if delay is not None:
            self.delay = _seconds(delay)
        if whole_subscription:
            self.whole_subscription = True


def _seconds(delay: float | timedelta) -> float:
    return delay.total_seconds() if isinstance(delay, timedelta) else float(delay)
