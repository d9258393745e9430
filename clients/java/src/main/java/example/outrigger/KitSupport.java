package example.outrigger;

import io.grpc.CallOptions;
import io.grpc.stub.ClientCalls;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import outrigger.v1.Consumer.ConsumeResponse;
import outrigger.v1.Consumer.Outcome;
import outrigger.v1.Consumer.Record;
import outrigger.v1.Consumer.TailRequest;
import outrigger.v1.ConsumerServiceGrpc;

/** What {@code example.outrigger.testing} needs of this package. It is not for applications, and may change. */
public final class KitSupport {
    private static final long READ_SECONDS = 30;

    /** Is told the outcome of each record that gets one. The delay and the error may be null. */
    public interface Listener {
        void settled(
                KafkaRecord record,
                Outcome outcome,
                String reason,
                Duration delay,
                Throwable error,
                List<Output> outputs);
    }

    private KitSupport() {}

    /** The record that a consumer would get once {@code written} had been published. */
    public static KafkaRecord record(NewRecord written, String topic, long offset, int failedAttempts) {
        var given = written.toProto();
        var record = Record.newBuilder()
                .setOffset(offset)
                .setTimestampMs(given.getTimestampMs() == 0 ? -1 : given.getTimestampMs())
                .addAllHeaders(given.getHeadersList())
                .setRedeliveries(failedAttempts)
                .setFailedAttempts(failedAttempts);
        if (given.hasKey()) record.setKey(given.getKey());
        if (given.hasValue()) record.setValue(given.getValue());
        var batch = outrigger.v1.Consumer.Batch.newBuilder()
                .setTopic(topic)
                .setPartition(given.getPartition())
                .addRecords(record);
        try {
            byte[] response = ConsumeResponse.newBuilder().addBatches(batch).build().toByteArray();
            return Response.read(response).batches().get(0).records.get(0);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /**
     * Runs jobs as a consumer does, in one pass. A lane stays stopped once a record of it was not acked.
     *
     * @param batchSize 0 for a handler of single records
     */
    public static void run(
            List<KafkaRecord> records, BatchHandler handler, int batchSize, Subscription terms, Listener listener) {
        var rules = new Rules(batchSize > 0, terms.toProto());
        var ledger = new KitLedger(rules, listener);
        var waiting = records.iterator();
        while (waiting.hasNext()) {
            var taken = new ArrayList<KafkaRecord>();
            while (waiting.hasNext() && taken.size() < Math.max(1, batchSize)) {
                KafkaRecord record = waiting.next();
                if (!ledger.stopped(record)) taken.add(record);
            }
            if (taken.isEmpty()) return;
            var job = new Job(List.of(), taken, rules, ledger);
            for (Call call = job.next(); call != null; call = job.next()) {
                call.run(handler);
                if (call.fatal() != null) throw call.fatal();
                job.conclude();
                if (ledger.putOff) return;
            }
        }
    }

    /** All records of a topic. */
    public static List<KafkaRecord> read(Client client, String topic) {
        var options = CallOptions.DEFAULT.withDeadlineAfter(READ_SECONDS, TimeUnit.SECONDS);
        var call = client.connection.newCall(Response.from(ConsumerServiceGrpc.getTailMethod()), options);
        var records = new ArrayList<KafkaRecord>();
        var request = TailRequest.newBuilder().setTopic(topic).setBeginning(true).build();
        ClientCalls.blockingServerStreamingCall(call, request)
                .forEachRemaining(response -> response.batches().forEach(batch -> records.addAll(batch.records)));
        return records;
    }

    /** Stands in for the sidecar, which sends no more of a lane while an earlier record of it is not done. */
    private static final class KitLedger implements Job.Ledger {
        private final Rules rules;
        private final Listener listener;
        private final Set<Object> stopped = new HashSet<>();
        private boolean putOff;

        KitLedger(Rules rules, Listener listener) {
            this.rules = rules;
            this.listener = listener;
        }

        boolean stopped(KafkaRecord record) {
            return stopped.contains(rules.lane(record));
        }

        @Override
        public void ack(List<KafkaRecord> records) {
            for (KafkaRecord record : records) ack(record, List.of());
        }

        @Override
        public void ack(KafkaRecord record, List<Output> outputs) {
            listener.settled(record, Outcome.OUTCOME_ACK, "", null, null, List.copyOf(outputs));
        }

        @Override
        public void setBack(List<KafkaRecord> records, Setback setback) {
            stopped.addAll(rules.lanes(records));
            putOff |= setback.putsOffSubscription();
            for (KafkaRecord record : records) {
                listener.settled(
                        record, setback.outcome(), setback.reason(), setback.delay(), setback.error(), List.of());
            }
        }

        @Override
        public void takenBack(List<KafkaRecord> records) {
            // Their lanes have stopped already, and they get no outcome.
        }
    }
}
