package example.outrigger;

import java.time.Duration;
import java.util.concurrent.TimeUnit;

/** Moments and spans in nanoseconds. Moments count up from zero, so they can be compared directly. */
final class Time {
    static final long MILLISECOND = 1_000_000;
    static final long SECOND = 1000 * MILLISECOND;
    /** About 73 years, which can still be added to a moment without an overflow. */
    static final long FOR_EVER = Long.MAX_VALUE / 4;

    private static final long ORIGIN = System.nanoTime();

    private Time() {}

    static long now() {
        return System.nanoTime() - ORIGIN;
    }

    static long nanos(Duration span) {
        return Math.min(TimeUnit.NANOSECONDS.convert(span), FOR_EVER);
    }

    static com.google.protobuf.Duration toProto(Duration span) {
        return com.google.protobuf.Duration.newBuilder().setSeconds(span.getSeconds()).setNanos(span.getNano()).build();
    }

    static Duration fromProto(com.google.protobuf.Duration span) {
        return Duration.ofSeconds(span.getSeconds(), span.getNanos());
    }
}
