/** What a handler gets. */

import { Fatal } from "./errors.js";
import { parseJson } from "./json.js";
import { readAs, type Validator } from "./typed.js";

/** A Kafka record. Topic, partition and offset identify it. */
export interface ConsumedRecord {
  readonly topic: string;
  readonly partition: number;
  readonly offset: bigint;
  readonly key: Buffer | null;
  /** Null for a tombstone. It shares memory with the other records of its response, so copy it to keep it for long. */
  readonly value: Buffer | null;
  readonly headers: readonly Header[];
  /** Since 1970; -1 if the record has none. */
  readonly timestampMs: number;
  /** How often this sidecar sent the record before. */
  readonly redeliveries: number;
  readonly failedAttempts: number;
  /** With the format "registry": the writer's schema id. */
  readonly keySchema: string;
  readonly valueSchema: string;
  /** For a registry's Protobuf schema that has several messages: the full name of this one. */
  readonly keyMessage: string;
  readonly valueMessage: string;
  /** Set if `outrigger redrive` has sent the record back. Later records of its key may have been handled since. */
  readonly redrivenFrom?: Origin;
  /**
   * The value, parsed as JSON. Null for a tombstone. No number is changed: an integer beyond the safe range is a
   * `bigint`, and a decimal that a `number` would round is an `ExactNumber`.
   */
  json(): unknown;
  /** The same, as `validator` returns it. It throws `Reject` for a value that does not fit. */
  json<T>(validator: Validator<T>): T | null;
  /**
   * Gives this record the outcome that throwing `error` would, once the handler has returned. Later records of its lane
   * come again behind it, except after a `Reject` with a dead-letter topic. It throws if the call has ended.
   */
  fail(error: unknown): void;
}

/** Where a record was first written. */
export interface Origin {
  readonly topic: string;
  readonly partition: number;
  readonly offset: bigint;
}

export interface Header {
  /** Bytes that are not UTF-8 become U+FFFD. */
  readonly name: string;
  /** The name as it was written. Only there if that is not UTF-8. */
  readonly rawName?: Buffer;
  readonly value: Buffer | null;
}

/**
 * Processes a record. Returning acks it, throwing `Reject` rejects it, throwing `NotNow` puts it off,
 * throwing `Fatal` stops the consumer, and throwing anything else retries it. `signal` aborts when the call times
 * out, outlasts `shutdownTimeoutMs` or has its record taken back. Of the outcomes, only `Fatal` counts then.
 */
export type Handler = (record: ConsumedRecord, context: { signal: AbortSignal }) => unknown;

/**
 * A {@link Handler} for many records, each partition's in offset order. `record.fail` fails one of them. If it throws
 * anything but `NotNow` or `Fatal`, it is called again with each half, until the record at fault is alone.
 */
export type BatchHandler = (records: ConsumedRecord[], context: { signal: AbortSignal }) => unknown;

/** Collects what `record.fail` is given during one call of a handler. */
export interface Marks {
  open: boolean;
  errors: Map<ConsumedRecord, unknown> | undefined;
}

/** Its maker fills in the fields. The methods are properties, so that they survive a spread or a destructuring. */
export class KafkaRecord implements ConsumedRecord {
  topic = "";
  partition = 0;
  offset = 0n;
  key: Buffer | null = null;
  value: Buffer | null = null;
  headers: Header[] = [];
  timestampMs = 0;
  redeliveries = 0;
  failedAttempts = 0;
  keySchema = "";
  valueSchema = "";
  keyMessage = "";
  valueMessage = "";
  redrivenFrom: Origin | undefined = undefined;
  #marks: Marks | undefined;

  /** It is static to keep it off the records that handlers see. */
  static enterCall(record: KafkaRecord, marks: Marks): void {
    record.#marks = marks;
  }

  readonly json = <T>(validator?: Validator<T>): T | null => {
    if (this.value === null) return null;
    return validator === undefined ? (parseJson(this.value.toString()) as T) : readAs(this.value, validator);
  };

  readonly fail = (error: unknown): void => {
    if (!this.#marks?.open) {
      const place = `${this.topic}/${this.partition}@${this.offset}`;
      throw new Error(`fail was called for ${place} while no handler was running on it`, { cause: error });
    }
    const errors = (this.#marks.errors ??= new Map());
    if (!errors.has(this) || error instanceof Fatal) errors.set(this, error);
  };
}
