package example.outrigger;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectReader;
import com.google.protobuf.CodedInputStream;
import com.google.protobuf.InvalidProtocolBufferException;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import outrigger.v1.Consumer.Record;

/**
 * A record that was consumed. Topic, partition and offset identify it.
 *
 * <p>It is a view of the response that brought it. So a record that you keep holds that whole response in memory, as
 * does a buffer from it. The arrays and strings that it gives are copies.
 */
public final class KafkaRecord {
    private static final int OFFSET = Record.OFFSET_FIELD_NUMBER << 3;
    private static final int TIMESTAMP = Record.TIMESTAMP_MS_FIELD_NUMBER << 3;
    private static final int KEY = Record.KEY_FIELD_NUMBER << 3 | Response.DELIMITED;
    private static final int VALUE = Record.VALUE_FIELD_NUMBER << 3 | Response.DELIMITED;
    private static final int FAILED_ATTEMPTS = Record.FAILED_ATTEMPTS_FIELD_NUMBER << 3;

    final Batch batch;
    /** The handler's call that was given this object. */
    Call call;
    /** The record that the library knows: this one, unless it is a copy for a further call. */
    final KafkaRecord original;

    private final byte[] response;
    private final int start;
    private final int length;
    private long offset;
    private long timestampMs;
    private int keyStart;
    private int keyLength = -1;
    private int valueStart;
    private int valueLength = -1;
    private int failedAttempts;
    private boolean hasOtherFields;
    /** The stubs' reading of the record, which is made only if a handler asks for one of the other fields. */
    private volatile Record whole;

    /** Reads up to the limit of {@code in}, which must have begun at the start of {@code response}. */
    KafkaRecord(Batch batch, byte[] response, CodedInputStream in) throws IOException {
        this.batch = batch;
        original = this;
        this.response = response;
        start = in.getTotalBytesRead();
        for (int tag = in.readTag(); tag != 0; tag = in.readTag()) {
            switch (tag) {
                case OFFSET -> offset = in.readInt64();
                case TIMESTAMP -> timestampMs = in.readInt64();
                case FAILED_ATTEMPTS -> failedAttempts = in.readUInt32();
                case KEY -> {
                    keyLength = in.readRawVarint32();
                    keyStart = in.getTotalBytesRead();
                    in.skipRawBytes(keyLength);
                }
                case VALUE -> {
                    valueLength = in.readRawVarint32();
                    valueStart = in.getTotalBytesRead();
                    in.skipRawBytes(valueLength);
                }
                default -> {
                    hasOtherFields = true;
                    in.skipField(tag);
                }
            }
        }
        length = in.getTotalBytesRead() - start;
    }

    /** A copy for a further call. */
    KafkaRecord(KafkaRecord original) {
        this.original = original;
        batch = original.batch;
        response = original.response;
        start = original.start;
        length = original.length;
        offset = original.offset;
        timestampMs = original.timestampMs;
        keyStart = original.keyStart;
        keyLength = original.keyLength;
        valueStart = original.valueStart;
        valueLength = original.valueLength;
        failedAttempts = original.failedAttempts;
        hasOtherFields = original.hasOtherFields;
    }

    public String topic() {
        return batch.partition.topic();
    }

    public int partition() {
        return batch.partition.partition();
    }

    public long offset() {
        return offset;
    }

    /** Milliseconds since 1970, or -1 if the record has none. */
    public long timestampMs() {
        return timestampMs;
    }

    /** A copy of the key, or null. */
    public byte[] key() {
        return keyLength < 0 ? null : Arrays.copyOfRange(response, keyStart, keyStart + keyLength);
    }

    /** A copy of the value, or null for a tombstone. */
    public byte[] value() {
        return valueLength < 0 ? null : Arrays.copyOfRange(response, valueStart, valueStart + valueLength);
    }

    /** The key as UTF-8, or null. */
    public String keyText() {
        return keyLength < 0 ? null : new String(response, keyStart, keyLength, UTF_8);
    }

    /** The value as UTF-8, or null for a tombstone. */
    public String valueText() {
        return valueLength < 0 ? null : new String(response, valueStart, valueLength, UTF_8);
    }

    /** A read-only view of the key, or null. */
    public ByteBuffer keyBuffer() {
        return view(keyStart, keyLength);
    }

    /** A read-only view of the value, or null for a tombstone. */
    public ByteBuffer valueBuffer() {
        return view(valueStart, valueLength);
    }

    /**
     * The value as a tree, or null for a tombstone. No number is changed: a decimal is held as a {@code BigDecimal}.
     *
     * @throws UncheckedIOException if the value is not JSON, which is a retry unless the handler catches it
     */
    public JsonNode json() {
        return valueLength < 0 ? null : Json.tree(response, valueStart, valueLength);
    }

