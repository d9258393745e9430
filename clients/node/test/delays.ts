/** The waits before a record comes again, as they go to the sidecar. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { NotNow, Retry } from "../src/errors.js";
import * as pb from "../src/gen/outrigger/v1/consumer.js";
import { milliseconds, toProto } from "../src/options.js";
import { setback } from "../src/outcome.js";

const DAY_MS = 24 * 3600 * 1000;

await test("a list is sent with its zeros and no back-off", () => {
  for (const retryDelaysMs of [[0], [0, 1500, 0, 30 * DAY_MS]]) {
    const { retry } = pb.Subscription.decode(pb.Subscription.encode(toProto({ retryDelaysMs })).finish());
    assert.deepEqual(retry?.delays.map(milliseconds), retryDelaysMs);
    assert.deepEqual([retry.initialBackoff, retry.maxBackoff], [undefined, undefined]);
  }
});

await test("an empty list is no policy", () => {
  assert.equal(toProto({ name: "billing", retryDelaysMs: [] }).retry, undefined);
});

await test("what is no list of numbers is refused", () => {
  for (const retryDelaysMs of [5, "5", ["5"], [null], [NaN], [Infinity]]) {
    assert.throws(() => toProto({ retryDelaysMs } as never), /retryDelaysMs must be an array of finite numbers/);
  }
});

await test("a handler's delay is sent as it is up to 30 days", () => {
  for (const Kind of [Retry, NotNow]) {
    const sent = [-1, 2, 30, 31, Infinity].map((days) => setback(new Kind("", { delayMs: days * DAY_MS })).delayMs);
    assert.deepEqual(sent, [0, 2 * DAY_MS, 30 * DAY_MS, 30 * DAY_MS, 30 * DAY_MS]);
  }
});
