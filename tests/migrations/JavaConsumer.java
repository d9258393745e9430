import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import sun.misc.Signal;

/** A service on Java's consumer. Takes BROKERS GROUP TOPIC [consumer], and prints each record's partition and offset. */
public class JavaConsumer {
    public static void main(String[] args) {
        var config = new Properties();
        config.put("bootstrap.servers", args[0]);
        config.put("group.id", args[1]);
        config.put("auto.offset.reset", "earliest");
        config.put("auto.commit.interval.ms", "500");
        if (args.length > 3) {
            config.put("group.protocol", args[3]);
        } else {
            config.put("heartbeat.interval.ms", "200");
        }

        var stopping = new AtomicBoolean();
        Signal.handle(new Signal("TERM"), signal -> stopping.set(true));
        try (var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(List.of(args[2]));
            while (!stopping.get()) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    System.out.println(record.partition() + " " + record.offset());
                }
            }
        }
    }
}
