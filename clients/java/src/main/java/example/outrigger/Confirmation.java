package example.outrigger;

import io.grpc.Status;
import java.util.HashMap;
import java.util.Map;
import java.util.StringJoiner;

/**
 * Whether a consumer's acks are known to be stored. A stream's status covers only its own acks. Those of a stream that
 * did not end well stay in doubt until one that does has acked as far in the same partition.
 */
final class Confirmation {
    private record Doubt(long highestAck, String reason) {}

    private final Map<Partition, Doubt> inDoubt = new HashMap<>();
    /** Why the last stream did not end well, or null. */
    private String lastStream;

    static String describe(Status status) {
        Throwable cause = status.getCause();
        String description = status.getDescription() == null ? "" : ": " + status.getDescription();
        return status.getCode() + description + (cause == null ? "" : " (" + cause.getMessage() + ")");
    }

    void streamEnded(Session session, Status status) {
        if (!session.attached) return;
        var doubts = new StringJoiner("; ");
        if (session.staleAck != null) doubts.add(session.staleAck);
        if (!status.isOk()) doubts.add(describe(status));
        lastStream = doubts.length() == 0 ? null : doubts.toString();
        session.highestAcks.forEach((partition, offset) -> {
            long earlier = inDoubt.containsKey(partition) ? inDoubt.get(partition).highestAck() : -1;
            if (lastStream != null) {
                inDoubt.put(partition, new Doubt(Math.max(offset, earlier), lastStream));
            } else if (offset >= earlier) {
                inDoubt.remove(partition);
            }
        });
    }

    void streamLeftOpen() {
        lastStream = "a handler is still running, so its stream stays open";
    }

    /** Why the acks are not confirmed, or null if they are. */
    String doubt() {
        return lastStream != null ? lastStream : inDoubt.values().stream().map(Doubt::reason).findAny().orElse(null);
    }
}
