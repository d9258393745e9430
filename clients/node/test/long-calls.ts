/** What a session does about calls that take long, on a fake clock. */

import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { setImmediate } from "node:timers/promises";

import type { BatchHandler } from "../src/record.js";
import { LOOK_MS } from "../src/session.js";
import { batch, Harness } from "./harness.js";

/** Delivers one batch, in which each record is a lane and takes its time whether or not it is cancelled. */
async function run({ mock }: TestContext, concurrency: number, handlerTimeoutMs: number, takesMs: number[]) {
  let now = 0;
  mock.method(performance, "now", () => now);
  const cancelled: bigint[] = [];
  const endings = new Map<number, () => void>();
  const handler: BatchHandler = async ([{ offset }], context) => {
    const { signal } = { ...context };
    await new Promise<void>((end) => endings.set(now + takesMs[Number(offset)], end));
    if (signal.aborted) cancelled.push(offset);
  };
  const harness = new Harness({ ordering: "none", concurrency, handlerTimeoutMs }, handler);
  const { session } = harness;

  await harness.receive({ batches: [batch(0, "k".repeat(takesMs.length))] });
  while (!session.held.isEmpty) {
    now += LOOK_MS;
    endings.get(now)?.();
    for (let turn = 0; turn < 3; turn++) await setImmediate();
    session.look();
  }
  return { sent: harness.sent.map((line) => line.replace(" p0", "")), cancelled };
}

await test("a timeout cancels one call of a batch", async (context) => {
  const { sent, cancelled } = await run(context, 2, 10_000, [20_000, 750, 9750]);
  assert.deepEqual(sent, ["ACK 1", "ACK 2", "EXTEND 0", "RETRY 0"]);
  assert.deepEqual(cancelled, [0n]);
});

await test("quick calls keep what waits behind them", async (context) => {
  const { sent } = await run(context, 1, 10_000, [500, 500, 500, 500, 500]);
  assert.deepEqual(sent, ["ACK 0", "ACK 1", "ACK 2", "ACK 3", "ACK 4"]);
});

await test("the window is shut for as long as a call without a timeout has the slot", async (context) => {
  const { sent } = await run(context, 1, Infinity, [660_000, 250, 250]);
  assert.deepEqual(sent.slice(0, 3), ["window 0", "RELEASE 1", "RELEASE 2"]);
  assert.deepEqual(sent.slice(3).sort(), ["ACK 0", "window 2"]);
});
