/** A session with no sidecar, which notes each request as a line of text. */

import { Writable } from "node:stream";
import { setImmediate } from "node:timers/promises";

import { decodeResponse } from "../src/decode.js";
import type { Fatal } from "../src/errors.js";
import { FailureLog } from "../src/failure-log.js";
import * as pb from "../src/gen/outrigger/v1/consumer.js";
import { Health } from "../src/health.js";
import { Hooks } from "../src/hooks.js";
import type { Job } from "../src/job.js";
import { Lanes } from "../src/lanes.js";
import { batching, type BatchOptions, toProto } from "../src/options.js";
import { Outbox } from "../src/outbox.js";
import type { BatchHandler } from "../src/record.js";
import { Session } from "../src/session.js";

export class Harness {
  readonly sent: string[] = [];
  readonly requests: pb.ConsumeRequest[] = [];
  /** While it is set, a write waits until the test calls its entry, as if the sidecar had stopped reading. */
  unread: (() => void)[] | undefined;
  readonly warnings: string[] = [];
  readonly fatals: Fatal[] = [];
  readonly hooks: Hooks | undefined;
  readonly lanes: Lanes<Job>;
  readonly session: Session;

  /** Without a `batchSize`, the handler gets one record at a time. */
  constructor(options: BatchOptions, handler: BatchHandler) {
    const { concurrency = 1, handlerTimeoutMs = Infinity } = options;
    const subscription = toProto(options);
    const logger = { info: () => undefined, warn: (line: string) => this.warnings.push(line) };
    const limits = { concurrency, handlerTimeoutMs, ackDeadlineMs: 1, shutdownTimeoutMs: 1, maxMessageBytes: 1 };
    const terms = { subscription, handler, clientName: "", logger, ...limits };
    const onFatal = (fatal: Fatal) => {
      this.fatals.push(fatal);
      this.session.drain();
    };
    const lanes = (this.lanes = new Lanes<Job>(concurrency));
    this.hooks = options.onAssigned || options.onRevoked ? new Hooks(options, lanes, onFatal) : undefined;
    const write = (request: pb.ConsumeRequest, _: string, written: () => void) => {
      this.sent.push(...describe(request));
      this.requests.push(request);
      if (this.unread) this.unread.push(written);
      else written();
    };
    this.session = new Session(
      { ...terms, batching: options.batchSize ? batching(options) : undefined },
      { lanes, failures: new FailureLog(logger), health: new Health(), hooks: this.hooks, onFatal },
      new Outbox(new Writable({ objectMode: true, write })),
    );
    this.session.receive({ events: [pb.Event.create({ subscribed: { subscription } })], batches: [] });
    this.sent.length = this.requests.length = 0;
  }

  async receive(response: pb.DeepPartial<pb.ConsumeResponse>): Promise<void> {
    const bytes = pb.ConsumeResponse.encode(pb.ConsumeResponse.create(response)).finish();
    this.session.receive(decodeResponse(Buffer.from(bytes)));
    await quiet();
  }
}

/** Lets all run that does not wait for the test. A job may yield to the event loop after each of its calls. */
export async function quiet(): Promise<void> {
  for (let turn = 0; turn < 50; turn++) await setImmediate();
}

/** A batch of the topic "t", with a record for each letter of `keys`. Its id is "p" and the partition. */
export function batch(partition: number, keys: string): pb.DeepPartial<pb.Batch> {
  const records = [...keys].map((key, offset) => ({ offset, key: Buffer.from(key) }));
  return { id: `p${partition}`, topic: "t", partition, records };
}

export function gate(): { opened: Promise<void>; open: () => Promise<void> } {
  let open: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { opened, open: () => (open(), quiet()) };
}

function describe({ window, settle, handOver }: pb.ConsumeRequest): string[] {
  if (window) return [`window ${window.maxRecords}`];
  if (handOver) return [`hand over ${handOver.partitions.map((each) => each.partition).join()}`];
  return (settle?.settlements ?? []).map(({ outcome, batch, all, offsets, outputs }) =>
    [pb.Outcome[outcome].slice(8), batch, all ? "all" : offsets.join(), ...outputs.map(({ topic }) => topic)].join(" "),
  );
}
