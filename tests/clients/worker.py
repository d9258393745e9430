"""The Python library's worker. `worker.rs` describes its settings, what records ask of it, and what it prints."""

import asyncio
import contextlib
import dataclasses
import json
import logging
import os
import signal
import sys
import time
import uuid
from pathlib import Path
from typing import Annotated, Any

import grpc
import outrigger
import outrigger.aio

style, settings = sys.argv[1], json.loads(sys.argv[2])
logging.basicConfig(level=logging.INFO)


def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\n").encode())


def report(what, record):
    say(what, record.partition, record.offset)


def conclude(record, order):
    first = record.failed_attempts == 0
    if origin := record.redriven_from:
        say("redriven", record.offset, "from", origin.topic, origin.partition, origin.offset)
    if order["do"] == "throw" and first:
        raise ValueError("thrown " + "é" * 2000)
    if order["do"] == "later" and first:
        raise outrigger.Retry("not yet", delay=0.25)
    if order["do"] == "not_now" and record.redeliveries == 0:
        raise outrigger.NotNow("busy", delay=order["delay_ms"] / 1000, whole_subscription=order["whole"])
    if order["do"] == "need" and not Path(order["file"]).exists():
        raise ConnectionError(f"request {uuid.uuid4()} found nobody")
    if order["do"] == "reject":
        raise outrigger.Reject("never")
    if order["do"] == "fatal":
        raise outrigger.Fatal("the disk is gone")
    if order["do"] == "exit":
        sys.exit(3)
    if order["do"] == "interrupt":
        raise KeyboardInterrupt
    if order["do"] == "odd_delay" and first:
        raise outrigger.Retry("\ud800", delay="-1")
    if order["do"] == "odd_error" and first:
        raise BaseException()
    if order["do"] == "unfinished" and first:
        return (report("done", record) for _ in [0])
    report("done", record)
    return emit_forms(record, order) if order["do"] == "forms" else None


def emit_copies(record: outrigger.Record, order: dict[str, Any]) -> None:
    for index in range(order.get("copies", 1) if "emit" in order else 0):
        value = f"{record.partition} {record.offset} {index}" + " " * order.get("pad", 0)
        record.emit(order["emit"], outrigger.NewRecord(value, key=record.key))


def emit_forms(record: outrigger.Record, order: dict[str, Any]) -> outrigger.Output:
    topic, place = order["topic"], {"key": record.key, "partition": 1}
    record.emit(topic, outrigger.NewRecord.json({"n": 7}, partition=0), value_encoding=outrigger.Encoding())
    earlier = record.timestamp_ms - 1000
    record.emit(
        topic, [outrigger.NewRecord.json(order["numbers"], headers=record.headers, timestamp_ms=earlier, **place)]
    )
    return outrigger.Output(topic, outrigger.NewRecord(None, **place))


def copies(record):
    return [
        outrigger.NewRecord(record.value, key=record.key, headers=record.headers),
        outrigger.NewRecord("lost", partition=99),
        outrigger.NewRecord(None),
    ]


def report_results(error):
    say("published", *(each.offset if isinstance(each, outrigger.Published) else each.code for each in error.results))


def echo(order):
    return [outrigger.NewRecord.json(order["numbers"])]


def order_type():
    """Only the cases that need pydantic wait for its import."""
    import pydantic

    @dataclasses.dataclass
    class Order:
        id: Annotated[int, pydantic.Field(ge=-(2**63), lt=2**63)]
        name: str
        note: str | None = None

    return Order


def handle_typed(record):
    order = record.json(Order)
    say("order", record.offset, "none" if order is None else f"{order.id} {order.name}")


def write_in_bulk(records, orders):
    for record, order in zip(records, orders, strict=True):
        emit_copies(record, order)
    for record, order in zip(records, orders, strict=True):
        if order["do"] == "poison":
            raise ValueError("a row is bad")
        if order["do"] == "reject" or (order["do"] == "need" and not Path(order["file"]).exists()):
            conclude(record, order)
    for record, order in zip(records, orders, strict=True):
        if order["do"] == "fail_once" and record.failed_attempts == 0:
            record.fail(ValueError("not this time"))
        elif order["do"] == "fail_reject":
            record.fail(outrigger.Reject(f"never {record.offset}"))
        else:
            report("done", record)


def record_spans():
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return exporter


def report_end(committed):
    for span in spans.get_finished_spans() if spans else ():
        described = {
            "name": span.name,
            "kind": span.kind.name.lower(),
            "trace": f"{span.context.trace_id:032x}",
            "id": f"{span.context.span_id:016x}",
            "parent": f"{span.parent.span_id:016x}" if span.parent else "",
            "links": [f"{link.context.span_id:016x}" for link in span.links],
            "error": not span.status.is_ok,
            "attributes": dict(span.attributes),
        }
        say("span", json.dumps(described))
    say("committed", json.dumps(committed))


def report_partitions(what, partitions):
    for each in partitions:
        say(what, each.partition, 0)


def conclude_assigned(partitions):
    if settings["hooks"].get("throws"):
        raise ConnectionError("no cache today")
    report_partitions("assigned", partitions)


def is_shut(order):
    return "gate" in order and not Path(order["gate"]).exists()


