/** The work that a session holds. */

import { setMaxListeners } from "node:events";

import type { Item, Parts } from "./parts.js";

export interface Batch {
  id: string;
  partition: string;
  size: number;
  unsettled: number;
  jobs: Job[];
  /** The sidecar has taken it back, or its stream has ended. */
  withdrawn: boolean;
}

export interface HeldItem extends Item {
  /** A handler may change its record, so that is not asked. */
  offset: bigint;
  batch: Batch;
}

/**
 * Calls that run one after another in one slot: those for one lane of a batch, or all of a batch handler's for a batch
 * or a response. A call that is cancelled is the job's last.
 */
export class Job {
  /** The records of the call that is under way, if there is one. */
  running: HeldItem[] | undefined;
  startedAt = 0;
  cancelled = false;
  timedOut = false;
  /** When to report the cancelled call if it has not ended. Infinity once that is done. */
  hangsAt = Infinity;
  #controller: AbortController | undefined;

  constructor(
    readonly batches: readonly Batch[],
    readonly parts: Parts<HeldItem>,
    readonly arrivedAt: number,
  ) {}

  touches(partitions: ReadonlySet<string>): boolean {
    return this.batches.some((batch) => partitions.has(batch.partition));
  }

  /** Made when it is first asked for, since a signal costs more than a quick handler. */
  get controller(): AbortController {
    if (!this.#controller) {
      this.#controller = new AbortController();
      // Every call of the job may listen, which is no leak.
      setMaxListeners(0, this.#controller.signal);
    }
    return this.#controller;
  }
}

/** A handler's second argument. `signal` is a property of its own, so that a spread copies it. */
export class Context {
  // One getter for all contexts, since an object with a getter of its own is slow to make.
  static readonly #signal = {
    enumerable: true,
    get(this: Context) {
      return this.#job.controller.signal;
    },
  };
  declare readonly signal: AbortSignal;
  readonly #job: Job;

  constructor(job: Job) {
    this.#job = job;
    Object.defineProperty(this, "signal", Context.#signal);
  }
}
