package example.outrigger;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import outrigger.v1.Consumer.Outcome;
import outrigger.v1.Consumer.Settlement;

/**
 * Any outcome but an ack.
 *
 * @param delay null if the sidecar chooses it
 * @param error what the handler threw, or null
 */
record Setback(Outcome outcome, String reason, Duration delay, Throwable error) {
    static final Setback RELEASE = new Setback(Outcome.OUTCOME_RELEASE, "", null, null);

    /** Never throws, since the records would then stay held for good. */
    static Setback of(Throwable error) {
        if (error instanceof FatalException) return RELEASE;
        if (error instanceof RejectException) return new Setback(Outcome.OUTCOME_REJECT, message(error), null, error);
        if (error instanceof RetryException retry) {
            return new Setback(Outcome.OUTCOME_RETRY, message(error), inRange(retry.delay()), error);
        }
        if (error instanceof NotNowException notNow) {
            return new Setback(Outcome.OUTCOME_NOT_NOW, message(error), inRange(notNow.delay()), error);
        }
        return new Setback(Outcome.OUTCOME_RETRY, describe(error), null, error);
    }

    /** A future wraps what its task threw, which would turn a reject into a retry. */
    static Throwable unwrap(Throwable error) {
        Throwable inner = error;
        while ((inner instanceof CompletionException || inner instanceof ExecutionException)
                && inner.getCause() != null) {
            inner = inner.getCause();
        }
        return inner;
    }

    static String describe(Throwable error) {
        String message = message(error);
        return error.getClass().getName() + (message.isEmpty() ? "" : ": " + message);
    }

    boolean putsOffSubscription() {
        return error instanceof NotNowException notNow && notNow.wholeSubscription();
    }

    /** The error, if its stack trace is of use in the log. */
    Throwable unexpected() {
        return error instanceof RetryException || error instanceof RejectException ? null : error;
    }

    Settlement.Builder toSettlement() {
        // The round trip replaces half a surrogate pair, which UTF-8 cannot hold.
        byte[] start = reason.substring(0, Math.min(reason.length(), Limits.REASON_LENGTH)).getBytes(UTF_8);
        var settlement = Settlement.newBuilder().setOutcome(outcome).setReason(new String(start, UTF_8));
        if (delay != null) settlement.setDelay(Time.toProto(delay));
        return settlement.setWholeSubscription(putsOffSubscription());
    }

    private static String message(Throwable error) {
        try {
            String message = error.getMessage();
            return message == null ? "" : message;
        } catch (RuntimeException | StackOverflowError unprintable) {
            return "";
        }
    }

    /** A delay that is out of range would end the stream. */
    private static Duration inRange(Duration delay) {
        if (delay == null) return null;
        if (delay.isNegative()) return Duration.ZERO;
        return delay.compareTo(Limits.DELAY) > 0 ? Limits.DELAY : delay;
    }
}
