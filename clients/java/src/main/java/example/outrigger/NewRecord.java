package example.outrigger;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.protobuf.ByteString;
import java.util.ArrayList;
import java.util.List;

/** A record to publish. It is immutable: each method gives a changed copy. Text is written as UTF-8. */
public final class NewRecord {
    private final outrigger.v1.Consumer.NewRecord message;

    NewRecord(outrigger.v1.Consumer.NewRecord.Builder message) {
        this.message = message.build();
    }

    /** A null value makes a tombstone. */
    public static NewRecord of(byte[] value) {
        if (value == null) return tombstone();
        return new NewRecord(outrigger.v1.Consumer.NewRecord.newBuilder().setValue(ByteString.copyFrom(value)));
    }

    /** A null value makes a tombstone. */
    public static NewRecord of(String value) {
        return of(value == null ? null : value.getBytes(UTF_8));
    }

    /** A record whose value is what Jackson writes for {@code value}. Every number is written exactly. */
    public static NewRecord json(Object value) {
        return of(Json.write(value));
    }

    public static NewRecord tombstone() {
        return new NewRecord(outrigger.v1.Consumer.NewRecord.newBuilder().setTombstone(true));
    }

    /** Default: null. An empty key is a key. */
    public NewRecord key(byte[] key) {
        var changed = message.toBuilder();
        return new NewRecord(key == null ? changed.clearKey() : changed.setKey(ByteString.copyFrom(key)));
    }

    public NewRecord key(String key) {
        return key(key == null ? null : key.getBytes(UTF_8));
    }

    /** Adds a header. */
    public NewRecord header(String name, String value) {
        return headers(List.of(Header.of(name, value)));
    }

    /** Adds headers. */
    public NewRecord headers(List<Header> headers) {
        return new NewRecord(message.toBuilder().addAllHeaders(Header.toProto(headers)));
    }

    /** Default: the one that Kafka's Java producer picks for the key. */
    public NewRecord partition(int partition) {
        return new NewRecord(message.toBuilder().setPartition(partition));
    }

    /** Milliseconds since 1970. Default: now. */
    public NewRecord timestampMs(long timestampMs) {
        return new NewRecord(message.toBuilder().setTimestampMs(timestampMs));
    }

    /** Adds headers in the place of any with the same names. */
    NewRecord replacing(List<Header> headers) {
        if (headers.isEmpty()) return this;
        var kept = new ArrayList<>(message.getHeadersList());
        for (Header header : headers) kept.removeIf(old -> old.getName().equals(header.name()));
        kept.addAll(Header.toProto(headers));
        return new NewRecord(message.toBuilder().clearHeaders().addAllHeaders(kept));
    }

    outrigger.v1.Consumer.NewRecord toProto() {
        return message;
    }
}
