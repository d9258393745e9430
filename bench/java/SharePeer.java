import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.BitSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.Stream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.ListShareGroupOffsetsSpec;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.config.ConfigResource;

/**
 * The peer that uses Java's share consumer (KIP-932), with each poll acknowledging the one before.
 *
 * <p>A share group promises no order and commits no offsets. So this checks that each record came once, and then that
 * the broker has none left for the group.
 */
public final class SharePeer {
    private static final Duration COMMIT_GRACE = Duration.ofSeconds(5);

    public static void main(String[] args) throws Exception {
        Job job = Job.parse(args);
        double seconds;
        try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", job.brokers()))) {
            startAtEarliest(admin, job.warmUp(0));
            startAtEarliest(admin, job);
            consume(job.warmUp(0), false);
            seconds = consume(job, true);
            awaitNoLag(admin, job);
        }
        Job.report("{\"seconds\": " + seconds + "}");
    }

    /** For a share group this is a setting of the group, on the broker. */
    private static void startAtEarliest(Admin admin, Job job) throws Exception {
        var group = new ConfigResource(ConfigResource.Type.GROUP, job.group());
        var set = new AlterConfigOp(new ConfigEntry("share.auto.offset.reset", "earliest"), AlterConfigOp.OpType.SET);
        admin.incrementalAlterConfigs(Map.of(group, List.of(set))).all().get();
    }

    /** Returns the seconds from the first record to the last. */
    private static double consume(Job job, boolean announce) throws Exception {
        // As many as the broker locks at once: 4,000 in each of 12 partitions.
        var config = job.consumerConfig(Map.of("max.poll.records", "48000"));
        config.remove("auto.offset.reset");
        var refusal = new AtomicReference<Exception>();
        try (var consumer = new KafkaShareConsumer<ByteBuffer, ByteBuffer>(config)) {
            consumer.setAcknowledgementCommitCallback((offsets, error) -> refusal.compareAndSet(null, error));
            consumer.subscribe(List.of(job.topic()));
            BitSet[] arrived = Stream.generate(BitSet::new).limit(job.lanes()).toArray(BitSet[]::new);
            long seen = 0;
            long started = 0;
            while (seen < job.records()) {
                var records = consumer.poll(Duration.ofMillis(100));
                if (seen == 0 && !records.isEmpty()) {
                    started = System.nanoTime();
                    if (announce) System.out.println("first");
                }
                for (var record : records) {
                    check(record.value(), arrived);
                }
                seen += records.count();
            }
            double seconds = (System.nanoTime() - started) / 1e9;
            if (announce) System.out.println("last");
            consumer.commitSync().values().forEach(error -> error.ifPresent(refusal::set));
            if (refusal.get() != null) throw refusal.get();
            return seconds;
        }
    }

    /** `bench/payload.rs` has the layout of the value. */
    private static void check(ByteBuffer value, BitSet[] arrived) {
        int lane = value.getInt();
        int sequence = value.getInt();
        if (arrived[lane].get(sequence)) {
            throw new IllegalStateException("lane %d gave its record %d twice".formatted(lane, sequence));
        }
        arrived[lane].set(sequence);
    }

    private static void awaitNoLag(Admin admin, Job job) throws Exception {
        long deadline = System.nanoTime() + COMMIT_GRACE.toNanos();
        while (true) {
            var answer = admin.listShareGroupOffsets(Map.of(job.group(), new ListShareGroupOffsetsSpec()));
            var partitions = answer.partitionsToOffsetInfo(job.group()).get();
            var done = partitions.values().stream().filter(it -> it != null && it.lag().equals(Optional.of(0L)));
            if (done.count() == job.lanes()) return;
            if (System.nanoTime() > deadline) {
                throw new IllegalStateException("the broker has not stored every acknowledgement: " + partitions);
            }
            Thread.sleep(100);
        }
    }
}
