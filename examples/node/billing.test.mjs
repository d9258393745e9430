// Tests a handler without a sidecar, and then with one. Install `outrigger` and `zod`, and run `node --test`.

import assert from "node:assert/strict";
import { test } from "node:test";

import { makeRecord, runHandler, Sandbox } from "outrigger/testing";
import { z } from "zod";

const Order = z.object({ id: z.int(), total_cents: z.int().nonnegative() });

/**
 * @param {number[]} billed Gets the id of each order.
 * @returns {import("outrigger").Handler}
 */
function billing(billed) {
  return (record) => {
    const order = record.json(Order);
    if (order) billed.push(order.id);
  };
}

await test("an order with a negative total is rejected", async () => {
  const records = [makeRecord({ id: 1, total_cents: 1250 }), makeRecord({ id: 2, total_cents: -5 })];

  const [good, bad] = await runHandler(billing([]), records);

  assert.deepEqual([good.outcome, bad.outcome], ["ack", "reject"]);
  assert.match(bad.reason ?? "", /^the value does not fit: total_cents/);
});

await test("a bad order becomes a dead letter, and its customer's next one is billed", async (context) => {
  const sandbox = await Sandbox.start({ config: new URL("billing.toml", import.meta.url) });
  context.after(() => sandbox.close());
  await sandbox.publish("orders", [
    { key: "customer-7", json: { id: 1, total_cents: "many" } },
    { key: "customer-7", json: { id: 2, total_cents: 1250 } },
  ]);
  /** @type {number[]} */
  const billed = [];
  const stopping = new AbortController();

  const consuming = sandbox.client.consume({ name: "billing", signal: stopping.signal }, billing(billed));
  await Promise.all([consuming, sandbox.waitUntilDone("billing").finally(() => stopping.abort())]);

  assert.deepEqual(billed, [2]);
  const letters = (await sandbox.read("orders.dead")).map((letter) => letter.json());
  assert.deepEqual(letters, [{ id: 1, total_cents: "many" }]);
});
