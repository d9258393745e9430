package example.outrigger;

import java.time.Duration;

/** Thrown by a handler to retry with no stack trace in the log, after a delay or the usual back-off. */
public class RetryException extends RuntimeException {
    private static final long serialVersionUID = 1;

    private final Duration delay;

    public RetryException(String reason) {
        this(reason, null);
    }

    /** A delay over 30 days is cut to that. Null means the usual back-off. */
    public RetryException(String reason, Duration delay) {
        super(reason);
        this.delay = delay;
    }

    /** Null for the usual back-off. */
    public final Duration delay() {
        return delay;
    }
}
