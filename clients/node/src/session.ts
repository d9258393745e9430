/** The protocol of one Consume stream, with no IO. */

import { setImmediate } from "node:timers/promises";
import { inspect } from "node:util";

import { call, type Ending } from "./call.js";
import type { Response } from "./decode.js";
import { type Fatal, Retry } from "./errors.js";
import type { FailureLog } from "./failure-log.js";
import * as pb from "./gen/outrigger/v1/consumer.js";
import { CANCEL_GRACE_MS, type Health } from "./health.js";
import { Held } from "./held.js";
import type { Hooks } from "./hooks.js";
import { type Batch, Context, type HeldItem, Job } from "./job.js";
import type { Lanes } from "./lanes.js";
import { MAX_OFFSETS, MAX_PARTITIONS } from "./limits.js";
import { laneName, partitionName } from "./names.js";
import { type Batching, duration, milliseconds } from "./options.js";
import type { Outbox } from "./outbox.js";
import { setback } from "./outcome.js";
import { Parts, type Verdict } from "./parts.js";
import type { BatchHandler } from "./record.js";
import { processSpan } from "./tracing.js";

const NO_LIMIT = 2 ** 31 - 1;
/**
 * After the subscription is put off, batches that were already on their way are released for at most this long. Later
 * ones mean that the sidecar has gone on, and releasing those would only bring them back at once.
 */
const ON_THEIR_WAY_MS = 1000;
/** How long handlers that never wait for IO may hold up acks and events. */
const TIME_SLICE_MS = 5;
/** How often the running calls are looked at, which spares each of them a timer. */
export const LOOK_MS = 250;
/** A call that has run for this long is not a quick one, and work that has waited as long beside it goes back. */
const PATIENCE_MS = 1000;
const LOGGED_AS = new Map([
  [pb.Outcome.OUTCOME_RETRY, "retrying"],
  [pb.Outcome.OUTCOME_REJECT, "rejecting"],
]);

export interface Terms {
  subscription: pb.Subscription;
  handler: BatchHandler;
  concurrency: number;
  /** Undefined for a handler of single records. */
  batching: Batching | undefined;
  ackDeadlineMs: number;
  handlerTimeoutMs: number;
  shutdownTimeoutMs: number;
  clientName: string;
  maxMessageBytes: number;
  logger: Pick<Console, "info" | "warn">;
}

/** What the sessions of one consumer share. */
export interface Shared {
  lanes: Lanes<Job>;
  failures: FailureLog;
  health: Health;
  /** Undefined if the consumer has none. */
  hooks: Hooks | undefined;
  /** Stops the consumer, and drains its current session before it returns. */
  onFatal(fatal: Fatal): void;
}

export class Session {
  attached = false;
  readonly held: Held;
  /** Describes an ack that the sidecar reported stale while the consumer was stopping. */
  staleAck: string | undefined;
  readonly #terms: Terms;
  readonly #shared: Shared;
  readonly #outbox: Outbox;
  /** The sidecar sizes the window of partition ordering itself. Any other opens once the ordering is known. */
  readonly #sizedBySidecar: boolean;
  #inForce: pb.Subscription;
  #draining = false;
  /** The window is shut until a slot is free. */
  #shut = false;
  #releasingUntil = 0;
  #yieldedAt = 0;

