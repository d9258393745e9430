"""Spans by OpenTelemetry's messaging conventions, if the application has set up a tracer provider.

A span gets the type of an error but not its message, which may quote a key or a value.
"""

import contextlib
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial

from ._errors import NotNow
from ._job import Job
from ._outcome import cause_of
from ._record import Record

try:
    from opentelemetry import context, propagate, trace
except ImportError:
    _INSTALLED = False
else:
    _INSTALLED = True

Attributes = dict[str, str | int]


def tracer() -> "trace.Tracer | None":
    """None while there is no provider, so that no work is spent on spans."""
    return _tracer_of(trace.get_tracer_provider()) if _INSTALLED else None


@lru_cache(maxsize=1)
def _tracer_of(provider: "trace.TracerProvider") -> "trace.Tracer | None":
    idle = isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return None if idle else provider.get_tracer("outrigger")


@contextlib.contextmanager
def processing(tracer: "trace.Tracer", job: Job, records: list[Record]) -> Iterator[None]:
    """Around the job's running call."""
    first, attributes = records[0], _attributes("process")
    attributes["messaging.consumer.group.name"] = job.session.group
    name = "process"
    if all(record.topic == first.topic for record in records):
        name, attributes["messaging.destination.name"] = f"process {first.topic}", first.topic
        if all(record.partition == first.partition for record in records):
            attributes["messaging.destination.partition.id"] = str(first.partition)
    origins = [_context_of(record) for record in records]
    if job.parts.is_batch:
        parent, attributes["messaging.batch.message_count"] = context.Context(), len(records)
    else:
        parent, attributes["messaging.kafka.offset"] = origins[0], first.offset
    producers = (trace.get_current_span(origin).get_span_context() for origin in origins)
    links = [trace.Link(producer) for producer in producers if producer.is_valid]
    span = tracer.start_span(name, parent, trace.SpanKind.CONSUMER, attributes, links)
    with _current(span, parent):
        assert job.call
        job.call.trace = partial(_output_headers, context.get_current(), span.get_span_context().trace_id)
        try:
            yield
            for error in list((job.call.marks or {}).values()):
                if _note_failure(span, error):
                    break
        except BaseException as error:
            _note_failure(span, error)
            raise
        finally:
            if job.timed_out:
                _note_failure(span, TimeoutError())


@contextlib.contextmanager
def sending(topic: str, count: int) -> Iterator[Mapping[str, str]]:
    """Around a publish. Gives the headers that carry its context."""
    active = tracer()
    if active is None:
        yield {}
        return
    attributes = _attributes("send")
    attributes["messaging.destination.name"] = topic
    if count > 1:
        attributes["messaging.batch.message_count"] = count
    span = active.start_span(f"send {topic}", kind=trace.SpanKind.PRODUCER, attributes=attributes)
    with _current(span, context.get_current()):
        headers: dict[str, str] = {}
        propagate.inject(headers)
        try:
            yield headers
        except BaseException as error:
            _note_failure(span, error)
            raise


@contextlib.contextmanager
def _current(span: "trace.Span", parent: "context.Context") -> Iterator[None]:
    """Unlike `trace.use_span`, this makes the parent's baggage current too."""
    token = context.attach(trace.set_span_in_context(span, parent))
    try:
        yield
    finally:
        context.detach(token)
        span.end()


def _output_headers(of_handler: "context.Context", trace_id: int) -> Mapping[str, str]:
    """The current context, or the handler's if this is a thread that its trace has not reached."""
    within = trace.get_current_span().get_span_context().trace_id == trace_id
    headers: dict[str, str] = {}
    propagate.inject(headers, None if within else of_handler)
    return headers


def _attributes(operation: str) -> Attributes:
    return {"messaging.system": "kafka", "messaging.operation.name": operation, "messaging.operation.type": operation}


def _context_of(record: Record) -> "context.Context":
    if not record._headers:
        return context.Context()
    headers = {name: value.decode(errors="replace") for name, value in record._headers if value is not None}
    try:
        return propagate.extract(headers, context.Context())
    except Exception:
        # Not every propagator passes over a garbled header.
        return context.Context()


def _note_failure(span: "trace.Span", error: BaseException) -> bool:
    """Returns whether it is one."""
    cause = cause_of(error)
    if isinstance(cause, NotNow):
        return False
    span.set_status(trace.StatusCode.ERROR)
    span.set_attribute("error.type", type(cause).__qualname__)
    return True
