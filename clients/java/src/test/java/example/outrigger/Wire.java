package example.outrigger;

import com.google.protobuf.ByteString;
import java.util.stream.LongStream;
import outrigger.v1.Consumer.Batch;
import outrigger.v1.Consumer.Event;
import outrigger.v1.Consumer.Partitions;
import outrigger.v1.Consumer.Record;
import outrigger.v1.Consumer.Subscribe;
import outrigger.v1.Consumer.TopicPartition;

/** Messages that a sidecar would send. */
final class Wire {
    private Wire() {}

    /** The batch {@code b0} is of partition 0, and so on. A record's key is its offset modulo {@code keys}. */
    static Batch batch(int partition, int records, int keys) {
        var batch = Batch.newBuilder().setId("b" + partition).setTopic("t").setPartition(partition);
        LongStream.range(0, records).forEach(offset -> batch.addRecords(
                Record.newBuilder().setOffset(offset).setKey(ByteString.copyFromUtf8("k" + offset % keys))));
        return batch.build();
    }

    static Partitions partitions(int... numbers) {
        var partitions = Partitions.newBuilder();
        for (int each : numbers) partitions.addPartitions(TopicPartition.newBuilder().setTopic("t").setPartition(each));
        return partitions.build();
    }

    static Event subscribed(outrigger.v1.Consumer.Subscription inForce) {
        return Event.newBuilder().setSubscribed(Subscribe.newBuilder().setSubscription(inForce)).build();
    }
}
