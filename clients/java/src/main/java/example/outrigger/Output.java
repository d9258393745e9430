package example.outrigger;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import java.util.OptionalInt;
import java.util.OptionalLong;
import java.util.regex.Pattern;

/**
 * A record to write with an ack. It is immutable, and two are equal if they write the same.
 *
 * <p>It is checked when it is made, since the sidecar would end the whole stream for a malformed one.
 */
public final class Output {
    private static final Pattern TOPIC = Pattern.compile("(?!\\.\\.?\\z)[a-zA-Z0-9._-]{1,249}");

    private final outrigger.v1.Consumer.Output message;

    Output(outrigger.v1.Consumer.Output message) {
        this.message = message;
    }

    /** Like {@link #of(String, NewRecord, PublishOptions)}, with no encodings. */
    public static Output of(String topic, NewRecord record) {
        return of(topic, record, PublishOptions.defaults());
    }

    /**
     * Only the encodings of {@code options} apply.
     *
     * @throws IllegalArgumentException if the topic's name, the partition, the timestamp or an encoding is malformed
     */
    public static Output of(String topic, NewRecord record, PublishOptions options) {
        if (!TOPIC.matcher(topic).matches()) {
            throw new IllegalArgumentException("\"%.255s\" is not a topic's name: ".formatted(topic)
                    + "give 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-'");
        }
        var written = record.toProto();
        if (written.getPartition() < 0) {
            throw new IllegalArgumentException(
                    "the partition " + written.getPartition() + " is negative: leave it out to go by the key");
        }
        if (written.getTimestampMs() < 0) {
            throw new IllegalArgumentException(
                    "the timestamp " + written.getTimestampMs() + " is negative: leave it out for the present time");
        }
        var message = outrigger.v1.Consumer.Output.newBuilder().setTopic(topic).setRecord(written);
        if (options.keyEncoding != null) message.setKeyEncoding(options.keyEncoding.checked());
        if (options.valueEncoding != null) message.setValueEncoding(options.valueEncoding.checked());
        return new Output(message.build());
    }

    public String topic() {
        return message.getTopic();
    }

    /** A copy of the key, or null. */
    public byte[] key() {
        return message.getRecord().hasKey() ? message.getRecord().getKey().toByteArray() : null;
    }

    /** A copy of the value, or null for a tombstone. */
    public byte[] value() {
        return message.getRecord().hasValue() ? message.getRecord().getValue().toByteArray() : null;
    }

    /** The key as UTF-8, or null. */
    public String keyText() {
        return message.getRecord().hasKey() ? message.getRecord().getKey().toStringUtf8() : null;
    }

    /** The value as UTF-8, or null for a tombstone. */
    public String valueText() {
        return message.getRecord().hasValue() ? message.getRecord().getValue().toStringUtf8() : null;
    }

    /** The value as {@link KafkaRecord#json()} would give it. */
    public JsonNode json() {
        byte[] value = value();
        return value == null ? null : Json.tree(value, 0, value.length);
    }

    public List<Header> headers() {
        return message.getRecord().getHeadersList().stream().map(Header::fromProto).toList();
    }

    public OptionalInt partition() {
        var record = message.getRecord();
        return record.hasPartition() ? OptionalInt.of(record.getPartition()) : OptionalInt.empty();
    }

    public OptionalLong timestampMs() {
        long time = message.getRecord().getTimestampMs();
        return time == 0 ? OptionalLong.empty() : OptionalLong.of(time);
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof Output output && message.equals(output.message);
    }

    @Override
    public int hashCode() {
        return message.hashCode();
    }

    /** It shows the key and the value, for the message of a test that fails. */
    @Override
    public String toString() {
        return message.toString().replaceAll("\\s*\n\\s*", " ").strip();
    }

    /** Adds headers in the place of any with the same names. */
    Output replacing(List<Header> headers) {
        if (headers.isEmpty()) return this;
        var traced = new NewRecord(message.getRecord().toBuilder()).replacing(headers);
        return new Output(message.toBuilder().setRecord(traced.toProto()).build());
    }

    outrigger.v1.Consumer.Output toProto() {
        return message;
    }
}
