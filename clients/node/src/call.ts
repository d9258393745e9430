/** One call of a handler. */

import { Fatal } from "./errors.js";
import { type Outputs, returned } from "./outputs.js";
import { type BatchHandler, type ConsumedRecord, KafkaRecord, type Marks } from "./record.js";

export interface Ending {
  threw: boolean;
  /** What the handler threw, or else all that it gave to `record.fail`. */
  errors: readonly unknown[];
  /** The records that it failed, if there are any and it returned. */
  marked?: ReadonlyMap<ConsumedRecord, unknown>;
  /** What its records emitted, if any did and it returned. */
  outputs?: ReadonlyMap<ConsumedRecord, Outputs>;
  fatal?: Fatal;
}

const SUCCESS: Ending = { threw: false, errors: [] };

/** It never rejects. The handler gets a list of its own, which it may change. */
export async function call(
  handler: BatchHandler,
  part: readonly { record: KafkaRecord }[],
  context: { signal: AbortSignal },
  batched: boolean,
  span?: Marks["span"],
): Promise<Ending> {
  const marks: Marks = { open: true, errors: undefined, outputs: undefined, span };
  const records = part.map((item) => (item.record = KafkaRecord.enterCall(item.record, marks)));
  try {
    const result = await handler(records, context);
    if (result !== undefined) {
      for (const { topic, record, encodings } of returned(result)) {
        if (batched)
          throw new TypeError("a batch handler cannot return outputs: call emit on the record that each comes from");
        part[0].record.emit(topic, record, encodings);
      }
    }
  } catch (error) {
    return { threw: true, errors: [error], fatal: error instanceof Fatal ? error : undefined };
  } finally {
    marks.open = false;
  }
  const { outputs } = marks;
  if (!marks.errors) return outputs ? { ...SUCCESS, outputs } : SUCCESS;
  const errors = [...marks.errors.values()];
  return { threw: false, errors, marked: marks.errors, outputs, fatal: errors.find((error) => error instanceof Fatal) };
}
