/** Which batches a session releases after a not-now, on a fake clock. */

import assert from "node:assert/strict";
import { Writable } from "node:stream";
import { test } from "node:test";

import { FailureLog } from "../src/failure-log.js";
import * as pb from "../src/gen/outrigger/v1/consumer.js";
import { Health } from "../src/health.js";
import type { Job } from "../src/job.js";
import { Lanes } from "../src/lanes.js";
import { toProto } from "../src/options.js";
import { Outbox } from "../src/outbox.js";
import { type BatchHandler, NotNow } from "../src/record.js";
import { Session } from "../src/session.js";

const { OUTCOME_ACK, OUTCOME_NOT_NOW, OUTCOME_RELEASE } = pb.Outcome;
const stale = [{ stale: { outcome: OUTCOME_NOT_NOW } }];

for (const [name, delayMs, wholeSubscription, laterMs, events, outcome, policy] of [
  ["was on its way is released", 60_000, true, 500, [], OUTCOME_RELEASE],
  ["comes much later runs", 60_000, true, 2000, [], OUTCOME_ACK],
  ["comes after the delay runs", 200, true, 500, [], OUTCOME_ACK],
  ["follows a stale not-now runs", 60_000, true, 0, stale, OUTCOME_ACK],
  ["follows one record's not-now runs", 60_000, false, 0, [], OUTCOME_ACK],
  ["comes within the back-off is released", undefined, true, 500, [], OUTCOME_RELEASE, { initialBackoffMs: 60_000 }],
  ["comes within a listed wait is released", undefined, true, 500, [], OUTCOME_RELEASE, { retryDelaysMs: [60_000, 0] }],
  ["comes after a listed zero runs", undefined, true, 0, [], OUTCOME_ACK, { retryDelaysMs: [0, 60_000] }],
] as const) {
  await test(`a batch that ${name}`, async ({ mock }) => {
    let now = 0;
    mock.method(performance, "now", () => now);
    const outcomes: pb.Outcome[] = [];
    const write = ({ settle }: pb.ConsumeRequest, _: string, written: () => void) => {
      outcomes.push(...(settle?.settlements ?? []).map((each) => each.outcome));
      written();
    };
    const handler: BatchHandler = ([record]) => {
      if (record.offset === 0n) throw new NotNow("busy", { delayMs, wholeSubscription });
    };
    const limits = { concurrency: 1, batchSize: 1, ackDeadlineMs: 1, shutdownTimeoutMs: 1, maxMessageBytes: 1 };
    const terms = {
      subscription: pb.Subscription.create(),
      handler,
      clientName: "",
      logger: console,
      handlerTimeoutMs: Infinity,
      ...limits,
    };
    const [lanes, outbox] = [new Lanes<Job>(1), new Outbox(new Writable({ objectMode: true, write }))];
    const session = new Session(
      terms,
      { lanes, failures: new FailureLog(console), health: new Health(), onFatal: assert.ifError },
      outbox,
    );

    session.receive(pb.ConsumeResponse.create({ events: [{ subscribed: { subscription: toProto(policy ?? {}) } }] }));
    session.receive(pb.ConsumeResponse.create({ batches: [{ id: "first", records: [{ offset: 0n }] }] }));
    await lanes.done();
    now += laterMs;
    const batches = [{ id: "late", records: [{ offset: 1n }] }];
    session.receive(pb.ConsumeResponse.create({ events: [...events], batches }));
    await lanes.done();
    outbox.close();

    assert.deepEqual(outcomes, [OUTCOME_NOT_NOW, outcome]);
  });
}
