package example.outrigger;

import java.util.ArrayList;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;

/** One call of the handler, and what came of it. */
final class Call {
    final List<KafkaRecord> records;
    final long startedAt = Time.now();
    volatile boolean cancelled;
    /** Set once the call has outlasted the handler timeout. */
    volatile RetryException timeout;
    /** When to report the cancelled call if it has not ended. */
    long hangsAt = Time.FOR_EVER;

    private final Thread thread = Thread.currentThread();
    private Map<KafkaRecord, Throwable> marks = Map.of();
    private Throwable thrown;
    private boolean ended;

    /** Must be made on the thread that will run it. */
    Call(List<KafkaRecord> records) {
        this.records = records;
        for (KafkaRecord record : records) record.call = this;
    }

    /** The only method that runs without the consumer's lock, apart from {@link #fail}. */
    void run(BatchHandler handler) {
        try {
            handler.handle(new ArrayList<>(records));
        } catch (Throwable error) {
            thrown = Setback.unwrap(error);
        }
        synchronized (this) {
            ended = true;
        }
    }

    /** Returns false if the call has ended. Any thread that the handler uses may call this. */
    synchronized boolean fail(KafkaRecord record, Throwable error) {
        if (ended) return false;
        if (marks.isEmpty()) marks = new IdentityHashMap<>();
        marks.merge(record, Setback.unwrap(error), (first, later) -> later instanceof FatalException ? later : first);
        return true;
    }

    void cancel() {
        cancelled = true;
        thread.interrupt();
    }

    /** Null if the handler returned. */
    Throwable thrown() {
        return thrown;
    }

    /** The records that the handler failed singly. */
    Map<KafkaRecord, Throwable> marks() {
        return marks;
    }

    /** Null unless the handler asked to stop the consumer. */
    FatalException fatal() {
        return (FatalException) find(error -> error instanceof FatalException);
    }

    /** The first thing that went wrong, or null. A not-now is no failure. */
    Throwable failure() {
        return timeout != null ? timeout : find(error -> !(error instanceof NotNowException));
    }

    @Override
    public String toString() {
        return records.get(0).toString();
    }

    private Throwable find(Predicate<Throwable> wanted) {
        if (thrown != null) return wanted.test(thrown) ? thrown : null;
        if (marks.isEmpty()) return null;
        return records.stream().map(marks::get).filter(mark -> mark != null && wanted.test(mark)).findFirst()
                .orElse(null);
    }
}
