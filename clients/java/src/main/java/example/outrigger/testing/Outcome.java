package example.outrigger.testing;

import example.outrigger.KafkaRecord;
import example.outrigger.Output;
import java.time.Duration;
import java.util.List;

/**
 * What became of one record in a {@link TestRun}.
 *
 * @param reason what the sidecar would be told, or empty
 * @param delay what the handler asked for, or null
 * @param error what the handler threw or failed the record with, or null
 * @param outputs what its ack would carry, which is nothing unless the record was acked
 */
public record Outcome(
        KafkaRecord record, Kind kind, String reason, Duration delay, Throwable error, List<Output> outputs) {
    /** An outcome with no outputs. */
    public Outcome(KafkaRecord record, Kind kind, String reason, Duration delay, Throwable error) {
        this(record, kind, reason, delay, error, List.of());
    }

    /** The ways in which a record can end. */
    public enum Kind {
        ACK,
        RETRY,
        REJECT,
        NOT_NOW,
        /** It was not settled, as when an earlier record had stopped its lane. A consumer would get it again. */
        NOT_RUN
    }
}
