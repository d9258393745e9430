package example.outrigger;

import java.util.regex.Pattern;

/** The registry's schema that JSON is written with. It is immutable: each method gives a changed copy. */
public final class Encoding {
    private static final Pattern GUID = Pattern.compile("\\p{XDigit}{8}(-\\p{XDigit}{4}){3}-\\p{XDigit}{12}");
    private static final Pattern DECIMAL = Pattern.compile("[0-9]{1,10}");

    private final outrigger.v1.Consumer.Encoding message;

    private Encoding(outrigger.v1.Consumer.Encoding.Builder message) {
        this.message = message.build();
    }

    /** The latest schema of the topic's subject. */
    public static Encoding latest() {
        return new Encoding(outrigger.v1.Consumer.Encoding.newBuilder());
    }

    /** An id or a GUID, as {@link KafkaRecord#valueSchema} gives it. */
    public static Encoding id(String id) {
        return new Encoding(outrigger.v1.Consumer.Encoding.newBuilder().setId(id));
    }

    public Encoding subject(String subject) {
        return new Encoding(message.toBuilder().setSubject(subject));
    }

    public Encoding version(int version) {
        return new Encoding(message.toBuilder().setVersion(version));
    }

    /** For a Protobuf schema that has several messages. */
    public Encoding message(String name) {
        return new Encoding(message.toBuilder().setMessage(name));
    }

    /** Like {@link #toProto}, but throws for what the sidecar would call malformed. */
    outrigger.v1.Consumer.Encoding checked() {
        if (Math.max(message.getSubjectBytes().size(), message.getMessageBytes().size()) > Limits.NAME_BYTES) {
            throw new IllegalArgumentException(
                    "an encoding's subject and message may each have at most " + Limits.NAME_BYTES + " bytes");
        }
        String id = message.getId();
        if (id.isEmpty()) return message;
        if (message.getVersion() != 0) {
            throw new IllegalArgumentException("an encoding may have an id or a version, but not both");
        }
        boolean isNumber = DECIMAL.matcher(id).matches() && Long.parseLong(id) <= Integer.MAX_VALUE;
        if (!isNumber && !GUID.matcher(id).matches()) {
            throw new IllegalArgumentException("an encoding's id must be a schema's id in decimal, or its GUID");
        }
        return message;
    }

    outrigger.v1.Consumer.Encoding toProto() {
        return message;
    }
}
