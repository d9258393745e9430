/** Tells a program of the partitions that it gains and loses. One queue serves all of a consumer's streams. */

import { Fatal } from "./errors.js";
import type * as pb from "./gen/outrigger/v1/consumer.js";
import type { Batch, Job } from "./job.js";
import type { Lanes } from "./lanes.js";
import { partitionName } from "./names.js";
import { setback } from "./outcome.js";

export interface TopicPartition {
  readonly topic: string;
  readonly partition: number;
}

/** Hooks run one at a time, in the order of their events, and may be async. One that throws stops the consumer. */
export interface PartitionHooks {
  /** No handler starts on these partitions until it has returned. */
  onAssigned?: (partitions: TopicPartition[]) => unknown;
  /**
   * Comes once no handler runs on these partitions, also when the consumer stops. They move only after it has returned,
   * unless they are `lost`: then another consumer may have them already.
   */
  onRevoked?: (partitions: TopicPartition[], lost: boolean) => unknown;
}

/** A partition, from one assignment to its end. */
interface Tenure extends TopicPartition {
  /** Is there until `onAssigned` has ended. */
  pending: Promise<void> | undefined;
  /** `onAssigned` has succeeded, and `onRevoked` has not begun. */
  isSetUp: boolean;
  lost: boolean;
}

export class Hooks {
  /** Those of the current stream. */
  readonly #tenures = new Map<string, Tenure>();
  #queue = Promise.resolve();

  constructor(
    private readonly given: PartitionHooks,
    private readonly lanes: Lanes<Job>,
    private readonly onFatal: (fatal: Fatal) => void,
  ) {}

  get handsOver(): boolean {
    return this.given.onRevoked !== undefined;
  }

  /** What work on these batches must wait for, if anything. */
  pendingFor(batches: readonly Batch[]): Promise<unknown> | undefined {
    const pending = batches.flatMap((batch) => this.#tenures.get(batch.partition)?.pending ?? []);
    return pending.length > 0 ? Promise.all(pending) : undefined;
  }

  assigned(partitions: pb.TopicPartition[]): void {
    const gained = partitions
      .filter((each) => !this.#tenures.has(partitionName(each)))
      .map(({ topic, partition = 0 }): Tenure => ({
        topic,
        partition,
        pending: undefined,
        isSetUp: false,
        lost: false,
      }));
    if (gained.length === 0) return;
    this.#enqueue(async () => {
      const isSetUp = await this.#call("onAssigned", () => this.given.onAssigned?.(plain(gained)));
      for (const tenure of gained) Object.assign(tenure, { isSetUp, pending: undefined });
    });
    for (const tenure of gained) {
      tenure.pending = this.#queue;
      this.#tenures.set(partitionName(tenure), tenure);
    }
  }

  /** No further call may start on these partitions. */
  revoking(partitions: pb.TopicPartition[], handOver: (partitions: pb.TopicPartition[]) => void): void {
    const tenures = this.#find(partitions);
    this.#enqueue(async () => {
      await this.#end(tenures);
      // A lost partition may be ours again by now, and that assignment is not finished.
      const lost = new Set(tenures.filter((tenure) => tenure.lost).map(partitionName));
      if (this.handsOver) handOver(partitions.filter((each) => !lost.has(partitionName(each))));
    });
  }

  revoked(partitions: pb.TopicPartition[]): void {
    const tenures = this.#find(partitions);
    for (const tenure of tenures) {
      tenure.lost = true;
      this.#tenures.delete(partitionName(tenure));
    }
    this.#enqueue(() => this.#end(tenures));
  }

  streamEnded(): void {
    this.revoked([...this.#tenures.values()]);
  }

  /**
   * For a consumer that is stopping. It leaves out the partitions of a call that will not end, so that the others are
   * not held up, and resolves when all hooks so far have ended.
   */
  revokeIdle(): Promise<void> {
    const calls = this.lanes.running.flatMap((job) => (job.running ? job.batches : []));
    const busy = new Set(calls.map((batch) => batch.partition));
    const idle = [...this.#tenures.values()].filter((tenure) => !busy.has(partitionName(tenure)));
    this.#enqueue(() => this.#end(idle));
    return this.#queue;
  }

  #find(partitions: pb.TopicPartition[]): Tenure[] {
    return partitions.flatMap((each) => this.#tenures.get(partitionName(each)) ?? []);
  }

  #enqueue(step: () => Promise<void>): void {
    this.#queue = this.#queue.then(step);
  }

  async #end(tenures: Tenure[]): Promise<void> {
    // The calls of a later assignment cannot be among these, since its `onAssigned` is behind this in the queue.
    const names = new Set(tenures.map(partitionName));
    if (this.given.onRevoked) await this.lanes.ended((job) => job.touches(names));
    for (const lost of [false, true]) {
      const ending = tenures.filter((tenure) => tenure.isSetUp && tenure.lost === lost);
      for (const tenure of ending) tenure.isSetUp = false;
      if (ending.length > 0) await this.#call("onRevoked", () => this.given.onRevoked?.(plain(ending), lost));
    }
  }

  /** Resolves to whether the hook succeeded. */
  async #call(name: string, hook: () => unknown): Promise<boolean> {
    try {
      await hook();
      return true;
    } catch (cause) {
      this.onFatal(cause instanceof Fatal ? cause : new Fatal(`${name} failed: ${setback(cause).reason}`, { cause }));
      return false;
    }
  }
}

function plain(tenures: Tenure[]): TopicPartition[] {
  return tenures.map(({ topic, partition }) => ({ topic, partition }));
}
