package example.billing;

import example.outrigger.Client;
import example.outrigger.Consumer;
import example.outrigger.KafkaRecord;
import example.outrigger.Ordering;
import example.outrigger.Origin;
import example.outrigger.Subscription;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.springframework.context.SmartLifecycle;
import org.springframework.stereotype.Component;

/** Starts once all beans are ready, and drains before any is destroyed, so a handler can rely on them. */
@Component
class OrderListener implements SmartLifecycle {
    record Order(long id, String customer) {}

    private record Row(long id, long offset) {}

    private final Map<String, Row> latest = new ConcurrentHashMap<>();
    private final Client client;
    private volatile Consumer consumer;

    OrderListener(Client client) {
        this.client = client;
    }

    @Override
    public void start() {
        var orders = Subscription.group("billing").topics("orders").ordering(Ordering.KEY).build();
        consumer = client.consumer(orders, this::handle).concurrency(32).build();
        // A consumer that has failed does not come back, so the service must not live on without it.
        consumer.start().whenComplete((result, error) -> {
            if (error != null) System.exit(1);
        });
    }

    @Override
    public void stop() {
        consumer.close();
        consumer = null;
    }

    @Override
    public boolean isRunning() {
        return consumer != null;
    }

    private void handle(KafkaRecord record) {
        Order order = record.json(Order.class);
        var row = new Row(order.id(), record.redrivenFrom().map(Origin::offset).orElse(record.offset()));
        // The offset guards the write, so a repeat cannot replace a newer order.
        Row kept = latest.merge(order.customer(), row, (old, next) -> old.offset() < next.offset() ? next : old);
        String what = kept == row ? "stored" : "passed over";
        System.out.println(what + " order " + order.id() + " of " + order.customer());
    }
}
