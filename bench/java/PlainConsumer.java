import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.header.Headers;

/** The peer that uses Java's KafkaConsumer directly: a poll loop that commits in the background. */
public final class PlainConsumer {
    public static void main(String[] args) throws InterruptedException {
        Job job = Job.parse(args);
        for (int pass = 0; pass < 4; pass++) consume(job.warmUp(pass), false);
        Job.report("{\"seconds\": " + consume(job, true) + "}");
    }

    /** Returns the seconds from the first record to the last. */
    private static double consume(Job job, boolean announce) {
        var config = job.consumerConfig(Map.of("auto.commit.interval.ms", "1000"));
        int headers = Integer.parseInt((String) Objects.requireNonNullElse(config.remove("headers"), "0"));
        try (var consumer = new KafkaConsumer<ByteBuffer, ByteBuffer>(config)) {
            consumer.subscribe(List.of(job.topic()));
            int[] expected = new int[job.lanes()];
            long seen = 0;
            long started = 0;
            while (seen < job.records()) {
                var records = consumer.poll(Duration.ofMillis(100));
                if (seen == 0 && !records.isEmpty()) {
                    started = System.nanoTime();
                    if (announce) System.out.println("first");
                }
                for (var record : records) {
                    check(record.value(), expected);
                    if (headers > 0) checkHeaders(record.headers(), headers);
                }
                seen += records.count();
            }
            double seconds = (System.nanoTime() - started) / 1e9;
            if (announce) System.out.println("last");
            consumer.commitSync();
            return seconds;
        }
    }

    private static void checkHeaders(Headers headers, int expected) {
        int whole = 0;
        for (var header : headers) {
            if (!header.key().isEmpty() && header.value() != null && header.value().length > 0) whole++;
        }
        if (whole != expected) {
            throw new IllegalStateException("a record has %d whole headers, not %d".formatted(whole, expected));
        }
    }

    /** `bench/payload.rs` has the layout of the value. */
    private static void check(ByteBuffer value, int[] expected) {
        int lane = value.getInt();
        int sequence = value.getInt();
        int due = expected[lane]++;
        if (sequence != due) {
            throw new IllegalStateException("lane %d gave its record %d when %d was due".formatted(lane, sequence, due));
        }
    }
}
