import static org.junit.jupiter.api.Assertions.assertEquals;

import example.outrigger.NewRecord;
import example.outrigger.Subscription;
import example.outrigger.testing.Outcome;
import example.outrigger.testing.Outcome.Kind;
import example.outrigger.testing.Sandbox;
import example.outrigger.testing.TestRecord;
import example.outrigger.testing.TestRun;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class OrdersTest {
    private final Orders orders = new Orders();
    private final Orders.Order good = new Orders.Order(1, "ada", 1250);
    private final Orders.Order negative = new Orders.Order(2, "bob", -1);

    @Test
    void negativeTotalIsRejected() {
        var outcomes = TestRun.of(orders).run(TestRecord.json(good), TestRecord.json(negative));

        assertEquals(List.of(Kind.ACK, Kind.REJECT), outcomes.stream().map(Outcome::kind).toList());
        assertEquals("the total is negative", outcomes.get(1).reason());
    }

    @Test
    @Tag("sandbox")
    void badOrderBecomesADeadLetter(@TempDir Path folder) throws Exception {
        Path config = Files.writeString(folder.resolve("outrigger.toml"), """
                [subscriptions.billing]
                group = "billing"
                topics = ["orders"]
                dead-letter-topic = "orders.dead"
                """);
        try (var sandbox = Sandbox.builder().config(config).start();
                var consumer = sandbox.client().consumer(Subscription.named("billing"), orders).build()) {
            sandbox.publish("orders", NewRecord.json(negative).key("bob"), NewRecord.json(good).key("ada"));

            consumer.start();

            sandbox.waitUntilDone("billing");
            assertEquals(1, orders.latestOrderOf("ada"));
            var letters = sandbox.read("orders.dead");
            assertEquals(List.of(negative), letters.stream().map(letter -> letter.json(Orders.Order.class)).toList());
        }
    }
}
