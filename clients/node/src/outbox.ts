import type { Writable } from "node:stream";

import * as pb from "./gen/outrigger/v1/consumer.js";
import { MAX_OFFSETS, MAX_SETTLEMENTS } from "./limits.js";

/** Well below the 4 MiB that the sidecar takes in one request. */
const REQUEST_BYTES = 1 << 20;

/** Writes a stream's requests. The settlements of one turn of the event loop go in one. */
export class Outbox {
  readonly #call: Writable;
  #settlements: pb.Settlement[] = [];
  readonly #acks = new Map<string, pb.Settlement>();
  #bytes = 0;
  #offsets = 0;

  constructor(call: Writable) {
    this.#call = call;
  }

  /** Goes ahead of any settlements, so that a window is shut before a release would fill it again. */
  send(request: pb.ConsumeRequest): void {
    if (this.#call.writable) this.#call.write(request);
  }

  settle(fields: Partial<pb.Settlement>): void {
    const settlement = pb.Settlement.fromPartial(fields);
    if (this.#offsets + settlement.offsets.length > MAX_OFFSETS) this.#flush();
    this.#offsets += settlement.offsets.length;
    // Merging only moves an ack forward, so it stays ahead of any failure that would take its record back.
    const isAck = settlement.outcome === pb.Outcome.OUTCOME_ACK;
    const earlier = isAck ? this.#acks.get(settlement.batch) : undefined;
    if (earlier) {
      for (const offset of settlement.offsets) earlier.offsets.push(offset);
    } else {
      if (isAck) this.#acks.set(settlement.batch, settlement);
      if (this.#settlements.push(settlement) === 1) setImmediate(this.#flush);
    }
    // An upper bound, which saves encoding twice.
    this.#bytes += (earlier ? 0 : 128) + 10 * settlement.offsets.length + 3 * settlement.reason.length;
    if (this.#bytes >= REQUEST_BYTES || this.#settlements.length >= MAX_SETTLEMENTS) this.#flush();
  }

  /** Ends the request side after what is waiting. */
  close(): void {
    this.#flush();
    if (this.#call.writable) this.#call.end();
  }

  readonly #flush = (): void => {
    if (this.#settlements.length > 0) this.send({ settle: { settlements: this.#settlements, waitForCommit: false } });
    this.#settlements = [];
    this.#acks.clear();
    this.#bytes = 0;
    this.#offsets = 0;
  };
}
