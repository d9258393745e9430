/** Spans, for what the conformance cases do not reach. The first test runs before an SDK is registered. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";

import { NotNow, Reject } from "../src/errors.js";
import { makeRecord } from "../src/testing/index.js";
import { inSendSpan, processSpan } from "../src/tracing.js";
import { batch, Harness } from "./harness.js";

await test("with no SDK there is no span, and headers stay as they are", async () => {
  const records = [{ value: "", headers: [{ name: "traceparent", value: "mine" }] }];
  assert.equal(await inSendSpan("t", records, (sent) => Promise.resolve(sent)), records);
  assert.equal(processSpan([{ record: makeRecord(1) }], false, "group"), undefined);
});

await test("a batch's span has only what its records share, and a not-now is no error", async () => {
  const exporter = new InMemorySpanExporter();
  const provider = new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] });
  provider.register();
  const errors = [new NotNow(), new Reject("secret")];
  const harness = new Harness({ batchSize: 2, acrossPartitions: true }, ([first]) => first.fail(errors.shift()));

  await harness.receive({ batches: [batch(0, "a"), batch(1, "a")] });
  await harness.receive({ batches: [batch(2, "a"), { ...batch(2, "a"), id: "other", topic: "u" }] });
  await provider.forceFlush();

  const seen = exporter.getFinishedSpans().map(({ name, status, attributes }) => ({
    name,
    status,
    others: ["messaging.destination.name", "messaging.destination.partition.id", "error.type"].map(
      (key) => attributes[key],
    ),
  }));
  assert.deepEqual(seen, [
    { name: "process t", status: { code: 0 }, others: ["t", undefined, undefined] },
    { name: "process", status: { code: 2 }, others: [undefined, undefined, "Reject"] },
  ]);
});
