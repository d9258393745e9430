/** Which batches a session releases after a not-now, on a fake clock. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { NotNow } from "../src/errors.js";
import { Outcome } from "../src/gen/outrigger/v1/consumer.js";
import { batch, Harness } from "./harness.js";

const [RELEASED, ACKED] = ["RELEASE p1 all", "ACK p1 all"];
const stale = [{ stale: { outcome: Outcome.OUTCOME_NOT_NOW } }];

for (const [name, delayMs, wholeSubscription, laterMs, events, outcome, policy] of [
  ["was on its way is released", 60_000, true, 500, [], RELEASED],
  ["comes much later runs", 60_000, true, 2000, [], ACKED],
  ["comes after the delay runs", 200, true, 500, [], ACKED],
  ["follows a stale not-now runs", 60_000, true, 0, stale, ACKED],
  ["follows one record's not-now runs", 60_000, false, 0, [], ACKED],
  ["comes within the back-off is released", undefined, true, 500, [], RELEASED, { initialBackoffMs: 60_000 }],
  ["comes within a listed wait is released", undefined, true, 500, [], RELEASED, { retryDelaysMs: [60_000, 0] }],
  ["comes after a listed zero runs", undefined, true, 0, [], ACKED, { retryDelaysMs: [0, 60_000] }],
] as const) {
  await test(`a batch that ${name}`, async ({ mock }) => {
    let now = 0;
    mock.method(performance, "now", () => now);
    const harness = new Harness({ ...policy, batchSize: 1 }, ([record]) => {
      if (record.partition === 0) throw new NotNow("busy", { delayMs, wholeSubscription });
    });

    await harness.receive({ batches: [batch(0, "a")] });
    now += laterMs;
    await harness.receive({ events: [...events], batches: [batch(1, "a")] });

    assert.deepEqual(harness.sent, ["NOT_NOW p0 0", outcome]);
  });
}
