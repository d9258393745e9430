package example.outrigger;

import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.BiConsumer;
import outrigger.v1.Consumer.ConsumeRequest;
import outrigger.v1.Consumer.Event;
import outrigger.v1.Consumer.Outcome;
import outrigger.v1.Consumer.Partitions;
import outrigger.v1.Consumer.Settlement;
import outrigger.v1.Consumer.Subscribe;
import outrigger.v1.Consumer.TopicPartition;
import outrigger.v1.Consumer.Window;

/** The protocol of one Consume stream, with no IO. */
final class Session implements Job.Ledger {
    /** How often the running calls are looked at, which spares each of them a timer. */
    private static final long LOOK = 250 * Time.MILLISECOND;
    /** A call that has run for this long is not a quick one, and work that has waited as long beside it goes back. */
    private static final long PATIENCE = Time.SECOND;
    /**
     * After the subscription is put off, batches that were already on their way are released for at most this long.
     * Later ones mean that the sidecar has gone on, and releasing those would only bring them back at once.
     */
    private static final long ON_THEIR_WAY = Time.SECOND;

    final Outbox outbox;
    final Map<Partition, Long> highestAcks = new HashMap<>();
    boolean attached;
    /** Describes an ack that the sidecar reported stale while the consumer was stopping. */
    String staleAck;

    private final Terms terms;
    private final Lanes<Work> lanes;
    private final Hooks hooks;
    private final FailureLog failures;
    private final Health health;
    private final Map<String, Batch> held = new LinkedHashMap<>();
    /** The sidecar sizes the window of partition ordering itself. Any other opens once the ordering is known. */
    private final boolean sizedBySidecar;
    private Rules rules;
    private boolean draining;
    /** The window is shut until a slot is free. */
    private boolean shut;
    /** The call that is being settled has put off the whole subscription. */
    private boolean putOff;
    private long releasingUntil;
    private long extendedAt = Time.now();
    private long lookedAt = Time.now();

    Session(Terms terms, Lanes<Work> lanes, Hooks hooks, Outbox outbox, FailureLog failures, Health health) {
        this.terms = terms;
        this.lanes = lanes;
        this.hooks = hooks;
        this.outbox = outbox;
        this.failures = failures;
        this.health = health;
        rules = new Rules(terms.batchSize() > 0, terms.subscription());
        sizedBySidecar = terms.subscription().getName().isEmpty() && rules.byPartition();
        var window = Window.newBuilder().setMaxMessageBytes(terms.maxMessageBytes());
        if (!sizedBySidecar) window.setMaxRecords(0);
        // The settlement of a whole batch must fit in one request.
        if (rules.batches()) {
            window.setMaxBatchRecords(Math.min(terms.batchSize(), Limits.OFFSETS)).setGather(terms.gather());
        }
        outbox.send(ConsumeRequest.newBuilder().setSubscribe(Subscribe.newBuilder()
                .setSubscription(terms.subscription())
                .setWindow(window)
                .setAckDeadline(Time.toProto(terms.ackDeadline()))
                .setClientName(terms.clientName())
                .setHandsOver(hooks.handsOver())));
    }

    boolean holdsWork() {
        return !held.isEmpty();
    }

    String group() {
        return rules.subscription().getGroup();
    }

    void receive(Response response) {
        response.events().forEach(this::receive);
        if (response.batches().isEmpty()) return;
        if (draining || Time.now() < releasingUntil) {
            for (Batch batch : response.batches()) outbox.settleAll(batch, Outcome.OUTCOME_RELEASE);
        } else if (rules.batches() && terms.gather().getAcrossPartitions()) {
            hold(response.batches());
        } else {
            for (Batch batch : response.batches()) hold(List.of(batch));
        }
    }

    /** The job's call has ended. */
    void settle(Job job) {
        if (job.call.cancelled) health.ended(job.call);
        job.conclude();
        if (putOff) {
            putOff = false;
            // These releases follow the not-now, so the sidecar does not send their records straight back.
            jobsOf(held.values()).forEach(Job::release);
        }
    }

