/** What a handler emits goes out once, with its record's ack, in order and within the sidecar's limits. */

import assert from "node:assert/strict";
import { test } from "node:test";

import * as pb from "../src/gen/outrigger/v1/consumer.js";
import { type ConsumedRecord, type Handler, type NewRecord, Output } from "../src/index.js";
import { toProto } from "../src/options.js";
import { makeRecord, runBatchHandler, runHandler } from "../src/testing/index.js";
import { batch, gate, Harness, quiet } from "./harness.js";

const EMPTY = { value: "" };
const LARGE = { value: Buffer.alloc(3 << 20) };

const emitOffset = (record: ConsumedRecord) => record.emit(`of-${record.offset}`, EMPTY);
const many = (count: number) => Array<NewRecord>(count).fill(EMPTY);
const withHeaders = (count: number) => [
  { value: "", headers: Array.from({ length: count }, () => ({ name: "", value: null })) },
];
const resultOf = async (handler: Handler) => (await runHandler(handler, [makeRecord(1)]))[0];

await test("each record with outputs has its own ack, which no later one overtakes", async () => {
  const harness = new Harness({ batchSize: 10 }, (records) => [records[3], records[2]].forEach(emitOffset));

  await harness.receive({ batches: [batch(0, "aaaaaa")] });

  assert.deepEqual(harness.sent, ["ACK p0 0,1", "ACK p0 2 of-2", "ACK p0 3 of-3", "ACK p0 4,5"]);
  assert.ok(harness.session.held.isEmpty);
});

await test("a split batch emits once, even if its failed call left promises running", async () => {
  const lookup = gate();
  const harness = new Harness({ batchSize: 10 }, (records) =>
    Promise.all(
      records.map(async (record) => {
        if (record.offset === 1n) throw new Error("bad");
        await lookup.opened;
        emitOffset(record);
      }),
    ),
  );
  await harness.receive({ batches: [batch(0, "aa")] });

  await lookup.open();

  assert.deepEqual(harness.sent, ["ACK p0 0 of-0", "RETRY p0 1"]);
});

await test("the outputs of a failed record, and of those behind it, are dropped", async () => {
  const harness = new Harness({ batchSize: 10 }, (records) => {
    records.forEach(emitOffset);
    records[1].fail(new Error("bad"));
  });

  await harness.receive({ batches: [batch(0, "aaa")] });

  assert.deepEqual(harness.sent, ["ACK p0 0 of-0", "RETRY p0 1"]);
});

await test("the outputs of a cancelled call are dropped", async () => {
  const harness: Harness = new Harness({}, ([record]) => {
    emitOffset(record);
    harness.session.cancelCalls();
  });

  await harness.receive({ batches: [batch(0, "a")] });

  assert.deepEqual(harness.sent, ["RELEASE p0 0"]);
});

await test("an ack that is undone gives back what has not started", async () => {
  const second = gate();
  const harness = new Harness({}, ([record]) => (record.offset ? second.opened : emitOffset(record)));
  await harness.receive({ batches: [batch(0, "aaaa")] });

  await harness.receive({ events: [{ stale: { batch: "p0", offsets: [0n], outcome: pb.Outcome.OUTCOME_ACK } }] });
  await second.open();

  assert.deepEqual(harness.sent, ["ACK p0 0 of-0", "RELEASE p0 2,3", "ACK p0 1"]);
  assert.equal(harness.session.staleAck, undefined);
});

await test("no request passes a limit", async () => {
  for (const outputs of [many(6000), withHeaders(60_000), [{ value: Buffer.alloc((4 << 20) - 1100) }]]) {
    const harness = new Harness({ batchSize: 10 }, (records) => records.forEach((each) => each.emit("out", outputs)));

    await harness.receive({ batches: [batch(0, "aa")] });

    const counts = harness.requests.map(({ settle }) => settle?.settlements.map((each) => each.outputs.length));
    assert.deepEqual(counts, [[outputs.length], [outputs.length]]);
    assert.ok(pb.ConsumeRequest.encode(harness.requests[0]).finish().length <= 4 << 20);
  }
});

