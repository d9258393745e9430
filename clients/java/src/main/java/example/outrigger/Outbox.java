package example.outrigger;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import outrigger.v1.Consumer.ConsumeRequest;
import outrigger.v1.Consumer.Outcome;
import outrigger.v1.Consumer.SettleRequest;
import outrigger.v1.Consumer.Settlement;

/** Requests that wait for the stream. What gathers while one is being written goes into the next. */
final class Outbox {
    /** Well below the 4 MiB that the sidecar takes in one request. */
    private static final int REQUEST_BYTES = 1 << 20;

    private final Runnable wake;
    private final Deque<ConsumeRequest> requests = new ArrayDeque<>();
    private final Deque<Settlement.Builder> settlements = new ArrayDeque<>();
    private final Map<String, Settlement.Builder> acks = new HashMap<>();
    private boolean closed;

    Outbox(Runnable wake) {
        this.wake = wake;
    }

    /** Goes ahead of any settlements, so that a window is shut before a release would fill it again. */
    void send(ConsumeRequest.Builder request) {
        requests.add(request.build());
        wake.run();
    }

    void settle(Settlement.Builder settlement) {
        settlements.add(settlement);
        wake.run();
    }

    void settleAll(Batch batch, Outcome outcome) {
        settle(Settlement.newBuilder().setBatch(batch.id).setAll(true).setOutcome(outcome));
    }

    /** Joins an earlier ack of the batch if one still waits. So an ack can move ahead, but never behind a failure. */
    void ack(Batch batch, List<KafkaRecord> records) {
        if (records.size() == batch.records.size()) {
            settleAll(batch, Outcome.OUTCOME_ACK);
            return;
        }
        Settlement.Builder ack = acks.get(batch.id);
        if (ack == null) {
            ack = Settlement.newBuilder().setBatch(batch.id).setOutcome(Outcome.OUTCOME_ACK);
            acks.put(batch.id, ack);
            settle(ack);
        }
        for (KafkaRecord record : records) ack.addOffsets(record.offset());
    }

    /** The request side ends after what is waiting. */
    void close() {
        closed = true;
        wake.run();
    }

    boolean closed() {
        return closed;
    }

    boolean isEmpty() {
        return requests.isEmpty() && settlements.isEmpty();
    }

    /** Returns null if nothing waits. */
    ConsumeRequest take() {
        if (!requests.isEmpty() || settlements.isEmpty()) return requests.poll();
        acks.clear();
        var taken = SettleRequest.newBuilder();
        int bytes = 0;
        int offsets = 0;
        while (!settlements.isEmpty() && bytes < REQUEST_BYTES && taken.getSettlementsCount() < Limits.SETTLEMENTS) {
            offsets += settlements.element().getOffsetsCount();
            if (taken.getSettlementsCount() > 0 && offsets > Limits.OFFSETS) break;
            Settlement settlement = settlements.remove().build();
            taken.addSettlements(settlement);
            bytes += settlement.getSerializedSize();
        }
        return ConsumeRequest.newBuilder().setSettle(taken).build();
    }
}
