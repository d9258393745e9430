package example.outrigger;

/** What a key or a value holds. The sidecar rejects a record that does not fit; consumer.proto has the details. */
public enum Format {
    BYTES,
    TEXT,
    JSON,
    /** Avro, Protobuf or JSON Schema in Schema Registry framing, which the handler gets as JSON. */
    REGISTRY,
    /** This and the formats after it need a {@link Schema}, and the handler gets JSON. */
    AVRO,
    AVRO_SINGLE_OBJECT,
    PROTOBUF
}
