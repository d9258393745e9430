/** What a handler may throw, or give to `record.fail`. */

/** Thrown by a handler for a record that can never succeed. It is dead-lettered, or else parked. */
export class Reject extends Error {
  override name = "Reject";
}

/** Thrown by a handler to stop the consumer, which drains and then rejects with it. The record costs no attempt. */
export class Fatal extends Error {
  override name = "Fatal";
}

/** Thrown by a handler to retry with no stack in the log, after `delayMs` (at most 30 days) or the usual back-off. */
export class Retry extends Error {
  override name = "Retry";
  readonly delayMs: number | undefined;

  constructor(reason?: string, options: ErrorOptions & { delayMs?: number } = {}) {
    super(reason, options);
    this.delayMs = options.delayMs === undefined ? undefined : Number(options.delayMs);
  }
}

/**
 * Thrown by a handler for a record that cannot be done yet, as after an API's Retry-After. It is no failure.
 *
 * The record comes again after `delayMs` (at most 30 days), or else after the subscription's `initialBackoffMs` or the
 * first of its `retryDelaysMs`, and no attempt is counted. With `wholeSubscription`, the sidecar sends no record at all
 * until then, and this consumer gives back all that it has not started.
 */
export class NotNow extends Error {
  override name = "NotNow";
  readonly delayMs: number | undefined;
  readonly wholeSubscription: boolean;

  constructor(reason?: string, options: ErrorOptions & { delayMs?: number; wholeSubscription?: boolean } = {}) {
    super(reason, options);
    this.delayMs = options.delayMs === undefined ? undefined : Number(options.delayMs);
    this.wholeSubscription = Boolean(options.wholeSubscription);
  }
}
