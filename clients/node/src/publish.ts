/** Records to write, and what became of them. */

import { NewRecord as NewRecordMessage } from "./gen/outrigger/v1/consumer.js";
import * as pb from "./gen/outrigger/v1/producer.js";
import { stringifyJson } from "./json.js";
import { MAX_HEADERS, MAX_RECORDS } from "./limits.js";

/**
 * A record to publish. Text is written as UTF-8. It needs a `value`, which is null for a tombstone, or else `json`, in
 * which a `bigint` or an `ExactNumber` is written as the number that it is.
 */
export type NewRecord = ({ value: Uint8Array | string | null; json?: never } | { json: unknown; value?: never }) & {
  key?: Uint8Array | string | null;
  /** `rawName` is for a name that is not UTF-8. `name` must then be empty, or as a consumed record has it. */
  headers?: readonly { name: string; rawName?: Uint8Array; value: Uint8Array | string | null }[];
  /** By default, the one that Kafka's Java producer picks for the key. */
  partition?: number;
  timestampMs?: number;
};

/** The registry's schema that JSON is written with. With nothing set, it is the latest of the topic's subject. */
export interface Encoding {
  subject?: string;
  version?: number;
  /** In place of a version: an id or a GUID, as in a record's `valueSchema`. */
  id?: string;
  /** For a Protobuf schema that has several. */
  message?: string;
}

export interface Encodings {
  /** With an encoding, keys or values are JSON, and the sidecar writes them as Avro, Protobuf or JSON Schema. */
  keyEncoding?: Encoding;
  valueEncoding?: Encoding;
}

export interface PublishOptions extends Encodings {
  timeoutMs?: number;
}

/** Where a record was written. */
export interface Published {
  partition: number;
  offset: bigint;
}

/** Why a record was not confirmed. producer.proto lists the codes; with UNCONFIRMED it may have been written. */
export interface PublishFailure {
  code: string;
  message: string;
}

/** Some records were not confirmed. */
export class PublishError extends Error {
  override name = "PublishError";

  /** @param results An entry for each record of the call, in their order. */
  constructor(readonly results: readonly (Published | PublishFailure)[]) {
    const failures = results.filter((result) => "code" in result);
    const first = failures.slice(0, 1).map(({ code, message }) => `; the first with ${code}: ${message}`);
    super(`${failures.length} of ${results.length} records failed${first.join("")}`);
  }
}

export function encode(data: Uint8Array | string | null | undefined): Buffer | undefined {
  return data === null || data === undefined ? undefined : Buffer.from(data);
}

export function toRequest(topic: string, records: readonly NewRecord[], options: PublishOptions): pb.PublishRequest {
  const headers = records.reduce((count, record) => count + (record.headers?.length ?? 0), 0);
  if (records.length > MAX_RECORDS || headers > MAX_HEADERS) {
    throw new RangeError(`one call may publish at most ${MAX_RECORDS} records and ${MAX_HEADERS} headers`);
  }
  const { keyEncoding, valueEncoding } = options;
  return {
    ...pb.PublishRequest.fromPartial({ topic, keyEncoding, valueEncoding }),
    records: records.map(recordToProto),
  };
}

/** The message has copies of the record's bytes. */
export function recordToProto(record: NewRecord): NewRecordMessage {
  return NewRecordMessage.fromPartial({
    key: encode(record.key),
    value: encode(record.json === undefined ? record.value : stringifyJson(record.json)),
    tombstone: record.value === null || undefined,
    headers: record.headers?.map(({ name, rawName, value }) => ({
      name,
      rawName: encode(rawName),
      value: encode(value),
    })),
    partition: record.partition,
    timestampMs: BigInt(Math.trunc(record.timestampMs ?? 0)),
  });
}

export function confirmed(response: pb.PublishResponse): Published[] {
  const results = response.results.map(({ error, partition = 0, offset = 0n }) => error ?? { partition, offset });
  const published = results.filter((result) => "offset" in result);
  if (published.length < results.length) throw new PublishError(results);
  return published;
}
