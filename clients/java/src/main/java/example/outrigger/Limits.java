package example.outrigger;

import java.time.Duration;

/** What the sidecar takes in one request, as the proto files state it. */
final class Limits {
    static final int TOPICS = 1000;
    static final int SETTLEMENTS = 10_000;
    static final int OFFSETS = 200_000;
    static final int PARTITIONS = 10_000;
    static final int RECORDS = 10_000;
    static final int HEADERS = 100_000;
    /** A request may have 4 MiB. This leaves room for the rest of an ack. */
    static final int OUTPUT_BYTES = (4 << 20) - 1024;
    static final int NAME_BYTES = 255;
    static final int REASON_LENGTH = 1024;
    static final Duration DELAY = Duration.ofDays(30);

    private Limits() {}
}
