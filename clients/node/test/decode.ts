/** Compares our reader of responses with the stubs. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { decodeResponse } from "../src/decode.js";
import * as pb from "../src/gen/outrigger/v1/consumer.js";
import { seeded } from "./random.js";

const below = seeded(1);
const maybe = <T>(value: T) => (below(3) === 0 ? undefined : value);
const some = <T>(make: () => T) => Array.from({ length: below(4) }, make);
const text = () => "aé\0😀".repeat(below(3));
const bytes = () => maybe(Buffer.from(Array.from({ length: below(2) * below(300) }, () => below(256))));
const int64 = () => BigInt.asIntN(64, (1n << BigInt(below(65))) - BigInt(below(3)));

/** `Required` keeps this from compiling when the proto gains a field. */
function randomRecord(): { [Name in keyof Required<pb.Record>]: pb.Record[Name] } {
  return {
    offset: maybe(int64()),
    timestampMs: int64(),
    key: bytes(),
    value: bytes(),
    tombstone: below(2) === 0,
    headers: some(() => ({ name: text(), value: bytes(), rawName: bytes() })),
    redeliveries: below(2) * below(2 ** 32),
    failedAttempts: below(300),
    keySchema: text(),
    valueSchema: text(),
    keyText: text(),
    valueText: text(),
    redrivenFrom: maybe({ topic: text(), partition: below(9), offset: int64() }),
    keyMessage: text(),
    valueMessage: text(),
  };
}

function randomResponse(): Buffer {
  const batches = some(() => ({
    id: text(),
    topic: text(),
    partition: maybe(below(999)),
    records: some(randomRecord),
  }));
  const events = some(() => pb.Event.create({ notice: { code: text() } }));
  return Buffer.from(pb.ConsumeResponse.encode({ batches, events }).finish());
}

function without(object: object, ...names: string[]): object {
  return Object.fromEntries(Object.entries(object).filter(([name]) => !names.includes(name)));
}

function ours(encoded: Buffer) {
  const { batches, events } = decodeResponse(encoded);
  const plain = batches.map((each) => ({
    ...each,
    records: each.records.map((one) => without(one, "json", "fail", "emit")),
  }));
  return { batches: plain, events };
}

function theirs(encoded: Buffer) {
  const { batches, events } = pb.ConsumeResponse.decode(encoded);
  const plain = batches.map(({ id, topic, partition = 0, records }) => ({
    id,
    topic,
    partition,
    records: records.map((record) => ({
      ...without(record, "tombstone", "keyText", "valueText"),
      topic,
      partition,
      offset: record.offset ?? 0n,
      timestampMs: Number(record.timestampMs),
      key: record.key ?? null,
      value: record.value ?? null,
      headers: record.headers.map(({ name, value = null, rawName }) => ({ name, value, ...(rawName && { rawName }) })),
    })),
  }));
  return { batches: plain, events };
}

await test("random responses read as the stubs read them, with an unknown field too", () => {
  for (let round = 0; round < 200; round++) {
    const encoded = Buffer.concat([Buffer.from([15 * 8 + 2, 1, 7]), randomResponse()]);
    assert.deepEqual(ours(encoded), theirs(encoded));
  }
});

await test("a response that is cut short throws", () => {
  const batches = [pb.Batch.create({ id: "id", records: [randomRecord(), randomRecord()] })];
  const encoded = Buffer.from(pb.ConsumeResponse.encode({ batches, events: [] }).finish());
  for (let size = 1; size < encoded.length; size++) assert.throws(() => decodeResponse(encoded.subarray(0, size)));
});
