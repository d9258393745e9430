package example.outrigger;

/**
 * Thrown by a handler for a fault that is not the record's, such as a revoked password. The record costs no attempt,
 * and {@link Consumer#run} drains and then throws this.
 */
public class FatalException extends RuntimeException {
    private static final long serialVersionUID = 1;

    public FatalException(String reason) {
        super(reason);
    }

    public FatalException(String reason, Throwable cause) {
        super(reason, cause);
    }
}
