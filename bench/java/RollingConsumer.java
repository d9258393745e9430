import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;

/**
 * The peer in a rolling restart: a poll loop that commits in the background and on a revoke, and closes on SIGTERM.
 * `bench/restart/member.rs` describes what it prints.
 *
 * <p>It skips the work that a record asks for, since one thread could not keep up with it. That is its best case.
 */
public final class RollingConsumer {
    private static volatile boolean stopping;

    public static void main(String[] args) {
        var exitStatus = new CompletableFuture<Integer>();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            stopping = true;
            // After SIGTERM the status would be 143, whether or not the consumer closed cleanly.
            Runtime.getRuntime().halt(exitStatus.join());
        }));
        try {
            consume(Job.parse(args));
            exitStatus.complete(0);
        } catch (Throwable error) {
            error.printStackTrace();
            exitStatus.complete(1);
        }
    }

    private static void consume(Job job) {
        var config = job.consumerConfig(Map.of("auto.commit.interval.ms", "1000"));
        try (var consumer = new KafkaConsumer<ByteBuffer, ByteBuffer>(config)) {
            consumer.subscribe(List.of(job.topic()), new CommitOnRevoke(consumer));
            while (!stopping) {
                var lines = new StringBuilder();
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    process(record, lines);
                }
                System.out.print(lines);
            }
        }
    }

    /** `bench/payload.rs` has the layout of the value. On Linux, `nanoTime` reads the same clock as that file. */
    private static void process(ConsumerRecord<ByteBuffer, ByteBuffer> record, StringBuilder lines) {
        long now = System.nanoTime();
        ByteBuffer value = record.value();
        long[] fields = {record.partition(), record.offset(), value.getInt(), value.getInt(), value.getLong(), now, now};
        for (long field : fields) {
            lines.append(field).append(' ');
        }
        lines.append('\n');
    }

    /** Auto-commit alone misses the records that a cooperative consumer polls while its group rebalances. */
    private record CommitOnRevoke(KafkaConsumer<?, ?> consumer) implements ConsumerRebalanceListener {
        @Override
        public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
            try {
                consumer.commitSync();
            } catch (RebalanceInProgressException error) {
                System.err.println("the commit on a revoke failed: " + error);
            }
        }

        @Override
        public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}

        @Override
        public void onPartitionsLost(Collection<TopicPartition> partitions) {}
    }
}
