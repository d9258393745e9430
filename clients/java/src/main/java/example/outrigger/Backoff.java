package example.outrigger;

import io.grpc.Status;
import java.util.EnumSet;
import java.util.Set;
import java.util.concurrent.ThreadLocalRandom;

/** The wait between the end of a stream and the next. */
final class Backoff {
    private static final long FIRST = 100 * Time.MILLISECOND;
    private static final long LONGEST = 5 * Time.SECOND;
    /** The sidecar gives UNAVAILABLE and ABORTED. gRPC itself may give any of these for a connection that broke. */
    private static final Set<Status.Code> PASSING = EnumSet.of(
            Status.Code.OK,
            Status.Code.UNAVAILABLE,
            Status.Code.ABORTED,
            Status.Code.CANCELLED,
            Status.Code.INTERNAL,
            Status.Code.UNKNOWN);

    private long delay = FIRST;

    /** Throws a status that calling again would not mend. */
    long after(Status status, boolean attached) {
        if (!PASSING.contains(status.getCode())) throw status.asRuntimeException();
        delay = attached ? FIRST : Math.min(2 * delay, LONGEST);
        Log.warn("waiting for the sidecar: " + (status.isOk() ? "the stream ended" : Confirmation.describe(status)));
        return ThreadLocalRandom.current().nextLong(delay / 2, delay);
    }
}
