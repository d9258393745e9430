import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import kafka.consumer.Consumer;
import kafka.consumer.ConsumerConfig;
import kafka.consumer.KafkaStream;
import kafka.consumer.Whitelist;
import kafka.javaapi.consumer.ConsumerConnector;

/**
 * An application on Kafka 1.1's ZooKeeper-coordinated consumer.
 *
 * <p>Arguments: {@code static|white_list TOPICS THREADS [KEY=VALUE]...}. Prints a line for each record: the time in
 * microseconds, the partition, the offset and the value. SIGTERM makes it commit and leave.
 */
public class OldConsumer {
    public static void main(String[] args) {
        var properties = new Properties();
        for (int i = 3; i < args.length; i++) {
            String[] setting = args[i].split("=", 2);
            properties.put(setting[0], setting[1]);
        }
        ConsumerConnector connector = Consumer.createJavaConsumerConnector(new ConsumerConfig(properties));
        List<Thread> readers = new ArrayList<>();
        for (var stream : open(connector, args[0], args[1], Integer.parseInt(args[2]))) {
            readers.add(new Thread(() -> read(stream)));
        }
        Runtime.getRuntime().addShutdownHook(new Thread(() -> close(connector, readers)));
        readers.forEach(Thread::start);
        System.err.println("joined");
    }

    static List<KafkaStream<byte[], byte[]>> open(ConsumerConnector connector, String kind, String topics, int threads) {
        if (kind.equals("white_list")) {
            return connector.createMessageStreamsByFilter(new Whitelist(topics), threads);
        }
        Map<String, Integer> counts = new HashMap<>();
        for (String topic : topics.split(",")) {
            counts.put(topic, threads);
        }
        return connector.createMessageStreams(counts).values().stream().flatMap(List::stream).toList();
    }

    static void read(KafkaStream<byte[], byte[]> stream) {
        for (var records = stream.iterator(); records.hasNext(); ) {
            // Before next(), from which on the timer may commit the record.
            long micros = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
            var record = records.next();
            String value = new String(record.message(), StandardCharsets.UTF_8);
            System.out.println(micros + " " + record.partition() + " " + record.offset() + " " + value);
        }
    }

    /** Waits for the readers, or a record that is committed might never be printed. */
    static void close(ConsumerConnector connector, List<Thread> readers) {
        connector.shutdown();
        try {
            for (Thread reader : readers) {
                reader.join();
            }
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
        }
    }
}
