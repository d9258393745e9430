/** Outputs in a form that is easy to check. */

import type * as pb from "../gen/outrigger/v1/consumer.js";
import { parseJson } from "../json.js";
import type { Encodings } from "../publish.js";
import type { Header } from "../record.js";

/** An output as the sidecar would get it. What the handler left out is undefined. */
export interface Emitted extends Encodings {
  topic: string;
  key: Buffer | null;
  /** Null for a tombstone. */
  value: Buffer | null;
  headers: Header[];
  partition?: number;
  timestampMs?: number;
  /** The value, parsed as a consumed record's is. */
  json(): unknown;
}

export function toEmitted({ topic, record, keyEncoding, valueEncoding }: pb.Output): Emitted {
  const { key = null, value = null, headers = [], partition, timestampMs } = record ?? {};
  return {
    topic,
    key,
    value,
    headers: headers.map(({ name, rawName, value }) => ({ name, ...(rawName && { rawName }), value: value ?? null })),
    partition,
    timestampMs: timestampMs ? Number(timestampMs) : undefined,
    keyEncoding,
    valueEncoding,
    json: () => value && parseJson(value.toString()),
  };
}
