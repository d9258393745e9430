import { readFileSync } from "node:fs";

import { type ChannelCredentials, credentials, Metadata } from "@grpc/grpc-js";

import { consume } from "./consume.js";
import { decodeResponse } from "./decode.js";
import { ConsumerServiceClient, ConsumerServiceService } from "./gen/outrigger/v1/consumer.js";
import { ProducerServiceClient, type PublishResponse } from "./gen/outrigger/v1/producer.js";
import { Health } from "./health.js";
import {
  type Batching,
  batching,
  type BatchOptions,
  type ConsumeOptions,
  type ConsumeResult,
  toProto,
} from "./options.js";
import { confirmed, type NewRecord, type Published, type PublishOptions, toRequest } from "./publish.js";
import type { BatchHandler, Handler } from "./record.js";
import { inSendSpan } from "./tracing.js";

const DEFAULT_MESSAGE_BYTES = 4 << 20;

export interface ClientOptions {
  /** `host:port` or `unix:PATH`. Default: $OUTRIGGER_ADDRESS, or else 127.0.0.1:9470. */
  address?: string;
  /** The sidecar's token. Default: $OUTRIGGER_AUTH_TOKEN. */
  token?: string;
  /** A file with the token, read for each call. Default: $OUTRIGGER_AUTH_TOKEN_FILE. */
  tokenFile?: string;
  /** Turns TLS on. Each is in PEM; without `ca`, the usual authorities are trusted. */
  tls?: { ca?: Buffer | string; cert?: Buffer | string; key?: Buffer | string };
  /** The largest response to take. Raise it for records over 4 MiB. */
  maxMessageBytes?: number;
  /** Gets the sidecar's notices, failed handlers and reconnects. Default: `console`. */
  logger?: { info(message: string): void; warn(message: string): void };
}

/** A connection to the sidecar, which need not be up yet. */
export class Client {
  readonly #options: ClientOptions;
  readonly #consumer: ConsumerServiceClient;
  readonly #producer: ProducerServiceClient;
  readonly #health = new Health();
  /** The ends of the streams that are kept for a handler that outlasted its consumer. */
  readonly #leftOpen = new Set<Promise<void>>();

