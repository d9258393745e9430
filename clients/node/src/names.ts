/** Names for partitions and lanes, to use as keys and in the log. */

import { Ordering, type TopicPartition } from "./gen/outrigger/v1/consumer.js";
import type { ConsumedRecord } from "./record.js";

export function partitionName({ topic, partition = 0 }: TopicPartition): string {
  return `${topic}/${partition}`;
}

export function laneName(ordering: Ordering, partition: string, { key, offset }: ConsumedRecord): string {
  if (ordering <= Ordering.ORDERING_PARTITION) return partition;
  const byKey = ordering === Ordering.ORDERING_KEY && key !== null;
  return byKey ? `${partition}:${key.toString("latin1")}` : `${partition}@${offset}`;
}
