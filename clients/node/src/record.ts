/** What a handler gets, and what it may throw. */

import type * as pb from "./gen/outrigger/v1/consumer.js";

/** A Kafka record. Topic, partition and offset identify it. */
export interface ConsumedRecord {
  readonly topic: string;
  readonly partition: number;
  readonly offset: bigint;
  readonly key: Buffer | null;
  /** Null for a tombstone. */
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
  /** The value, parsed as JSON. Null for a tombstone. */
  json(): unknown;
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
 * Processes a record. Returning acks it, throwing {@link Reject} rejects it, throwing {@link NotNow} puts it off,
 * throwing {@link Fatal} stops the consumer, and throwing anything else retries it. `signal` aborts when the call times
 * out, outlasts `shutdownTimeoutMs` or has its record taken back. Of the outcomes, only `Fatal` counts then.
 */
export type Handler = (record: ConsumedRecord, context: { signal: AbortSignal }) => unknown;

/** A {@link Handler} for records of one partition, in offset order, which share its outcome. */
export type BatchHandler = (records: ConsumedRecord[], context: { signal: AbortSignal }) => unknown;

/** Thrown by a handler for a record that can never succeed. It is dead-lettered, or else parked. */
export class Reject extends Error {
  override name = "Reject";
}

/** Thrown by a handler to stop the consumer, which drains and then rejects with it. The record costs no attempt. */
export class Fatal extends Error {
  override name = "Fatal";
}

/** Thrown by a handler to retry with no stack in the log, after `delayMs` (at most 30 days) or the usual back-off. */
export class Retry extends Error {
  override name = "Retry";
  readonly delayMs: number | undefined;

  constructor(reason?: string, options: ErrorOptions & { delayMs?: number } = {}) {
    super(reason, options);
    this.delayMs = options.delayMs === undefined ? undefined : Number(options.delayMs);
  }
}

/**
 * Thrown by a handler for a record that cannot be done yet, as after an API's Retry-After. It is no failure.
 *
 * The record comes again after `delayMs` (at most 30 days), or else after the subscription's `initialBackoffMs` or the
 * first of its `retryDelaysMs`, and no attempt is counted. With `wholeSubscription`, the sidecar sends no record at all
 * until then, and this consumer gives back all that it has not started.
 */
export class NotNow extends Error {
  override name = "NotNow";
  readonly delayMs: number | undefined;
  readonly wholeSubscription: boolean;

  constructor(reason?: string, options: ErrorOptions & { delayMs?: number; wholeSubscription?: boolean } = {}) {
    super(reason, options);
    this.delayMs = options.delayMs === undefined ? undefined : Number(options.delayMs);
    this.wholeSubscription = Boolean(options.wholeSubscription);
  }
}

function toHeader({ name, rawName, value }: pb.Header): Header {
  return rawName ? { name, rawName, value: value ?? null } : { name, value: value ?? null };
}

export function toRecord(batch: pb.Batch, record: pb.Record): ConsumedRecord {
  const value = record.value ?? null;
  const origin = record.redrivenFrom;
  return {
    topic: batch.topic,
    partition: batch.partition ?? 0,
    offset: record.offset ?? 0n,
    key: record.key ?? null,
    value,
    headers: record.headers.map(toHeader),
    timestampMs: Number(record.timestampMs),
    redeliveries: record.redeliveries,
    failedAttempts: record.failedAttempts,
    keySchema: record.keySchema,
    valueSchema: record.valueSchema,
    keyMessage: record.keyMessage,
    valueMessage: record.valueMessage,
    redrivenFrom: origin && { topic: origin.topic, partition: origin.partition ?? 0, offset: origin.offset ?? 0n },
    json: (): unknown => (value === null ? null : JSON.parse(value.toString())),
  };
}
