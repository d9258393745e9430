package example.outrigger;

import java.util.ArrayList;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import java.util.function.Supplier;

/** One call of the handler, and what came of it. */
final class Call {
    final List<KafkaRecord> records;
    final long startedAt = Time.now();
    volatile boolean cancelled;
    /** Set once the call has outlasted the handler timeout. */
    volatile RetryException timeout;
    /** When to report the cancelled call if it has not ended. */
    long hangsAt = Time.FOR_EVER;
    /** Gives the headers that carry the trace's context. It is null unless the call has a span. */
    Supplier<List<Header>> trace;

    private final Thread thread = Thread.currentThread();
    /** What the handler gets: the records, or copies of them. */
    private final List<KafkaRecord> given;
    private Map<KafkaRecord, Throwable> marks = Map.of();
    private Map<KafkaRecord, Outputs> outputs = Map.of();
    private Throwable thrown;
    private boolean ended;

    /** Must be made on the thread that will run it. */
    Call(List<KafkaRecord> records) {
        this.records = records;
        // Records that have been in a call are of a batch that was split. Tasks that the failed call left running still
        // have them, and what they emit must not be added to what this call emits.
        given = records.get(0).call == null ? records : records.stream().map(KafkaRecord::new).toList();
        for (KafkaRecord record : given) record.call = this;
    }

    /** The only method that runs without the consumer's lock, apart from those that a handler reaches. */
    void run(BatchHandler handler) {
        try {
            handler.handle(new ArrayList<>(given));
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

    List<Output> traced(List<Output> emitted) {
        if (trace == null) return emitted;
        List<Header> headers = trace.get();
        return emitted.stream().map(output -> output.replacing(headers)).toList();
    }

    /** Returns false if the call has ended. Any thread that the handler uses may call this. */
    synchronized boolean emit(KafkaRecord record, List<Output> emitted) {
        if (ended) return false;
        if (outputs.isEmpty()) outputs = new IdentityHashMap<>(records.size());
        Outputs own = outputs.computeIfAbsent(record, first -> new Outputs());
        own.add(emitted);
        if (own.rejection != null) fail(record, own.rejection);
        return true;
    }

    /** Returns what the records have emitted. The call forgets it, since a record that is kept keeps its call. */
    Map<KafkaRecord, Outputs> takeOutputs() {
        Map<KafkaRecord, Outputs> taken = outputs;
        outputs = Map.of();
        return taken;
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
