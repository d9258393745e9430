package example.outrigger;

import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicBoolean;
import outrigger.v1.Consumer.Gather;

/** Runs a handler over a subscription, once. It comes from {@link Client#consumer} or {@link Client#batchConsumer}. */
public final class Consumer implements AutoCloseable {
    /** For {@link Builder#handlerTimeout}. */
    public static final Duration NO_TIMEOUT = ChronoUnit.FOREVER.getDuration();

    /**
     * How a consumer ended.
     *
     * @param committed whether the sidecar confirmed that its acks are stored, so their records will not come again
     * @param reason why not, or else empty
     */
    public record Result(boolean committed, String reason) {}

    private final Engine engine;
    private final AtomicBoolean started = new AtomicBoolean();
    private final CompletableFuture<Void> ended = new CompletableFuture<>();

    private Consumer(Engine engine) {
        this.engine = engine;
    }

    /**
     * Consumes until {@link #stop}, and then drains. An interrupt stops it too, and is still set when this returns. It
     * waits for a sidecar that is not up, and reconnects by itself.
     *
     * @throws FatalException after the drain, if a handler threw that or a hook failed
     * @throws io.grpc.StatusRuntimeException for a status that needs a change to the request or to the sidecar
     */
    public Result run() {
        claim();
        return runClaimed();
    }

    /**
     * Does what {@link #run} does on a new thread, which keeps the JVM alive. If it fails, the error is logged, and the
     * future has it too.
     */
    public CompletableFuture<Result> start() {
        claim();
        var result = new CompletableFuture<Result>();
        var thread = new Thread(() -> {
            try {
                result.complete(runClaimed());
            } catch (Throwable error) {
                Log.warn("the consumer has ended with an error", error);
                result.completeExceptionally(error);
            }
        }, "outrigger-consumer");
        thread.setDaemon(false);
        thread.start();
        return result;
    }

    /** Asks the consumer to drain and end. It does not wait, and any thread may call it. */
    public void stop() {
        engine.stop();
    }

    /** Stops the consumer and waits until it has ended. A handler or a hook must call {@link #stop} instead. */
    @Override
    public void close() {
        stop();
        if (started.get()) ended.join();
    }

    private void claim() {
        if (started.getAndSet(true)) throw new IllegalStateException("a consumer runs only once");
    }

    private Result runClaimed() {
        try {
            return engine.run();
        } finally {
            ended.complete(null);
        }
    }

    /** A consumer's options. */
    public static final class Builder {
        private final Client client;
        private final Subscription subscription;
        private final BatchHandler handler;
        private final Gather.Builder gather = Gather.newBuilder();
        private int batchSize;
        private int concurrency = 1;
        private Duration ackDeadline = Duration.ofMinutes(5);
        private Duration handlerTimeout = Duration.ofMinutes(10);
        private Duration shutdownTimeout = Duration.ofMinutes(1);
        private String clientName = "";
        private Executor executor;
        private AssignedHook onAssigned;
        private RevokedHook onRevoked;

        Builder(Client client, Subscription subscription, BatchHandler handler, int batchSize) {
            this.client = client;
            this.subscription = Objects.requireNonNull(subscription, "subscription");
            this.handler = Objects.requireNonNull(handler, "handler");
            this.batchSize = batchSize;
        }

        /** How many calls of the handler may run at once. Default: 1. */
        public Builder concurrency(int calls) {
            require(calls > 0, "concurrency must be positive", calls);
            concurrency = calls;
            return this;
        }

        /**
         * Where handlers run, such as on virtual threads. Default: daemon threads of the consumer's own. Records wait
         * while the executor rejects or delays a task. Shut it down only after the consumer has ended.
         */
        public Builder executor(Executor handlers) {
            executor = Objects.requireNonNull(handlers, "executor");
            return this;
        }

        /** The most records in one call of a batch handler. Default: 500. */
        public Builder batchSize(int records) {
            requireBatches("batchSize");
            require(records > 0, "batchSize must be positive", records);
            batchSize = records;
            return this;
        }

        /** How long a batch may wait to fill, up to an hour. Default: no wait. */
        public Builder batchWait(Duration wait) {
            requireBatches("batchWait");
            require(!wait.isNegative(), "batchWait must not be negative", wait);
            gather.setMaxWait(Time.toProto(wait));
            return this;
        }

        /** Whether a batch may have records of several partitions. Default: no. */
        public Builder acrossPartitions(boolean across) {
            requireBatches("acrossPartitions");
            gather.setAcrossPartitions(across);
            return this;
        }

        /** How long a frozen process keeps its records. Work is extended for as long as it runs. Default: 5 min. */
        public Builder ackDeadline(Duration deadline) {
            require(deadline.compareTo(Duration.ZERO) > 0, "ackDeadline must be positive", deadline);
            ackDeadline = deadline;
            return this;
        }

        /** A longer call is cancelled, and is a failed attempt. Default: 10 min. See {@link #NO_TIMEOUT}. */
        public Builder handlerTimeout(Duration timeout) {
            require(timeout.compareTo(Duration.ZERO) > 0, "handlerTimeout must be positive", timeout);
            handlerTimeout = timeout;
            return this;
        }

        /** How long handlers and hooks get once the consumer is stopping. Default: 60 s. */
        public Builder shutdownTimeout(Duration timeout) {
            require(!timeout.isNegative(), "shutdownTimeout must not be negative", timeout);
            shutdownTimeout = timeout;
            return this;
        }

        /** Shown in the sidecar's logs and status. */
        public Builder clientName(String name) {
            clientName = Objects.requireNonNull(name, "clientName");
            return this;
        }

        /** Hooks run one at a time on a thread of their own, in the order of the events. */
        public Builder onAssigned(AssignedHook hook) {
            onAssigned = Objects.requireNonNull(hook, "onAssigned");
            return this;
        }

        /** It is also called when the consumer stops, after the handlers have ended. */
        public Builder onRevoked(RevokedHook hook) {
            onRevoked = Objects.requireNonNull(hook, "onRevoked");
            return this;
        }

        public Consumer build() {
            var terms = new Terms(
                    subscription.toProto(),
                    concurrency,
                    batchSize,
                    batchSize > 0 ? gather.build() : null,
                    ackDeadline,
                    handlerTimeout,
                    shutdownTimeout,
                    clientName,
                    client.connection.maxMessageBytes);
            return new Consumer(new Engine(client, terms, handler, executor, onAssigned, onRevoked));
        }

        private void requireBatches(String option) {
            if (batchSize == 0) throw new IllegalStateException(option + " needs a batchConsumer");
        }

        private static void require(boolean holds, String rule, Object given) {
            if (!holds) throw new IllegalArgumentException(rule + ", not " + given);
        }
    }
}
