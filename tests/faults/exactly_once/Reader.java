import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Follows topics with read_committed until it is killed. The arguments are BROKERS TOPIC...
 *
 * <p>Each record is one line with tabs between its topic, partition, offset and key, the first line of its value, and the
 * partition and the offset that a dead letter names.
 */
public final class Reader {
    public static void main(String[] args) {
        Map<String, Object> config = Map.of(
                "bootstrap.servers", args[0],
                "isolation.level", "read_committed",
                "auto.offset.reset", "none",
                "fetch.max.wait.ms", "100");
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            var partitions = Arrays.stream(args, 1, args.length)
                    .flatMap(topic -> consumer.partitionsFor(topic).stream())
                    .map(info -> new TopicPartition(info.topic(), info.partition()))
                    .toList();
            consumer.assign(partitions);
            partitions.forEach(partition -> consumer.seek(partition, 0));
            while (true) {
                var lines = new StringBuilder();
                consumer.poll(Duration.ofSeconds(1)).forEach(record -> lines.append(line(record)).append('\n'));
                System.out.print(lines);
            }
        }
    }

    private static String line(ConsumerRecord<String, String> record) {
        return String.join(
                "\t",
                record.topic(),
                Integer.toString(record.partition()),
                Long.toString(record.offset()),
                record.key(),
                record.value().lines().findFirst().orElse(""),
                header(record, "outrigger.partition"),
                header(record, "outrigger.offset"));
    }

    private static String header(ConsumerRecord<String, String> record, String name) {
        var header = record.headers().lastHeader(name);
        return header == null ? "" : new String(header.value(), StandardCharsets.UTF_8);
    }
}
