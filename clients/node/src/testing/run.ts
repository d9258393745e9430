/** Runs a handler over records in one pass, with the consumer's own rules for outcomes and for splitting a batch. */

import { call } from "../call.js";
import { Outcome } from "../gen/outrigger/v1/consumer.js";
import { laneName, partitionName } from "../names.js";
import { batching, type BatchOptions, type Subscription, toProto } from "../options.js";
import { setback } from "../outcome.js";
import { type Item, Parts } from "../parts.js";
import type { BatchHandler, ConsumedRecord, Handler } from "../record.js";
import { type Emitted, toEmitted } from "./outputs.js";
import { deliver } from "./records.js";

/** What became of one record. */
export interface Result {
  record: ConsumedRecord;
  /** "not-run" is for one that would come again with no outcome, as when an earlier record has stopped its lane. */
  outcome: "ack" | "retry" | "reject" | "not-now" | "not-run";
  reason?: string;
  /** Only if the handler asked for one. */
  delayMs?: number;
  /** What the handler threw, or gave to `record.fail`. */
  error?: unknown;
  /** What its ack would carry. It is empty unless the record was acked. */
  outputs: Emitted[];
}

type RunOptions = Pick<Subscription, "ordering" | "deadLetterTopic">;

const FAILURES = new Map<Outcome, Result["outcome"]>([
  [Outcome.OUTCOME_REJECT, "reject"],
  [Outcome.OUTCOME_NOT_NOW, "not-now"],
]);

/** Resolves to a result for each record, in their order. It rejects with any `Fatal` of the handler's. */
export async function runHandler(
  handler: Handler,
  records: readonly ConsumedRecord[],
  options: RunOptions = {},
): Promise<Result[]> {
  const items = toItems(records, options);
  const jobs = items.map((item) => [item]);
  await run(([record], context) => handler(record, context), false, jobs, options);
  return items.map((item) => item.result);
}

/** Like {@link runHandler}. Each batch is as full as `batchSize` allows. */
export async function runBatchHandler(
  handler: BatchHandler,
  records: readonly ConsumedRecord[],
  options: RunOptions & Pick<BatchOptions, "batchSize" | "acrossPartitions"> = {},
): Promise<Result[]> {
  const { batchSize, acrossPartitions } = batching(options);
  const items = toItems(records, options);
  const jobs: TestItem[][] = [];
  const filling = new Map<string, TestItem[]>();
  for (const item of items) {
    const name = acrossPartitions ? "" : partitionName(item.record);
    let job = filling.get(name);
    if (!job || job.length === batchSize) {
      filling.set(name, (job = []));
      jobs.push(job);
    }
    job.push(item);
  }
  await run(handler, true, jobs, options);
  return items.map((item) => item.result);
}

interface TestItem extends Item {
  result: Result;
}

function toItems(records: readonly ConsumedRecord[], options: RunOptions): TestItem[] {
  const { ordering } = toProto({ ordering: options.ordering });
  return deliver(records).map((record) => ({
    record,
    lane: laneName(ordering, partitionName(record), record),
    result: { record, outcome: "not-run", outputs: [] },
  }));
}

async function run(
  handler: BatchHandler,
  batched: boolean,
  jobs: TestItem[][],
  { deadLetterTopic }: RunOptions,
): Promise<void> {
  const context = { signal: new AbortController().signal };
  const stopped = new Set<string>();
  for (const job of jobs) {
    const runnable = job.filter((item) => !stopped.has(item.lane));
    const parts = new Parts(runnable, true, Boolean(deadLetterTopic));
    for (let part = parts.next(); part; part = parts.next()) {
      const ending = await call(handler, part, context, batched);
      if (ending.fatal) throw ending.fatal;
      const { acked, failed } = parts.judge(part, ending);
      for (const { record, result } of acked) {
        result.outcome = "ack";
        result.outputs = ending.outputs?.get(record)?.messages.map(toEmitted) ?? [];
      }
      let isPutOff = false;
      for (const { items, error } of failed) {
        const { outcome, reason, delayMs, wholeSubscription } = setback(error);
        const failure = { outcome: FAILURES.get(outcome) ?? "retry", reason, delayMs, error };
        for (const { result } of items) Object.assign(result, failure);
        isPutOff ||= wholeSubscription;
      }
      if (isPutOff) return;
    }
    for (const { lane, result } of job) if (result.outcome !== "ack") stopped.add(lane);
  }
}
