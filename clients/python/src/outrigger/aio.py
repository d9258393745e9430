"""The client for asyncio. Handlers run as tasks, which are cancelled when they time out or lose their records."""

import asyncio
import contextlib
import inspect
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import partial
from typing import Any

import grpc

from . import _publish, _tracing
from ._confirmation import Confirmation
from ._decode import CONSUME, Response
from ._endpoint import DEFAULT_MESSAGE_BYTES, Endpoint, StrPath
from ._failure_log import FailureLog
from ._health import Health
from ._hooks import HookCall, Hooks, OnAssigned, OnRevoked
from ._job import Job, is_handling
from ._lanes import Lanes, Turn
from ._outbox import Outbox
from ._outcome import log, require_finished
from ._publish import Encoding, NewRecord, Published
from ._reconnect import CANCEL_GRACE, COMMIT_TIMEOUT, Backoff
from ._record import Record
from ._session import Session, Terms
from ._subscription import Subscription, to_proto
from .v1 import consumer_pb2 as pb
from .v1.producer_pb2_grpc import ProducerServiceStub

__all__ = ["Client", "Consumer"]

# A request and its response cost as much as a few hundred records. A job takes two steps of the event loop, so this
# gathers the acks of four, and gives up sooner if handlers keep the loop busy.
_GATHER_STEPS = 8
_GATHER_SECONDS = 0.003


