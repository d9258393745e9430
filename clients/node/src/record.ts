/** What a handler gets. */

import { Fatal } from "./errors.js";
import { parseJson } from "./json.js";
import { Output, Outputs } from "./outputs.js";
import type { Encodings, NewRecord } from "./publish.js";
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
  /**
   * Adds outputs to this record's ack. The arguments are those of `publish`, but nothing is sent yet. The outputs are
   * dropped unless this call of the handler ends with the record acked. If they come to more than 4 MiB, 10,000 records
   * or 100,000 headers, the record is rejected as if by `fail`. It throws if one is malformed, or the call has ended.
   */
  emit(this: void, topic: string, records: NewRecord | readonly NewRecord[], encodings?: Encodings): void;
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
 *
 * The ack carries what the handler gave to `record.emit`, and any {@link Output} or array of them that it returned.
 */
export type Handler = (record: ConsumedRecord, context: { signal: AbortSignal }) => unknown;

/**
 * A {@link Handler} for many records, each partition's in offset order. `record.fail` fails one of them. If it throws
 * anything but `NotNow` or `Fatal`, it is called again with each half, until the record at fault is alone.
 */
export type BatchHandler = (records: ConsumedRecord[], context: { signal: AbortSignal }) => unknown;

/** Collects what `record.fail` and `record.emit` are given during one call of a handler. */
export interface Marks {
  open: boolean;
  errors: Map<ConsumedRecord, unknown> | undefined;
  outputs: Map<ConsumedRecord, Outputs> | undefined;
  /** It is there if the call is traced. */
  span: { inject(record: NewRecord): NewRecord } | undefined;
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

  /** It is static, as `copy` is, to keep it off the records that handlers see. It returns the record for the call. */
  static enterCall(record: KafkaRecord, marks: Marks): KafkaRecord {
    // A record that has been in a call is of a batch that was split. Promises that the failed call left running still
    // have it, as after `Promise.all`, and what they emit must not be added to what this call emits.
    const entered = record.#marks ? KafkaRecord.copy(record) : record;
    entered.#marks = marks;
    return entered;
  }

  /** The copy takes no part in the original's call. */
  static copy(original: ConsumedRecord): KafkaRecord {
    const copy = new KafkaRecord();
    return Object.assign(copy, original, { json: copy.json, fail: copy.fail, emit: copy.emit });
  }

  readonly json = <T>(validator?: Validator<T>): T | null => {
    if (this.value === null) return null;
    return validator === undefined ? (parseJson(this.value.toString()) as T) : readAs(this.value, validator);
  };

  readonly fail = (error: unknown): void => {
    const errors = (this.#openMarks("fail", { cause: error }).errors ??= new Map());
    if (!errors.has(this) || error instanceof Fatal) errors.set(this, error);
  };

  readonly emit = (topic: string, records: NewRecord | readonly NewRecord[], encodings?: Encodings): void => {
    const marks = this.#openMarks("emit");
    const outputs = [records].flat().map((each) => new Output(topic, marks.span?.inject(each) ?? each, encodings));
    const own = marks.outputs?.get(this) ?? new Outputs();
    own.add(outputs);
    (marks.outputs ??= new Map()).set(this, own);
    if (own.rejection) this.fail(own.rejection);
  };

  #openMarks(method: string, options?: ErrorOptions): Marks {
    if (this.#marks?.open) return this.#marks;
    const place = `${this.topic}/${this.partition}@${this.offset}`;
    throw new Error(`${method} was called for ${place} while no handler was running on it`, options);
  }
}
