import { readFileSync } from "node:fs";

import { type ChannelCredentials, credentials, Metadata } from "@grpc/grpc-js";

import { consume } from "./consume.js";
import { ConsumerServiceClient } from "./gen/outrigger/v1/consumer.js";
import { ProducerServiceClient, type PublishResponse } from "./gen/outrigger/v1/producer.js";
import { type BatchOptions, type ConsumeOptions, type ConsumeResult, toProto } from "./options.js";
import { confirmed, type NewRecord, type Published, toRequest } from "./publish.js";
import type { BatchHandler, Handler } from "./record.js";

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
   * needs a change to the request or to the sidecar.
   */
  consume(options: ConsumeOptions, handler: Handler): Promise<ConsumeResult> {
    return this.#consume(options, undefined, (records, context) => handler(records[0], context));
  }

  /** Like {@link consume}, with one call of `handler` for each batch. */
  consumeBatches(options: BatchOptions, handler: BatchHandler): Promise<ConsumeResult> {
    return this.#consume(options, options.batchSize ?? 500, handler);
  }

  /**
   * Writes `records`, and resolves to where each is. `timeoutMs` (60 s) includes the wait for a sidecar that is not up.
   *
   * It rejects with `PublishError` if any record was not confirmed, and with gRPC's `ServiceError` if the call failed
   * as a whole.
   */
  async publish(
    topic: string,
    records: readonly NewRecord[],
    { timeoutMs = 60_000 }: { timeoutMs?: number } = {},
  ): Promise<Published[]> {
    const metadata = this.#metadata();
    metadata.setOptions({ waitForReady: true });
    const response = await new Promise<PublishResponse>((resolve, reject) => {
      this.#producer.publish(
        toRequest(topic, records),
        metadata,
        { deadline: Date.now() + timeoutMs },
        (error, answer) => (error ? reject(error) : resolve(answer)),
      );
    });
    return confirmed(response);
  }

  /** Closes the connection. Let consumers finish first. */
  close(): void {
    this.#consumer.close();
  }

  async #consume(options: ConsumeOptions, batchSize: number | undefined, handler: BatchHandler) {
    const { concurrency = 1, ackDeadlineMs = 300_000, shutdownTimeoutMs = 10_000, clientName = "" } = options;
    for (const [name, value = 1] of Object.entries({ concurrency, batchSize, ackDeadlineMs })) {
      if (!Number.isInteger(value) || value <= 0) throw new RangeError(`${name} must be a positive integer`);
    }
    const { maxMessageBytes = DEFAULT_MESSAGE_BYTES, logger = console } = this.#options;
    const limits = { concurrency, batchSize, ackDeadlineMs, shutdownTimeoutMs, maxMessageBytes };
    const terms = { subscription: toProto(options), handler, clientName, logger, ...limits };
    return consume(() => this.#consumer.consume(this.#metadata()), terms, options.signal);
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