    /**
     * The value as an instance of {@code type}, or null for a tombstone. Unknown fields are accepted, but nothing is
     * coerced: {@code "9"} and {@code 9.5} are not a {@code long}.
     *
     * @throws RejectException if the value does not fit
     * @throws FatalException if Jackson cannot build the type from any value
     */
    public <T> T json(Class<T> type) {
        return json(Json.readerFor(type));
    }

    /** Like {@link #json(Class)}, for a generic type. */
    public <T> T json(TypeReference<T> type) {
        return json(Json.readerFor(type.getType()));
    }

    /** Like {@link #json(Class)}, with the type and the settings of your own {@code mapper.readerFor(type)}. */
    public <T> T json(ObjectReader reader) {
        return valueLength < 0 ? null : Json.typed(reader, response, valueStart, valueLength);
    }

    public List<Header> headers() {
        return hasOtherFields ? whole().getHeadersList().stream().map(Header::fromProto).toList() : List.of();
    }

    /** The last header of that name. */
    public Optional<Header> header(String name) {
        return headers().stream().filter(header -> header.name().equals(name)).reduce((earlier, later) -> later);
    }

    /** How often this sidecar sent the record before. */
    public int redeliveries() {
        return whole().getRedeliveries();
    }

    public int failedAttempts() {
        return failedAttempts;
    }

    /** If the sidecar decoded the key: the writer's schema id, or the name of the schema's file. Otherwise empty. */
    public String keySchema() {
        return whole().getKeySchema();
    }

    /** Like {@link #keySchema}. */
    public String valueSchema() {
        return whole().getValueSchema();
    }

    /** For a registry's Protobuf schema that has several messages: the full name of the key's. Otherwise empty. */
    public String keyMessage() {
        return whole().getKeyMessage();
    }

    /** Like {@link #keyMessage}. */
    public String valueMessage() {
        return whole().getValueMessage();
    }

    /** Present if {@code outrigger redrive} has sent the record back. Later ones of its key may have run since. */
    public Optional<Origin> redrivenFrom() {
        if (!whole().hasRedrivenFrom()) return Optional.empty();
        var origin = whole().getRedrivenFrom();
        return Optional.of(new Origin(origin.getTopic(), origin.getPartition(), origin.getOffset()));
    }

    /**
     * Whether the call has timed out, has outlasted the shutdown timeout, or has had its records taken back. Its thread
     * is interrupted at the same moment, and its result is dropped.
     */
    public boolean cancelled() {
        return call != null && call.cancelled;
    }

    /**
     * Fails this record alone, with what the handler would otherwise throw. The handler should then go on and return.
     *
     * <p>Later records of its lane in the same call are not acked, and come again behind it. Only after a
     * {@link RejectException} with a dead-letter topic are they acked as usual. If a record is failed twice, the first
     * error counts, unless the later one is a {@link FatalException}.
     *
     * @throws IllegalStateException if no call of the handler is running with this record
     */
    public void fail(Throwable error) {
        Objects.requireNonNull(error, "error");
        if (call == null || !call.fail(original, error)) {
            throw new IllegalStateException("cannot fail " + this + " outside its call of the handler", error);
        }
    }

    /** Like {@link #emit(String, List, PublishOptions)}, with no encodings. */
    public void emit(String topic, NewRecord... records) {
        emit(topic, List.of(records));
    }

    /** Like {@link #emit(String, List, PublishOptions)}, with no encodings. */
    public void emit(String topic, List<NewRecord> records) {
        emit(topic, records, PublishOptions.defaults());
    }

    /**
     * Adds outputs to this record's ack. The arguments are those of {@link Client#publish}, but nothing is sent yet, so
     * the timeout does not apply. Any thread may call this.
     *
     * <p>The outputs are dropped unless this call of the handler ends with the record acked. If they come to more than
     * 4 MiB, 10,000 records or 100,000 headers, the record is rejected as if by {@link #fail}.
     *
     * @throws IllegalArgumentException if an output is malformed
     * @throws IllegalStateException if no call of the handler is running with this record
     */
    public void emit(String topic, List<NewRecord> records, PublishOptions options) {
        emit(records.stream().map(record -> Output.of(topic, record, options)).toList());
    }

    void emit(List<Output> outputs) {
        if (call == null || !call.emit(original, call.traced(outputs))) {
            throw new IllegalStateException("cannot emit for " + this + " outside its call of the handler");
        }
    }

    /** As in {@code orders/3@1207}. */
    @Override
    public String toString() {
        return batch.partition + "@" + offset;
    }

    private ByteBuffer view(int from, int size) {
        return size < 0 ? null : ByteBuffer.wrap(response).slice(from, size).asReadOnlyBuffer();
    }

    private Record whole() {
        if (!hasOtherFields) return Record.getDefaultInstance();
        if (whole == null) {
            try {
                whole = Record.parser().parseFrom(response, start, length);
            } catch (InvalidProtocolBufferException error) {
                throw new UncheckedIOException(error);
            }
        }
        return whole;
    }
}
