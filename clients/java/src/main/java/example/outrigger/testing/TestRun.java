package example.outrigger.testing;

import example.outrigger.BatchHandler;
import example.outrigger.Handler;
import example.outrigger.KafkaRecord;
import example.outrigger.KitSupport;
import example.outrigger.Ordering;
import example.outrigger.Subscription;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;

/**
 * Runs a handler over records on the calling thread, with the consumer's own code for outcomes and for splitting a
 * batch. It makes one pass and never waits, so nothing is retried.
 */
public final class TestRun {
    private static final int DEFAULT_BATCH_SIZE = 500;

    private final BatchHandler handler;
    private final Subscription.Builder terms = Subscription.group("test");
    /** 0 for a handler of single records. */
    private int batchSize;

    private TestRun(BatchHandler handler, int batchSize) {
        this.handler = handler;
        this.batchSize = batchSize;
    }

    public static TestRun of(Handler handler) {
        return new TestRun(records -> handler.handle(records.get(0)), 0);
    }

    /** A batch takes the records in the order given, whatever their partitions. */
    public static TestRun ofBatches(BatchHandler handler) {
        return new TestRun(handler, DEFAULT_BATCH_SIZE);
    }

    /** Default: by partition. */
    public TestRun ordering(Ordering ordering) {
        terms.ordering(ordering);
        return this;
    }

    /** Default: 500. */
    public TestRun batchSize(int records) {
        if (batchSize == 0) throw new IllegalStateException("batchSize needs TestRun.ofBatches");
        if (records <= 0) throw new IllegalArgumentException("batchSize must be positive, not " + records);
        batchSize = records;
        return this;
    }

    /** Acts as if there were a dead-letter topic: records behind a reject by {@code fail} in one call are settled. */
    public TestRun withDeadLetters() {
        terms.deadLetterTopic("dead");
        return this;
    }

    /** Like {@link #run(List)}. */
    public List<Outcome> run(TestRecord... records) {
        return run(List.of(records));
    }

    /**
     * Returns an outcome for each record, in their order.
     *
     * @throws example.outrigger.FatalException if the handler did
     */
    public List<Outcome> run(List<TestRecord> records) {
        var built = new ArrayList<KafkaRecord>();
        for (TestRecord record : records) {
            built.add(record.build(built.isEmpty() ? 0 : built.get(built.size() - 1).offset() + 1));
        }
        var outcomes = new HashMap<KafkaRecord, Outcome>();
        KitSupport.run(built, handler, batchSize, terms.build(), (record, outcome, reason, delay, error, outputs) -> {
            Outcome.Kind kind = switch (outcome) {
                case OUTCOME_ACK -> Outcome.Kind.ACK;
                case OUTCOME_RETRY -> Outcome.Kind.RETRY;
                case OUTCOME_REJECT -> Outcome.Kind.REJECT;
                case OUTCOME_NOT_NOW -> Outcome.Kind.NOT_NOW;
                default -> Outcome.Kind.NOT_RUN;
            };
            outcomes.put(record, new Outcome(record, kind, reason, delay, error, outputs));
        });
        return built.stream()
                .map(record -> outcomes.getOrDefault(record, new Outcome(record, Outcome.Kind.NOT_RUN, "", null, null)))
                .toList();
    }
}
