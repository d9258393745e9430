package example.outrigger;

/** Thrown by a handler for a record that can never succeed. It is dead-lettered, or else parked. */
public class RejectException extends RuntimeException {
    private static final long serialVersionUID = 1;

    public RejectException(String reason) {
        super(reason);
    }

    public RejectException(String reason, Throwable cause) {
        super(reason, cause);
    }
}
