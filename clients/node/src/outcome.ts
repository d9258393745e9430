/** Turns what a handler threw into an outcome. */

import { inspect } from "node:util";

import { Fatal, NotNow, Reject, Retry } from "./errors.js";
import { Outcome } from "./gen/outrigger/v1/consumer.js";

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
  const named = putOff || error instanceof Reject || error instanceof Retry;
  const reason = named ? error.message : error instanceof Error ? `${error.name}: ${error.message}` : inspect(error);
  const askedMs = putOff || error instanceof Retry ? error.delayMs : undefined;
  return {
    outcome: outcomeOf(error),
    reason: String(reason),
    named,
    // One that is out of range would end the stream.
    delayMs: askedMs === undefined ? undefined : askedMs > 0 ? Math.min(askedMs, MAX_DELAY_MS) : 0,
    wholeSubscription: putOff && error.wholeSubscription,
  };
}

function outcomeOf(error: unknown): Outcome {
  if (error instanceof NotNow) return Outcome.OUTCOME_NOT_NOW;
  if (error instanceof Reject) return Outcome.OUTCOME_REJECT;
  return error instanceof Fatal ? Outcome.OUTCOME_RELEASE : Outcome.OUTCOME_RETRY;
}
