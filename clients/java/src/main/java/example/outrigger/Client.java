package example.outrigger;

import io.grpc.ChannelCredentials;
import io.grpc.InsecureChannelCredentials;
import io.opentelemetry.api.OpenTelemetry;
import java.nio.file.Path;
import java.util.List;
import java.util.Objects;

/** A connection to the sidecar, which need not be up yet. Threads and consumers may share it. */
public final class Client implements AutoCloseable {
    static final int DEFAULT_BATCH_SIZE = 500;

    final Connection connection;
    final Tracing tracing;
    final Health health = new Health();

    private Client(Connection connection, Tracing tracing) {
        this.connection = connection;
        this.tracing = tracing;
    }

    /** A client with the defaults of {@link Builder}. */
    public static Client create() {
        return builder().build();
    }

    public static Builder builder() {
        return new Builder();
    }

    /** Begins a consumer that calls {@code handler} for each record, in order within a lane. */
    public Consumer.Builder consumer(Subscription subscription, Handler handler) {
        Objects.requireNonNull(handler, "handler");
        return new Consumer.Builder(this, subscription, records -> handler.handle(records.get(0)), 0);
    }

    /** Begins a consumer that calls {@code handler} with many records at once. */
    public Consumer.Builder batchConsumer(Subscription subscription, BatchHandler handler) {
        return new Consumer.Builder(this, subscription, handler, DEFAULT_BATCH_SIZE);
    }

    /** Like {@link #publish(String, List, PublishOptions)}, with the default options. */
    public List<PublishResult> publish(String topic, NewRecord... records) {
        return publish(topic, List.of(records));
    }

    /** Like {@link #publish(String, List, PublishOptions)}, with the default options. */
    public List<PublishResult> publish(String topic, List<NewRecord> records) {
        return publish(topic, records, PublishOptions.defaults());
    }

    /**
     * Writes the records, and returns where each is. It waits for a sidecar that is not up, and never repeats a call.
     *
     * @throws PublishException if any record was not confirmed
     * @throws io.grpc.StatusRuntimeException if the call failed as a whole. An interrupt cancels it, and stays set.
     */
    public List<PublishResult> publish(String topic, List<NewRecord> records, PublishOptions options) {
        return tracing.send(topic, records, traced -> Publishing.publish(connection, topic, traced, options));
    }

    /** False while a handler that was cancelled over a second ago has not ended. The sidecar plays no part in it. */
    public boolean healthy() {
        return health.isGood();
    }

    /** Answers each HTTP GET at an address such as {@code ":8081"}, until closed: 200 if healthy, and otherwise 503. */
    public void serveHealth(String address) {
        health.serve(address);
    }

    /** Closes the connection, once no handler that outlasted its consumer needs it. Close the consumers first. */
    @Override
    public void close() {
        health.close();
        connection.close();
    }

    /** Where the sidecar is, and how to call it. */
    public static final class Builder {
        private String address = environment("OUTRIGGER_ADDRESS");
        private String token;
        private Path tokenFile;
        private ChannelCredentials credentials = InsecureChannelCredentials.create();
        private int maxMessageBytes = Connection.DEFAULT_MESSAGE_BYTES;
        private Tracing tracing;

        private Builder() {}

        /** {@code host:port}, or on Linux {@code unix:PATH}. Default: $OUTRIGGER_ADDRESS, or else 127.0.0.1:9470. */
        public Builder address(String sidecar) {
            address = Objects.requireNonNull(sidecar, "address");
            return this;
        }

        /** The sidecar's token. Default: $OUTRIGGER_AUTH_TOKEN. */
        public Builder token(String secret) {
            token = secret;
            return this;
        }

        /** A file whose first line is the token, read for each call. Default: $OUTRIGGER_AUTH_TOKEN_FILE. */
        public Builder tokenFile(Path file) {
            tokenFile = file;
            return this;
        }

        /** Turns on TLS, with what {@link io.grpc.TlsChannelCredentials} gives. */
        public Builder tls(ChannelCredentials tls) {
            credentials = Objects.requireNonNull(tls, "tls");
            return this;
        }

        /** The largest response to take. Raise it for records over the default, 4 MiB. */
        public Builder maxMessageBytes(int bytes) {
            if (bytes <= 0) throw new IllegalArgumentException("maxMessageBytes must be positive, not " + bytes);
            maxMessageBytes = bytes;
            return this;
        }

        /** Where spans go. Default: the global instance, if OpenTelemetry's API is on the class path. */
        public Builder openTelemetry(OpenTelemetry openTelemetry) {
            tracing = OpenTelemetryTracing.of(Objects.requireNonNull(openTelemetry, "openTelemetry"));
            return this;
        }

        public Client build() {
            if (token != null && tokenFile != null) {
                throw new IllegalStateException("give token or tokenFile, not both");
            }
            String secret = token;
            Path file = tokenFile;
            if (secret == null && file == null) {
                secret = environment("OUTRIGGER_AUTH_TOKEN");
                String named = environment("OUTRIGGER_AUTH_TOKEN_FILE");
                file = named == null ? null : Path.of(named);
            }
            String target = address == null ? "127.0.0.1:9470" : address;
            var connection = new Connection(target, credentials, secret, file, maxMessageBytes);
            return new Client(connection, tracing == null ? Tracing.global() : tracing);
        }

        private static String environment(String name) {
            String value = System.getenv(name);
            return value == null || value.isEmpty() ? null : value;
        }
    }
}
