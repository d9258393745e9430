/** Records for tests. */

import { stringifyJson } from "../json.js";
import { partitionName } from "../names.js";
import { encode, type NewRecord } from "../publish.js";
import { type ConsumedRecord, KafkaRecord } from "../record.js";

export interface RecordOptions extends Pick<NewRecord, "key" | "headers" | "timestampMs"> {
  /** Default "test". */
  topic?: string;
  /** Default 0. */
  partition?: number;
  /** By default, a run gives it the offset after that of the record before it in its partition. */
  offset?: bigint | number;
  failedAttempts?: number;
}

const unnumbered = new WeakSet<ConsumedRecord>();

/** Bytes are the value as they are, and null makes a tombstone. Anything else, a string too, is written as JSON. */
export function makeRecord(value: unknown, options: RecordOptions = {}): ConsumedRecord {
  const record = new KafkaRecord();
  record.topic = options.topic ?? "test";
  record.partition = options.partition ?? 0;
  record.offset = BigInt(options.offset ?? 0);
  record.key = encode(options.key) ?? null;
  record.value = encode(value === null || value instanceof Uint8Array ? value : stringifyJson(value)) ?? null;
  record.headers = (options.headers ?? []).map(({ name, rawName, value }) => ({
    name,
    ...(rawName && { rawName: encode(rawName) }),
    value: encode(value) ?? null,
  }));
  record.timestampMs = options.timestampMs ?? Date.now();
  record.failedAttempts = record.redeliveries = options.failedAttempts ?? 0;
  if (options.offset === undefined) unnumbered.add(record);
  return record;
}

/** Copies the records for one run, so that a test can use one several times, and gives offsets to those with none. */
export function deliver(records: readonly ConsumedRecord[]): KafkaRecord[] {
  const nextOffsets = new Map<string, bigint>();
  return records.map((original) => {
    const copy = KafkaRecord.copy(original);
    if (unnumbered.has(original)) copy.offset = nextOffsets.get(partitionName(copy)) ?? 0n;
    nextOffsets.set(partitionName(copy), copy.offset + 1n);
    return copy;
  });
}
