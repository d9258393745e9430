import example.outrigger.Client;
import example.outrigger.FatalException;
import example.outrigger.Header;
import example.outrigger.KafkaRecord;
import example.outrigger.Subscription;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;

/**
 * Outrigger's Java library with a batch handler. It takes the setting batch_size. `bench/run.rs` describes the
 * arguments and what is printed. It does without {@code Job}, which needs Kafka's jars.
 */
public final class LibraryConsumer {
    private final int[] expected;
    private final int headers;
    private final boolean announce;
    private final CompletableFuture<Double> seconds = new CompletableFuture<>();
    private long remaining;
    private long started;

    private LibraryConsumer(int lanes, long records, int headers, boolean announce) {
        expected = new int[lanes];
        remaining = records;
        this.headers = headers;
        this.announce = announce;
    }

    public static void main(String[] args) throws InterruptedException {
        // Batches are as large as the peer's max.poll.records.
        Map<String, Integer> settings = new HashMap<>(Map.of("batch_size", 5000, "headers", 0));
        for (String setting : Arrays.copyOfRange(args, 5, args.length)) {
            String[] parts = setting.split("=", 2);
            if (settings.replace(parts[0], Integer.valueOf(parts[1])) == null) {
                throw new IllegalArgumentException("unknown setting " + parts[0]);
            }
        }
        try (var client = Client.builder().address(args[0]).build()) {
            // The same topic is first read in other groups, so that the JVM has compiled the hot code.
            for (int pass = 0; pass < 4; pass++) consume(client, args[1] + "-warm-up-" + pass, args, settings, false);
            System.out.println("figures {\"seconds\": " + consume(client, args[1], args, settings, true) + "}");
            Thread.sleep(Long.MAX_VALUE);
        }
    }

    /** Returns the seconds from the first record to the last, once the acks are committed. */
    private static double consume(
            Client client, String group, String[] args, Map<String, Integer> settings, boolean announce) {
        var pass = new LibraryConsumer(
                Integer.parseInt(args[3]), Long.parseLong(args[4]), settings.get("headers"), announce);
        var subscription = Subscription.group(group).topics(args[2]).build();
        int batchSize = settings.get("batch_size");
        try (var consumer = client.batchConsumer(subscription, pass::handle).batchSize(batchSize).build()) {
            consumer.start().whenComplete((result, error) -> {
                if (error != null) pass.seconds.completeExceptionally(error);
            });
            return pass.seconds.join();
        }
    }

    private void handle(List<KafkaRecord> records) {
        if (started == 0) {
            started = System.nanoTime();
            if (announce) System.out.println("first");
        }
        for (KafkaRecord record : records) {
            check(record.valueBuffer());
            if (headers > 0) checkHeaders(record.headers());
        }
        remaining -= records.size();
        if (remaining == 0) {
            double taken = (System.nanoTime() - started) / 1e9;
            if (announce) System.out.println("last");
            seconds.complete(taken);
        }
    }

    private void checkHeaders(List<Header> given) {
        int whole = 0;
        for (Header header : given) {
            byte[] value = header.value();
            if (!header.name().isEmpty() && value != null && value.length > 0) whole++;
        }
        if (whole != headers) {
            throw new FatalException("a record has %d whole headers, not %d".formatted(whole, headers));
        }
    }

    /** `bench/payload.rs` has the layout of the value. */
    private void check(ByteBuffer value) {
        int lane = value.getInt();
        int sequence = value.getInt();
        int due = expected[lane]++;
        if (sequence != due) {
            throw new FatalException("lane %d gave its record %d when %d was due".formatted(lane, sequence, due));
        }
    }
}
