/** One call of a handler. */

import { Fatal } from "./errors.js";
import { type BatchHandler, type ConsumedRecord, KafkaRecord, type Marks } from "./record.js";

export interface Ending {
  threw: boolean;
  /** What the handler threw, or else all that it gave to `record.fail`. */
  errors: readonly unknown[];
  /** The records that it failed, if there are any and it returned. */
  marked?: ReadonlyMap<ConsumedRecord, unknown>;
  fatal?: Fatal;
}

const SUCCESS: Ending = { threw: false, errors: [] };

/** It never rejects. The handler gets a list of its own, which it may change. */
export async function call(
  handler: BatchHandler,
  part: readonly { record: KafkaRecord }[],
  context: { signal: AbortSignal },
): Promise<Ending> {
  const marks: Marks = { open: true, errors: undefined };
  const records = part.map(({ record }) => {
    KafkaRecord.enterCall(record, marks);
    return record;
  });
  try {
    await handler(records, context);
  } catch (error) {
    return { threw: true, errors: [error], fatal: error instanceof Fatal ? error : undefined };
  } finally {
    marks.open = false;
  }
  if (!marks.errors) return SUCCESS;
  const errors = [...marks.errors.values()];
  return { threw: false, errors, marked: marks.errors, fatal: errors.find((error) => error instanceof Fatal) };
}