    /** Forgets the batches of a job that has broken off. The sidecar takes them back when the stream ends. */
    void abandon(Job job) {
        if (job.call != null) health.ended(job.call);
        job.call = null;
        withdraw(job.batches);
    }

    /** Does what is due, and returns when it should be called again. */
    long tick(long now) {
        // What is held is extended three times in each ack deadline.
        long interval = Time.nanos(terms.ackDeadline()) / 3;
        if (now >= extendedAt + interval) {
            extendedAt = now;
            for (Batch batch : held.values()) outbox.settleAll(batch, Outcome.OUTCOME_EXTEND);
        }
        if (now >= lookedAt + LOOK) {
            lookedAt = now;
            look(now);
        }
        return Math.min(extendedAt + interval, lookedAt + LOOK);
    }

    /** Takes batches again, if the window was shut for want of a slot and there is one now. */
    void reopen() {
        // A window would go ahead of a not-now that has just put off the subscription.
        if (shut && !draining && !lanes.full() && Time.now() >= releasingUntil) {
            shut = false;
            openWindow();
        }
    }

    /** Starts nothing more. */
    void drain() {
        if (draining) return;
        draining = true;
        setWindow(0);
        jobsOf(held.values()).forEach(Job::release);
    }

    /** Follows {@link #drain}. Each call keeps its records until it ends, and they are released then. */
    void cancelCalls() {
        for (Work work : lanes.running()) cancel(work.job().call);
    }

    /** The stream has ended, and the sidecar takes back all that it held. */
    void end() {
        draining = true;
        withdraw(List.copyOf(held.values()));
        hooks.streamEnded();
    }

    @Override
    public void ack(List<KafkaRecord> records) {
        byBatch(records, (batch, its) -> {
            highestAcks.merge(batch.partition, its.get(its.size() - 1).offset(), Math::max);
            outbox.ack(batch, its);
            forget(batch, its.size());
        });
    }

    @Override
    public void ack(KafkaRecord record, List<Output> outputs) {
        if (record.batch.withdrawn) return;
        highestAcks.merge(record.batch.partition, record.offset(), Math::max);
        outbox.ack(record, outputs);
        forget(record.batch, 1);
    }

    @Override
    public void setBack(List<KafkaRecord> records, Setback setback) {
        // If these are released, their job may be waiting for room that it no longer needs.
        if (outbox.full()) outbox.onRoom.run();
        if (records.stream().allMatch(record -> record.batch.withdrawn)) return;
        byBatch(records, (batch, its) -> {
            outbox.settle(naming(batch, its, setback.toSettlement()));
            forget(batch, its.size());
        });
        if (setback.outcome() == Outcome.OUTCOME_RETRY || setback.outcome() == Outcome.OUTCOME_REJECT) {
            String verb = setback.outcome() == Outcome.OUTCOME_REJECT ? "rejecting " : "retrying ";
            failures.add(verb + records.get(0), setback.reason(), setback.unexpected(), Time.now());
        } else if (setback.putsOffSubscription()) {
            putOff = true;
            var retry = rules.subscription().getRetry();
            var firstWait = Time.fromProto(retry.getDelaysCount() > 0 ? retry.getDelays(0) : retry.getInitialBackoff());
            long wait = Time.nanos(setback.delay() == null || setback.delay().isZero() ? firstWait : setback.delay());
            releasingUntil = Math.max(releasingUntil, Time.now() + Math.min(wait, ON_THEIR_WAY));
        }
    }

    /** No other job has any of the lane: we hold one batch of a partition, and a key is in one batch at a time. */
    @Override
    public void takenBack(List<KafkaRecord> records) {
        byBatch(records, (batch, its) -> forget(batch, its.size()));
    }

