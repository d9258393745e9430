/** What a session sends for a batch handler that throws, fails single records, or loses a batch. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { Fatal, NotNow, Reject } from "../src/errors.js";
import type { BatchOptions } from "../src/options.js";
import type { ConsumedRecord } from "../src/record.js";
import { batch, gate, Harness } from "./harness.js";

const offsets = (records: ConsumedRecord[]) => records.map((record) => record.offset).join("");

/** Delivers one batch with these keys. `act` gets each record of each call. */
async function run(options: BatchOptions, keys: string, act: (offset: number, record: ConsumedRecord) => void) {
  const calls: string[] = [];
  const harness = new Harness({ batchSize: 10, ...options }, (records) => {
    calls.push(offsets(records));
    for (const record of records.splice(0)) act(Number(record.offset), record);
  });
  await harness.receive({ batches: [batch(0, keys)] });
  assert.ok(harness.session.held.isEmpty);
  // Acks merge or not as the event loop turns.
  const acked = harness.sent.flatMap((line) => /^ACK p0 (.*)/.exec(line)?.[1] ?? []).join();
  return { ...harness, calls, acked, others: harness.sent.filter((line) => !line.startsWith("ACK")) };
}

await test("only the record that throws is charged, and only its lane stops", async () => {
  const { calls, acked, others, warnings } = await run({ ordering: "key" }, "abcdbe", (offset) => {
    if (offset === 1) throw new Reject("bad");
  });
  assert.deepEqual(calls, ["012345", "012", "0", "12", "1", "2", "35"]);
  assert.deepEqual([acked, others], ["0,2,3,5", ["REJECT p0 1"]]);
  assert.deepEqual(warnings, ["outrigger: rejecting t/0@1: bad"]);
});

await test("splitting ends after three records have thrown alone", async () => {
  const { calls, others } = await run({ ordering: "none" }, "aaaaaaaa", () => assert.fail());
  assert.deepEqual(calls, ["01234567", "0123", "01", "0", "1", "23", "2"]);
  assert.deepEqual(others, ["RETRY p0 0", "RETRY p0 1", "RETRY p0 2", "RELEASE p0 3,4,5,6,7"]);
});

await test("a not-now is for its whole part, and ends the job", async () => {
  let callsSoFar = 0;
  const { others } = await run({ ordering: "key" }, "abac", () => {
    throw callsSoFar++ === 0 ? new Error("bad") : new NotNow();
  });
  assert.deepEqual(others, ["NOT_NOW p0 0,1", "RELEASE p0 3"]);
});

await test("a record that has failed before runs alone", async () => {
  const calls: string[] = [];
  const harness = new Harness({ batchSize: 10 }, (records) => calls.push(offsets(records)));
  const records = [0, 0, 1, 2, 0].map((failedAttempts, offset) => ({ offset, failedAttempts }));
  await harness.receive({ batches: [{ id: "p0", records }] });
  assert.deepEqual(calls, ["01", "2", "3", "4"]);
});

const failSome = (offset: number, record: ConsumedRecord) => {
  if (offset === 1) record.fail(new Reject("bad"));
  if (offset === 3 || offset === 5) record.fail(new Error("later"));
};

await test("single failures follow the acks, from the last to the first", async () => {
  const { sent } = await run({ deadLetterTopic: "dead" }, "aaaaaa", failSome);
  assert.deepEqual(sent, ["ACK p0 0,2", "RETRY p0 3", "REJECT p0 1"]);
});

await test("a reject with no dead-letter topic stops its lane", async () => {
  assert.deepEqual((await run({}, "aaaaaa", failSome)).sent, ["ACK p0 0", "REJECT p0 1"]);
});

await test("keys that only decode alike are released behind a failure", async () => {
  const { sent } = await run({ ordering: "key", keyFormat: "registry" }, "abb", failSome);
  assert.deepEqual(sent, ["ACK p0 0", "REJECT p0 1", "RELEASE p0 2"]);
});

await test("a Fatal for one record releases it and stops the consumer", async () => {
  const { sent, fatals } = await run({ ordering: "none" }, "abc", (offset, record) => {
    if (offset === 1) record.fail(new Fatal("gone"));
  });
  assert.deepEqual([sent, fatals.length], [["window 0", "ACK p0 0,2", "RELEASE p0 1"], 1]);
});

await test("failing a record after its call throws", async () => {
  const kept: ConsumedRecord[] = [];
  assert.deepEqual((await run({}, "a", (_, record) => kept.push(record))).sent, ["ACK p0 all"]);
  assert.throws(() => kept[0].fail(new Error("late")), /t\/0@0 while no handler was running/);
});

await test("a withdrawal gives back the other partitions once the call has ended", async () => {
  const work = gate();
  const harness = new Harness({ batchSize: 10, acrossPartitions: true }, () => work.opened);
  await harness.receive({ batches: [batch(0, "ab"), batch(1, "ab")] });
  await harness.receive({ batches: [batch(2, "a"), batch(3, "a")] });

  await harness.receive({ events: [{ withdrawn: { batches: ["p0", "p2"] } }] });
  assert.deepEqual(harness.sent, ["RELEASE p3 0"]);
  await work.open();

  assert.deepEqual(harness.sent, ["RELEASE p3 0", "RELEASE p1 0,1"]);
  assert.ok(harness.session.held.isEmpty);
});

await test("a call that throws while its partition moves is not split", async () => {
  const work = gate();
  const harness = new Harness({ batchSize: 10, acrossPartitions: true }, () => work.opened.then(() => assert.fail()));
  await harness.receive({ batches: [batch(0, "ab"), batch(1, "a")] });

  await harness.receive({ events: [{ revoking: { partitions: [{ topic: "t", partition: 1 }] } }] });
  await work.open();

  assert.deepEqual(harness.sent, ["RELEASE p0 0,1", "RELEASE p1 0"]);
});

await test("a handler that changes its records' offsets does not change what is settled", async () => {
  const harness = new Harness({ batchSize: 2 }, (records) => {
    for (const record of records) Object.assign(record, { offset: 1n });
    records[1].fail(new Error("no"));
  });

  await harness.receive({ batches: [batch(0, "ab")] });

  assert.deepEqual(harness.sent, ["ACK p0 0", "RETRY p0 1"]);
});
