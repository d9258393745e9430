/** The batches that one stream holds, each until all of its records are settled or it is withdrawn. */

import type { Ending } from "./call.js";
import { Outcome, type Settlement } from "./gen/outrigger/v1/consumer.js";
import type { Batch, HeldItem, Job } from "./job.js";
import type { Outbox } from "./outbox.js";
import type { Outputs } from "./outputs.js";

/** Its methods take records in their job's order, and pass over those of a batch that was withdrawn. */
export class Held {
  /** By partition. */
  readonly highestAcks = new Map<string, bigint>();
  readonly #batches = new Map<string, Batch>();
  readonly #outbox: Outbox;

  constructor(outbox: Outbox) {
    this.#outbox = outbox;
  }

  get isEmpty(): boolean {
    return this.#batches.size === 0;
  }

  get jobs(): Job[] {
    return jobsOf([...this.#batches.values()]);
  }

  /** There are none if the batch is no longer held. */
  jobsIn(id: string): Job[] {
    return this.#batches.get(id)?.jobs ?? [];
  }

  add(id: string, partition: string, size: number): Batch {
    const batch = { id, partition, size, unsettled: size, jobs: [], withdrawn: false };
    this.#batches.set(id, batch);
    return batch;
  }

  /** Moves the deadline of all that is held, whether it runs or waits. */
  extend(): void {
    for (const batch of this.#batches.keys())
      this.#outbox.settle({ batch, all: true, outcome: Outcome.OUTCOME_EXTEND });
  }

  reportHung(items: readonly HeldItem[], reason: string): void {
    forEachBatch(items, ({ id }, own) => {
      this.#outbox.settle({ batch: id, offsets: offsets(own), outcome: Outcome.OUTCOME_EXTEND, hung: true, reason });
    });
  }

  /** Each record that has outputs gets an ack of its own, and the records between them share one. */
  ack(items: readonly HeldItem[], outputs: Ending["outputs"]): void {
    if (!outputs) return this.#ack(items);
    let start = 0;
    for (const [index, item] of items.entries()) {
      const own = outputs.get(item.record);
      if (!own?.messages.length) continue;
      this.#ack(items.slice(start, index));
      this.#ack([item], own);
      start = index + 1;
    }
    this.#ack(items.slice(start));
  }

  #ack(items: readonly HeldItem[], outputs?: Outputs): void {
    forEachBatch(items, (batch, own) => {
      if (outputs) {
        this.#outbox.ackWith(batch.id, own[0].offset, outputs);
      } else if (own.length === batch.size) {
        // Writing the offsets would cost about as much as reading the records did.
        this.#outbox.settle({ batch: batch.id, all: true, outcome: Outcome.OUTCOME_ACK });
      } else {
        this.#outbox.settle({ batch: batch.id, offsets: offsets(own), outcome: Outcome.OUTCOME_ACK });
      }
      const highest = own[own.length - 1].offset;
      if (highest > (this.highestAcks.get(batch.partition) ?? -1n)) this.highestAcks.set(batch.partition, highest);
      this.#count(batch, own);
    });
  }

  release(items: readonly HeldItem[]): void {
    if (items.length > 0) this.settle(items, { outcome: Outcome.OUTCOME_RELEASE });
  }

  settle(items: readonly HeldItem[], fields: Partial<Settlement>): void {
    forEachBatch(items, (batch, own) => {
      this.#outbox.settle({ ...fields, batch: batch.id, offsets: offsets(own) });
      this.#count(batch, own);
    });
  }

  /** For records that the sidecar takes back without being asked. */
  forget(items: readonly HeldItem[]): void {
    forEachBatch(items, (batch, own) => this.#count(batch, own));
  }

  /** Drops these batches, or else all, and returns their jobs. */
  withdraw(ids = [...this.#batches.keys()]): Job[] {
    const batches = ids.flatMap((id) => this.#batches.get(id) ?? []);
    for (const batch of batches) {
      this.#batches.delete(batch.id);
      batch.withdrawn = true;
    }
    return jobsOf(batches);
  }

  #count(batch: Batch, settled: readonly HeldItem[]): void {
    batch.unsettled -= settled.length;
    if (batch.unsettled === 0) this.#batches.delete(batch.id);
  }
}

function jobsOf(batches: Batch[]): Job[] {
  return [...new Set(batches.flatMap((batch) => batch.jobs))];
}

function offsets(items: readonly HeldItem[]): bigint[] {
  return items.map((item) => item.offset);
}

function forEachBatch(items: readonly HeldItem[], visit: (batch: Batch, own: readonly HeldItem[]) => void): void {
  for (let start = 0, end = 0; start < items.length; start = end) {
    const { batch } = items[start];
    while (end < items.length && items[end].batch === batch) end++;
    if (!batch.withdrawn) visit(batch, end - start === items.length ? items : items.slice(start, end));
  }
}
