package example.outrigger;

import java.util.HashSet;
import java.util.List;
import java.util.Set;
import outrigger.v1.Consumer.Format;
import outrigger.v1.Consumer.Ordering;

/**
 * What a job must know of its consumer and of the subscription in force.
 *
 * @param batches whether the handler takes batches
 */
record Rules(boolean batches, outrigger.v1.Consumer.Subscription subscription) {
    /** The second part is a key, or the offset of a record that is a lane by itself. */
    private record Lane(Partition partition, Object within) {}

    boolean byPartition() {
        return subscription.getOrderingValue() <= Ordering.ORDERING_PARTITION_VALUE;
    }

    boolean hasDeadLetters() {
        return !subscription.getRetry().getDeadLetterTopic().isEmpty();
    }

    /** Keys that decode alike can differ in bytes. The sidecar then has several lanes where we see one. */
    boolean lanesInDoubt() {
        return byKey() && subscription.getKeyFormatValue() >= Format.FORMAT_REGISTRY_VALUE;
    }

    /** The records of one lane give equal objects. */
    Object lane(KafkaRecord record) {
        if (byPartition()) return record.batch.partition;
        Object key = byKey() ? record.keyBuffer() : null;
        return new Lane(record.batch.partition, key == null ? (Object) record.offset() : key);
    }

    Set<Object> lanes(List<KafkaRecord> records) {
        var lanes = new HashSet<Object>();
        for (KafkaRecord record : records) lanes.add(lane(record));
        return lanes;
    }

    private boolean byKey() {
        return subscription.getOrdering() == Ordering.ORDERING_KEY;
    }
}