  constructor(options: ClientOptions = {}) {
    const { OUTRIGGER_ADDRESS, OUTRIGGER_AUTH_TOKEN: token, OUTRIGGER_AUTH_TOKEN_FILE: tokenFile } = process.env;
    if (options.token && options.tokenFile) throw new TypeError("give token or tokenFile, not both");
    this.#options = options.token || options.tokenFile ? { ...options } : { ...options, token, tokenFile };
    const address = options.address || OUTRIGGER_ADDRESS || "127.0.0.1:9470";
    const transport = toCredentials(options.tls);
    this.#consumer = new ConsumerServiceClient(address, transport, {
      // The answer to a publish is not bound by maxMessageBytes.
      "grpc.max_receive_message_length": Math.max(options.maxMessageBytes ?? 0, DEFAULT_MESSAGE_BYTES),
      // gRPC's own back-off grows to two minutes, far longer than a sidecar takes to restart.
      "grpc.initial_reconnect_backoff_ms": 100,
      "grpc.max_reconnect_backoff_ms": 1000,
      "grpc.keepalive_time_ms": 30_000,
      "grpc.enable_http_proxy": 0,
      // At HTTP/2's own 64 KiB, a response takes many round trips.
      "grpc-node.flow_control_window": 16 << 20,
    });
    this.#producer = new ProducerServiceClient(address, transport, { channelOverride: this.#consumer.getChannel() });
  }

  /**
   * Calls `handler` for each record, in order within a lane, until `options.signal` aborts; then drains, and resolves.
   *
   * It waits for a sidecar that is not up, and reconnects. It rejects, with gRPC's `ServiceError`, for a status that
   * needs a change to the request or to the sidecar, and with the `Fatal` that a handler throws.
   */
  consume(options: ConsumeOptions, handler: Handler): Promise<ConsumeResult> {
    return this.#consume(options, undefined, (records, context) => handler(records[0], context));
  }

  /** Like {@link consume}, with one call of `handler` for each batch. */
  async consumeBatches(options: BatchOptions, handler: BatchHandler): Promise<ConsumeResult> {
    return this.#consume(options, batching(options), handler);
  }

  /**
   * Writes `records`, and resolves to where each is. `timeoutMs` (60 s) includes the wait for a sidecar that is not up.
   *
   * It rejects with `PublishError` if any record was not confirmed, and with gRPC's `ServiceError` if the call failed
   * as a whole.
   */
  publish(topic: string, records: readonly NewRecord[], options: PublishOptions = {}): Promise<Published[]> {
    return inSendSpan(topic, records, async (traced) => {
      const metadata = this.#metadata();
      metadata.setOptions({ waitForReady: true });
      const response = await new Promise<PublishResponse>((resolve, reject) => {
        this.#producer.publish(
          toRequest(topic, traced, options),
          metadata,
          { deadline: Date.now() + (options.timeoutMs ?? 60_000) },
          (error, answer) => (error ? reject(error) : resolve(answer)),
        );
      });
      return confirmed(response);
    });
  }

  /**
   * False while a handler that was cancelled over a second ago has not ended, which only a restart may mend. It does not
   * depend on the sidecar.
   */
  healthy(): boolean {
    return this.#health.isGood();
  }

  /**
   * Answers each HTTP request at `address`, such as ":8081", until {@link close}: 200 if {@link healthy}, and otherwise
   * 503. It resolves once it listens.
   */
  serveHealth(address: string): Promise<void> {
    return this.#health.serve(address);
  }

  /**
   * Closes the connection, once no handler that outlasted its consumer needs it. Until then it keeps the process alive,
   * unless you call `process.exit`. Let consumers finish first.
   */
  close(): void {
    this.#health.close();
    if (this.#leftOpen.size === 0) this.#consumer.close();
    else void Promise.all(this.#leftOpen).then(() => this.#consumer.close());
  }

  async #consume(options: ConsumeOptions, batching: Batching | undefined, handler: BatchHandler) {
    const { concurrency = 1, ackDeadlineMs = 300_000, clientName = "" } = options;
    const { handlerTimeoutMs = 600_000, shutdownTimeoutMs = 60_000 } = options;
    if (!(handlerTimeoutMs > 0)) throw new RangeError("handlerTimeoutMs must be positive, or Infinity for none");
    for (const [name, value] of Object.entries({ concurrency, ackDeadlineMs })) {
      if (!Number.isInteger(value) || value <= 0) throw new RangeError(`${name} must be a positive integer`);
    }
    const { maxMessageBytes = DEFAULT_MESSAGE_BYTES, logger = console } = this.#options;
    const limits = { concurrency, batching, ackDeadlineMs, handlerTimeoutMs, shutdownTimeoutMs, maxMessageBytes };
    const terms = { subscription: toProto(options), handler, clientName, logger, ...limits };
    const { path, requestSerialize } = ConsumerServiceService.consume;
    const connection = {
      open: () => this.#consumer.makeBidiStreamRequest(path, requestSerialize, decodeResponse, this.#metadata()),
      health: this.#health,
      keepOpenFor: (end: Promise<void>) => {
        this.#leftOpen.add(end);
        void end.then(() => this.#leftOpen.delete(end));
      },
    };
    return consume(connection, terms, options);
  }

  /** For one call. The file is read each time, since a mounted secret is replaced in place. */
  #metadata(): Metadata {
    const { tokenFile } = this.#options;
    const token = tokenFile ? readFileSync(tokenFile, "utf8").trim().split("\n")[0].trim() : this.#options.token;
    const metadata = new Metadata();
    if (token) metadata.set("authorization", `Bearer ${token}`);
    return metadata;
  }
}

function toCredentials(tls: ClientOptions["tls"]): ChannelCredentials {
  if (!tls) return credentials.createInsecure();
  const [ca, key, cert] = [tls.ca, tls.key, tls.cert].map((pem) => (pem === undefined ? null : Buffer.from(pem)));
  return credentials.createSsl(ca, key, cert);
}