    private void receive(Event event) {
        switch (event.getEventCase()) {
            case SUBSCRIBED -> {
                attached = true;
                rules = new Rules(rules.batches(), event.getSubscribed().getSubscription());
                if (!draining && !sizedBySidecar) openWindow();
            }
            case ASSIGNED -> hooks.assigned(partitions(event.getAssigned()));
            case REVOKING -> {
                Set<Partition> moving = partitions(event.getRevoking());
                jobsOf(held.values()).stream().filter(job -> job.touches(moving)).forEach(Job::release);
                hooks.revoking(moving, this::handOver);
            }
            case REVOKED -> hooks.revoked(partitions(event.getRevoked()));
            case WITHDRAWN -> {
                Log.info("work was withdrawn: " + event.getWithdrawn().getReason());
                var named = event.getWithdrawn().getBatchesList().stream().map(held::get);
                withdraw(named.filter(Objects::nonNull).toList());
            }
            case STALE -> {
                Settlement stale = event.getStale();
                if (stale.getOutcome() == Outcome.OUTCOME_ACK) {
                    ackWasStale(stale.getBatch());
                } else if (stale.getOutcome() == Outcome.OUTCOME_NOT_NOW) {
                    releasingUntil = 0;
                }
            }
            case NOTICE -> Log.warn(event.getNotice().getCode() + ": " + event.getNotice().getMessage());
            default -> {
                // A newer sidecar may have more events, which a client is free to ignore.
            }
        }
    }

    private void ackWasStale(String id) {
        if (draining) {
            staleAck = "an ack of the batch " + id + " was stale: its records were taken back or its outputs refused";
        } else if (held.containsKey(id)) {
            // An ack that is undone takes back the rest of its lane, so calls for those records would be in vain.
            held.get(id).jobs.forEach(Job::release);
        }
    }

    private void hold(List<Batch> batches) {
        var records = new ArrayList<KafkaRecord>();
        var partitions = new HashSet<Object>();
        for (Batch batch : batches) {
            held.put(batch.id, batch);
            records.addAll(batch.records);
            partitions.add(batch.partition);
        }
        if (rules.byPartition()) {
            queue(batches, records, partitions);
        } else if (rules.batches()) {
            queue(batches, records, rules.lanes(records));
        } else {
            var byLane = new LinkedHashMap<Object, List<KafkaRecord>>();
            for (KafkaRecord record : records) {
                byLane.computeIfAbsent(rules.lane(record), lane -> new ArrayList<>()).add(record);
            }
            byLane.forEach((lane, its) -> queue(batches, its, Set.of(lane)));
        }
    }

    private void queue(List<Batch> batches, List<KafkaRecord> records, Set<Object> itsLanes) {
        var job = new Job(batches, records, rules, this);
        for (Batch batch : batches) batch.jobs.add(job);
        hooks.whenPrepared(job, () -> {
            job.queuedAt = Time.now();
            lanes.add(new Work(this, job), itsLanes);
        });
    }

    private void look(long now) {
        boolean slow = false;
        for (Work work : lanes.running()) {
            Call call = work.job().call;
            if (call == null) continue;
            slow |= now >= call.startedAt + PATIENCE;
            if (call.timeout == null && now >= call.startedAt + Time.nanos(terms.handlerTimeout())) {
                String seconds = BigDecimal.valueOf(Time.nanos(terms.handlerTimeout()), 9).stripTrailingZeros()
                        .toPlainString();
                call.timeout = new RetryException("the handler timed out after " + seconds + " s");
                cancel(call);
                call.hangsAt = now + Health.CANCEL_GRACE;
            } else if (now >= call.hangsAt) {
                reportHung(call);
            }
        }
        if (slow) giveBack(now);
        reopen();
    }

