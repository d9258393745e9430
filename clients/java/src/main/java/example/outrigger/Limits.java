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
    static final int REASON_LENGTH = 1024;
    static final Duration DELAY = Duration.ofDays(30);

    private Limits() {}
}
