/** The protocol of one Consume stream, with no IO. */

import { setImmediate } from "node:timers/promises";
import { inspect } from "node:util";

import type { FailureLog } from "./failure-log.js";
import * as pb from "./gen/outrigger/v1/consumer.js";
import { CANCEL_GRACE_MS, type Health } from "./health.js";
import { type Batch, Context, Job } from "./job.js";
import type { Lanes } from "./lanes.js";
import { MAX_OFFSETS } from "./limits.js";
import { duration, milliseconds } from "./options.js";
import type { Outbox } from "./outbox.js";
import { setback } from "./outcome.js";
import { type BatchHandler, type ConsumedRecord, Fatal, Retry, toRecord } from "./record.js";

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

export interface Terms {
  subscription: pb.Subscription;
  handler: BatchHandler;
  concurrency: number;
  /** Undefined for a handler of single records. */
  batchSize: number | undefined;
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
  /** Stops the consumer, and drains its current session before it returns. */
  onFatal(fatal: Fatal): void;
}

export class Session {
  attached = false;
  /** By partition. */
  readonly highestAcks = new Map<string, bigint>();
  /** Describes an ack that the sidecar reported stale while the consumer was stopping. */
  staleAck: string | undefined;
  readonly #terms: Terms;
  readonly #shared: Shared;
  readonly #outbox: Outbox;
  readonly #held = new Map<string, Batch>();
  /** The sidecar sizes the window of partition ordering itself. Any other opens once the ordering is known. */
  readonly #sizedBySidecar: boolean;
  #inForce: pb.Subscription;
  #draining = false;
  /** The window is shut until a slot is free. */
  #shut = false;
  #releasingUntil = 0;
  #yieldedAt = 0;

