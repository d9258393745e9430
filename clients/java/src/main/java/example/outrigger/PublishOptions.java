package example.outrigger;

import java.time.Duration;
import java.util.Objects;

/** How to publish. It is immutable: each method gives a changed copy. */
public final class PublishOptions {
    final Encoding keyEncoding;
    final Encoding valueEncoding;
    final Duration timeout;

    private PublishOptions(Encoding keyEncoding, Encoding valueEncoding, Duration timeout) {
        this.keyEncoding = keyEncoding;
        this.valueEncoding = valueEncoding;
        this.timeout = timeout;
    }

    /** No encodings, and a timeout of 60 s. */
    public static PublishOptions defaults() {
        return new PublishOptions(null, null, Duration.ofMinutes(1));
    }

    /** Keys are JSON, and the sidecar writes them as Avro, Protobuf or JSON Schema. */
    public PublishOptions keyEncoding(Encoding encoding) {
        return new PublishOptions(encoding, valueEncoding, timeout);
    }

    /** The same for values. */
    public PublishOptions valueEncoding(Encoding encoding) {
        return new PublishOptions(keyEncoding, encoding, timeout);
    }

    /** It includes the wait for a sidecar that is not up. */
    public PublishOptions timeout(Duration limit) {
        return new PublishOptions(keyEncoding, valueEncoding, Objects.requireNonNull(limit, "timeout"));
    }
}