class Client:
    """A connection to the sidecar, which need not be up yet. Create it in the event loop that uses it.

    Args:
        address: `host:port` or `unix:PATH`. Default: $OUTRIGGER_ADDRESS, or else 127.0.0.1:9470.
        token: The sidecar's token. Default: $OUTRIGGER_AUTH_TOKEN.
        token_file: A file with the token, read for each call. Default: $OUTRIGGER_AUTH_TOKEN_FILE.
        credentials: For TLS, from `grpc.ssl_channel_credentials`.
        max_message_bytes: The largest response to take. Raise it for records over 4 MiB.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        token_file: StrPath | None = None,
        credentials: grpc.ChannelCredentials | None = None,
        max_message_bytes: int = DEFAULT_MESSAGE_BYTES,
    ) -> None:
        self._endpoint = endpoint = Endpoint(address, token, token_file, max_message_bytes)
        self._health = Health()
        self._closed = False
        self._left_open: dict[_Stream, asyncio.Task[None]] = {}
        if credentials is None:
            self._channel = grpc.aio.insecure_channel(endpoint.address, endpoint.options)
        else:
            self._channel = grpc.aio.secure_channel(endpoint.address, credentials, endpoint.options)

    def consumer(
        self,
        subscription: Subscription,
        handler: Callable[[Record], Awaitable[object]],
        *,
        concurrency: int = 1,
        ack_deadline: float = 300,
        handler_timeout: float | None = 600,
        shutdown_timeout: float = 60,
        client_name: str = "",
        on_assigned: OnAssigned | None = None,
        on_revoked: OnRevoked | None = None,
    ) -> "Consumer":
        """A consumer that calls `handler` for each record, in up to `concurrency` tasks, and in order within a lane.

        A record is acked when the handler returns, rejected if it raises `Reject`, put off if it raises `NotNow`, and
        retried if it raises anything else. `Fatal`, `sys.exit()` and KeyboardInterrupt stop the consumer instead.
        The ack carries what the handler gave to `Record.emit`, and any `Output` or list of them that it returned.

        Times are in seconds. Work is extended for as long as it runs, so `ack_deadline` bounds only how long a frozen
        process keeps its records. A call that outlasts `handler_timeout` is cancelled, and is a failed attempt; None
        turns that off. `shutdown_timeout` is how long running handlers get after `stop`. `client_name` shows in the
        sidecar's logs and status.

        `on_assigned(partitions)` runs before any handler of those partitions. `on_revoked(partitions, lost)` runs after
        their last, and unless they are `lost`, before another consumer gets them. Hooks run one at a time, and may be
        async. One that raises stops the consumer, as `Fatal` does.
        """
        limit = self._endpoint.max_message_bytes
        times = ack_deadline, handler_timeout, shutdown_timeout
        terms = Terms(to_proto(subscription), concurrency, None, *times, client_name, limit)
        return Consumer(self, terms, lambda records: handler(records[0]), Hooks.of(on_assigned, on_revoked))

    def batch_consumer(
        self,
        subscription: Subscription,
        handler: Callable[[list[Record]], Awaitable[object]],
        *,
        batch_size: int = 500,
        batch_wait: float = 0,
        across_partitions: bool = False,
        concurrency: int = 1,
        ack_deadline: float = 300,
        handler_timeout: float | None = 600,
        shutdown_timeout: float = 60,
        client_name: str = "",
        on_assigned: OnAssigned | None = None,
        on_revoked: OnRevoked | None = None,
    ) -> "Consumer":
        """Like `consumer`, but `handler` gets up to `batch_size` records, of one partition unless `across_partitions`.

        The sidecar waits for up to `batch_wait` seconds to fill a batch. The handler can fail single records with
        `Record.fail`. If it raises, it is called again with each half of the records, until the one at fault is alone,
        and only that one is charged. `NotNow` and `Fatal` apply to the whole call.
        """
        limit = self._endpoint.max_message_bytes
        times = ack_deadline, handler_timeout, shutdown_timeout
        gather = batch_wait, across_partitions
        terms = Terms(to_proto(subscription), concurrency, batch_size, *times, client_name, limit, *gather)
        return Consumer(self, terms, handler, Hooks.of(on_assigned, on_revoked))

    async def publish(
        self,
        topic: str,
        records: Iterable[NewRecord],
        *,
        key_encoding: Encoding | None = None,
        value_encoding: Encoding | None = None,
        timeout: float | None = 60,
    ) -> list[Published]:
        """Writes `records`, and returns where each is. `timeout` includes the wait for a sidecar that is not up.

        With an encoding, keys or values are JSON, and the sidecar writes them as Avro, Protobuf or JSON Schema.
        Raises `PublishError` if any record was not confirmed, and `grpc.RpcError` if the call failed as a whole.
        """
        call = ProducerServiceStub(self._channel).Publish
        listed = list(records)
        with _tracing.sending(topic, len(listed)) as trace:
            request = _publish.request(topic, listed, trace, key_encoding, value_encoding)
            metadata = self._endpoint.metadata()
            return _publish.confirmed(await call(request, metadata=metadata, timeout=timeout, wait_for_ready=True))

    def healthy(self) -> bool:
        """False while a handler that was cancelled over a second ago has not ended, which only a restart may mend.

        It does not depend on the sidecar.
        """
        return self._health.is_good()

    def serve_health(self, address: str) -> None:
        """Answers each HTTP GET at `address`, such as ":8081", until `close`: 200 if `healthy`, and otherwise 503."""
        self._health.serve(address)

    async def close(self) -> None:
        """Closes the connection, once no handler that outlasted its consumer needs it. Let consumers finish first."""
        self._health.close()
        self._closed = True
        if not self._left_open:
            await self._channel.close()

    async def _done_with(self, stream: "_Stream") -> None:
        del self._left_open[stream]
        if self._closed:
            await self.close()

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Consumer:
    """Comes from `Client.consumer` or `Client.batch_consumer`, and runs once."""

    def __init__(
        self, client: Client, terms: Terms, handler: Callable[[list[Record]], Awaitable[object]], hooks: Hooks | None
    ) -> None:
        self._client, self._terms, self._handler, self._hooks = client, terms, handler, hooks
        self._lanes = Lanes[Job](terms.concurrency)
        # The event loop keeps only weak references to tasks.
        self._tasks: dict[asyncio.Task[None], Turn[Job]] = {}
        self._hook: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        self._room = asyncio.Event()
        """Set for the jobs that wait while the outbox is full."""
        self._started = self._stopping = False
        self._fatal: BaseException | None = None
        self._confirmation = Confirmation()
        self._failures = FailureLog()
        # Looked for again with each response, since a provider may be set at any time.
        self._tracer = _tracing.tracer()
        self._session: Session
        """That of the latest stream."""

    async def run(self) -> bool:
        """Consumes until `stop`, drains, and returns whether the sidecar confirmed that the last acks are committed.

        If it did not, a warning on the logger `outrigger` says why. If a handler has stopped the consumer, what it
        raised is raised here.

        Cancelling it drains too; a second cancellation cuts that short. A status that needs a change to the request or
        to the sidecar is raised as `grpc.RpcError`; after any other, the consumer reconnects.
        """
        if self._started:
            raise RuntimeError("a consumer runs only once")
        self._started = True
        backoff, stream = Backoff(), _Stream(self)
        try:
            while True:
                await self._wait(stream, lambda stream: self._stopping or stream.ended)
                if not self._stopping:
                    delay = backoff.after(stream.error, stream.session.attached)
                    await self._wait(stream, lambda _: self._stopping, delay)
                if self._stopping:
                    break
                stream = _Stream(self)
        finally:
            await self._finish(stream)
        if self._fatal is not None:
            raise self._fatal
        return self._confirmation.confirmed

    def stop(self) -> None:
        """Makes `run` drain and return. Does not wait. Call it in the event loop, as `add_signal_handler` does."""
        self._stopping = True
        self._changed.set()

    async def _finish(self, stream: "_Stream") -> None:
        self._stopping = True
        try:
            stream.session.drain()
            self._dispatch()
            if not await self._wait(stream, self._is_idle, self._terms.shutdown_timeout):
                log.warning("cancelling the work that outlasted shutdown_timeout")
                stream.session.cancel_calls()
                if self._hooks:
                    self._cancel_hook()
                    self._hooks.hurry(partial(is_handling, self._lanes))
                    self._dispatch()
                await self._wait(stream, self._is_idle, CANCEL_GRACE)
            self._close_hooks()
            if not stream.session.holds_work:
                await self._close(stream, COMMIT_TIMEOUT if stream.session.attached else CANCEL_GRACE)
        finally:
            # A second cancellation may have cut the drain short.
            stream.session.cancel_calls()
            self._close_hooks()
            if stream.session.holds_work:
                stream.left_open = True
                self._confirmation.stream_left_open()
                self._client._left_open[stream] = _StreamTask(stream, self._outlast(stream))
            else:
                await stream.abort()
        self._failures.summarize()
        self._confirmation.warn_if_unconfirmed()

    async def _outlast(self, stream: "_Stream") -> None:
        """Keeps the stream until its last handler has ended, since closing it would give that record to another."""
        await self._wait(stream, lambda stream: not stream.session.holds_work)
        await self._close(stream, CANCEL_GRACE)
        await stream.abort()
        await self._client._done_with(stream)

    async def _close(self, stream: "_Stream", patience: float) -> None:
        stream.session.outbox.close()
        await self._wait(stream, lambda stream: stream.ended, patience)

    async def _wait(self, stream: "_Stream", done: Callable[["_Stream"], bool], timeout: float = math.inf) -> bool:
        deadline = time.monotonic() + timeout
        while not done(stream):
            pause = min(stream.session.tick(), self._failures.summarize_if_due(), deadline - time.monotonic())
            if pause <= 0:
                return False
            self._changed.clear()
            timer = asyncio.get_running_loop().call_later(pause, self._changed.set)
            try:
                await self._changed.wait()
            finally:
                timer.cancel()
        return True

    def _is_idle(self, _: "_Stream") -> bool:
        return not self._lanes.running and not (self._hooks and self._hooks.busy)

    def _stop_for(self, fatal: BaseException | None) -> None:
        if fatal is not None and self._fatal is None:
            self._fatal = fatal
            self.stop()

    def _dispatch(self) -> None:
        if self._hooks:
            if hook := self._hooks.start(partial(is_handling, self._lanes)):
                self._hook = asyncio.create_task(self._run_hook(self._hooks, hook))
            self._session.admit()
        for turn in self._lanes.start():
            task = asyncio.create_task(self._run_job(turn.work))
            self._tasks[task], turn.work.interrupt = turn, task.cancel
            # A callback, since a task that is cancelled before its first step never enters its `finally`.
            task.add_done_callback(self._job_ended)

    def _job_ended(self, task: asyncio.Task[None]) -> None:
        turn = self._tasks.pop(task)
        if self._stopping:
            turn.work.session.drain()
        # Something is left only if the task was cancelled between two records.
        if turn.work.parts.waiting:
            turn.work.session.release(turn.work)
        self._lanes.finish(turn)
        self._dispatch()
        turn.work.session.reopen()
        if self._stopping:
            self._changed.set()

    async def _run_job(self, job: Job) -> None:
        tracer, outbox = self._tracer, job.session.outbox
        while True:
            while outbox.full and job.parts.waiting:
                self._room.clear()
                await self._room.wait()
            if self._stopping or not (records := job.start_call()):
                return
            failure = None
            try:
                if tracer is None:
                    result: object = self._handler(records)
                    if (result := await result if inspect.isawaitable(result) else result) is not None:
                        job.take_result(result)
                else:
                    with _tracing.processing(tracer, job, records):
                        result = self._handler(records)
                        job.take_result(await result if inspect.isawaitable(result) else result)
            except BaseException as error:
                # A cancellation that is not ours is a failure like the rest.
                failure = error
            self._stop_for(job.session.settle(job, failure))
            if not job.parts.waiting:
                return
            # A handler that never suspends would hold up acks and events for the whole batch.
            await asyncio.sleep(0)

    async def _run_hook(self, hooks: Hooks, hook: HookCall) -> None:
        succeeded = False
        try:
            result = hook()
            require_finished(await result if inspect.isawaitable(result) else result, "hook")
            succeeded = True
        except BaseException as error:
            # `_cancel_hook` forgets the task that it cancels.
            if self._hook is not None or not isinstance(error, asyncio.CancelledError):
                self._stop_for(error)
                self._session.drain()
        self._hook = None
        hooks.finish(succeeded)
        self._dispatch()
        self._changed.set()

    def _cancel_hook(self) -> None:
        hook, self._hook = self._hook, None
        if hook:
            hook.cancel()

    def _close_hooks(self) -> None:
        if self._hooks:
            self._hooks.close()
            self._cancel_hook()


class _StreamTask(asyncio.Task[None]):
    """Cannot be cancelled once its stream is left open for a handler.

    On its way out, `asyncio.run` cancels every task and waits for them all. A handler that ignores this runs on, so its
    stream must too.
    """

    def __init__(self, stream: "_Stream", work: Coroutine[Any, Any, None]) -> None:
        super().__init__(work)
        self._stream = stream

    def cancel(self, msg: object = None) -> bool:
        return not self._stream.left_open and super().cancel(msg)


class _Stream:
    """One Consume call, and the tasks that read and write it."""

    def __init__(self, consumer: Consumer) -> None:
        self.ended = self.left_open = False
        self.error: Exception | None = None
        self._consumer = consumer
        self._writable = asyncio.Event()
        client, outbox = consumer._client, Outbox(self._writable.set, consumer._room.set)
        self.session = consumer._session = Session(
            consumer._terms, consumer._lanes, outbox, consumer._failures, client._health, consumer._hooks
        )
        metadata = client._endpoint.metadata()
        call = client._channel.stream_stream(CONSUME, pb.ConsumeRequest.SerializeToString, Response)
        self._call = call(metadata=metadata)
        self._tasks = [_StreamTask(self, self._read()), _StreamTask(self, self._write())]

    async def abort(self) -> None:
        self._call.cancel()
        await asyncio.wait(self._tasks)

    async def _write(self) -> None:
        # These mean that the call has ended, and the reader gets its status.
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
            while True:
                if (request := self.session.outbox.take()) is not None:
                    await self._call.write(request)
                elif self.session.outbox.closed:
                    await self._call.done_writing()
                    return
                else:
                    self._writable.clear()
                    await self._writable.wait()
                    await self._gather()

    async def _gather(self) -> None:
        """Lets quick handlers add their acks to the next request, unless a slot could fall idle for want of it."""
        deadline = time.monotonic() + _GATHER_SECONDS
        for _ in range(_GATHER_STEPS):
            if not self._consumer._lanes.backlogged or time.monotonic() > deadline:
                return
            await asyncio.sleep(0)

    async def _read(self) -> None:
        consumer = self._consumer
        failure: Exception | None = TimeoutError("the consumer stopped waiting for the sidecar's answer")
        try:
            async for response in self._call:
                if consumer._stopping:
                    self.session.drain()
                consumer._tracer = _tracing.tracer()
                self.session.receive(response)
                consumer._dispatch()
            failure = None
        except Exception as error:
            self.error = failure = error
        finally:
            self.session.end()
            self.session.outbox.close()
            self.ended = True
            consumer._confirmation.stream_ended(self.session, failure)
            consumer._dispatch()
            consumer._changed.set()