  constructor(terms: Terms, shared: Shared, outbox: Outbox) {
    const { subscription, clientName, batchSize, maxMessageBytes } = terms;
    this.#terms = terms;
    this.#shared = shared;
    this.#outbox = outbox;
    this.#inForce = subscription;
    this.#sizedBySidecar = !subscription.name && subscription.ordering <= pb.Ordering.ORDERING_PARTITION;
    // The settlement of a whole batch must fit in one request.
    const maxBatchRecords = batchSize === undefined ? undefined : Math.min(batchSize, MAX_OFFSETS);
    const window = { maxRecords: this.#sizedBySidecar ? undefined : 0, maxBatchRecords, maxMessageBytes };
    const ackDeadline = duration(terms.ackDeadlineMs);
    outbox.send({ subscribe: { subscription, window, ackDeadline, clientName, text: false } });
    shared.lanes.onFreeSlot = () => this.#reopen();
  }

  get holdsWork(): boolean {
    return this.#held.size > 0;
  }

  receive(response: pb.ConsumeResponse): void {
    for (const { subscribed, revoking, withdrawn, stale, notice } of response.events) {
      if (subscribed?.subscription) {
        this.#attach(subscribed.subscription);
      } else if (revoking) {
        const moving = new Set(revoking.partitions.map(partitionName));
        for (const batch of this.#held.values()) if (moving.has(batch.partition)) this.#release(batch.jobs);
      } else if (withdrawn) {
        this.#terms.logger.info(`outrigger: work was withdrawn: ${withdrawn.reason}`);
        this.#withdraw(withdrawn.batches.flatMap((id) => this.#held.get(id) ?? []));
      } else if (stale?.outcome === pb.Outcome.OUTCOME_ACK && this.#draining) {
        this.staleAck = `an ack of the batch ${stale.batch} was stale: its records were taken back`;
      } else if (stale?.outcome === pb.Outcome.OUTCOME_NOT_NOW) {
        this.#releasingUntil = 0;
      } else if (notice) {
        this.#terms.logger.warn(`outrigger: ${notice.code}: ${notice.message}`);
      }
    }
    for (const batch of response.batches) this.#hold(batch);
  }

  /** Moves the deadline of all that is held, whether it runs or waits. */
  extend(): void {
    for (const id of this.#held.keys())
      this.#outbox.settle({ batch: id, all: true, outcome: pb.Outcome.OUTCOME_EXTEND });
  }

  /** Starts nothing more. */
  drain(): void {
    if (this.#draining) return;
    this.#draining = true;
    this.#outbox.send({ window: { maxRecords: 0 } });
    for (const batch of this.#held.values()) this.#release(batch.jobs);
  }

  /** Follows `drain`. Each call keeps its records until it ends, and they are released then. */
  cancelCalls(): void {
    for (const job of this.#shared.lanes.running) this.#cancel(job);
  }

  /** The stream has ended, and the sidecar takes back all that it held. */
  end(): void {
    this.#draining = true;
    this.#withdraw([...this.#held.values()]);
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

  /** Releases work that has waited too long for a slot or for its lane, so that another client can have it. */
  #giveBack(now: number): void {
    const { lanes } = this.#shared;
    const overdue = lanes.removeWaiting((job) => now >= job.batch.arrivedAt + PATIENCE_MS);
    // While a slot is free the window stays open for other lanes, and a blocked one may come again to wait its time.
    if (overdue.length > 0 && lanes.full && this.attached && !this.#shut && !this.#draining) {
      this.#shut = true;
      this.#outbox.send({ window: { maxRecords: 0 } });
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
    const { batch, running: offsets = [] } = job;
    job.hangsAt = Infinity;
    if (job.timedOut && !batch.withdrawn) {
      const reason = this.#timeoutReason();
      this.#outbox.settle({ batch: batch.id, offsets, outcome: pb.Outcome.OUTCOME_EXTEND, hung: true, reason });
    }
    const what = `the handler of ${batch.partition}@${offsets[0]}`;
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
    const size = 2 * this.#terms.concurrency * (this.#terms.batchSize ?? Math.max(inForce.maxPerKey, 1));
    const byPartition = inForce.ordering === pb.Ordering.ORDERING_PARTITION;
    this.#outbox.send({ window: { maxRecords: byPartition ? NO_LIMIT : Math.min(size, NO_LIMIT) } });
  }

  #hold(message: pb.Batch): void {
    const { id } = message;
    if (this.#draining || (this.#releasingUntil > 0 && performance.now() < this.#releasingUntil)) {
      this.#outbox.settle({ batch: id, all: true, outcome: pb.Outcome.OUTCOME_RELEASE });
      return;
    }
    const records = message.records.map((record) => toRecord(message, record));
    const [partition, arrivedAt] = [partitionName(message), performance.now()];
    const batch: Batch = { id, partition, arrivedAt, unsettled: records.length, jobs: [], withdrawn: false };
    this.#held.set(id, batch);

    const byLane = new Map<string, ConsumedRecord[]>();
    for (const record of records) {
      const lane = this.#lane(batch, record);
      const earlier = byLane.get(lane);
      if (earlier) earlier.push(record);
      else byLane.set(lane, [record]);
    }
    if (this.#terms.batchSize) this.#queue(new Job(batch, records), [...byLane.keys()]);
    else for (const [lane, waiting] of byLane) this.#queue(new Job(batch, waiting), [lane]);
  }

  #lane({ partition }: Batch, { key, offset }: ConsumedRecord): string {
    const { ordering } = this.#inForce;
    if (ordering === pb.Ordering.ORDERING_PARTITION) return partition;
    const byKey = ordering === pb.Ordering.ORDERING_KEY && key !== null;
    return byKey ? `${partition}:${key.toString("latin1")}` : `${partition}@${offset}`;
  }

  #queue(job: Job, lanes: string[]): void {
    job.batch.jobs.push(job);
    this.#shared.lanes.add(lanes, job, () => this.#run(job));
  }

  async #run(job: Job): Promise<void> {
    const context = new Context(job);
    while (job.waiting.length > 0) {
      const records = job.waiting.splice(0, this.#terms.batchSize ? Infinity : 1);
      const offsets = (job.running = records.map((record) => record.offset));
      job.startedAt = performance.now();
      let failure: { error: unknown } | undefined;
      try {
        await this.#terms.handler(records, context);
      } catch (error) {
        failure = { error };
        // Before the release, or the record would come straight back.
        if (error instanceof Fatal) this.#shared.onFatal(error);
      }
      this.#settle(job, offsets, failure);
      if (performance.now() - this.#yieldedAt > TIME_SLICE_MS) {
        await setImmediate();
        this.#yieldedAt = performance.now();
      }
    }
  }

  /** The job's call has ended. */
  #settle(job: Job, offsets: bigint[], failure: { error: unknown } | undefined): void {
    const { batch } = job;
    job.running = undefined;
    if (job.cancelled) this.#shared.health.ended(job);
    if (batch.withdrawn) return;
    if (job.timedOut) {
      this.#setBack(job, offsets, new Retry(this.#timeoutReason()));
    } else if (job.cancelled || failure?.error instanceof Fatal) {
      this.#outbox.settle({ batch: batch.id, offsets, outcome: pb.Outcome.OUTCOME_RELEASE });
      this.#forget(batch, offsets.length);
    } else if (failure) {
      this.#setBack(job, offsets, failure.error);
    } else {
      this.#outbox.settle({ batch: batch.id, offsets, outcome: pb.Outcome.OUTCOME_ACK });
      const highest = offsets.at(-1) ?? -1n;
      if (highest > (this.highestAcks.get(batch.partition) ?? -1n)) this.highestAcks.set(batch.partition, highest);
      this.#forget(batch, offsets.length);
    }
  }

  #setBack(job: Job, offsets: bigint[], error: unknown): void {
    const { batch } = job;
    const { named, reason, outcome, delayMs, wholeSubscription } = setback(error);
    const delay = duration(delayMs);
    this.#outbox.settle({ batch: batch.id, offsets, outcome, delay, reason: reason.slice(0, 1024), wholeSubscription });
    if (this.#inForce.ordering === pb.Ordering.ORDERING_KEY && this.#inForce.keyFormat >= pb.Format.FORMAT_REGISTRY) {
      // Keys that decode alike can differ in bytes. Then they are other lanes, which were not taken back.
      this.#release([job]);
    }
    // The sidecar takes back the rest of the lane. No later batch has any of it: we hold one per partition, and a key
    // is in one batch at a time.
    this.#forget(batch, offsets.length + job.waiting.splice(0).length);
    const { retry } = this.#inForce;
    if (wholeSubscription) this.#putOff(delayMs || milliseconds(retry?.delays[0] ?? retry?.initialBackoff));
    if (outcome === pb.Outcome.OUTCOME_NOT_NOW) return;
    const what = `${outcome === pb.Outcome.OUTCOME_REJECT ? "rejecting" : "retrying"} ${batch.partition}@${offsets[0]}`;
    // Last, so that a logger that throws leaves nothing held.
    this.#shared.failures.add(what, reason, () => (named ? reason : inspect(error)));
  }

  /** Follows the not-now in the outbox, so the sidecar does not send the released records straight back. */
  #putOff(delayMs: number): void {
    for (const batch of this.#held.values()) this.#release(batch.jobs);
    this.#releasingUntil = Math.max(this.#releasingUntil, performance.now() + Math.min(delayMs, ON_THEIR_WAY_MS));
  }

  #release(jobs: Job[]): void {
    for (const { batch, waiting } of jobs) {
      const offsets = waiting.splice(0).map((record) => record.offset);
      if (offsets.length === 0) continue;
      this.#outbox.settle({ batch: batch.id, offsets, outcome: pb.Outcome.OUTCOME_RELEASE });
      this.#forget(batch, offsets.length);
    }
  }

  #forget(batch: Batch, count: number): void {
    batch.unsettled -= count;
    if (batch.unsettled === 0) this.#held.delete(batch.id);
  }

  #withdraw(batches: Batch[]): void {
    for (const batch of batches) {
      this.#held.delete(batch.id);
      batch.withdrawn = true;
      for (const job of batch.jobs) {
        job.waiting.length = 0;
        this.#cancel(job);
      }
    }
  }
}

function partitionName({ topic, partition = 0 }: pb.TopicPartition): string {
  return `${topic}/${partition}`;
}
