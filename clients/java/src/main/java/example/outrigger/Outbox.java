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
    /** While this much of outputs waits, no call of the handler starts. It is enough to keep the stream busy. */
    private static final int FULL_BYTES = 8 << 20;

    /** Wakes the jobs that wait because it is full. */
    Runnable onRoom = () -> {};

    private final Runnable wake;
    private final Deque<ConsumeRequest> requests = new ArrayDeque<>();
    private final Deque<Settlement.Builder> settlements = new ArrayDeque<>();
    private final Map<String, Settlement.Builder> acks = new HashMap<>();
    private long outputBytes;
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

    void ack(KafkaRecord record, List<Output> outputs) {
        // A later ack that joined the waiting one would overtake this one, which may be of the same lane.
        acks.remove(record.batch.id);
        var ack = Settlement.newBuilder().setBatch(record.batch.id).setOutcome(Outcome.OUTCOME_ACK);
        for (Output output : outputs) {
            ack.addOutputs(output.toProto());
            outputBytes += output.toProto().getSerializedSize();
        }
        settle(ack.addOffsets(record.offset()));
    }

    /** Whether so many outputs wait that no call may start, as when the sidecar has stopped reading. */
    boolean full() {
        return outputBytes >= FULL_BYTES;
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
        boolean wasFull = full();
        int bytes = 0;
        int offsets = 0;
        int outputs = 0;
        int headers = 0;
        while (!settlements.isEmpty() && taken.getSettlementsCount() < Limits.SETTLEMENTS) {
            Settlement following = settlements.element().build();
            bytes += following.getSerializedSize();
            offsets += following.getOffsetsCount();
            outputs += following.getOutputsCount();
            int itsOutputBytes = 0;
            for (var output : following.getOutputsList()) {
                headers += output.getRecord().getHeadersCount();
                itsOutputBytes += output.getSerializedSize();
            }
            boolean fits = bytes <= REQUEST_BYTES && offsets <= Limits.OFFSETS
                    && outputs <= Limits.RECORDS && headers <= Limits.HEADERS;
            if (!fits && taken.getSettlementsCount() > 0) break;
            settlements.remove();
            taken.addSettlements(following);
            outputBytes -= itsOutputBytes;
        }
        if (wasFull && !full()) onRoom.run();
        return ConsumeRequest.newBuilder().setSettle(taken).build();
    }
}
