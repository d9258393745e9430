import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.Cluster;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * A stock consumer that, as its group's leader, takes nothing and gives every other member what a file lists.
 *
 * <p>Arguments: BROKERS GROUP TOPIC ASSIGNOR FILE. The file has a line "TOPIC PARTITION" for each partition, and is
 * read anew in each rebalance.
 */
public class WrongLeader {
    private static final String CLIENT_ID = "wrong-leader";
    private static String assignorName;
    private static Path plan;

    public static void main(String[] args) {
        assignorName = args[3];
        plan = Path.of(args[4]);
        Map<String, Object> config = Map.of(
                "bootstrap.servers", args[0],
                "group.id", args[1],
                "client.id", CLIENT_ID,
                "heartbeat.interval.ms", 200,
                "enable.auto.commit", false,
                "partition.assignment.strategy", List.of(Assignor.class));
        try (var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(List.of(args[2]));
            while (true) {
                consumer.poll(Duration.ofMillis(100));
            }
        }
    }

    public static class Assignor implements ConsumerPartitionAssignor {
        @Override
        public String name() {
            return assignorName;
        }

        @Override
        public GroupAssignment assign(Cluster cluster, GroupSubscription group) {
            Map<String, Assignment> assignments = new HashMap<>();
            for (String member : group.groupSubscription().keySet()) {
                assignments.put(member, new Assignment(member.startsWith(CLIENT_ID) ? List.of() : planned()));
            }
            System.out.println("leading");
            return new GroupAssignment(assignments);
        }

        private static List<TopicPartition> planned() {
            List<TopicPartition> partitions = new ArrayList<>();
            try {
                for (String line : Files.readAllLines(plan)) {
                    String[] fields = line.split(" ");
                    partitions.add(new TopicPartition(fields[0], Integer.parseInt(fields[1])));
                }
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            return partitions;
        }
    }
}
