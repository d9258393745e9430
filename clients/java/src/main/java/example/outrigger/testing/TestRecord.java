package example.outrigger.testing;

import example.outrigger.Header;
import example.outrigger.KafkaRecord;
import example.outrigger.KitSupport;
import example.outrigger.NewRecord;
import java.util.List;

/** Describes a record for a test. By default it is in partition 0 of the topic {@code test}, and has no key. */
public final class TestRecord {
    private NewRecord written;
    private String topic = "test";
    private Long offset;
    private int failedAttempts;

    private TestRecord(NewRecord written) {
        this.written = written;
    }

    /** A record whose value is what Jackson writes for {@code value}. */
    public static TestRecord json(Object value) {
        return new TestRecord(NewRecord.json(value));
    }

    public static TestRecord of(byte[] value) {
        return new TestRecord(NewRecord.of(value));
    }

    public static TestRecord of(String value) {
        return new TestRecord(NewRecord.of(value));
    }

    public static TestRecord tombstone() {
        return new TestRecord(NewRecord.tombstone());
    }

    public TestRecord key(String key) {
        written = written.key(key);
        return this;
    }

    public TestRecord key(byte[] key) {
        written = written.key(key);
        return this;
    }

    public TestRecord header(String name, String value) {
        written = written.header(name, value);
        return this;
    }

    public TestRecord headers(List<Header> headers) {
        written = written.headers(headers);
        return this;
    }

    public TestRecord topic(String name) {
        topic = name;
        return this;
    }

    public TestRecord partition(int partition) {
        written = written.partition(partition);
        return this;
    }

    public TestRecord timestampMs(long timestampMs) {
        written = written.timestampMs(timestampMs);
        return this;
    }

    /** Default: in a {@link TestRun}, one more than that of the record before it. The first is 0. */
    public TestRecord offset(long given) {
        offset = given;
        return this;
    }

    public TestRecord failedAttempts(int attempts) {
        failedAttempts = attempts;
        return this;
    }

    /** The record, for a test that calls its handler directly. */
    public KafkaRecord build() {
        return build(0);
    }

    KafkaRecord build(long defaultOffset) {
        return KitSupport.record(written, topic, offset == null ? defaultOffset : offset, failedAttempts);
    }
}
