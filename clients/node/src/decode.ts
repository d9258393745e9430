/**
 * Reads a ConsumeResponse or a TailResponse straight into the records that handlers get. The stubs would copy each key
 * and value, and build each 64-bit number slowly. A new field of a record must be added here.
 */

import { BinaryReader } from "@bufbuild/protobuf/wire";

import * as pb from "./gen/outrigger/v1/consumer.js";
import { type Header, KafkaRecord } from "./record.js";

export interface Response {
  batches: { id: string; topic: string; partition: number; records: KafkaRecord[] }[];
  events: pb.Event[];
}

/** A tag is the field's number times 8, plus one of these. */
const VARINT = 0;
const SIZED = 2;

export function decodeResponse(bytes: Buffer): Response {
  const reader = new Reader(bytes);
  const response: Response = { batches: [], events: [] };
  while (reader.hasMore(bytes.length)) {
    const tag = reader.uint32();
    if (tag === 1 * 8 + SIZED) response.batches.push(readBatch(reader));
    else if (tag === 2 * 8 + SIZED) response.events.push(pb.Event.decode(reader.slice()));
    else reader.skipField(tag);
  }
  return response;
}

function readBatch(reader: Reader): Response["batches"][number] {
  const batch = { id: "", topic: "", partition: 0, records: [] as KafkaRecord[] };
  for (const end = reader.end(); reader.hasMore(end);) {
    const tag = reader.uint32();
    if (tag === 4 * 8 + SIZED) batch.records.push(readRecord(reader));
    else if (tag === 1 * 8 + SIZED) batch.id = reader.text();
    else if (tag === 2 * 8 + SIZED) batch.topic = reader.text();
    else if (tag === 3 * 8 + VARINT) batch.partition = reader.int32();
    else reader.skipField(tag);
  }
  // Fields may come in any order, so only now are these known.
  for (const record of batch.records) {
    record.topic = batch.topic;
    record.partition = batch.partition;
  }
  return batch;
}

function readRecord(reader: Reader): KafkaRecord {
  const record = new KafkaRecord();
  for (const end = reader.end(); reader.hasMore(end);) {
    const tag = reader.uint32();
    if (tag === 1 * 8 + VARINT) record.offset = BigInt(reader.integer());
    else if (tag === 2 * 8 + VARINT) record.timestampMs = Number(reader.integer());
    else if (tag === 3 * 8 + SIZED) record.key = reader.slice();
    else if (tag === 4 * 8 + SIZED) record.value = reader.slice();
    else if (tag === 6 * 8 + SIZED) record.headers.push(readHeader(reader));
    else if (tag === 7 * 8 + VARINT) record.redeliveries = reader.uint32();
    else if (tag === 8 * 8 + VARINT) record.failedAttempts = reader.uint32();
    else if (tag === 9 * 8 + SIZED) record.keySchema = reader.text();
    else if (tag === 10 * 8 + SIZED) record.valueSchema = reader.text();
    else if (tag === 13 * 8 + SIZED) record.redrivenFrom = readOrigin(reader);
    else if (tag === 14 * 8 + SIZED) record.keyMessage = reader.text();
    else if (tag === 15 * 8 + SIZED) record.valueMessage = reader.text();
    else reader.skipField(tag);
  }
  return record;
}

function readHeader(reader: Reader): Header {
  const header: { -readonly [Name in keyof Header]: Header[Name] } = { name: "", value: null };
  for (const end = reader.end(); reader.hasMore(end);) {
    const tag = reader.uint32();
    if (tag === 1 * 8 + SIZED) header.name = reader.text();
    else if (tag === 2 * 8 + SIZED) header.value = reader.slice();
    else if (tag === 3 * 8 + SIZED) header.rawName = reader.slice();
    else reader.skipField(tag);
  }
  return header;
}

function readOrigin(reader: Reader): KafkaRecord["redrivenFrom"] {
  const { topic, partition = 0, offset = 0n } = pb.RecordOrigin.decode(reader.slice());
  return { topic, partition, offset };
}

class Reader extends BinaryReader {
  readonly #bytes: Buffer;

  constructor(bytes: Buffer) {
    super(bytes);
    this.#bytes = bytes;
  }

  hasMore(end: number): boolean {
    if (this.pos > end) throw new RangeError("a field runs past the end of its message");
    return this.pos < end;
  }

  /** Reads a field's size, and returns where the field ends. */
  end(): number {
    const end = this.uint32() + this.pos;
    if (end > this.len) throw new RangeError("a field runs past the end of the response");
    return end;
  }

  /** It shares the response's memory. */
  slice(): Buffer {
    const [end, start] = [this.end(), this.pos];
    this.pos = end;
    return this.#bytes.subarray(start, end);
  }

  text(): string {
    const [end, start] = [this.end(), this.pos];
    this.pos = end;
    return this.#bytes.toString("utf8", start, end);
  }

  /** An int64. Up to seven bytes of it fit a number, which is far quicker to build. */
  integer(): number | bigint {
    let value = 0;
    for (let index = 0, scale = 1; index < 7; index++, scale *= 128) {
      const byte = this.#bytes[this.pos + index];
      value += (byte & 127) * scale;
      if (byte < 128) {
        this.pos += index + 1;
        return value;
      }
    }
    return BigInt(this.int64());
  }

  skipField(tag: number): void {
    this.skip(tag & 7, tag >>> 3);
  }
}