def handle(record):
    order = record.json()
    report("start", record)
    try:
        emit_copies(record, order)
        if "sleep_ms" in order:
            time.sleep(order["sleep_ms"] / 1000)
        while is_shut(order) and not record.cancelled:
            time.sleep(0.01)
        if record.cancelled:
            report("cancelled", record)
            while order["do"] == "linger" and is_shut(order):
                time.sleep(0.01)
            return
        if order["do"] == "encode":
            client.publish(order["topic"], [outrigger.NewRecord.json({"n": 7})], value_encoding=outrigger.Encoding())
        if order["do"] == "echo":
            client.publish(order["topic"], echo(order))
        if order["do"] == "publish":
            try:
                client.publish(order["topic"], copies(record))
            except outrigger.PublishError as error:
                report_results(error)
        return conclude(record, order)
    finally:
        report("end", record)


def handle_batch(records):
    say("batch", len(records))
    for record in records:
        handle(record)


def handle_bulk(records):
    say("batch", len(records))
    orders = [record.json() for record in records]
    while any(map(is_shut, orders)) and not records[0].cancelled:
        time.sleep(0.01)
    if records[0].cancelled:
        report("cancelled", records[0])
    else:
        write_in_bulk(records, orders)


def on_assigned(partitions):
    time.sleep(settings["hooks"].get("assign_ms", 0) / 1000)
    conclude_assigned(partitions)


def on_revoked(partitions, lost):
    report_partitions("lost" if lost else "flushing", partitions)
    if not lost:
        while is_shut(settings["hooks"]):
            time.sleep(0.01)
        report_partitions("flushed", partitions)


async def handle_async(record):
    order = record.json()
    report("start", record)
    try:
        emit_copies(record, order)
        if "sleep_ms" in order:
            await asyncio.sleep(order["sleep_ms"] / 1000)
        while is_shut(order):
            await asyncio.sleep(0.01)
        if order["do"] == "encode":
            seven = outrigger.NewRecord.json({"n": 7})
            await client.publish(order["topic"], [seven], value_encoding=outrigger.Encoding())
        if order["do"] == "echo":
            await client.publish(order["topic"], echo(order))
        if order["do"] == "publish":
            try:
                await client.publish(order["topic"], copies(record))
            except outrigger.PublishError as error:
                report_results(error)
        return conclude(record, order)
    except asyncio.CancelledError:
        report("cancelled", record)
        while order["do"] == "linger" and is_shut(order):
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0.01)
    finally:
        report("end", record)


async def handle_batch_async(records):
    say("batch", len(records))
    for record in records:
        await handle_async(record)


async def handle_bulk_async(records):
    say("batch", len(records))
    orders = [record.json() for record in records]
    try:
        while any(map(is_shut, orders)):
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        report("cancelled", records[0])
        raise
    write_in_bulk(records, orders)


async def on_assigned_async(partitions):
    await asyncio.sleep(settings["hooks"].get("assign_ms", 0) / 1000)
    conclude_assigned(partitions)


async def on_revoked_async(partitions, lost):
    report_partitions("lost" if lost else "flushing", partitions)
    if not lost:
        while is_shut(settings["hooks"]):
            await asyncio.sleep(0.01)
        report_partitions("flushed", partitions)


def only(*names):
    return {name: settings[name] for name in names if name in settings}


def seconds(*names):
    return {name: settings[f"{name}_ms"] / 1000 for name in names if f"{name}_ms" in settings}


def connect(kind):
    credentials = grpc.ssl_channel_credentials(Path(settings["ca"]).read_bytes()) if "ca" in settings else None
    client = kind(credentials=credentials, **only("token_file", "max_message_bytes"))
    if "health" in settings:
        client.serve_health(settings["health"])
    return client


def filter_of(header: str | None = None, key: bool = False, **test: Any) -> outrigger.Filter:
    return outrigger.Filter.key(**test) if key else outrigger.Filter.header(header, **test)


def consumer_of(one, many, bulk, assigned, revoked):
    subscription = outrigger.Subscription(
        **only("name", "group", "topics", "ordering", "max_per_key", "key_format", "dead_letter_topic"),
        **only("max_attempts", "max_rate", "max_rate_per_key", "rate_scope", "value_format", "exactly_once"),
        value_schema=outrigger.Schema(**settings["value_schema"]) if "value_schema" in settings else None,
        **seconds("drain_timeout", "initial_backoff"),
        retry_delays=[each / 1000 for each in settings.get("retry_delays_ms", [])],
        filters=[filter_of(**each) for each in settings.get("filters", [])],
    )
    options = only("concurrency", "batch_size") | seconds("ack_deadline", "handler_timeout", "shutdown_timeout")
    if "hooks" in settings:
        options |= {"on_assigned": assigned, "on_revoked": revoked}
    if "batch_size" in settings:
        options |= only("across_partitions") | seconds("batch_wait")
        return client.batch_consumer(subscription, bulk if settings.get("bulk") else many, **options)
    return client.consumer(subscription, handle_typed if Order else one, **options)


async def main():
    global client
    async with connect(outrigger.aio.Client) as client:
        consumer = consumer_of(handle_async, handle_batch_async, handle_bulk_async, on_assigned_async, on_revoked_async)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, consumer.stop)
        report_end(await consumer.run())


Order = order_type() if settings.get("typed") else None
spans = record_spans() if settings.get("trace") else None
if style == "asyncio":
    asyncio.run(main())
else:
    with connect(outrigger.Client) as client:
        consumer = consumer_of(handle, handle_batch, handle_bulk, on_assigned, on_revoked)
        signal.signal(signal.SIGTERM, lambda *_: consumer.stop())
        report_end(consumer.run())
if settings.get("stay"):
    time.sleep(3600)
