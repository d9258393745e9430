package example.outrigger;

import outrigger.v1.Producer;

/** The registry's schema that JSON is written with. It is immutable: each method gives a changed copy. */
public final class Encoding {
    private final Producer.Encoding message;

    private Encoding(Producer.Encoding.Builder message) {
        this.message = message.build();
    }

    /** The latest schema of the topic's subject. */
    public static Encoding latest() {
        return new Encoding(Producer.Encoding.newBuilder());
    }

    /** An id or a GUID, as {@link KafkaRecord#valueSchema} gives it. */
    public static Encoding id(String id) {
        return new Encoding(Producer.Encoding.newBuilder().setId(id));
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

    Producer.Encoding toProto() {
        return message;
    }
}
