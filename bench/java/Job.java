import java.util.Arrays;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/** What a consumer is asked to do. `bench/run.rs` describes the arguments and what is printed. */
record Job(String brokers, String group, String topic, int lanes, long records, Properties settings) {
    static Job parse(String[] args) {
        var settings = new Properties();
        for (String setting : Arrays.copyOfRange(args, 5, args.length)) {
            String[] parts = setting.split("=", 2);
            settings.put(parts[0], parts[1]);
        }
        return new Job(args[0], args[1], args[2], Integer.parseInt(args[3]), Long.parseLong(args[4]), settings);
    }

    /** The same topic in another group, to be read first so that the JVM has compiled the hot code. */
    Job warmUp(int pass) {
        return new Job(brokers, group + "-warm-up-" + pass, topic, lanes, records, settings);
    }

    /** The settings for a KafkaConsumer: those that all peers share, then the peer's own, then the job's. */
    Properties consumerConfig(Map<String, String> own) {
        var config = new Properties();
        config.put("bootstrap.servers", brokers);
        config.put("group.id", group);
        config.put("auto.offset.reset", "earliest");
        // Gives a view of the fetched bytes instead of a copy.
        config.put("key.deserializer", ByteBufferDeserializer.class);
        config.put("value.deserializer", ByteBufferDeserializer.class);
        config.put("max.poll.records", "5000");
        // Lets the kernel size the socket's buffer, which is otherwise fixed at 64 KiB.
        config.put("receive.buffer.bytes", "-1");
        // librdkafka does not check them by default either.
        config.put("check.crcs", "false");
        config.put("fetch.max.wait.ms", "10");
        config.putAll(own);
        config.putAll(settings);
        return config;
    }

    static void report(String figures) throws InterruptedException {
        System.out.println("figures " + figures);
        Thread.sleep(Long.MAX_VALUE);
    }
}