  constructor(terms: Terms, shared: Shared, outbox: Outbox) {
    const { subscription, clientName, batching, maxMessageBytes } = terms;
    this.#terms = terms;
    this.#shared = shared;
    this.#outbox = outbox;
    this.held = new Held(outbox);
    this.#inForce = subscription;
    this.#sizedBySidecar = !subscription.name && subscription.ordering <= pb.Ordering.ORDERING_PARTITION;
    // The settlement of a whole batch must fit in one request.
    const maxBatchRecords = batching && Math.min(batching.batchSize, MAX_OFFSETS);
    const gather = batching && { maxWait: duration(batching.batchWaitMs), acrossPartitions: batching.acrossPartitions };
    const window = { maxRecords: this.#sizedBySidecar ? undefined : 0, maxBatchRecords, maxMessageBytes, gather };
    const [ackDeadline, handsOver] = [duration(terms.ackDeadlineMs), shared.hooks?.handsOver ?? false];
    outbox.send({ subscribe: { subscription, window, ackDeadline, clientName, text: false, handsOver } });
    shared.lanes.onFreeSlot = () => this.#reopen();
  }

  receive(response: Response): void {
    const { hooks } = this.#shared;
    for (const { subscribed, assigned, revoking, revoked, withdrawn, stale, notice } of response.events) {
      if (subscribed?.subscription) {
        this.#attach(subscribed.subscription);
      } else if (assigned) {
        if (!this.#draining) hooks?.assigned(assigned.partitions);
      } else if (revoking) {
        this.#releasePartitions(revoking.partitions);
        hooks?.revoking(revoking.partitions, (partitions) => this.#handOver(partitions));
      } else if (revoked && hooks) {
        // Their batches may be withdrawn only in a later response, and no call may start after the hook.
        this.#releasePartitions(revoked.partitions);
        hooks.revoked(revoked.partitions);
      } else if (withdrawn) {
        this.#terms.logger.info(`outrigger: work was withdrawn: ${withdrawn.reason}`);
        this.#abandon(this.held.withdraw(withdrawn.batches));
      } else if (stale?.outcome === pb.Outcome.OUTCOME_ACK) {
        this.#ackWasStale(stale.batch);
      } else if (stale?.outcome === pb.Outcome.OUTCOME_NOT_NOW) {
        this.#releasingUntil = 0;
      } else if (notice) {
        this.#terms.logger.warn(`outrigger: ${notice.code}: ${notice.message}`);
      }
    }
    this.#take(response.batches);
  }

  /** Starts nothing more. */
  drain(): void {
    if (this.#draining) return;
    this.#draining = true;
    this.#resize(0);
    this.#release(this.held.jobs);
  }

  /** Follows `drain`. Each call keeps its records until it ends, and they are released then. */
  cancelCalls(): void {
    for (const job of this.#shared.lanes.running) this.#cancel(job);
  }

  /** The stream has ended, and the sidecar takes back all that it held. */
  end(): void {
    this.#draining = true;
    this.#abandon(this.held.withdraw());
    this.#shared.hooks?.streamEnded();
  }

  /** Times calls out, reports those that hang, and gives back what cannot start. */
  look(): void {
    const now = performance.now();
    const calls = this.#shared.lanes.running.filter((job) => job.running);
    for (const job of calls) {
      if (!job.timedOut && now >= job.startedAt + this.#terms.handlerTimeoutMs) {
        this.#cancel(job, new DOMException(this.#timeoutReason(), "TimeoutError"));
        job.timedOut = true;
        job.hangsAt = now + CANCEL_GRACE_MS;
      } else if (now >= job.hangsAt) {
        this.#reportHung(job);
      }
    }
    if (calls.some((job) => now >= job.startedAt + PATIENCE_MS)) this.#giveBack(now);
    this.#reopen();
  }

  #ackWasStale(batch: string): void {
    if (this.#draining) {
      this.staleAck = `an ack of the batch ${batch} was stale: its records were taken back or its outputs refused`;
    } else {
      // An ack that is undone takes back the rest of its lane, so calls for those records would be in vain.
      this.#release(this.held.jobsIn(batch));
    }
  }

  /** Releases work that has waited too long for a slot or for its lane, so that another client can have it. */
  #giveBack(now: number): void {
    const { lanes } = this.#shared;
    const overdue = lanes.removeWaiting((job) => now >= job.arrivedAt + PATIENCE_MS);
    // While a slot is free the window stays open for other lanes, and a blocked one may come again to wait its time.
    if (overdue.length > 0 && lanes.full && this.attached && !this.#shut && !this.#draining) {
      this.#shut = true;
      this.#resize(0);
    }
    // The sidecar sends partitions again in the order of their release, so each gets its turn.
    this.#release(overdue);
  }

  /** Takes batches again, if the window was shut for want of a slot and there is one now. */
  #reopen(): void {
    // A window would go ahead of a not-now that has just put off the subscription.
    if (this.#shut && !this.#draining && !this.#shared.lanes.full && performance.now() >= this.#releasingUntil) {
      this.#shut = false;
      this.#openWindow();
    }
  }

  #cancel(job: Job, reason?: Error): void {
    if (!job.running || job.cancelled) return;
    job.cancelled = true;
    job.hangsAt = performance.now() + CANCEL_GRACE_MS;
    this.#shared.health.cancelled(job);
    job.controller.abort(reason);
  }

  #reportHung(job: Job): void {
    const part = job.running ?? [];
    job.hangsAt = Infinity;
    if (job.timedOut) this.held.reportHung(part, this.#timeoutReason());
    const what = `the handler of ${place(part)}`;
    this.#terms.logger.warn(`outrigger: ${what} was cancelled and has not ended, so the client is unhealthy`);
  }

  #timeoutReason(): string {
    return `the handler timed out after ${this.#terms.handlerTimeoutMs / 1000} s`;
  }

