import com.fasterxml.jackson.annotation.JsonProperty;
import example.outrigger.Client;
import example.outrigger.Handler;
import example.outrigger.KafkaRecord;
import example.outrigger.Ordering;
import example.outrigger.Origin;
import example.outrigger.RejectException;
import example.outrigger.Subscription;
import java.util.HashMap;
import java.util.Map;

/** Stores each customer's latest order of the demo, 32 customers at once and in order for each. */
public final class Orders implements Handler {
    record Order(long id, @JsonProperty(required = true) String customer, @JsonProperty("total_cents") long cents) {}

    private record Row(long id, long offset) {}

    private final Map<String, Row> latest = new HashMap<>();

    public static void main(String[] args) {
        try (var client = Client.create()) {
            String health = System.getenv("HEALTH_ADDRESS");
            if (health != null) client.serveHealth(health); // For a liveness probe.
            var orders = Subscription.group("billing").topics("orders").ordering(Ordering.KEY).build();
            var consumer = client.consumer(orders, new Orders()).concurrency(32).build();
            var result = consumer.start();
            Runtime.getRuntime().addShutdownHook(new Thread(() -> {
                if (result.isCompletedExceptionally()) return;
                consumer.stop();
                var ended = result.join();
                // Java's own logging has shut down by now, so the library's warning would not be seen.
                if (!ended.committed()) System.err.println(ended.reason());
                System.out.println("committed: " + ended.committed());
                Runtime.getRuntime().halt(0); // After a signal, the JVM would report a failure.
            }));
            result.join();
        }
    }

    @Override
    public void handle(KafkaRecord record) {
        Order order = record.json(Order.class);
        if (order.cents() < 0) throw new RejectException("the total is negative");
        long offset = record.redrivenFrom().map(Origin::offset).orElse(record.offset());
        String what = store(order, offset) ? "stored" : "passed over";
        System.out.println(what + " order " + order.id() + " of " + order.customer());
    }

    synchronized long latestOrderOf(String customer) {
        return latest.get(customer).id();
    }

    /** The offset guards the write, so a repeat or a late write of abandoned work cannot replace a newer order. */
    private synchronized boolean store(Order order, long offset) {
        Row stored = latest.get(order.customer());
        if (stored != null && stored.offset() >= offset) return false;
        latest.put(order.customer(), new Row(order.id(), offset));
        return true;
    }
}
