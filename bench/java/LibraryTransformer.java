import example.outrigger.Client;
import example.outrigger.KafkaRecord;
import example.outrigger.NewRecord;
import example.outrigger.Ordering;
import example.outrigger.Subscription;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Outrigger's Java library, whose batch handler emits each record to another topic, in key order and exactly once. It
 * takes the settings output, concurrency, batch_size and warm_up_seconds. An instance is one pass over the topic. The
 * benchmark checks its outputs.
 */
public final class LibraryTransformer {
    private final String output;
    private final boolean announce;
    private final AtomicLong remaining;
    private final AtomicLong started = new AtomicLong();
    private final CompletableFuture<Double> seconds = new CompletableFuture<>();

    private LibraryTransformer(String output, long records, boolean announce) {
        this.output = output;
        this.announce = announce;
        remaining = new AtomicLong(records);
    }

    public static void main(String[] args) throws InterruptedException {
        Map<String, String> settings = new HashMap<>();
        for (String setting : Arrays.copyOfRange(args, 5, args.length)) {
            String[] parts = setting.split("=", 2);
            settings.put(parts[0], parts[1]);
        }
        long records = Long.parseLong(args[4]);
        try (var client = Client.builder().address(args[0]).build()) {
            long warm = System.nanoTime() + TimeUnit.SECONDS.toNanos(Long.parseLong(settings.get("warm_up_seconds")));
            for (int pass = 0; System.nanoTime() < warm; pass++) {
                var warmUp = new LibraryTransformer(settings.get("output") + "-warm-up", records, false);
                warmUp.seconds.completeOnTimeout(0.0, warm - System.nanoTime(), TimeUnit.NANOSECONDS);
                warmUp.consume(client, args[1] + "-warm-up-" + pass, args[2], settings);
            }
            System.gc();
            var measured = new LibraryTransformer(settings.get("output"), records, true);
            System.out.println("figures {\"seconds\": " + measured.consume(client, args[1], args[2], settings) + "}");
            Thread.sleep(Long.MAX_VALUE);
        }
    }

    /** Returns the seconds from the first record to the last, once the acks are committed. */
    private double consume(Client client, String group, String topic, Map<String, String> settings) {
        var subscription = Subscription.group(group).topics(topic).ordering(Ordering.KEY).exactlyOnce(true).build();
        var builder = client.batchConsumer(subscription, this::handle)
                .concurrency(Integer.parseInt(settings.get("concurrency")))
                .batchSize(Integer.parseInt(settings.get("batch_size")));
        try (var consumer = builder.build()) {
            consumer.start().whenComplete((result, error) -> {
                if (error != null) seconds.completeExceptionally(error);
            });
            return seconds.join();
        }
    }

    private void handle(List<KafkaRecord> records) {
        if (started.get() == 0 && started.compareAndSet(0, System.nanoTime()) && announce) {
            System.out.println("first");
        }
        for (KafkaRecord record : records) record.emit(output, NewRecord.of(record.value()).key(record.key()));
        if (remaining.addAndGet(-records.size()) == 0) {
            double taken = (System.nanoTime() - started.get()) / 1e9;
            if (announce) System.out.println("last");
            seconds.complete(taken);
        }
    }
}