    /** Releases work that has waited too long for a slot or for its lane, so that another client can have it. */
    private void giveBack(long now) {
        List<Work> overdue = lanes.removeWaiting(work -> now >= work.job().queuedAt + PATIENCE);
        // While a slot is free the window stays open for other lanes, and a blocked one may come again to wait.
        if (!overdue.isEmpty() && lanes.full() && attached && !shut && !draining) {
            shut = true;
            setWindow(0);
        }
        // The sidecar sends partitions again in the order of their release, so each gets its turn.
        for (Work work : overdue) work.job().release();
    }

    private void cancel(Call call) {
        if (call == null || call.cancelled) return;
        call.hangsAt = Time.now() + Health.CANCEL_GRACE;
        health.cancelled(call);
        call.cancel();
    }

    private void reportHung(Call call) {
        call.hangsAt = Time.FOR_EVER;
        Log.warn("the handler of " + call + " was cancelled and has not ended, so the client is unhealthy");
        if (call.timeout == null) return;
        byBatch(call.records, (batch, its) -> {
            var hung = Settlement.newBuilder().setOutcome(Outcome.OUTCOME_EXTEND).setHung(true);
            outbox.settle(naming(batch, its, hung.setReason(call.timeout.getMessage())));
        });
    }

    private void withdraw(List<Batch> batches) {
        for (Batch batch : batches) {
            batch.withdrawn = true;
            held.remove(batch.id);
        }
        // A job may have records of other batches too, which go back once no call of it runs.
        for (Job job : jobsOf(batches)) {
            if (job.call == null) {
                job.release();
            } else {
                cancel(job.call);
            }
        }
    }

    private void handOver(List<Partition> partitions) {
        for (int from = 0; from < partitions.size(); from += Limits.PARTITIONS) {
            var some = Partitions.newBuilder();
            for (Partition each : partitions.subList(from, Math.min(from + Limits.PARTITIONS, partitions.size()))) {
                some.addPartitions(TopicPartition.newBuilder().setTopic(each.topic()).setPartition(each.partition()));
            }
            outbox.send(ConsumeRequest.newBuilder().setHandOver(some));
        }
    }

    private void openWindow() {
        // Twice what can run, so that no slot is idle while an ack and the next record are on their way.
        long each = rules.batches() ? terms.batchSize() : Math.max(1, rules.subscription().getMaxPerKey());
        long size = rules.byPartition() ? Integer.MAX_VALUE : 2 * each * terms.concurrency();
        setWindow((int) Math.min(size, Integer.MAX_VALUE));
    }

    private void setWindow(int maxRecords) {
        outbox.send(ConsumeRequest.newBuilder().setWindow(Window.newBuilder().setMaxRecords(maxRecords)));
    }

    private void forget(Batch batch, int count) {
        batch.unsettled -= count;
        if (batch.unsettled == 0) held.remove(batch.id);
    }

    /** Passes over the batches that were withdrawn. A job has the records of each batch side by side. */
    private static void byBatch(List<KafkaRecord> records, BiConsumer<Batch, List<KafkaRecord>> action) {
        int from = 0;
        while (from < records.size()) {
            Batch batch = records.get(from).batch;
            int to = records.get(records.size() - 1).batch == batch ? records.size() : from + 1;
            while (to < records.size() && records.get(to).batch == batch) to++;
            if (!batch.withdrawn) action.accept(batch, records.subList(from, to));
            from = to;
        }
    }

    private static Settlement.Builder naming(Batch batch, List<KafkaRecord> records, Settlement.Builder settlement) {
        for (KafkaRecord record : records) settlement.addOffsets(record.offset());
        return settlement.setBatch(batch.id);
    }

    private static Set<Job> jobsOf(Collection<Batch> batches) {
        var jobs = new LinkedHashSet<Job>();
        for (Batch batch : batches) jobs.addAll(batch.jobs);
        return jobs;
    }

    private static Set<Partition> partitions(Partitions message) {
        var partitions = new LinkedHashSet<Partition>();
        for (TopicPartition each : message.getPartitionsList()) {
            partitions.add(new Partition(each.getTopic(), each.getPartition()));
        }
        return partitions;
    }
}
