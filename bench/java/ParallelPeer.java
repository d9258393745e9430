import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelConsumerOptions.CommitMode;
import io.confluent.parallelconsumer.ParallelConsumerOptions.ProcessingOrder;
import io.confluent.parallelconsumer.ParallelEoSStreamProcessor;
import io.confluent.parallelconsumer.internal.AbstractParallelEoSStreamProcessor;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.IntegerDeserializer;

/** The peer that uses Confluent's Parallel Consumer in key order. An instance is one pass over the topic. */
public final class ParallelPeer {
    /** Counted in time, since a whole pass can take from a fraction of a second to a quarter of a minute. */
    private static final Duration WARM_UP = Duration.ofSeconds(3);

    private final boolean announce;
    private final AtomicIntegerArray expected;
    private final CountDownLatch remaining;
    private final AtomicLong started = new AtomicLong();
    private final LongAdder workNanos = new LongAdder();
    private final ParallelEoSStreamProcessor<Integer, ByteBuffer> processor;

    public static void main(String[] args) throws InterruptedException {
        // This class logs a stack trace on many a clean close. Its real failures are printed below.
        System.setProperty("org.slf4j.simpleLogger.log." + AbstractParallelEoSStreamProcessor.class.getName(), "off");
        Job job = Job.parse(args);
        long warm = System.nanoTime() + WARM_UP.toNanos();
        for (int pass = 0; System.nanoTime() < warm; pass++) {
            var warmUp = new ParallelPeer(job.warmUp(pass), false);
            warmUp.remaining.await(warm - System.nanoTime(), TimeUnit.NANOSECONDS);
            warmUp.processor.closeDontDrainFirst();
        }
        System.gc();

        var peer = new ParallelPeer(job, true);
        while (!peer.remaining.await(1, TimeUnit.SECONDS)) {
            if (peer.processor.isClosedOrFailed()) {
                peer.processor.getFailureCause().printStackTrace();
                System.exit(1);
            }
        }
        double seconds = (System.nanoTime() - peer.started.get()) / 1e9;
        System.out.println("last");
        peer.processor.closeDrainFirst();
        Job.report("{\"seconds\": " + seconds + ", \"work_seconds\": " + peer.workNanos.sum() / 1e9 + "}");
    }

    private ParallelPeer(Job job, boolean announce) {
        this.announce = announce;
        expected = new AtomicIntegerArray(job.lanes());
        remaining = new CountDownLatch(Math.toIntExact(job.records()));

        var config = job.consumerConfig(
                Map.of("enable.auto.commit", "false", "key.deserializer", IntegerDeserializer.class.getName()));
        var options = ParallelConsumerOptions.<Integer, ByteBuffer>builder()
                .ordering(ProcessingOrder.KEY)
                .commitMode(CommitMode.PERIODIC_CONSUMER_ASYNCHRONOUS)
                .maxConcurrency(Integer.parseInt((String) config.remove("maxConcurrency")))
                .messageBufferSize(Integer.parseInt((String) config.remove("messageBufferSize")))
                .batchSize(Integer.parseInt((String) config.remove("batchSize")))
                .consumer(new KafkaConsumer<>(config))
                .build();
        processor = new ParallelEoSStreamProcessor<>(options);
        processor.subscribe(List.of(job.topic()));
        processor.poll(batch -> batch.forEach(record -> handle(record.value())));
    }

    /** `bench/payload.rs` has the layout of the value. */
    private void handle(ByteBuffer value) {
        if (started.get() == 0 && started.compareAndSet(0, System.nanoTime()) && announce) {
            System.out.println("first");
        }
        int lane = value.getInt(value.position());
        int sequence = value.getInt(value.position() + 4);
        long work = value.getInt(value.position() + 16) * 1000L;
        int due = expected.get(lane);
        if (sequence != due) {
            // An exception would only be retried.
            System.err.printf("lane %d gave its record %d when %d was due%n", lane, sequence, due);
            Runtime.getRuntime().halt(1);
        }
        if (work > 0) {
            // Thread.sleep would round to milliseconds.
            long begun = System.nanoTime();
            for (long left = work; left > 0; left = begun + work - System.nanoTime()) {
                LockSupport.parkNanos(left);
            }
            workNanos.add(System.nanoTime() - begun);
        }
        expected.incrementAndGet(lane);
        remaining.countDown();
    }
}
