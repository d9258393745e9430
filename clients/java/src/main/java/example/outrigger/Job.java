package example.outrigger;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/**
 * Records that share one slot, and the calls of the handler that they take. It decides each record's outcome, and
 * splits a batch that throws until the record at fault is alone. The test kit runs this same code.
 */
final class Job {
    /** Where outcomes go. Each record of a job is named exactly once. */
    interface Ledger {
        void ack(List<KafkaRecord> records);

        void ack(KafkaRecord record, List<Output> outputs);

        void setBack(List<KafkaRecord> records, Setback setback);

        /** The sidecar has taken these back by itself, because an earlier record of their lane was set back. */
        void takenBack(List<KafkaRecord> records);
    }

    /** So many records in a row that throw alone look like an outage, which further splitting would not mend. */
    private static final int MOST_LONE_FAILURES = 3;

    final List<Batch> batches;
    /** Since when it has waited for a slot or for its lanes. A wait for a hook does not count. */
    long queuedAt;
    /** The call that is under way, or null. */
    Call call;

    private final Rules rules;
    private final Ledger ledger;
    /** What has not started, in order. No call has records of two parts. */
    private final Deque<List<KafkaRecord>> parts = new ArrayDeque<>(2);
    private int loneFailures;
    private boolean closed;

    Job(List<Batch> batches, List<KafkaRecord> records, Rules rules, Ledger ledger) {
        this.batches = batches;
        this.rules = rules;
        this.ledger = ledger;
        parts.add(records);
    }

    boolean hasNext() {
        return !parts.isEmpty();
    }

    /** Begins the next call, which {@link #conclude} must follow. Returns null once the job is over. */
    Call next() {
        List<KafkaRecord> part = parts.poll();
        if (part == null) return null;
        int size = 1;
        // A record that has failed before runs alone, so that it cannot fail a batch again.
        if (rules.batches() && part.get(0).failedAttempts() == 0) {
            while (size < part.size() && part.get(size).failedAttempts() == 0) size++;
        }
        if (size < part.size()) parts.push(part.subList(size, part.size()));
        call = new Call(size < part.size() ? part.subList(0, size) : part);
        return call;
    }

    /** The call has ended. */
    void conclude() {
        Call ended = call;
        call = null;
        List<KafkaRecord> records = ended.records;
        Throwable thrown = ended.thrown();
        Map<KafkaRecord, Outputs> outputs = ended.takeOutputs();
        if (ended.cancelled) {
            setBack(records, ended.timeout == null ? Setback.RELEASE : Setback.of(ended.timeout));
            closed = true;
        } else if (thrown instanceof NotNowException || thrown instanceof FatalException) {
            setBack(records, Setback.of(thrown));
            closed = true;
        } else if (thrown == null) {
            loneFailures = 0;
            if (ended.marks().isEmpty()) {
                ack(records, outputs);
            } else {
                settleSingly(ended, outputs);
            }
        } else if (records.size() > 1) {
            parts.push(records.subList(records.size() / 2, records.size()));
            parts.push(records.subList(0, records.size() / 2));
        } else {
            setBack(records, Setback.of(thrown));
            closed |= ++loneFailures == MOST_LONE_FAILURES;
        }
        if (closed) release();
    }

    /** Gives back what has not started. If the call under way is to be split, its records follow when it ends. */
    void release() {
        closed = true;
        if (parts.isEmpty()) return;
        var waiting = new ArrayList<KafkaRecord>();
        parts.forEach(waiting::addAll);
        parts.clear();
        ledger.setBack(waiting, Setback.RELEASE);
    }

    boolean touches(Set<Partition> partitions) {
        return batches.stream().anyMatch(batch -> partitions.contains(batch.partition));
    }

    private void setBack(List<KafkaRecord> records, Setback setback) {
        ledger.setBack(records, setback);
        stop(rules.lanes(records), new ArrayList<>());
    }

    /** Each record that has outputs gets an ack of its own, and the records between them share one. */
    private void ack(List<KafkaRecord> records, Map<KafkaRecord, Outputs> outputs) {
        int from = 0;
        for (int at = 0; !outputs.isEmpty() && at < records.size(); at++) {
            Outputs own = outputs.get(records.get(at));
            if (own == null || own.list.isEmpty()) continue;
            if (from < at) ledger.ack(records.subList(from, at));
            ledger.ack(records.get(at), own.list);
            from = at + 1;
        }
        if (from < records.size()) ledger.ack(from == 0 ? records : records.subList(from, records.size()));
    }

    private void settleSingly(Call ended, Map<KafkaRecord, Outputs> outputs) {
        var done = new ArrayList<KafkaRecord>();
        var failed = new ArrayDeque<KafkaRecord>();
        var behind = new ArrayList<KafkaRecord>();
        var blocked = new HashSet<Object>();
        for (KafkaRecord record : ended.records) {
            Throwable error = ended.marks().get(record);
            if (!blocked.isEmpty() && blocked.contains(rules.lane(record))) {
                behind.add(record);
            } else if (error == null) {
                done.add(record);
            } else {
                failed.push(record);
                if (!(error instanceof RejectException && rules.hasDeadLetters())) blocked.add(rules.lane(record));
            }
        }
        // A failure takes back the later records of its lane. So the acks go first, and then the last failure first.
        ack(done, outputs);
        for (KafkaRecord record : failed) ledger.setBack(List.of(record), Setback.of(ended.marks().get(record)));
        stop(rules.lanes(List.copyOf(failed)), behind);
    }

    /** Drops {@code behind}, and all that waits in {@code lanes}. */
    private void stop(Set<Object> lanes, List<KafkaRecord> behind) {
        for (int left = parts.size(); left > 0; left--) {
            var kept = new ArrayList<KafkaRecord>();
            for (KafkaRecord record : parts.remove()) (lanes.contains(rules.lane(record)) ? behind : kept).add(record);
            if (!kept.isEmpty()) parts.add(kept);
        }
        if (behind.isEmpty()) return;
        if (rules.lanesInDoubt()) {
            ledger.setBack(behind, Setback.RELEASE);
        } else {
            ledger.takenBack(behind);
        }
    }
}