await test("no call starts while the outbox is full, and a drain ends the wait", async () => {
  let calls = 0;
  const harness = new Harness({}, () => (calls++, new Output("out", LARGE)));
  harness.unread = [];

  await harness.receive({ batches: [batch(0, "aaaaaa")] });
  assert.equal(calls, 3);
  harness.unread[0]();
  await quiet();
  assert.equal(calls, 4);
  harness.session.drain();
  await quiet();

  assert.deepEqual(harness.lanes.running, []);
});

await test("the kit shows all that an output has", async () => {
  const headers = [
    { name: "h", value: null },
    { name: "", rawName: Buffer.of(0xff), value: Buffer.from("v") },
  ];
  const full = { json: 2n ** 64n, key: "", headers, partition: 0, timestampMs: 5 };

  const { outputs } = await resultOf(({ emit }) =>
    emit("out", [full, { value: null }], { valueEncoding: { id: "3" } }),
  );

  const [first, second] = outputs;
  assert.deepEqual([first.topic, first.key, first.json(), first.headers], ["out", Buffer.of(), 2n ** 64n, headers]);
  assert.deepEqual(
    [first.partition, first.timestampMs, first.keyEncoding, first.valueEncoding?.id],
    [0, 5, undefined, "3"],
  );
  assert.deepEqual([second.key, second.value, second.partition], [null, null, undefined]);
});

await test("returned outputs follow those that were emitted, and other values are ignored", async () => {
  const other = new Output("other", EMPTY);
  const cases = [
    [other, 1],
    [[other, other], 2],
    [[], 0],
    [[1], 0],
    [null, 0],
    [{ ...other }, 0],
  ] as const;
  for (const [returned, count] of cases) {
    const { outputs } = await resultOf((record) => (emitOffset(record), Promise.resolve(returned)));

    assert.deepEqual(
      outputs.map(({ topic }) => topic),
      ["of-0", ...Array<string>(count).fill("other")],
    );
  }
});

await test("returned outputs that would be lost fail the call", async () => {
  const output = new Output("out", EMPTY);
  const [ofBatch] = await runBatchHandler(() => [output], [makeRecord(1)]);
  for (const { error } of [ofBatch, await resultOf(() => [output, undefined])]) assert.ok(error instanceof TypeError);
});

await test("a malformed output fails its own call", async () => {
  const cases: [Output, RegExp][] = [
    ...["", "..", "a b", "a\n", "a".repeat(250)].map((topic): [Output, RegExp] => [
      new Output(topic, EMPTY),
      /topic's name/,
    ]),
    [new Output("out", { json: undefined }), /either/],
    [new Output("out", { value: "", partition: -1 }), /partition/],
    [new Output("out", { value: "", partition: 0.5 }), /int32/],
    [new Output("out", { value: "", timestampMs: -1 }), /timestamp/],
    [new Output("out", { value: "", headers: [{ name: "a", rawName: Buffer.of(0xff), value: null }] }), /rawName/],
    [new Output("out", EMPTY, { keyEncoding: { subject: "é".repeat(128) } }), /255 bytes/],
    [new Output("out", EMPTY, { valueEncoding: { id: "1", version: 1 } }), /not both/],
    [new Output("out", EMPTY, { valueEncoding: { id: "latest" } }), /GUID/],
  ];
  for (const [output, cause] of cases) {
    const { outcome, outputs, reason } = await resultOf(() => [new Output("out", EMPTY), output]);

    assert.deepEqual([outcome, outputs], ["retry", []]);
    assert.match(reason ?? "", cause);
  }
});

await test("a record whose outputs pass a limit is rejected alone", async () => {
  const cases = [
    [[LARGE], /4 MiB/],
    [many(5001), /10000 records/],
    [withHeaders(50_001), /100000 headers/],
  ] as const;
  for (const [half, cause] of cases) {
    const [fitting, rejected] = await runBatchHandler(
      (records) => [...records, records[1]].forEach((each) => each.emit("out", half)),
      [makeRecord(1), makeRecord(2)],
    );

    assert.deepEqual([fitting.outputs.length, rejected.outcome, rejected.outputs], [half.length, "reject", []]);
    assert.match(rejected.reason ?? "", cause);
  }
});

await test("emit outside a call is an error", async () => {
  for (const record of [makeRecord(1), (await resultOf(emitOffset)).record]) {
    assert.throws(() => emitOffset(record), /no handler was running/);
  }
});

await test("a subscription asks for exactly once", () => {
  assert.ok(toProto({ exactlyOnce: true }).exactlyOnce);
});
