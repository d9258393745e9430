package example.outrigger.testing;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import example.outrigger.Client;
import example.outrigger.KafkaRecord;
import example.outrigger.KitSupport;
import example.outrigger.NewRecord;
import example.outrigger.PublishResult;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/** A real sidecar on its embedded broker, for one test. It ends when it is closed, or else with the JVM. */
public final class Sandbox implements AutoCloseable {
    private static final int START_SECONDS = 60;
    private static final int STOP_SECONDS = 10;
    private static final Duration DEFAULT_WAIT = Duration.ofSeconds(30);

    private final String binary;
    private final Process process;
    private final Path log;
    private final String address;
    private final Client client;

    private Sandbox(String binary, List<String> arguments) throws IOException {
        this.binary = binary;
        log = Files.createTempFile("outrigger-sandbox", ".log");
        log.toFile().deleteOnExit();
        // Its input stays an open pipe, and it exits when that closes.
        process = spawn(command(arguments).redirectError(log.toFile()));
        var deadline = new CompletableFuture<Void>().completeOnTimeout(null, START_SECONDS, TimeUnit.SECONDS);
        deadline.thenRun(process::destroyForcibly);
        String ready = process.inputReader(UTF_8).readLine();
        deadline.cancel(false);
        if (ready == null) throw new IllegalStateException("the sandbox did not start:\n" + log());
        address = new ObjectMapper().readTree(ready).required("address").asText();
        client = Client.builder().address(address).build();
    }

    public static Builder builder() {
        return new Builder();
    }

    /** For a program that makes its own client. */
    public String address() {
        return address;
    }

    /** A client of this sandbox, which is closed with it. */
    public Client client() {
        return client;
    }

    public List<PublishResult> publish(String topic, NewRecord... records) {
        return client.publish(topic, records);
    }

    public List<PublishResult> publish(String topic, List<NewRecord> records) {
        return client.publish(topic, records);
    }

    /** All records of a topic, such as a handler's output or the dead letters. Each partition's are in order. */
    public List<KafkaRecord> read(String topic) {
        return KitSupport.read(client, topic);
    }

    /** Like {@link #waitUntilDone(String, Duration)}, for up to 30 s. */
    public void waitUntilDone(String group) throws InterruptedException {
        waitUntilDone(group, DEFAULT_WAIT);
    }

    /**
     * Waits until the group has committed all that is in its topics.
     *
     * @throws IllegalStateException at the timeout, with what is left and why
     */
    public void waitUntilDone(String group, Duration timeout) throws InterruptedException {
        var arguments = List.of("wait", "--address", address, "--group", group, "--timeout", timeout.toMillis() + "ms");
        Process waiting = spawn(command(arguments).redirectErrorStream(true));
        try {
            String printed = new String(waiting.getInputStream().readAllBytes(), UTF_8);
            if (waiting.waitFor() != 0) throw new IllegalStateException(printed.strip());
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        } finally {
            waiting.destroy();
        }
    }

    /** What the sidecar has logged so far. */
    public String log() {
        try {
            return new String(Files.readAllBytes(log), UTF_8);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** Close the consumers first. */
    @Override
    public void close() {
        client.close();
        process.destroy();
        process.onExit().completeOnTimeout(process, STOP_SECONDS, TimeUnit.SECONDS).join().destroyForcibly();
    }

    private ProcessBuilder command(List<String> arguments) {
        var command = new ArrayList<>(List.of(binary));
        command.addAll(arguments);
        return new ProcessBuilder(command);
    }

    private Process spawn(ProcessBuilder command) {
        try {
            return command.start();
        } catch (IOException error) {
            String advice = "build it with `cargo install --locked --path .` in a checkout of Outrigger, "
                    + "and put it on PATH or name it in OUTRIGGER_BINARY";
            throw new UncheckedIOException("cannot run " + binary + ": " + advice, error);
        }
    }

    /** What the sandbox starts with. */
    public static final class Builder {
        private final List<String> arguments = new ArrayList<>(List.of("sandbox"));
        private String binary = System.getenv("OUTRIGGER_BINARY");

        private Builder() {}

        /** Creates a topic. */
        public Builder topic(String name) {
            arguments.addAll(List.of("--topic", name));
            return this;
        }

        public Builder topic(String name, int partitions) {
            return topic(name + ":" + partitions);
        }

        /** Takes the named subscriptions of a configuration file, and creates their topics and dead-letter topics. */
        public Builder config(Path file) {
            arguments.addAll(List.of("--config", file.toString()));
            return this;
        }

        /** Default: $OUTRIGGER_BINARY, or else {@code outrigger} on the PATH. */
        public Builder binary(Path file) {
            binary = file.toString();
            return this;
        }

        /** Returns once the sidecar is ready. */
        public Sandbox start() {
            try {
                return new Sandbox(binary == null || binary.isEmpty() ? "outrigger" : binary, arguments);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }
    }
}
