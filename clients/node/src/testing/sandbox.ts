/** A real sidecar on its embedded broker, for one test or one file of them. */

import { type ChildProcessWithoutNullStreams, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

import { credentials } from "@grpc/grpc-js";

import { Client } from "../client.js";
import { decodeResponse, type Response } from "../decode.js";
import { ConsumerServiceClient, ConsumerServiceService, TailRequest } from "../gen/outrigger/v1/consumer.js";
import type { NewRecord, Published, PublishOptions } from "../publish.js";
import type { ConsumedRecord } from "../record.js";

/** How much of the end of the sidecar's log an error shows. */
const LOG_LENGTH = 8192;
/** Larger than any record that the embedded broker is likely to get, since a Tail passes over one that is too large. */
const READ_BYTES = 64 << 20;

export interface SandboxOptions {
  /** Topics to create, each `NAME` or `NAME:PARTITIONS`. */
  topics?: readonly string[];
  /** A settings file. Its named subscriptions are served, and their topics and dead-letter topics are created. */
  config?: string | URL;
  /** The `outrigger` program. Default: $OUTRIGGER_BINARY, or else the one on the PATH. */
  binary?: string;
}

export class Sandbox {
  readonly client: Client;
  readonly #binary: string;
  readonly #child: ChildProcessWithoutNullStreams;

  private constructor(
    /** For a client of your own, or for OUTRIGGER_ADDRESS. */
    readonly address: string,
    binary: string,
    child: ChildProcessWithoutNullStreams,
  ) {
    this.client = new Client({ address });
    this.#binary = binary;
    this.#child = child;
  }

  /** Resolves once the sidecar is ready. It ends with {@link close}, or else with this process. */
  static async start({ topics = [], config, binary }: SandboxOptions = {}): Promise<Sandbox> {
    binary ||= process.env.OUTRIGGER_BINARY || "outrigger";
    const args = ["sandbox", ...topics.flatMap((topic) => ["--topic", topic])];
    if (config) args.push("--config", config instanceof URL ? fileURLToPath(config) : config);
    // It exits when the pipe to its stdin closes.
    const child = spawn(binary, args);
    let log = "";
    child.stderr.setEncoding("utf8").on("data", (text: string) => (log = (log + text).slice(-LOG_LENGTH)));
    try {
      const line = await new Promise<string>((resolve, reject) => {
        createInterface(child.stdout).once("line", resolve);
        child.once("error", (cause) => {
          const advice = "Run `cargo install --locked --path .` in Outrigger's checkout, or set OUTRIGGER_BINARY.";
          reject(new Error(`cannot run ${binary}: ${cause.message}. ${advice}`, { cause }));
        });
        child.once("close", () => reject(new Error(`the sandbox ended before it was ready:\n${log}`)));
      });
      const { address } = JSON.parse(line) as { address: string };
      // A test that forgets to close it must still end.
      for (const handle of [child, ...(child.stdio as unknown as Socket[])]) handle.unref();
      return new Sandbox(address, binary, child);
    } catch (error) {
      child.kill();
      throw error;
    }
  }

  publish(topic: string, records: readonly NewRecord[], options?: PublishOptions): Promise<Published[]> {
    return this.client.publish(topic, records, options);
  }

  /** All that is in a topic now, by partition and then by offset. */
  async read(topic: string): Promise<ConsumedRecord[]> {
    const settings = { "grpc.enable_http_proxy": 0, "grpc.max_receive_message_length": READ_BYTES };
    const stub = new ConsumerServiceClient(this.address, credentials.createInsecure(), settings);
    const { path, requestSerialize } = ConsumerServiceService.tail;
    const request = TailRequest.create({ topic, beginning: true, maxMessageBytes: READ_BYTES });
    try {
      const tail = stub.makeServerStreamRequest(path, requestSerialize, decodeResponse, request);
      const responses = (await tail.toArray()) as Response[];
      const records = responses.flatMap(({ batches }) => batches.flatMap((batch) => batch.records));
      return records.sort((a, b) => a.partition - b.partition);
    } finally {
      stub.close();
    }
  }

  /** Resolves once the group has committed all that is in its topics, or rejects with what is left and why. */
  waitUntilDone(group: string, { timeoutMs = 30_000 } = {}): Promise<void> {
    const args = ["wait", "--address", this.address, "--group", group, "--timeout", `${Math.ceil(timeoutMs)}ms`];
    return new Promise((resolve, reject) => {
      execFile(this.#binary, args, (cause, _, stderr) => {
        if (cause) reject(new Error(stderr.trim() || cause.message, { cause }));
        else resolve();
      });
    });
  }

  /** Stop your consumers first, or they wait for the sidecar to come back. */
  async close(): Promise<void> {
    this.client.close();
    const child = this.#child;
    if (child.exitCode !== null || child.signalCode !== null) return;
    child.ref();
    child.kill();
    await once(child, "exit");
  }
}
