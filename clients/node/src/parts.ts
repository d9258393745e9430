/** Decides which records go into each call of a job, and what its ending means for them. The test kit uses it too. */

import type { Ending } from "./call.js";
import { Fatal, NotNow, Reject } from "./errors.js";
import type { KafkaRecord } from "./record.js";

/** This many records that throw alone in a row look like an outage, in which more splitting would find nothing. */
const MAX_THROWN_IN_A_ROW = 3;

export interface Item {
  record: KafkaRecord;
  lane: string;
}

/** What is to be settled after a call. Each list is in the job's order. */
export interface Verdict<T> {
  acked: readonly T[];
  failed: readonly { items: T[]; error: unknown }[];
  /** These follow a failed record in its lane, so the sidecar takes them back when it learns of that failure. */
  takenBack: readonly T[];
  released: readonly T[];
}

const NOTHING: Verdict<never> = { acked: [], failed: [], takenBack: [], released: [] };

export class Parts<T extends Item> {
  /** The next one is last. */
  #waiting: T[][];
  readonly #hasDeadLetters: boolean;
  #thrownInARow = 0;
  #closed = false;

  constructor(items: T[], batched: boolean, hasDeadLetters: boolean) {
    this.#waiting = (batched ? isolateSuspects(items) : items.map((item) => [item])).reverse();
    this.#hasDeadLetters = hasDeadLetters;
  }

  get hasNext(): boolean {
    return this.#waiting.length > 0;
  }

  /** The records for the next call. One of `judge`, `failWhole` and `giveUp` must follow that call. */
  next(): T[] | undefined {
    return this.#waiting.pop();
  }

  /** Allows no further call, and returns the records that were waiting for one. */
  close(): T[] {
    this.#closed = true;
    return this.#waiting.splice(0).reverse().flat();
  }

  judge(part: T[], { threw, errors, marked }: Ending): Verdict<T> {
    if (!threw) {
      this.#thrownInARow = 0;
      return marked ? this.#failMarked(part, marked) : { acked: part, failed: [], takenBack: [], released: [] };
    }
    const [error] = errors;
    if (error instanceof NotNow || error instanceof Fatal) return this.failWhole(part, error);
    if (part.length > 1) return this.#split(part);
    if (++this.#thrownInARow === MAX_THROWN_IN_A_ROW) return this.failWhole(part, error);
    return { ...NOTHING, failed: [{ items: part, error }], takenBack: this.#stop(new Set([part[0].lane])) };
  }

  /** Gives all of the part one outcome, and ends the job. */
  failWhole(part: T[], error: unknown): Verdict<T> {
    const takenBack = this.#stop(new Set(part.map((item) => item.lane)));
    return { acked: [], failed: [{ items: part, error }], takenBack, released: this.close() };
  }

  /** Ends the job with no outcome for the part. */
  giveUp(part: T[]): Verdict<T> {
    return { ...NOTHING, released: part.concat(this.close()) };
  }

  #split(part: T[]): Verdict<T> {
    if (this.#closed) return this.giveUp(part);
    const half = part.length >> 1;
    this.#waiting.push(part.slice(half), part.slice(0, half));
    return NOTHING;
  }

  #failMarked(part: T[], marked: NonNullable<Ending["marked"]>): Verdict<T> {
    const [acked, takenBack]: T[][] = [[], []];
    const failed: { items: T[]; error: unknown }[] = [];
    const [failedLanes, blockedLanes] = [new Set<string>(), new Set<string>()];
    for (const item of part) {
      if (blockedLanes.has(item.lane)) {
        takenBack.push(item);
      } else if (marked.has(item.record)) {
        const error = marked.get(item.record);
        failed.push({ items: [item], error });
        failedLanes.add(item.lane);
        // A dead letter does not come again, so what the handler did after it is in order.
        if (!(error instanceof Reject && this.#hasDeadLetters)) blockedLanes.add(item.lane);
      } else {
        acked.push(item);
      }
    }
    return { acked, failed, takenBack: takenBack.concat(this.#stop(failedLanes)), released: [] };
  }

  /** Takes the records of these lanes out of the parts that wait, and returns them. */
  #stop(lanes: ReadonlySet<string>): T[] {
    const stopped = [...this.#waiting].reverse().flatMap((part) => part.filter((item) => lanes.has(item.lane)));
    if (stopped.length > 0) {
      const rest = this.#waiting.map((part) => part.filter((item) => !lanes.has(item.lane)));
      this.#waiting = rest.filter((part) => part.length > 0);
    }
    return stopped;
  }
}

/** A record that has failed before is a part by itself, which saves finding it again. */
function isolateSuspects<T extends Item>(items: T[]): T[][] {
  const parts: T[][] = [];
  let start = 0;
  for (let index = 0; index < items.length; index++) {
    if (items[index].record.failedAttempts === 0) continue;
    if (start < index) parts.push(items.slice(start, index));
    parts.push([items[index]]);
    start = index + 1;
  }
  if (start < items.length) parts.push(start === 0 ? items : items.slice(start));
  return parts;
}
