package example.outrigger;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.grpc.Server;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import io.grpc.stub.StreamObserver;
import io.opentelemetry.api.OpenTelemetry;
import io.opentelemetry.api.trace.TracerProvider;
import io.opentelemetry.context.propagation.ContextPropagators;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import outrigger.v1.Consumer.ConsumeRequest;
import outrigger.v1.Consumer.ConsumeResponse;
import outrigger.v1.Consumer.Outcome;
import outrigger.v1.Consumer.Settlement;
import outrigger.v1.ConsumerServiceGrpc;

/** A consumer on awkward executors, against a stand-in for the sidecar that sends one record. */
@Timeout(120)
class ExecutorTest {
    private final BlockingQueue<Settlement> settlements = new LinkedBlockingQueue<>();
    private final List<String> handledOn = new CopyOnWriteArrayList<>();
    private final CompletableFuture<Void> closed = new CompletableFuture<>();
    private Server server;
    private Client client;

    private final class Sidecar extends ConsumerServiceGrpc.ConsumerServiceImplBase {
        @Override
        public StreamObserver<ConsumeRequest> consume(StreamObserver<ConsumeResponse> responses) {
            return new StreamObserver<>() {
                @Override
                public void onNext(ConsumeRequest request) {
                    settlements.addAll(request.getSettle().getSettlementsList());
                    if (!request.hasSubscribe()) return;
                    responses.onNext(ConsumeResponse.newBuilder()
                            .addEvents(Wire.subscribed(request.getSubscribe().getSubscription()))
                            .addBatches(Wire.batch(0, 1, 1))
                            .build());
                }

                @Override
                public void onError(Throwable error) {}

                @Override
                public void onCompleted() {
                    closed.complete(null);
                    responses.onCompleted();
                }
            };
        }
    }

    @BeforeEach
    void start() throws IOException {
        server = NettyServerBuilder.forAddress(new InetSocketAddress("127.0.0.1", 0)).addService(new Sidecar()).build();
        client = Client.builder().address("127.0.0.1:" + server.start().getPort()).build();
    }

    @AfterEach
    void stop() {
        client.close();
        server.shutdownNow();
    }

    @Test
    void rejectedTaskIsOfferedAgainAndNeverRunsOnTheIoThread() throws InterruptedException {
        var offers = new AtomicInteger();
        try (Consumer consumer = consumer(task -> {
            if (offers.incrementAndGet() < 4) throw new RejectedExecutionException();
            task.run();
        })) {
            consumer.start();

            assertEquals(Outcome.OUTCOME_ACK, settlements.take().getOutcome());
        }
        assertTrue(handledOn.get(0).startsWith("outrigger-dispatch"), handledOn.toString());
    }

    @Test
    void executorThatCannotMakeAThreadIsAskedAgain() throws InterruptedException {
        var offers = new AtomicInteger();
        try (Consumer consumer = consumer(task -> {
            if (offers.incrementAndGet() == 1) throw new OutOfMemoryError("unable to create native thread");
            task.run();
        })) {
            consumer.start();

            assertEquals(Outcome.OUTCOME_ACK, settlements.take().getOutcome());
        }
    }

    @Test
    void errorOutsideTheHandlerEndsTheConsumerAndItsStream() {
        var error = new NoSuchMethodError();
        var broken = new OpenTelemetry() {
            @Override
            public TracerProvider getTracerProvider() {
                throw error;
            }

            @Override
            public ContextPropagators getPropagators() {
                return ContextPropagators.noop();
            }
        };
        client.close();
        client = Client.builder().address("127.0.0.1:" + server.getPort()).openTelemetry(broken).build();

        assertEquals(error, assertThrows(FatalException.class, consumer(Runnable::run)::run).getCause());

        assertTrue(closed.isDone() && settlements.isEmpty());
    }

    @Test
    void recordOfADelayedTaskIsReleasedWhenTheConsumerStops() throws InterruptedException {
        var delayed = new CompletableFuture<Runnable>();
        Consumer consumer = consumer(delayed::complete);
        var result = consumer.start();
        Runnable task = delayed.join();

        consumer.close();
        task.run();

        assertTrue(result.join().committed());
        assertEquals(Outcome.OUTCOME_RELEASE, settlements.take().getOutcome());
        assertEquals(List.of(), handledOn);
    }

    @Test
    void executorThatIsShutDownEndsTheConsumer() throws InterruptedException {
        var executor = Executors.newSingleThreadExecutor();
        executor.shutdown();

        assertThrows(FatalException.class, consumer(executor)::run);

        assertEquals(Outcome.OUTCOME_RELEASE, settlements.take().getOutcome());
    }

    @Test
    void interruptStopsTheConsumerAndStaysSet() {
        Thread runner = Thread.currentThread();
        assertFalse(runner.isInterrupted());

        Consumer.Result result = consumer(task -> runner.interrupt()).run();

        assertTrue(Thread.interrupted() && result.committed());
    }

    private Consumer consumer(Executor executor) {
        var subscription = Subscription.group("g").topics("t").build();
        Handler handler = record -> handledOn.add(Thread.currentThread().getName());
        return client.consumer(subscription, handler).executor(executor).build();
    }
}
