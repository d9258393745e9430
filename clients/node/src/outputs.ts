/**
 * Records that a handler emits, which are written with its record's ack. They are checked here, within the handler's
 * call, since the sidecar would end the whole stream for a malformed one.
 */

import { Reject } from "./errors.js";
import * as pb from "./gen/outrigger/v1/consumer.js";
import { MAX_HEADERS, MAX_NAME_BYTES, MAX_OUTPUT_BYTES, MAX_RECORDS } from "./limits.js";
import { type Encoding, type Encodings, type NewRecord, recordToProto } from "./publish.js";

const TOPIC = /^(?!\.\.?$)[\w.-]{1,249}$/;
const GUID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i;
/** The most that an output's tag and length take in its settlement. */
const FRAME_BYTES = 5;

/** A record to write with an ack. A handler of single records may return one, or an array of them. */
export class Output {
  constructor(
    readonly topic: string,
    readonly record: NewRecord,
    readonly encodings: Encodings = {},
  ) {}
}

/** What one record has emitted in one call. */
export class Outputs {
  messages: pb.Output[] = [];
  bytes = 0;
  headers = 0;
  /** Is set once they no longer fit in one request. Nothing is kept from then on. */
  rejection: Reject | undefined;

  /** Adds all of them, or else throws. */
  add(outputs: readonly Output[]): void {
    const messages = outputs.map(toProto);
    // Encoding also throws for a number that its field cannot hold.
    const sizes = messages.map((message) => pb.Output.encode(message).finish().length + FRAME_BYTES);
    if (this.rejection) return;
    for (const [index, message] of messages.entries()) {
      this.messages.push(message);
      this.bytes += sizes[index];
      this.headers += message.record?.headers.length ?? 0;
    }
    if (this.bytes > MAX_OUTPUT_BYTES) this.#reject("4 MiB");
    else if (this.messages.length > MAX_RECORDS) this.#reject(`${MAX_RECORDS} records`);
    else if (this.headers > MAX_HEADERS) this.#reject(`${MAX_HEADERS} headers`);
  }

  #reject(limit: string): void {
    this.messages = [];
    this.rejection = new Reject(`the record's outputs pass the limit of ${limit} for one ack`);
  }
}

/** The outputs in what a handler returned. A value that has none is ignored. */
export function returned(result: unknown): Output[] {
  const items: unknown[] = Array.isArray(result) ? result : [result];
  const outputs = items.filter((item) => item instanceof Output);
  if (outputs.length > 0 && outputs.length < items.length) {
    throw new TypeError("the handler returned an array of outputs that also holds something else");
  }
  return outputs;
}

function toProto({ topic, record: given, encodings }: Output): pb.Output {
  if (typeof topic !== "string" || !TOPIC.test(topic)) {
    const shown = JSON.stringify(String(topic).slice(0, 255));
    throw new RangeError(`${shown} is not a topic's name: give 1 to 249 of a-z, A-Z, 0-9, ".", "_" and "-"`);
  }
  const record = recordToProto(given);
  if ((record.value === undefined) === (record.tombstone === undefined)) {
    throw new TypeError("a record needs either `json` or a `value`, which is null for a tombstone");
  }
  if (record.partition !== undefined && record.partition < 0) {
    throw new RangeError(`the partition ${record.partition} is negative: leave it out to go by the key`);
  }
  if (record.timestampMs < 0n) {
    throw new RangeError(`the timestamp ${record.timestampMs} is negative: leave it out for the present time`);
  }
  if (record.headers.some(({ name, rawName }) => rawName && name && name !== rawName.toString())) {
    throw new RangeError("a header's name differs from its rawName: leave one of them out");
  }
  const [keyEncoding, valueEncoding] = [checked(encodings.keyEncoding), checked(encodings.valueEncoding)];
  return { topic, record, keyEncoding, valueEncoding };
}

function checked(encoding: Encoding | undefined): pb.Encoding | undefined {
  if (!encoding) return undefined;
  const filled = pb.Encoding.fromPartial(encoding);
  const { subject, version, id, message } = filled;
  if (Math.max(Buffer.byteLength(subject), Buffer.byteLength(message)) > MAX_NAME_BYTES) {
    throw new RangeError(`an encoding's subject and message may each have at most ${MAX_NAME_BYTES} bytes`);
  }
  if (id && version) throw new RangeError("an encoding may have an id or a version, but not both");
  if (id !== "" && !GUID.test(id) && !(/^\d+$/.test(id) && Number(id) < 2 ** 31)) {
    throw new RangeError("an encoding's id must be a schema's id in decimal, or its GUID");
  }
  return filled;
}
