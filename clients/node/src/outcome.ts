/** Turns what a handler threw into an outcome. */

import { inspect } from "node:util";

import { Outcome } from "./gen/outrigger/v1/consumer.js";
import { NotNow, Reject, Retry } from "./record.js";

const MAX_DELAY_MS = 30 * 24 * 3600 * 1000;

export interface Setback {
  outcome: Outcome;
  reason: string;
  /** Whether the handler asked for this outcome, so that a stack would be of no use. */
  named: boolean;
  delayMs: number | undefined;
  wholeSubscription: boolean;
}

export function setback(error: unknown): Setback {
  const putOff = error instanceof NotNow;
  const rejected = error instanceof Reject;
  const named = putOff || rejected || error instanceof Retry;
  const reason = named ? error.message : error instanceof Error ? `${error.name}: ${error.message}` : inspect(error);
  const askedMs = putOff || error instanceof Retry ? error.delayMs : undefined;
  return {
    outcome: putOff ? Outcome.OUTCOME_NOT_NOW : rejected ? Outcome.OUTCOME_REJECT : Outcome.OUTCOME_RETRY,
    reason: String(reason),
    named,
    // One that is out of range would end the stream.
    delayMs: askedMs === undefined ? undefined : askedMs > 0 ? Math.min(askedMs, MAX_DELAY_MS) : 0,
    wholeSubscription: putOff && error.wholeSubscription,
  };
}
