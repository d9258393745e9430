import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelConsumerOptions.CommitMode;
import io.confluent.parallelconsumer.ParallelConsumerOptions.ProcessingOrder;
import io.confluent.parallelconsumer.ParallelEoSStreamProcessor;
import io.confluent.parallelconsumer.RecordContext;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.IntegerDeserializer;
import org.apache.kafka.common.serialization.IntegerSerializer;

/**
 * The peer that uses Confluent's Parallel Consumer to write each record to another topic, in key order and in
 * transactions. An instance is one pass over the topic. The benchmark checks its outputs.
 *
 * <p>A setting that begins with {@code producer.} goes to its producer.
 */
public final class TransactionalPeer {
    private final boolean announce;
    private final String output;
    private final CountDownLatch remaining;
    private final AtomicLong started = new AtomicLong();
    private final ParallelEoSStreamProcessor<Integer, byte[]> processor;

    public static void main(String[] args) throws InterruptedException {
        Job job = Job.parse(args);
        String output = take(job.settings(), "output", null);
        long warm = System.nanoTime() + TimeUnit.SECONDS.toNanos(number(job.settings(), "warmUpSeconds", 0));
        for (int pass = 0; System.nanoTime() < warm; pass++) {
            var warmUp = new TransactionalPeer(job.warmUp(pass), output + "-warm-up", false);
            warmUp.remaining.await(warm - System.nanoTime(), TimeUnit.NANOSECONDS);
            warmUp.processor.closeDontDrainFirst();
        }
        System.gc();

        var peer = new TransactionalPeer(job, output, true);
        while (!peer.remaining.await(1, TimeUnit.SECONDS)) {
            if (peer.processor.isClosedOrFailed()) {
                peer.processor.getFailureCause().printStackTrace();
                System.exit(1);
            }
        }
        System.out.println("last");
        // It is not closed, so that its last outputs are committed at the same pace as all before them.
        Job.report("{\"seconds\": " + (System.nanoTime() - peer.started.get()) / 1e9 + "}");
    }

    private TransactionalPeer(Job job, String output, boolean announce) {
        this.announce = announce;
        this.output = output;
        remaining = new CountDownLatch(Math.toIntExact(job.records()));

        var config = job.consumerConfig(Map.of(
                "enable.auto.commit", "false",
                "isolation.level", "read_committed",
                "key.deserializer", IntegerDeserializer.class.getName(),
                "value.deserializer", ByteArrayDeserializer.class.getName()));
        var options = ParallelConsumerOptions.<Integer, byte[]>builder()
                .ordering(ProcessingOrder.KEY)
                .commitMode(CommitMode.PERIODIC_TRANSACTIONAL_PRODUCER)
                .maxConcurrency(number(config, "maxConcurrency", ParallelConsumerOptions.DEFAULT_MAX_CONCURRENCY))
                .messageBufferSize(number(config, "messageBufferSize", 20_000))
                .allowEagerProcessingDuringTransactionCommit(
                        Boolean.parseBoolean(take(config, "allowEagerProcessingDuringTransactionCommit", "false")))
                .producer(producer(job, config))
                .consumer(new KafkaConsumer<>(config))
                .build();
        processor = new ParallelEoSStreamProcessor<>(options);
        processor.subscribe(List.of(job.topic()));
        // With a batchSize above 1, records fail in this mode with "Need to call #beginProducing first".
        processor.pollAndProduce(context -> handle(context.getSingleRecord()));
    }

    /** Takes the producer's settings out of {@code settings}. */
    private static KafkaProducer<Integer, byte[]> producer(Job job, Properties settings) {
        var config = new Properties();
        config.put("bootstrap.servers", job.brokers());
        config.put("transactional.id", job.group());
        // As the sidecar does.
        config.put("compression.type", "lz4");
        config.put("batch.size", "131072");
        // Each of Parallel Consumer's threads waits for its outputs to be confirmed.
        config.put("linger.ms", "0");
        for (String name : settings.stringPropertyNames()) {
            if (name.startsWith("producer.")) config.put(name.substring("producer.".length()), settings.remove(name));
        }
        return new KafkaProducer<>(config, new IntegerSerializer(), new ByteArraySerializer());
    }

    private static String take(Properties settings, String name, String otherwise) {
        Object value = settings.remove(name);
        return value == null ? otherwise : (String) value;
    }

    private static int number(Properties settings, String name, int otherwise) {
        return Integer.parseInt(take(settings, name, Integer.toString(otherwise)));
    }

    /** `bench/payload.rs` has the layout of the value. */
    private ProducerRecord<Integer, byte[]> handle(RecordContext<Integer, byte[]> record) {
        if (started.get() == 0 && started.compareAndSet(0, System.nanoTime()) && announce) {
            System.out.println("first");
        }
        try {
            TimeUnit.MICROSECONDS.sleep(ByteBuffer.wrap(record.value()).getInt(16));
        } catch (InterruptedException interrupted) {
            throw new IllegalStateException(interrupted);
        }
        remaining.countDown();
        return new ProducerRecord<>(output, record.key(), record.value());
    }
}
