// The Node library's worker. worker.rs describes its settings, what records ask of it, and what it prints.

import { randomUUID } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { SpanKind, SpanStatusCode } from "@opentelemetry/api";
import {
  type BatchOptions,
  Client,
  type ClientOptions,
  type ConsumedRecord,
  Fatal,
  NotNow,
  Output,
  type PartitionHooks,
  PublishError,
  Reject,
  Retry,
  type TopicPartition,
} from "outrigger";

interface Settings extends BatchOptions, ClientOptions {
  ca?: string;
  health?: string;
  stay?: boolean;
  bulk?: boolean;
  typed?: boolean;
  trace?: boolean;
  hooks?: { assignMs?: number; throws?: boolean; gate?: string };
}

const camelCased = process.argv[2].replace(/"\w+":/g, (name) =>
  name.replace(/_(.)/g, (_, c: string) => c.toUpperCase()),
);
const settings = JSON.parse(camelCased) as Settings;
const client = new Client({ ...settings, tls: settings.ca ? { ca: readFileSync(settings.ca) } : undefined });
if (settings.health) await client.serveHealth(settings.health);

async function publish(topic: string, { key, value, headers }: ConsumedRecord) {
  try {
    await client.publish(topic, [{ key, value, headers }, { json: "lost", partition: 99 }, { value: null }]);
  } catch (error) {
    if (!(error instanceof PublishError)) throw error;
    console.log(`published ${error.results.map((each) => ("code" in each ? each.code : each.offset)).join(" ")}`);
  }
}

interface Order {
  do: string;
  gate?: string;
  topic: string;
  file: string;
  delay_ms: number;
  sleep_ms?: number;
  whole: boolean;
  numbers: unknown;
  emit?: string;
  copies?: number;
  pad?: number;
}

const isShut = ({ gate }: { gate?: string }) => gate !== undefined && !existsSync(gate);
const say = (what: string, { partition, offset }: ConsumedRecord) => console.log(`${what} ${partition} ${offset}`);

function emitCopies(record: ConsumedRecord, { emit, copies = 1, pad = 0 }: Order): void {
  for (let index = 0; emit && index < copies; index++) {
    record.emit(emit, { key: record.key, value: `${record.partition} ${record.offset} ${index}${" ".repeat(pad)}` });
  }
}

function emitForms({ emit, key, headers, timestampMs }: ConsumedRecord, { topic, numbers }: Order): Output {
  emit(topic, { json: { n: 7 }, partition: 0 }, { valueEncoding: {} });
  emit(topic, [{ key, json: numbers, headers, partition: 1, timestampMs: timestampMs - 1000 }]);
  return new Output(topic, { key, value: null, partition: 1 });
}

async function handle(record: ConsumedRecord, { signal }: { signal: AbortSignal }) {
  const order = record.json() as Order;
  say("start", record);
  try {
    emitCopies(record, order);
    if (order.sleep_ms) await sleep(order.sleep_ms);
    while (isShut(order) && !signal.aborted) await sleep(10);
    if (signal.aborted) {
      say("cancelled", record);
      while (order.do === "linger" && isShut(order)) await sleep(10);
      return;
    }
    const origin = record.redrivenFrom;
    if (origin) console.log(`redriven ${record.offset} from ${origin.topic} ${origin.partition} ${origin.offset}`);
    const first = record.failedAttempts === 0;
    if (order.do === "throw" && first) throw new Error(`thrown ${"é".repeat(2000)}`);
    if (order.do === "later" && first) throw new Retry("not yet", { delayMs: 250 });
    if (order.do === "odd_delay" && first) throw new Retry("\ud800", { delayMs: -1n as never });
    if (order.do === "odd_error" && first) throw Object.create(null) as Error;
    if (order.do === "unfinished" && first) return sleep(10).then(() => Promise.reject(new Error("late")));
    if (order.do === "not_now" && record.redeliveries === 0) {
      throw new NotNow("busy", { delayMs: order.delay_ms, wholeSubscription: order.whole });
    }
    if (order.do === "need" && !existsSync(order.file)) throw new Error(`request ${randomUUID()} found nobody`);
    if (order.do === "reject") throw new Reject("never");
    if (order.do === "fatal") throw new Fatal("the disk is gone");
    if (order.do === "encode") await client.publish(order.topic, [{ json: { n: 7 } }], { valueEncoding: {} });
    if (order.do === "publish") await publish(order.topic, record);
    if (order.do === "echo") await client.publish(order.topic, [{ json: order.numbers }]);
    say("done", record);
    if (order.do === "forms") return emitForms(record, order);
  } finally {
    say("end", record);
  }
}

