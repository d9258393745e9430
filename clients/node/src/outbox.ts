import type { Writable } from "node:stream";

import * as pb from "./gen/outrigger/v1/consumer.js";
import { MAX_HEADERS, MAX_OFFSETS, MAX_RECORDS, MAX_SETTLEMENTS } from "./limits.js";
import type { Outputs } from "./outputs.js";

/** Well below the 4 MiB that the sidecar takes in one request. */
const REQUEST_BYTES = 1 << 20;
/** While this much of outputs waits, no call of the handler starts. It is enough to keep the stream busy. */
const FULL_BYTES = 8 << 20;
/** An upper bound for a settlement's batch, outcome and delay. */
const SETTLEMENT_BYTES = 128;

/** Writes a stream's requests. The settlements of one turn of the event loop go in one. */
export class Outbox {
  readonly #call: Writable;
  #settlements: pb.Settlement[] = [];
  readonly #acks = new Map<string, pb.Settlement>();
  #bytes = 0;
  #offsets = 0;
  #outputs = 0;
  #headers = 0;
  /** The size of the outputs in `#settlements`, and of all that gRPC has not yet written. */
  #gatheredOutputBytes = 0;
  #unwrittenOutputBytes = 0;
  readonly #waitingForRoom: (() => void)[] = [];

  constructor(call: Writable) {
    this.#call = call;
  }

  /** Whether so many outputs wait that no call may start, as when the sidecar has stopped reading. */
  get full(): boolean {
    return this.#unwrittenOutputBytes >= FULL_BYTES;
  }

  /** Resolves when it is no longer full, or at `wakeJobs`. */
  room(): Promise<void> {
    return new Promise((resolve) => this.#waitingForRoom.push(resolve));
  }

  wakeJobs(): void {
    for (const wake of this.#waitingForRoom.splice(0)) wake();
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
    this.#bytes += (earlier ? 0 : SETTLEMENT_BYTES) + 10 * settlement.offsets.length + 3 * settlement.reason.length;
    if (this.#bytes >= REQUEST_BYTES || this.#settlements.length >= MAX_SETTLEMENTS) this.#flush();
  }

  ackWith(batch: string, offset: bigint, { messages, bytes, headers }: Outputs): void {
    const fits =
      this.#bytes + bytes <= REQUEST_BYTES &&
      this.#offsets < MAX_OFFSETS &&
      this.#outputs + messages.length <= MAX_RECORDS &&
      this.#headers + headers <= MAX_HEADERS;
    if (!fits) this.#flush();
    // A later ack that joined the waiting one would overtake this one, which may be of the same lane.
    this.#acks.delete(batch);
    const ack = pb.Settlement.fromPartial({ batch, offsets: [offset], outcome: pb.Outcome.OUTCOME_ACK });
    ack.outputs = messages;
    if (this.#settlements.push(ack) === 1) setImmediate(this.#flush);
    this.#bytes += SETTLEMENT_BYTES + bytes;
    this.#offsets++;
    this.#outputs += messages.length;
    this.#headers += headers;
    this.#gatheredOutputBytes += bytes;
    this.#unwrittenOutputBytes += bytes;
    if (this.#bytes >= REQUEST_BYTES || this.#settlements.length >= MAX_SETTLEMENTS) this.#flush();
  }

  /** Ends the request side after what is waiting. */
  close(): void {
    this.#flush();
    if (this.#call.writable) this.#call.end();
  }

  readonly #flush = (): void => {
    const outputBytes = this.#gatheredOutputBytes;
    if (this.#settlements.length > 0 && this.#call.writable) {
      this.#call.write({ settle: { settlements: this.#settlements, waitForCommit: false } }, () => {
        this.#unwrittenOutputBytes -= outputBytes;
        if (!this.full) this.wakeJobs();
      });
    }
    this.#settlements = [];
    this.#acks.clear();
    this.#bytes = this.#offsets = this.#outputs = this.#headers = this.#gatheredOutputBytes = 0;
  };
}
