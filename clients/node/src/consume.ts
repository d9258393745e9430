/** Keeps a stream open until the consumer is stopped, and then drains it. */

import { setTimeout as sleep } from "node:timers/promises";

import { type ClientDuplexStream, type ServiceError, status } from "@grpc/grpc-js";

import type { Response } from "./decode.js";
import type { Fatal } from "./errors.js";
import { FailureLog } from "./failure-log.js";
import type * as pb from "./gen/outrigger/v1/consumer.js";
import { CANCEL_GRACE_MS, type Health } from "./health.js";
import { Hooks, type PartitionHooks } from "./hooks.js";
import type { Job } from "./job.js";
import { Lanes } from "./lanes.js";
import type { ConsumeResult } from "./options.js";
import { Outbox } from "./outbox.js";
import { LOOK_MS, Session, type Shared, type Terms } from "./session.js";

const FIRST_DELAY_MS = 100;
const MAX_DELAY_MS = 5000;
/** For the sidecar to confirm the last commit. */
const COMMIT_TIMEOUT_MS = 15_000;
/** The first two are the sidecar's. gRPC itself gives any of them for a connection that broke. */
const PASSING = [status.UNAVAILABLE, status.ABORTED, status.CANCELLED, status.INTERNAL, status.UNKNOWN];

type Call = ClientDuplexStream<pb.ConsumeRequest, Response>;

/** What a consumer needs of its client. */
interface Connection {
  open(): Call;
  health: Health;
  keepOpenFor(end: Promise<void>): void;
}

export async function consume(
  connection: Connection,
  terms: Terms,
  { signal: stop, onAssigned, onRevoked }: PartitionHooks & { signal?: AbortSignal },
): Promise<ConsumeResult> {
  const stopping = new AbortController();
  const { signal } = stopping;
  const onStop = () => stopping.abort();
  if (stop?.aborted) onStop();
  stop?.addEventListener("abort", onStop);
  const fatals: Fatal[] = [];
  const onFatal = (fatal: Fatal) => {
    fatals.push(fatal);
    onStop();
  };
  const confirmation = new Confirmation();
  const failures = new FailureLog(terms.logger);
  const lanes = new Lanes<Job>(terms.concurrency);
  const hooks = onAssigned || onRevoked ? new Hooks({ onAssigned, onRevoked }, lanes, onFatal) : undefined;
  const shared = { lanes, failures, health: connection.health, hooks, onFatal };
  let stream: Stream | undefined;
  try {
    for (let delayMs = FIRST_DELAY_MS; !signal.aborted;) {
      stream = new Stream(connection.open(), terms, shared, confirmation);
      await stream.run(signal);
      if (signal.aborted) break;
      if (stream.error && !PASSING.includes(stream.error.code)) throw stream.error;
      terms.logger.warn(`outrigger: waiting for the sidecar: ${stream.error?.message ?? "the stream ended"}`);
      delayMs = stream.attached ? FIRST_DELAY_MS : Math.min(2 * delayMs, MAX_DELAY_MS);
      await sleep((delayMs * (1 + Math.random())) / 2, undefined, { signal }).catch(() => undefined);
    }
  } finally {
    stop?.removeEventListener("abort", onStop);
    if (stream && !(await stream.finish())) {
      confirmation.streamLeftOpen();
      connection.keepOpenFor(stream.outlast());
    }
    failures.summarize();
  }
  const result = confirmation.result();
  if (fatals.length === 0) return result;
  if (result.reason) terms.logger.warn(`outrigger: the last commit was not confirmed: ${result.reason}`);
  throw fatals[0];
}

/**
 * Whether a consumer's acks are known to be stored. A stream's status covers only its own acks. Those of a stream that
 * did not end well stay in doubt until one that does has acked as far in the same partition.
 */
class Confirmation {
  /** Why the last stream did not end well. */
  #lastStream: string | undefined;
  readonly #inDoubt = new Map<string, { highestAck: bigint; reason: string }>();