async function handleInBulk(records: ConsumedRecord[], { signal }: { signal: AbortSignal }) {
  const orders = records.map((record) => record.json() as Order);
  records.forEach((record, index) => emitCopies(record, orders[index]));
  while (orders.some(isShut) && !signal.aborted) await sleep(10);
  if (signal.aborted) return say("cancelled", records[0]);
  for (const order of orders) {
    if (order.do === "poison") throw new Error("a row is bad");
    if (order.do === "reject") throw new Reject("never");
    if (order.do === "need" && !existsSync(order.file)) throw new Error(`request ${randomUUID()} found nobody`);
  }
  for (const [index, record] of records.entries()) {
    if (orders[index].do === "fail_once" && record.failedAttempts === 0) record.fail(new Error("not this time"));
    else if (orders[index].do === "fail_reject") record.fail(new Reject(`never ${record.offset}`));
    else say("done", record);
  }
}

async function typedHandler() {
  const { z } = await import("zod");
  const schema = z.object({ id: z.union([z.int(), z.int64()]), name: z.string(), note: z.string().nullish() });
  return (record: ConsumedRecord) => {
    const order = record.json(schema);
    console.log(`order ${record.offset} ${order ? `${order.id} ${order.name}` : "none"}`);
  };
}

function makeHooks(asked: NonNullable<Settings["hooks"]>): PartitionHooks {
  const sayEach = (what: string, partitions: TopicPartition[]) => {
    for (const { partition } of partitions) console.log(`${what} ${partition} 0`);
  };
  return {
    async onAssigned(partitions) {
      await sleep(asked.assignMs ?? 0);
      if (asked.throws) throw new Error("no cache today");
      sayEach("assigned", partitions);
    },
    async onRevoked(partitions, lost) {
      if (lost) return sayEach("lost", partitions);
      sayEach("flushing", partitions);
      while (isShut(asked)) await sleep(10);
      sayEach("flushed", partitions);
    },
  };
}

/** Returns a function that prints the spans. */
async function recordSpans() {
  const sdk = await import("@opentelemetry/sdk-trace-node");
  const exporter = new sdk.InMemorySpanExporter();
  const provider = new sdk.NodeTracerProvider({ spanProcessors: [new sdk.SimpleSpanProcessor(exporter)] });
  provider.register();
  return async () => {
    await provider.forceFlush();
    for (const span of exporter.getFinishedSpans()) {
      const printed = {
        name: span.name,
        kind: SpanKind[span.kind].toLowerCase(),
        trace: span.spanContext().traceId,
        id: span.spanContext().spanId,
        parent: span.parentSpanContext?.spanId ?? "",
        links: span.links.map((link) => link.context.spanId),
        error: span.status.code === SpanStatusCode.ERROR,
        attributes: span.attributes,
      };
      console.log(`span ${JSON.stringify(printed)}`);
    }
  };
}

const stopping = new AbortController();
process.once("SIGTERM", () => stopping.abort());
const printSpans = settings.trace ? await recordSpans() : undefined;
const handleOne = settings.typed ? await typedHandler() : handle;
const options = { ...settings, ...(settings.hooks && makeHooks(settings.hooks)), signal: stopping.signal };
const { committed, reason } = await (settings.batchSize
  ? client.consumeBatches(options, async (records, context) => {
      console.log(`batch ${records.length}`);
      if (settings.bulk) await handleInBulk(records, context);
      else for (const record of records) await handleOne(record, context);
    })
  : client.consume(options, handleOne));
await printSpans?.();
if (reason) console.error(`not confirmed: ${reason}`);
console.log(`committed ${committed}`);
client.close();
if (settings.stay) await sleep(3_600_000);
