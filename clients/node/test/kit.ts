/** The test kit's runs, and a sandbox that cannot start. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { type ConsumedRecord, Fatal, NotNow, Reject, Retry } from "../src/index.js";
import { makeRecord, type Result, runBatchHandler, runHandler, Sandbox } from "../src/testing/index.js";

const outcomes = (results: Result[]) => results.map(({ record, outcome }) => `${record.offset} ${outcome}`);
const records = ["a:ok", "a:retry", "b:reject", "a:ok", "c:wait", "d:ok"].map((text) =>
  makeRecord(text.slice(2), { key: text[0] }),
);

function handle(record: ConsumedRecord): void {
  if (record.json() === "retry") throw new Retry("soon", { delayMs: 5 });
  if (record.json() === "reject") throw new Reject("never");
  if (record.json() === "wait") throw new NotNow("busy");
}

await test("a failure stops its lane", async () => {
  const results = await runHandler(handle, records, { ordering: "key" });
  assert.deepEqual(outcomes(results), ["0 ack", "1 retry", "2 reject", "3 not-run", "4 not-now", "5 ack"]);
  assert.deepEqual([results[1].reason, results[1].delayMs, results[1].error instanceof Retry], ["soon", 5, true]);
  assert.deepEqual(outcomes(await runHandler(handle, records.slice(1, 3))), ["0 retry", "1 not-run"]);
});

await test("batches are split, and a lane stays stopped in later ones", async () => {
  const results = await runBatchHandler((all) => all.forEach(handle), records, { ordering: "key", batchSize: 3 });
  assert.deepEqual(outcomes(results), ["0 ack", "1 retry", "2 reject", "3 not-run", "4 not-now", "5 not-now"]);
});

await test("a batch has one partition unless more are asked for", async () => {
  const mixed = [0, 1, 0].map((partition) => makeRecord(1, { partition }));
  const sizes: number[] = [];
  await runBatchHandler((all) => sizes.push(all.length), mixed);
  const results = await runBatchHandler((all) => sizes.push(all.length), mixed, { acrossPartitions: true });
  assert.deepEqual(sizes, [2, 1, 3]);
  assert.deepEqual(outcomes(results), ["0 ack", "0 ack", "1 ack"]);
});

await test("a Fatal reaches the test", async () => {
  const stop = (record: ConsumedRecord) => record.fail(new Fatal("gone"));
  await assert.rejects(runHandler(stop, records), Fatal);
});

await test("a sandbox that cannot start says why", async () => {
  await assert.rejects(Sandbox.start({ binary: "./no-such-program" }), /cannot run .* set OUTRIGGER_BINARY/);
  await assert.rejects(Sandbox.start({ binary: process.execPath }), /before it was ready:\n.*Cannot find module/s);
});
