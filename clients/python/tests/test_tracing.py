"""What the conformance cases do not show about spans."""

import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from outrigger import NewRecord, NotNow, Record, Reject, _publish, _tracing
from outrigger._job import Job
from outrigger._parts import Parts


class Spans(unittest.TestCase):
    def test_single_failure_is_an_error_unless_it_is_not_now(self) -> None:
        for error, expected in [(Reject("secret"), "Reject"), (NotNow(), None)]:
            provider, exporter = TracerProvider(), InMemorySpanExporter()
            provider.add_span_processor(SimpleSpanProcessor(exporter))
            held = [Record(topic="orders"), Record(topic="refunds")]
            job = Job(mock.Mock(group="billing"), [], [0, 0], Parts.of_batch([0, 1], []), None, held)
            records = job.start_call()

            with _tracing.processing(provider.get_tracer("test"), job, records):
                records[1].fail(error)

            (span,) = exporter.get_finished_spans()
            self.assertEqual((span.name, span.attributes.get("error.type")), ("process", expected))
            self.assertEqual(span.status.is_ok, expected is None)
            self.assertNotIn("messaging.destination.name", span.attributes)
            self.assertNotIn("secret", span.to_json())

    def test_outputs_carry_the_current_span_or_else_the_handlers(self) -> None:
        provider, exporter = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        tracer, output = provider.get_tracer("test"), NewRecord("", headers=[("traceparent", "old")])
        job = Job(mock.Mock(group="billing"), [], [0], Parts.of_single_records([0]), None, [Record()])
        (record,) = job.start_call()

        with _tracing.processing(tracer, job, [record]), ThreadPoolExecutor() as pool:
            with tracer.start_as_current_span("inner"):
                record.emit("out", output)
            pool.submit(record.emit, "out", output).result()

        carried = [
            [each.value[36:52] for each in sent.record.headers] for sent in job.call.outputs[id(record)].messages
        ]
        self.assertEqual(carried, [[b"%016x" % span.context.span_id] for span in exporter.get_finished_spans()])

    def test_headers_stay_as_given_without_a_provider(self) -> None:
        with _tracing.sending("orders", 1) as trace:
            (record,) = _publish.request(
                "orders", [NewRecord("", headers=[("traceparent", "x")])], trace, None, None
            ).records

        self.assertEqual([(header.name, header.value) for header in record.headers], [("traceparent", b"x")])

    def test_library_works_without_its_extras(self) -> None:
        program = (
            "import sys; sys.modules.update(opentelemetry=None, pydantic=None);"
            "import outrigger.aio, outrigger.testing;"
            "assert outrigger._tracing.tracer() is None"
        )
        subprocess.run([sys.executable, "-c", program], check=True)
