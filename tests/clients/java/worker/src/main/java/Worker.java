import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import example.outrigger.Client;
import example.outrigger.Consumer;
import example.outrigger.Filter;
import example.outrigger.Format;
import example.outrigger.Ordering;
import example.outrigger.Partition;
import example.outrigger.Schema;
import example.outrigger.Subscription;
import io.grpc.TlsChannelCredentials;
import java.io.File;
import java.io.IOException;
import java.lang.reflect.Proxy;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Optional;

/** The Java library's worker. `worker.rs` describes its settings, what records ask of it, and what it prints. */
public final class Worker {
    private final JsonNode settings;

    private Worker(JsonNode settings) {
        this.settings = settings;
    }

    public static void main(String[] args) throws Exception {
        new Worker(new ObjectMapper().readTree(args[0])).run();
    }

    private void run() throws Exception {
        Optional<Spans> spans = setting("trace").map(on -> new Spans());
        try (Client client = connect()) {
            text("health").ifPresent(client::serveHealth);
            Consumer consumer = consumer(client);
            onSigterm(consumer::stop);
            boolean committed = consumer.run().committed();
            spans.ifPresent(Spans::print);
            System.out.println("committed " + committed);
        }
        if (settings.has("stay")) Thread.sleep(Long.MAX_VALUE);
    }

    private Client connect() throws IOException {
        var client = Client.builder();
        if (settings.has("ca")) {
            client.tls(TlsChannelCredentials.newBuilder().trustManager(new File(settings.get("ca").asText())).build());
        }
        text("token_file").map(Path::of).ifPresent(client::tokenFile);
        number("max_message_bytes").ifPresent(client::maxMessageBytes);
        return client.build();
    }

    private Consumer consumer(Client client) {
        var handlers = new Handlers(client);
        Subscription subscription = text("name").map(Subscription::named).orElseGet(this::subscription);
        Consumer.Builder consumer = settings.has("batch_size")
                ? client.batchConsumer(subscription, settings.has("bulk") ? handlers::bulk : handlers::batch)
                : client.consumer(subscription, settings.has("typed") ? handlers::typed : handlers::single);
        number("concurrency").ifPresent(consumer::concurrency);
        number("batch_size").ifPresent(consumer::batchSize);
        time("batch_wait_ms").ifPresent(consumer::batchWait);
        setting("across_partitions").map(JsonNode::asBoolean).ifPresent(consumer::acrossPartitions);
        time("ack_deadline_ms").ifPresent(consumer::ackDeadline);
        time("handler_timeout_ms").ifPresent(consumer::handlerTimeout);
        time("shutdown_timeout_ms").ifPresent(consumer::shutdownTimeout);
        setting("hooks").ifPresent(hooks -> addHooks(consumer, hooks));
        return consumer.build();
    }

    private Subscription subscription() {
        var terms = Subscription.group(settings.get("group").asText()).topics(texts(settings.path("topics")));
        choice("ordering", Ordering.class).ifPresent(terms::ordering);
        choice("key_format", Format.class).ifPresent(terms::keyFormat);
        choice("value_format", Format.class).ifPresent(terms::valueFormat);
        choice("rate_scope", Subscription.RateScope.class).ifPresent(terms::rateScope);
        setting("exactly_once").map(JsonNode::asBoolean).ifPresent(terms::exactlyOnce);
        number("max_per_key").ifPresent(terms::maxPerKey);
        number("max_attempts").ifPresent(terms::maxAttempts);
        text("dead_letter_topic").ifPresent(terms::deadLetterTopic);
        time("drain_timeout_ms").ifPresent(terms::drainTimeout);
        time("initial_backoff_ms").ifPresent(terms::initialBackoff);
        setting("max_rate").map(JsonNode::asDouble).ifPresent(terms::maxRate);
        setting("max_rate_per_key").map(JsonNode::asDouble).ifPresent(terms::maxRatePerKey);
        setting("value_schema").map(Worker::schema).ifPresent(terms::valueSchema);
        setting("retry_delays_ms")
                .map(delays -> delays.valueStream().map(Worker::millis).toArray(Duration[]::new))
                .ifPresent(terms::retryDelays);
        for (JsonNode filter : settings.path("filters")) terms.filter(filter(filter));
        return terms.build();
    }

    private static Schema schema(JsonNode given) {
        var file = given.get("files").properties().iterator().next();
        return Schema.of(file.getKey(), file.getValue().asText()).message(given.path("message").asText());
    }

    private static Filter filter(JsonNode given) {
        Filter filter = given.has("key") ? Filter.key() : Filter.header(given.get("header").asText());
        filter = filter.equalTo(texts(given.path("equals"))).startsWith(texts(given.path("prefix")));
        if (given.has("present")) filter = filter.present();
        return given.has("exclude") ? filter.exclude() : filter;
    }

    private static void addHooks(Consumer.Builder consumer, JsonNode hooks) {
        consumer.onAssigned(partitions -> {
            Thread.sleep(hooks.path("assign_ms").asLong());
            if (hooks.has("throws")) throw new IOException("no cache today");
            report("assigned", partitions);
        });
        consumer.onRevoked((partitions, lost) -> {
            report(lost ? "lost" : "flushing", partitions);
            if (lost) return;
            Handlers.awaitGate(hooks);
            report("flushed", partitions);
        });
    }

    private static void report(String what, List<Partition> partitions) {
        for (Partition each : partitions) System.out.println(what + " " + each.partition() + " 0");
    }

    /**
     * A shutdown hook would not do, since the cases read the log of the drain, and some need the process to stay.
     * Naming sun.misc.Signal in the source draws a warning that cannot be turned off.
     */
    private static void onSigterm(Runnable action) throws ReflectiveOperationException {
        Class<?> signal = Class.forName("sun.misc.Signal");
        Class<?> handler = Class.forName("sun.misc.SignalHandler");
        Class<?>[] interfaces = {handler};
        Object proxy = Proxy.newProxyInstance(handler.getClassLoader(), interfaces, (self, method, args) -> {
            action.run();
            return null;
        });
        Object term = signal.getConstructor(String.class).newInstance("TERM");
        signal.getMethod("handle", signal, handler).invoke(null, term, proxy);
    }

    private Optional<JsonNode> setting(String name) {
        return Optional.ofNullable(settings.get(name));
    }

    private Optional<String> text(String name) {
        return setting(name).map(JsonNode::asText);
    }

    private Optional<Integer> number(String name) {
        return setting(name).map(JsonNode::asInt);
    }

    private Optional<Duration> time(String name) {
        return setting(name).map(Worker::millis);
    }

    private <E extends Enum<E>> Optional<E> choice(String name, Class<E> type) {
        return text(name).map(text -> Enum.valueOf(type, text.toUpperCase(Locale.ROOT)));
    }

    private static Duration millis(JsonNode number) {
        return Duration.ofMillis(number.asLong());
    }

    private static String[] texts(JsonNode list) {
        return list.valueStream().map(JsonNode::asText).toArray(String[]::new);
    }
}