  streamEnded({ attached, held, staleAck }: Session, error: ServiceError | undefined): void {
    if (!attached) return;
    const doubts = [staleAck, error?.message].filter((doubt) => doubt !== undefined);
    const reason = (this.#lastStream = doubts.length > 0 ? doubts.join("; ") : undefined);
    for (const [partition, offset] of held.highestAcks) {
      const earlier = this.#inDoubt.get(partition)?.highestAck ?? -1n;
      if (reason !== undefined) {
        this.#inDoubt.set(partition, { highestAck: offset > earlier ? offset : earlier, reason });
      } else if (offset >= earlier) {
        this.#inDoubt.delete(partition);
      }
    }
  }

  streamLeftOpen(): void {
    this.#lastStream = "a handler is still running, so its stream stays open";
  }

  result(): ConsumeResult {
    const reason = this.#lastStream ?? this.#inDoubt.values().next().value?.reason;
    return reason === undefined ? { committed: true } : { committed: false, reason };
  }
}

/** One Consume call. */
class Stream {
  error: ServiceError | undefined;
  readonly #outbox: Outbox;
  readonly #session: Session;
  readonly #ended: Promise<void>;

  constructor(
    private readonly call: Call,
    private readonly terms: Terms,
    private readonly shared: Shared,
    confirmation: Confirmation,
  ) {
    this.#outbox = new Outbox(call);
    const session = (this.#session = new Session(terms, shared, this.#outbox));
    const keepAlive = setInterval(() => session.held.extend(), terms.ackDeadlineMs / 3);
    const looks = setInterval(() => session.look(), LOOK_MS);
    call.on("data", (response: Response) => session.receive(response));
    call.on("error", (error: ServiceError) => (this.error ??= error));
    this.#ended = new Promise((resolve) => {
      // It comes once for every call, after any error.
      call.on("status", () => {
        clearInterval(keepAlive);
        clearInterval(looks);
        session.end();
        confirmation.streamEnded(session, this.error);
        resolve();
      });
    });
  }

  get attached(): boolean {
    return this.#session.attached;
  }

  /** Resolves when the call has ended, or `signal` aborts. No handler starts after that. */
  run(signal: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      const leave = () => {
        signal.removeEventListener("abort", leave);
        // At once, or another handler could start before `finish` is reached.
        this.#session.drain();
        resolve();
      };
      signal.addEventListener("abort", leave);
      void this.#ended.then(leave);
    });
  }

  /** Follows `run`. Waits for handlers and hooks, and resolves to whether the call has ended; else `outlast` follows. */
  async finish(): Promise<boolean> {
    const { lanes } = this.shared;
    const deadline = performance.now() + this.terms.shutdownTimeoutMs;
    if (!(await within(this.terms.shutdownTimeoutMs, lanes.done()))) {
      this.terms.logger.warn("outrigger: cancelling the handlers that outlasted shutdownTimeoutMs");
      this.#session.cancelCalls();
      await within(CANCEL_GRACE_MS, lanes.done());
    }
    await this.#revokeIdle(deadline - performance.now());
    if (!this.#session.held.isEmpty) return false;
    await this.#close();
    return true;
  }

  /** Keeps the call until its last handler has ended, since closing it would give that record to another. */
  async outlast(): Promise<void> {
    while (!this.#session.held.isEmpty) await sleep(LOOK_MS);
    await this.#revokeIdle(this.terms.shutdownTimeoutMs);
    await this.#close();
  }

  /** The hook gets a moment even if the handlers have used up the time. */
  async #revokeIdle(timeoutMs: number): Promise<void> {
    const { hooks } = this.shared;
    if (hooks && !(await within(Math.max(timeoutMs, CANCEL_GRACE_MS), hooks.revokeIdle()))) {
      this.terms.logger.warn("outrigger: the hooks had not ended within shutdownTimeoutMs");
    }
  }

  async #close(): Promise<void> {
    this.#outbox.close();
    if (!(await within(this.attached ? COMMIT_TIMEOUT_MS : CANCEL_GRACE_MS, this.#ended))) this.call.cancel();
    await this.#ended;
  }
}

async function within(timeoutMs: number, work: Promise<unknown>): Promise<boolean> {
  let timer;
  // A timer takes any longer time as 1 ms.
  const timeout = new Promise<false>(
    (resolve) => (timer = setTimeout(resolve, Math.min(timeoutMs, 2 ** 31 - 1), false)),
  );
  const inTime = await Promise.race([work.then(() => true), timeout]);
  clearTimeout(timer);
  return inTime;
}