  #attach(inForce: pb.Subscription): void {
    this.attached = true;
    this.#inForce = inForce;
    if (!this.#draining && !this.#sizedBySidecar) this.#openWindow();
  }

  #openWindow(): void {
    const inForce = this.#inForce;
    // Twice what can run, so that no slot is idle while an ack and the next record are on their way.
    const size = 2 * this.#terms.concurrency * (this.#terms.batching?.batchSize ?? Math.max(inForce.maxPerKey, 1));
    const byPartition = inForce.ordering === pb.Ordering.ORDERING_PARTITION;
    this.#resize(byPartition ? NO_LIMIT : Math.min(size, NO_LIMIT));
  }

  #resize(maxRecords: number): void {
    this.#outbox.send({ window: pb.Window.create({ maxRecords }) });
  }

  #handOver(partitions: pb.TopicPartition[]): void {
    for (let start = 0; start < partitions.length; start += MAX_PARTITIONS) {
      this.#outbox.send({ handOver: { partitions: partitions.slice(start, start + MAX_PARTITIONS) } });
    }
  }

  #take(messages: Response["batches"]): void {
    const now = performance.now();
    if (this.#draining || now < this.#releasingUntil) {
      for (const { id } of messages) this.#outbox.settle({ batch: id, all: true, outcome: pb.Outcome.OUTCOME_RELEASE });
      return;
    }
    const { batching } = this.#terms;
    const { ordering } = this.#inForce;
    const groups = batching?.acrossPartitions && messages.length > 0 ? [messages] : messages.map((each) => [each]);
    for (const group of groups) {
      const batches: Batch[] = [];
      const items: HeldItem[] = [];
      for (const message of group) {
        const batch = this.held.add(message.id, partitionName(message), message.records.length);
        batches.push(batch);
        for (const record of message.records) {
          items.push({ record, offset: record.offset, batch, lane: laneName(ordering, batch.partition, record) });
        }
      }
      if (batching) this.#queue(batches, items, lanesOf(items), now);
      else for (const [lane, own] of byLane(items)) this.#queue(batches, own, [lane], now);
    }
  }

  #queue(batches: Batch[], items: HeldItem[], lanes: string[], now: number): void {
    const parts = new Parts(items, this.#terms.batching !== undefined, Boolean(this.#inForce.retry?.deadLetterTopic));
    const job = new Job(batches, parts, now);
    for (const batch of batches) batch.jobs.push(job);
    const add = () => this.#shared.lanes.add(lanes, job, () => this.#run(job));
    const setUp = this.#shared.hooks?.pendingFor(batches);
    if (setUp) void setUp.then(add);
    else add();
  }

  async #run(job: Job): Promise<void> {
    const { handler, batching } = this.#terms;
    const context = new Context(job);
    for (;;) {
      while (this.#outbox.full && job.parts.hasNext) await this.#outbox.room();
      const part = job.parts.next();
      if (!part) return;
      job.running = part;
      job.startedAt = performance.now();
      const span = processSpan(part, batching !== undefined, this.#inForce.group);
      const ending = await call(span ? span.around(handler) : handler, part, context, batching !== undefined, span);
      span?.end(job.timedOut ? [job.controller.signal.reason] : ending.errors);
      // Before the release, or the record would come straight back.
      if (ending.fatal) this.#shared.onFatal(ending.fatal);
      job.running = undefined;
      if (job.cancelled) this.#shared.health.ended(job);
      this.#settle(this.#judge(job, part, ending), ending.outputs);
      if (performance.now() - this.#yieldedAt > TIME_SLICE_MS) {
        await setImmediate();
        this.#yieldedAt = performance.now();
      }
    }
  }

  #judge(job: Job, part: HeldItem[], ending: Ending): Verdict<HeldItem> {
    if (job.timedOut) return job.parts.failWhole(part, new Retry(this.#timeoutReason()));
    return job.cancelled ? job.parts.giveUp(part) : job.parts.judge(part, ending);
  }

  #settle({ acked, failed, takenBack, released }: Verdict<HeldItem>, outputs: Ending["outputs"]): void {
    this.held.ack(acked, outputs);
    if (failed.length === 0) return this.held.release(released);
    const setbacks = failed
      .filter(({ items }) => items.some((item) => !item.batch.withdrawn))
      .map((failure) => ({ ...failure, ...setback(failure.error) }));
    // Each takes back the later records of its lane, which must have had their own outcomes by then.
    for (const { items, outcome, delayMs, reason, wholeSubscription } of [...setbacks].reverse()) {
      this.held.settle(items, { outcome, delay: duration(delayMs), reason: reason.slice(0, 1024), wholeSubscription });
    }
    const { ordering, keyFormat, retry } = this.#inForce;
    if (ordering === pb.Ordering.ORDERING_KEY && keyFormat >= pb.Format.FORMAT_REGISTRY) {
      // Keys that decode alike can differ in bytes. Then they are other lanes, which were not taken back.
      this.held.release(takenBack);
    } else {
      // No other job has any of these lanes: we hold one batch per partition, and a key is in one batch at a time.
      this.held.forget(takenBack);
    }
    this.held.release(released);
    for (const { wholeSubscription, delayMs } of setbacks) {
      if (wholeSubscription) this.#putOff(delayMs || milliseconds(retry?.delays[0] ?? retry?.initialBackoff));
    }
    // Last, so that a logger that throws leaves nothing held.
    for (const { items, error, outcome, named, reason } of setbacks) {
      const verb = LOGGED_AS.get(outcome);
      if (verb) this.#shared.failures.add(`${verb} ${place(items)}`, reason, () => (named ? reason : inspect(error)));
    }
  }

  /** Follows the not-now in the outbox, so the sidecar does not send the released records straight back. */
  #putOff(delayMs: number): void {
    this.#release(this.held.jobs);
    this.#releasingUntil = Math.max(this.#releasingUntil, performance.now() + Math.min(delayMs, ON_THEIR_WAY_MS));
  }

  /** Starts no more calls of these jobs, and gives back the records that were waiting for one. */
  #release(jobs: Job[]): void {
    for (const job of jobs) this.held.release(job.parts.close());
    // They may be waiting for room, which they no longer need.
    if (jobs.length > 0) this.#outbox.wakeJobs();
  }

  #releasePartitions(partitions: pb.TopicPartition[]): void {
    const names = new Set(partitions.map(partitionName));
    this.#release(this.held.jobs.filter((job) => job.touches(names)));
  }

  /** These jobs have lost a batch. What they hold of other batches goes back once no call is running. */
  #abandon(jobs: Job[]): void {
    for (const job of jobs) {
      if (job.running) this.#cancel(job);
      else this.#release([job]);
    }
  }
}

function place([{ batch, offset }]: HeldItem[]): string {
  return `${batch.partition}@${offset}`;
}

function lanesOf(items: HeldItem[]): string[] {
  const lanes = new Set<string>();
  let last;
  for (const { lane } of items) if (lane !== last) lanes.add((last = lane));
  return [...lanes];
}

function byLane(items: HeldItem[]): Map<string, HeldItem[]> {
  const lanes = new Map<string, HeldItem[]>();
  for (const item of items) {
    const earlier = lanes.get(item.lane);
    if (earlier) earlier.push(item);
    else lanes.set(item.lane, [item]);
  }
  return lanes;
}
