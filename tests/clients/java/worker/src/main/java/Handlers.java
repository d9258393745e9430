import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.databind.JsonNode;
import example.outrigger.Client;
import example.outrigger.Encoding;
import example.outrigger.FatalException;
import example.outrigger.Handler;
import example.outrigger.KafkaRecord;
import example.outrigger.NewRecord;
import example.outrigger.NotNowException;
import example.outrigger.Output;
import example.outrigger.PublishException;
import example.outrigger.PublishOptions;
import example.outrigger.RejectException;
import example.outrigger.RetryException;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;

/** The worker's handlers, which do what each record's value says. */
final class Handlers {
    record Order(@JsonProperty(required = true) long id, @JsonProperty(required = true) String name, String note) {}

    private static final class Unprintable extends Error {
        private static final long serialVersionUID = 1;

        @Override
        public String getMessage() {
            throw new IllegalStateException("this error has no words");
        }
    }

    private final Client client;

    Handlers(Client client) {
        this.client = client;
    }

    static void awaitGate(JsonNode order) throws InterruptedException {
        while (order.has("gate") && !exists(order.get("gate"))) Thread.sleep(10);
    }

    void single(KafkaRecord record) throws Exception {
        JsonNode order = record.json();
        report("start", record);
        try {
            emitCopies(record, order);
            if (order.has("sleep_ms")) Thread.sleep(order.get("sleep_ms").asLong());
            awaitGate(order);
            publish(record, order);
            conclude(record, order);
        } catch (InterruptedException interrupt) {
            if (!record.cancelled()) throw interrupt;
            report("cancelled", record);
            if (action(order).equals("linger")) awaitGate(order);
        } finally {
            report("end", record);
        }
    }

    void batch(List<KafkaRecord> records) throws Exception {
        System.out.println("batch " + records.size());
        for (KafkaRecord record : records) single(record);
    }

    void bulk(List<KafkaRecord> records) throws Exception {
        System.out.println("batch " + records.size());
        List<JsonNode> orders = records.stream().map(KafkaRecord::json).toList();
        try {
            for (JsonNode order : orders) awaitGate(order);
        } catch (InterruptedException interrupt) {
            report("cancelled", records.get(0));
            return;
        }
        for (KafkaRecord record : records) emitCopies(record, record.json());
        for (JsonNode order : orders) refuse(order);
        for (KafkaRecord record : records) {
            String action = action(record.json());
            if (action.equals("fail_once") && record.failedAttempts() == 0) {
                record.fail(new IOException("failed once"));
            } else if (action.equals("fail_reject")) {
                record.fail(new RejectException("never " + record.offset()));
            } else {
                report("done", record);
            }
        }
    }

    void typed(KafkaRecord record) {
        Order order = record.json(Order.class);
        String read = order == null ? "none" : order.id() + " " + order.name();
        System.out.println("order " + record.offset() + " " + read);
    }

    private static void emitCopies(KafkaRecord record, JsonNode order) {
        for (int index = 0; order.has("emit") && index < order.path("copies").asInt(1); index++) {
            String value = record.partition() + " " + record.offset() + " " + index;
            var copy = NewRecord.of(value + " ".repeat(order.path("pad").asInt())).key(record.key());
            record.emit(order.get("emit").asText(), copy);
        }
    }

    private static List<Output> emitForms(KafkaRecord record) {
        String topic = record.json().get("topic").asText();
        var encoded = PublishOptions.defaults().valueEncoding(Encoding.latest());
        record.emit(topic, List.of(NewRecord.json(Map.of("n", 7)).partition(0)), encoded);
        var full = NewRecord.json(record.json().get("numbers")).key(record.key()).headers(record.headers());
        record.emit(topic, full.partition(1).timestampMs(record.timestampMs() - 1000));
        return List.of(Output.of(topic, NewRecord.tombstone().key(record.key()).partition(1)));
    }

    private void publish(KafkaRecord record, JsonNode order) throws Exception {
        String topic = order.path("topic").asText();
        switch (action(order)) {
            case "echo" -> client.publish(topic, NewRecord.json(order.get("numbers")));
            case "encode" -> client.publish(
                    topic,
                    List.of(NewRecord.json(Map.of("n", 7))),
                    PublishOptions.defaults().valueEncoding(Encoding.latest()));
            case "forms" -> Handler.returning(Handlers::emitForms).handle(record);
            case "publish" -> publishCopies(record, topic);
            default -> { }
        }
    }

    private void publishCopies(KafkaRecord record, String topic) {
        var copy = NewRecord.of(record.value()).key(record.key()).headers(record.headers());
        try {
            client.publish(topic, copy, NewRecord.of("lost").partition(99), NewRecord.tombstone());
        } catch (PublishException error) {
            System.out.println(error.results().stream()
                    .map(result -> result.confirmed() ? String.valueOf(result.offset()) : result.errorCode())
                    .collect(Collectors.joining(" ", "published ", "")));
        }
    }

    private static void conclude(KafkaRecord record, JsonNode order) throws Exception {
        record.redrivenFrom().ifPresent(origin -> System.out.println("redriven %d from %s %d %d"
                .formatted(record.offset(), origin.topic(), origin.partition(), origin.offset())));
        refuse(order);
        if (record.failedAttempts() == 0) failFirstAttempt(order);
        if (action(order).equals("not_now") && record.redeliveries() == 0) {
            var delay = Duration.ofMillis(order.get("delay_ms").asLong());
            boolean whole = order.get("whole").asBoolean();
            throw whole ? NotNowException.forSubscription("busy", delay) : new NotNowException("busy", delay);
        }
        report("done", record);
    }

    private static void refuse(JsonNode order) throws IOException {
        switch (action(order)) {
            case "poison" -> throw new IOException("poisoned");
            case "reject" -> throw new RejectException("never");
            case "fatal" -> throw new FatalException("the disk is gone");
            case "need" -> {
                if (!exists(order.get("file"))) throw new IOException("request " + UUID.randomUUID() + " found nobody");
            }
            default -> { }
        }
    }

    private static void failFirstAttempt(JsonNode order) {
        switch (action(order)) {
            case "throw" -> throw new IllegalArgumentException("thrown " + "é".repeat(2000));
            case "later" -> throw new RetryException("not yet", Duration.ofMillis(250));
            case "odd_delay" -> throw new RetryException("\ud800", Duration.ofSeconds(-1));
            case "odd_error" -> throw new Unprintable();
            case "unfinished" -> {
                // The interrupt that this leaves behind must not reach the next call.
                Thread.currentThread().interrupt();
                CompletableFuture.failedFuture(new StackOverflowError()).join();
            }
            default -> { }
        }
    }

    private static String action(JsonNode order) {
        return order.get("do").asText();
    }

    private static boolean exists(JsonNode path) {
        return Files.exists(Path.of(path.asText()));
    }

    private static void report(String what, KafkaRecord record) {
        System.out.println(what + " " + record.partition() + " " + record.offset());
    }
}
