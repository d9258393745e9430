"""The client for handlers that block, which run in threads."""

import contextlib
import math
import queue
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial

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

# A quick handler keeps the GIL until it has run out of work, so the sidecar would hear of no ack until then, and each
# would sit idle while the other worked. So once this many acks wait, a worker with more to do lets the writer go first.
# With fewer, the extra request and response would cost more than they save.
_ACKS_WORTH_SENDING = 3000
# The worker waits no longer than this for a writer that is held up.
_WRITER_SECONDS = 0.001


class Client:
    """A connection to the sidecar, which need not be up yet. Threads may share it.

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
        self._lock = threading.Lock()
        self._closed = False
        self._left_open: set[_Stream] = set()
        if credentials is None:
            self._channel = grpc.insecure_channel(endpoint.address, endpoint.options)
        else:
            self._channel = grpc.secure_channel(endpoint.address, credentials, endpoint.options)

    def consumer(
        self,
        subscription: Subscription,
        handler: Callable[[Record], object],
        *,
        concurrency: int = 1,
        ack_deadline: float = 300,
        handler_timeout: float | None = 600,
        shutdown_timeout: float = 60,
        client_name: str = "",
        on_assigned: OnAssigned | None = None,
        on_revoked: OnRevoked | None = None,
    ) -> "Consumer":
        """A consumer that calls `handler` for each record, in up to `concurrency` threads, and in order within a lane.

        A record is acked when the handler returns, rejected if it raises `Reject`, put off if it raises `NotNow`, and
        retried if it raises anything else. `Fatal`, `sys.exit()` and KeyboardInterrupt stop the consumer instead.
        The ack carries what the handler gave to `Record.emit`, and any `Output` or list of them that it returned.

        Times are in seconds. Work is extended for as long as it runs, so `ack_deadline` bounds only how long a frozen
        process keeps its records. A call that outlasts `handler_timeout` is cancelled, and is a failed attempt; None
        turns that off. `shutdown_timeout` is how long running handlers get after `stop`. `client_name` shows in the
        sidecar's logs and status.

        `on_assigned(partitions)` runs before any handler of those partitions. `on_revoked(partitions, lost)` runs after
        their last, and unless they are `lost`, before another consumer gets them. Hooks run one at a time, in a thread.
        One that raises stops the consumer, as `Fatal` does.
        """
        limit = self._endpoint.max_message_bytes
        times = ack_deadline, handler_timeout, shutdown_timeout
        terms = Terms(to_proto(subscription), concurrency, None, *times, client_name, limit)
        return Consumer(self, terms, lambda records: handler(records[0]), Hooks.of(on_assigned, on_revoked))

    def batch_consumer(
        self,
        subscription: Subscription,
        handler: Callable[[list[Record]], object],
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

    def publish(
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
            return _publish.confirmed(call(request, metadata=metadata, timeout=timeout, wait_for_ready=True))

    def healthy(self) -> bool:
        """False while a handler that was cancelled over a second ago has not ended, which only a restart may mend.

        It does not depend on the sidecar.
        """
        return self._health.is_good()

    def serve_health(self, address: str) -> None:
        """Answers each HTTP GET at `address`, such as ":8081", until `close`: 200 if `healthy`, and otherwise 503."""
        self._health.serve(address)

    def close(self) -> None:
        """Closes the connection, once no handler that outlasted its consumer needs it. Let consumers finish first."""
        self._health.close()
        with self._lock:
            self._closed = True
            if not self._left_open:
                self._channel.close()

    def _keep_open_for(self, stream: "_Stream") -> None:
        with self._lock:
            self._left_open.add(stream)

    def _done_with(self, stream: "_Stream") -> None:
        with self._lock:
            self._left_open.remove(stream)
            if self._closed and not self._left_open:
                self._channel.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Consumer:
    """Comes from `Client.consumer` or `Client.batch_consumer`, and runs once."""

    def __init__(
        self, client: Client, terms: Terms, handler: Callable[[list[Record]], object], hooks: Hooks | None
    ) -> None:
        self._client, self._terms, self._handler, self._hooks = client, terms, handler, hooks
        # Guards the lanes, the hooks, the failure log and every session.
        self._lock = threading.Lock()
        self._written = threading.Condition(self._lock)
        """Notified when the writer takes a request."""
        self._room = threading.Condition(self._lock)
        """Notified for the jobs that wait while the outbox is full."""
        self._lanes = Lanes[Job](terms.concurrency)
        self._turns: queue.SimpleQueue[Turn[Job] | None] = queue.SimpleQueue()
        self._workers = 0
        # Wakes `run`. Unlike an Event, a SimpleQueue is safe to use from a signal handler.
        self._changes: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._started = self._stopping = False
        self._fatal: BaseException | None = None
        self._confirmation = Confirmation()
        self._failures = FailureLog()
        # Looked for again with each response, since a provider may be set at any time.
        self._tracer = _tracing.tracer()
        self._session: Session
        """That of the latest stream."""

    def run(self) -> bool:
        """Consumes until `stop`, drains, and returns whether the sidecar confirmed that the last acks are committed.

        If it did not, a warning on the logger `outrigger` says why. If a handler has stopped the consumer, what it
        raised is raised here.

        KeyboardInterrupt drains too, and is then raised. No signal handler is installed. A status that needs a change
        to the request or to the sidecar is raised as `grpc.RpcError`; after any other, the consumer reconnects.
        """
        if self._started:
            raise RuntimeError("a consumer runs only once")
        self._started = True
        backoff, stream = Backoff(), _Stream(self)
        try:
            while True:
                self._wait(stream, lambda stream: self._stopping or stream.ended)
                if not self._stopping:
                    self._wait(stream, lambda _: self._stopping, backoff.after(stream.error, stream.session.attached))
                if self._stopping:
                    break
                stream = _Stream(self)
        finally:
            confirmed = self._finish(stream)
        if self._fatal is not None:
            raise self._fatal
        return confirmed

    def stop(self) -> None:
        """Makes `run` drain and return. Does not wait, and may be called from any thread or a signal handler."""
        self._stopping = True
        self._changes.put(None)

    def _finish(self, stream: "_Stream") -> bool:
        """Returns whether the last acks are confirmed."""
        self._stopping = True
        try:
            with self._lock:
                stream.session.drain()
                self._dispatch()
            if not self._wait(stream, self._is_idle, self._terms.shutdown_timeout):
                log.warning("cancelling the work that outlasted shutdown_timeout")
                with self._lock:
                    stream.session.cancel_calls()
                    if self._hooks:
                        self._hooks.hurry(partial(is_handling, self._lanes))
                        self._dispatch()
                self._wait(stream, self._is_idle, CANCEL_GRACE)
            self._close_hooks()
            if not stream.session.holds_work:
                self._close(stream, COMMIT_TIMEOUT if stream.session.attached else CANCEL_GRACE)
        finally:
            self._close_hooks()
            for _ in range(self._workers):
                self._turns.put(None)
            with self._lock:
                # A second KeyboardInterrupt may have cut the drain short.
                stream.session.drain()
                stream.session.cancel_calls()
                left_open = stream.session.holds_work
            if left_open:
                self._client._keep_open_for(stream)
                threading.Thread(target=self._outlast, args=(stream,), name="outrigger-outlast", daemon=True).start()
            else:
                stream.abort()
        with self._lock:
            self._failures.summarize()
            if left_open:
                self._confirmation.stream_left_open()
            self._confirmation.warn_if_unconfirmed()
            return self._confirmation.confirmed

    def _outlast(self, stream: "_Stream") -> None:
        """Keeps the stream until its last handler has ended, since closing it would give that record to another."""
        self._wait(stream, lambda stream: not stream.session.holds_work)
        self._close(stream, CANCEL_GRACE)
        stream.abort()
        self._client._done_with(stream)

    def _close(self, stream: "_Stream", patience: float) -> None:
        with self._lock:
            stream.session.outbox.close()
        self._wait(stream, lambda stream: stream.ended, patience)

    def _wait(self, stream: "_Stream", done: Callable[["_Stream"], bool], timeout: float = math.inf) -> bool:
        deadline = time.monotonic() + timeout
        while True:
            with self._lock:
                if done(stream):
                    return True
                pause = min(stream.session.tick(), self._failures.summarize_if_due(), deadline - time.monotonic())
            if pause <= 0:
                return False
            with contextlib.suppress(queue.Empty):
                self._changes.get(timeout=pause)

    def _is_idle(self, _: "_Stream") -> bool:
        return not self._lanes.running and not (self._hooks and self._hooks.busy)

    def _stop_for(self, fatal: BaseException | None) -> None:
        if fatal is not None and self._fatal is None:
            self._fatal = fatal
            self.stop()

    def _dispatch(self) -> None:
        if self._hooks:
            if hook := self._hooks.start(partial(is_handling, self._lanes)):
                arguments = self._hooks, hook
                threading.Thread(target=self._run_hook, args=arguments, name="outrigger-hook", daemon=True).start()
            self._session.admit()
        for turn in self._lanes.start():
            self._turns.put(turn)
            if self._workers < len(self._lanes.running):
                self._workers += 1
                # A daemon, so that a handler that hangs cannot keep the process from ending.
                threading.Thread(target=self._work, name=f"outrigger-{self._workers}", daemon=True).start()

    def _work(self) -> None:
        for turn in iter(self._turns.get, None):
            self._run_job(turn.work)
            with self._lock:
                self._lanes.finish(turn)
                has_more = self._lanes.backlogged
                self._dispatch()
                turn.work.session.reopen()
                if has_more and turn.work.session.outbox.acked >= _ACKS_WORTH_SENDING:
                    self._written.wait(_WRITER_SECONDS)
            if self._stopping:
                self._changes.put(None)

    def _run_job(self, job: Job) -> None:
        tracer, outbox = self._tracer, job.session.outbox
        while True:
            with self._lock:
                while outbox.full and job.parts.waiting:
                    self._room.wait()
                if self._stopping:
                    job.session.drain()
                records = job.start_call()
            if not records:
                return
            failure = None
            try:
                if tracer is None:
                    if (result := self._handler(records)) is not None:
                        job.take_result(result)
                else:
                    with _tracing.processing(tracer, job, records):
                        job.take_result(self._handler(records))
            except BaseException as error:
                failure = error
            with self._lock:
                self._stop_for(job.session.settle(job, failure))

    def _run_hook(self, hooks: Hooks, hook: HookCall) -> None:
        failure = None
        try:
            require_finished(hook(), "hook")
        except BaseException as error:
            failure = error
        with self._lock:
            if failure is not None:
                self._stop_for(failure)
                self._session.drain()
            hooks.finish(failure is None)
            self._dispatch()
        self._changes.put(None)

    def _close_hooks(self) -> None:
        if self._hooks:
            with self._lock:
                self._hooks.close()


class _Stream:
    """One Consume call. gRPC writes it in a thread of its own, and ours reads it."""

    def __init__(self, consumer: Consumer) -> None:
        self.ended = False
        self.error: Exception | None = None
        self._consumer = consumer
        self._writable = threading.Condition(consumer._lock)
        client, outbox = consumer._client, Outbox(self._writable.notify, consumer._room.notify_all)
        with consumer._lock:
            self.session = consumer._session = Session(
                consumer._terms, consumer._lanes, outbox, consumer._failures, client._health, consumer._hooks
            )
        call = client._channel.stream_stream(CONSUME, pb.ConsumeRequest.SerializeToString, Response)
        self._call = call(iter(self._next_request, None), metadata=client._endpoint.metadata())
        self._reader = threading.Thread(target=self._read, name="outrigger-stream", daemon=True)
        self._reader.start()

    def abort(self) -> None:
        self._call.cancel()
        self._reader.join()

    def _next_request(self) -> pb.ConsumeRequest | None:
        with self._writable:
            while (request := self.session.outbox.take()) is None and not self.session.outbox.closed:
                self._writable.wait()
            self._consumer._written.notify_all()
            return request

    def _read(self) -> None:
        consumer = self._consumer
        try:
            for response in self._call:
                with consumer._lock:
                    if consumer._stopping:
                        self.session.drain()
                    consumer._tracer = _tracing.tracer()
                    self.session.receive(response)
                    consumer._dispatch()
        except Exception as error:
            self.error = error
        with consumer._lock:
            self.session.end()
            self.session.outbox.close()
            self.ended = True
            consumer._confirmation.stream_ended(self.session, self.error)
            consumer._dispatch()
        consumer._changes.put(None)
