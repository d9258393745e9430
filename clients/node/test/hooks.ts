/** The order of hooks, handlers and handovers. */

import assert from "node:assert/strict";
import { test } from "node:test";

import type { TopicPartition } from "../src/hooks.js";
import { batch, gate, Harness, quiet } from "./harness.js";

const of = (...numbers: number[]) => ({ partitions: numbers.map((partition) => ({ topic: "t", partition })) });
const list = (partitions: TopicPartition[]) => partitions.map((each) => each.partition).join();

/** Hooks and calls add their lines to the harness's `sent`, and then wait for what they are given. */
function start(waits: { assigned?: () => Promise<void>; revoked?: Promise<void>; call?: Promise<void> }): Harness {
  const note = (line: string, wait?: Promise<void>) => (harness.sent.push(line), wait);
  const harness: Harness = new Harness(
    {
      onAssigned: (partitions) => note(`assigned ${list(partitions)}`, waits.assigned?.()),
      onRevoked: (partitions, lost) => note(`${lost ? "lost" : "revoked"} ${list(partitions)}`, waits.revoked),
    },
    ([{ partition }]) => note(`call ${partition}`, waits.call),
  );
  return harness;
}

await test("work waits for its own partition's hook, and takes no slot meanwhile", async () => {
  const setUp = gate();
  const waits = [Promise.resolve(), setUp.opened];
  const harness = start({ assigned: async () => waits.shift() });

  await harness.receive({
    events: [{ assigned: of(0) }, { assigned: of(1) }],
    batches: [batch(1, "a"), batch(0, "a")],
  });
  assert.deepEqual(harness.sent.splice(0).sort(), ["ACK p0 all", "assigned 0", "assigned 1", "call 0"]);
  await setUp.open();

  assert.deepEqual(harness.sent, ["call 1", "ACK p1 all"]);
});

await test("a handover follows the call and the hook", async () => {
  const [work, flush] = [gate(), gate()];
  const harness = start({ call: work.opened, revoked: flush.opened });
  await harness.receive({ events: [{ assigned: of(0) }], batches: [batch(0, "ab")] });

  await harness.receive({ events: [{ revoking: of(0) }] });
  assert.deepEqual(harness.sent.splice(0), ["assigned 0", "call 0", "RELEASE p0 1"]);
  await work.open();
  assert.deepEqual(harness.sent.splice(0).sort(), ["ACK p0 0", "revoked 0"]);
  await flush.open();
  await harness.receive({ events: [{ revoked: of(0) }] });

  assert.deepEqual(harness.sent, ["hand over 0"]);
});

await test("a partition that goes before its hook has begun is lost, and is not handed over", async () => {
  const work = gate();
  const harness = start({ call: work.opened });
  await harness.receive({ events: [{ assigned: of(0, 1) }], batches: [batch(0, "a")] });

  const withdrawn = { batches: ["p0"] };
  await harness.receive({ events: [{ revoking: of(0, 1) }, { withdrawn }, { revoked: of(0) }, { assigned: of(0) }] });
  await work.open();

  assert.deepEqual(harness.sent, ["assigned 0,1", "call 0", "revoked 1", "lost 0", "hand over 1", "assigned 0"]);
});

await test("a call that will not end holds up only its own partition's hook at a stop", async () => {
  const work = gate();
  const harness = start({ call: work.opened });
  await harness.receive({ events: [{ assigned: of(0, 1) }], batches: [batch(0, "a")] });

  await harness.hooks?.revokeIdle();
  await work.open();
  await harness.hooks?.revokeIdle();
  harness.session.end();
  await quiet();

  assert.deepEqual(harness.sent, ["assigned 0,1", "call 0", "revoked 1", "ACK p0 all", "revoked 0"]);
});

await test("a partition whose hook threw gets no call and no other hook", async () => {
  const harness = start({ assigned: () => Promise.reject(new Error("no cache")) });

  await harness.receive({ events: [{ assigned: of(0) }], batches: [batch(0, "a")] });
  await harness.hooks?.revokeIdle();

  assert.deepEqual(harness.sent, ["assigned 0", "window 0", "RELEASE p0 0"]);
  assert.equal(harness.fatals[0].message, "onAssigned failed: Error: no cache");
});

await test("no further call starts on a lost partition while its withdrawal is on its way", async () => {
  const work = gate();
  const harness = start({ call: work.opened });
  await harness.receive({ events: [{ assigned: of(0, 1) }], batches: [batch(0, "a"), batch(1, "a")] });

  await harness.receive({ events: [{ revoked: of(1) }] });
  await work.open();

  assert.deepEqual(
    harness.sent.filter((line) => line.endsWith(" 1")),
    ["lost 1"],
  );
});
