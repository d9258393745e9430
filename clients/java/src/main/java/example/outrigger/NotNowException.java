package example.outrigger;

import java.time.Duration;

/**
 * Thrown by a handler for a record that cannot be done yet, as after an API's Retry-After. The record comes again after
 * the delay, no attempt is counted, and nothing is logged.
 */
public class NotNowException extends RuntimeException {
    private static final long serialVersionUID = 1;

    private final Duration delay;
    private final boolean wholeSubscription;

    public NotNowException(String reason) {
        this(reason, null, false);
    }

    /** A delay over 30 days is cut to that. Null means the first wait of the subscription's retry policy. */
    public NotNowException(String reason, Duration delay) {
        this(reason, delay, false);
    }

    private NotNowException(String reason, Duration delay, boolean wholeSubscription) {
        super(reason);
        this.delay = delay;
        this.wholeSubscription = wholeSubscription;
    }

    /** The sidecar sends no record at all until the delay has passed, and all that has not started goes back. */
    public static NotNowException forSubscription(String reason, Duration delay) {
        return new NotNowException(reason, delay, true);
    }

    /** Null for the first wait of the retry policy. */
    public final Duration delay() {
        return delay;
    }

    public final boolean wholeSubscription() {
        return wholeSubscription;
    }
}
