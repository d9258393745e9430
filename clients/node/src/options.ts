/** What to read, and on what terms. */

import { type Filter, filtersToProto } from "./filter.js";
import type { Duration } from "./gen/google/protobuf/duration.js";
import * as pb from "./gen/outrigger/v1/consumer.js";
import type { PartitionHooks } from "./hooks.js";
import { MAX_TOPICS } from "./limits.js";

export type Format = "bytes" | "text" | "json" | "registry" | "avro" | "avro_single_object" | "protobuf";

/** For the formats that have no registry. */
export interface Schema {
  /** Each file's content by its name, with the schema first. */
  files: Readonly<Record<string, Uint8Array | string>>;
  /** For a Protobuf file that has several. */
  message?: string;
}

/**
 * A `group` with `topics` or a `topicPattern`; or only the `name` of a subscription in the sidecar's settings. The
 * fields are those of `Subscription` and `RetryPolicy` in consumer.proto, which gives their defaults.
 */
export interface Subscription {
  name?: string;
  group?: string;
  topics?: readonly string[];
  topicPattern?: string;
  start?: "earliest" | "latest";
  ordering?: "partition" | "key" | "none";
  maxPerKey?: number;
  keyFormat?: Format;
  valueFormat?: Format;
  keySchema?: Schema;
  valueSchema?: Schema;
  maxAttempts?: number;
  initialBackoffMs?: number;
  maxBackoffMs?: number;
  /**
   * In place of the two back-offs: the wait after the first failed attempt, after the second, and so on. The last one
   * repeats, and zero is no wait. It has at most 100, each of up to 30 days.
   */
  retryDelaysMs?: readonly number[];
  deadLetterTopic?: string;
  drainTimeoutMs?: number;
  /** In records a second, as is `maxRatePerKey`. */
  maxRate?: number;
  maxRatePerKey?: number;
  rateScope?: "sidecar" | "group";
  filters?: readonly Filter[];
  /** Writes what handlers emit in one Kafka transaction with the offsets. A handler may still run more than once. */
  exactlyOnce?: boolean;
}

export interface ConsumeOptions extends Subscription, PartitionHooks {
  /** How many calls of the handler may run at once. Default 1. */
  concurrency?: number;
  /** Makes the consumer drain and finish. */
  signal?: AbortSignal;
  /** How long a call may run before it is cancelled, as a failed attempt. Default 10 min; `Infinity` turns it off. */
  handlerTimeoutMs?: number;
  /** How long running handlers get once `signal` aborts. Default 60 s. */
  shutdownTimeoutMs?: number;
  /** How long a frozen process keeps its records. Work is extended for as long as it runs. Default 5 min. */
  ackDeadlineMs?: number;
  /** Shows in the sidecar's logs and status. */
  clientName?: string;
}

export interface BatchOptions extends ConsumeOptions {
  /** The most records that the handler gets at once. Default 500. */
  batchSize?: number;
  /** How long the sidecar waits for a batch to fill. Default 0. */
  batchWaitMs?: number;
  /** Lets one batch hold records of several partitions. */
  acrossPartitions?: boolean;
}

export type Batching = Required<Pick<BatchOptions, "batchSize" | "batchWaitMs" | "acrossPartitions">>;

export function batching({ batchSize, batchWaitMs, acrossPartitions }: BatchOptions): Batching {
  const chosen = { batchSize: batchSize ?? 500, batchWaitMs: batchWaitMs ?? 0, acrossPartitions: !!acrossPartitions };
  if (!Number.isInteger(chosen.batchSize) || chosen.batchSize <= 0) {
    throw new RangeError("batchSize must be a positive integer");
  }
  if (!(Number.isFinite(chosen.batchWaitMs) && chosen.batchWaitMs >= 0)) {
    throw new RangeError("batchWaitMs must be a finite number, and not negative");
  }
  return chosen;
}

export interface ConsumeResult {
  /** Whether the sidecar confirmed that the last acks are committed. If not, those records may come again. */
  committed: boolean;
  /** Why they are not confirmed. It is absent if they are. */
  reason?: string;
}

export function duration(ms: number): Duration;
export function duration(ms: number | undefined): Duration | undefined;
export function duration(ms: number | undefined): Duration | undefined {
  if (ms === undefined) return undefined;
  return { seconds: BigInt(Math.trunc(ms / 1000)), nanos: Math.trunc((ms % 1000) * 1e6) };
}

export function milliseconds(time: Duration | undefined): number {
  return time ? Number(time.seconds) * 1000 + time.nanos / 1e6 : 0;
}

export function toProto(subscription: Subscription): pb.Subscription {
  if (typeof subscription.topics === "string") throw new TypeError("topics must be an array");
  if ((subscription.topics?.length ?? 0) > MAX_TOPICS) {
    throw new RangeError(`give at most ${MAX_TOPICS} topics, or a topicPattern`);
  }
  const retry = {
    maxAttempts: subscription.maxAttempts,
    initialBackoff: duration(subscription.initialBackoffMs),
    maxBackoff: duration(subscription.maxBackoffMs),
    delays: delays(subscription.retryDelaysMs),
    deadLetterTopic: subscription.deadLetterTopic,
  };
  return pb.Subscription.fromPartial({
    name: subscription.name,
    group: subscription.group,
    topics: subscription.topics?.slice(),
    topicPattern: subscription.topicPattern,
    start: member(pb.Start, "START", subscription.start),
    ordering: member(pb.Ordering, "ORDERING", subscription.ordering),
    maxPerKey: subscription.maxPerKey,
    keyFormat: member(pb.Format, "FORMAT", subscription.keyFormat),
    valueFormat: member(pb.Format, "FORMAT", subscription.valueFormat),
    keySchema: subscription.keySchema && schema(subscription.keySchema),
    valueSchema: subscription.valueSchema && schema(subscription.valueSchema),
    retry: Object.values(retry).some((value) => value !== undefined) ? retry : undefined,
    drainTimeout: duration(subscription.drainTimeoutMs),
    maxRate: subscription.maxRate,
    maxRatePerKey: subscription.maxRatePerKey,
    rateScope: member(pb.RateScope, "RATE_SCOPE", subscription.rateScope),
    filters: filtersToProto(subscription.filters),
    exactlyOnce: subscription.exactlyOnce,
  });
}

/** An empty list is left out, so that it makes no policy by itself. */
function delays(listMs: readonly number[] = []): Duration[] | undefined {
  if (!Array.isArray(listMs) || !listMs.every(Number.isFinite)) {
    throw new TypeError("retryDelaysMs must be an array of finite numbers");
  }
  return listMs.length > 0 ? listMs.map((ms: number) => duration(ms)) : undefined;
}

function schema({ files, message = "" }: Schema): pb.Schema {
  return { files: Object.entries(files).map(([name, content]) => ({ name, content: Buffer.from(content) })), message };
}

function member<Enum extends object>(members: Enum, prefix: string, name = "unspecified"): Enum[keyof Enum] {
  const key = `${prefix}_${name.toUpperCase()}`;
  if (!(key in members)) throw new TypeError(`there is no ${prefix.toLowerCase().replace("_", " ")} "${name}"`);
  return members[key as keyof Enum];
}
