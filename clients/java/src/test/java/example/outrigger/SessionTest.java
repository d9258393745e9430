package example.outrigger;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Random;
import java.util.TreeSet;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;
import outrigger.v1.Consumer.Batch;
import outrigger.v1.Consumer.ConsumeRequest;
import outrigger.v1.Consumer.ConsumeResponse;
import outrigger.v1.Consumer.Event;
import outrigger.v1.Consumer.Gather;
import outrigger.v1.Consumer.Outcome;
import outrigger.v1.Consumer.Settlement;
import outrigger.v1.Consumer.Withdrawn;

class SessionTest {
    private final Lanes<Work> lanes = new Lanes<>(1);
    private final List<String> story = new ArrayList<>();
    private Hooks hooks = new Hooks(null, null, lanes);
    private Session session;

    @Test
    void acksGoFirstAndFailuresFromTheLastToTheFirst() throws IOException {
        attach(group().deadLetterTopic("dead"));
        deliver(Wire.batch(0, 7, 1));

        run(records -> {
            records.get(1).fail(new RejectException("never"));
            records.get(4).fail(new IOException());
            records.get(5).fail(new RejectException("not charged"));
        });

        assertEquals(List.of("b0 ACK [0, 2, 3]", "b0 RETRY [4]", "b0 REJECT [1]"), sent());
        assertFalse(session.holdsWork());
    }

    @Test
    void firstFailureOfARecordCountsUnlessALaterOneIsFatal() throws IOException {
        attach(group().ordering(Ordering.NONE));
        deliver(Wire.batch(0, 2, 1));

        run(records -> {
            records.get(0).fail(new IOException());
            records.get(0).fail(new RejectException("second"));
            records.get(1).fail(new IOException());
            records.get(1).fail(new FatalException("stop"));
            records.get(1).fail(new RejectException("third"));
        });

        assertEquals(List.of("b0 RELEASE [1]", "b0 RETRY [0]"), sent());
    }

    @Test
    void laneOfDecodedKeysIsReleasedBehindAFailure() throws IOException {
        attach(group().ordering(Ordering.KEY).keyFormat(Format.REGISTRY));
        deliver(Wire.batch(0, 4, 2));

        run(records -> records.get(0).fail(new IOException()));

        assertEquals(List.of("b0 ACK [1, 3]", "b0 RETRY [0]", "b0 RELEASE [2]"), sent());
    }

    @Test
    void batchThatThrowsWhileItsPartitionMovesIsReleasedAndNotSplit() throws IOException {
        attach(group());
        deliver(Wire.batch(0, 2, 1), Wire.batch(1, 1, 1));

        run(records -> {
            tell(Event.newBuilder().setRevoking(Wire.partitions(1)));
            throw new IOException();
        });

        assertEquals(List.of("b0 RELEASE [0, 1]", "b1 RELEASE [0]"), sent());
    }

    @Test
    void withdrawalCancelsTheCallAndReleasesOtherBatchesOnceItHasEnded() throws IOException {
        attach(group());
        deliver(Wire.batch(0, 2, 1), Wire.batch(1, 1, 1));

        run(records -> {
            tell(Event.newBuilder().setWithdrawn(Withdrawn.newBuilder().addBatches("b0")));
            story.add(Thread.interrupted() + " " + records.get(2).cancelled() + " " + sent());
        });

        assertEquals(List.of("true true []"), story);
        assertEquals(List.of("b1 RELEASE [0]"), sent());
    }

    @Test
    void hooksFrameTheHandlerAndOnlyWhatIsNotLostIsHandedOver() throws Exception {
        hooks = new Hooks(gained -> story.add("+" + gained), (gone, lost) -> story.add("-" + gone + lost), lanes);
        attach(group());
        tell(Event.newBuilder().setAssigned(Wire.partitions(0, 1, 2)));
        deliver(Wire.batch(0, 1, 1));
        assertNull(lanes.start());
        runHooks();

        run(records -> {
            tell(Event.newBuilder().setRevoking(Wire.partitions(0, 1)));
            tell(Event.newBuilder().setRevoked(Wire.partitions(1)));
            runHooks();
            story.add("handled");
        });
        runHooks();

        assertEquals(Wire.partitions(0), session.outbox.take().getHandOver());
        session.end();
        runHooks();
        assertEquals(List.of("+[t/0, t/1, t/2]", "handled", "-[t/0]false", "-[t/1]true", "-[t/2]true"), story);
    }

    /** Applies the settlements as the sidecar does, where a setback takes back the later records of its key. */
    @Test
    void whateverAHandlerDoesNoRecordIsLeftHeldOrSettledTwice() throws IOException {
        for (int seed = 0; seed < 500; seed++) {
            var random = new Random(seed);
            int keys = 1 + random.nextInt(8);
            attach(group().ordering(Ordering.KEY).deadLetterTopic(random.nextBoolean() ? "dead" : ""));
            deliver(Wire.batch(0, 30, keys));
            var faults = new HashMap<Long, RuntimeException>();
            var kinds = List.of(new RetryException(""), new RejectException(""), new NotNowException(""));
            for (int left = random.nextInt(6); left > 0; left--) {
                faults.put(random.nextLong(30), kinds.get(random.nextInt(kinds.size())));
            }

            run(records -> records.stream().filter(record -> faults.containsKey(record.offset())).forEach(record -> {
                if (random.nextBoolean()) throw faults.get(record.offset());
                record.fail(faults.get(record.offset()));
            }));

            var held = new TreeSet<>(LongStream.range(0, 30).boxed().toList());
            for (Settlement each : settlements()) {
                List<Long> offsets = each.getAll() ? List.copyOf(held) : each.getOffsetsList();
                for (long offset : offsets) {
                    assertTrue(held.remove(offset), "stale with seed " + seed);
                    if (each.getOutcome() == Outcome.OUTCOME_ACK) assertNull(faults.get(offset), "seed " + seed);
                }
                if (each.getOutcome() == Outcome.OUTCOME_ACK) continue;
                for (long offset : offsets) held.removeIf(later -> later > offset && later % keys == offset % keys);
            }
            assertTrue(held.isEmpty() && !session.holdsWork(), "left held with seed " + seed);
        }
    }

    @Test
    void eachRecordWithOutputsHasItsOwnAckWhichNoLaterOneOvertakes() throws IOException {
        attach(group());
        deliver(Wire.batch(0, 6, 1));

        run(records -> List.of(records.get(3), records.get(2)).forEach(SessionTest::emitOffset));

        assertEquals(List.of("b0 ACK [0, 1]", "b0 ACK [2] of-2", "b0 ACK [3] of-3", "b0 ACK [4, 5]"), sent());
        assertFalse(session.holdsWork());
    }

    @Test
    void splitBatchEmitsOnceEvenIfItsFailedCallLeftWorkRunning() throws IOException {
        attach(group());
        deliver(Wire.batch(0, 2, 1));
        var leftRunning = new ArrayList<KafkaRecord>();

        run(records -> {
            records.forEach(SessionTest::emitOffset);
            if (records.size() > 1) {
                leftRunning.addAll(records);
                throw new IOException();
            }
            assertThrows(IllegalStateException.class, () -> emitOffset(leftRunning.remove(0)));
        });

        assertEquals(List.of("b0 ACK [0] of-0", "b0 ACK [1] of-1"), sent());
    }

    @Test
    void outputsOfAFailedRecordAndOfThoseBehindItAreDropped() throws IOException {
        attach(group());
        deliver(Wire.batch(0, 3, 1));

        run(records -> {
            records.forEach(SessionTest::emitOffset);
            records.get(1).fail(new IOException());
        });

        assertEquals(List.of("b0 ACK [0] of-0", "b0 RETRY [1]"), sent());
    }

    @Test
    void outputsOfACancelledCallAreDropped() throws IOException {
        attach(group());
        deliver(Wire.batch(0, 1, 1));

        run(records -> {
            emitOffset(records.get(0));
            session.cancelCalls();
            Thread.interrupted();
        });

        assertEquals(List.of("b0 RELEASE [0]"), sent());
    }

    @Test
    void ackThatIsUndoneGivesBackWhatHasNotStarted() throws IOException {
        attach(group());
        deliver(Wire.batch(0, 4, 1));
        var stale = Settlement.newBuilder().setBatch("b0").addOffsets(0).setOutcome(Outcome.OUTCOME_ACK);

        run(records -> {
            if (records.size() > 1) throw new IOException();
            if (records.get(0).offset() == 1) tell(Event.newBuilder().setStale(stale));
            emitOffset(records.get(0));
        });

        assertEquals(List.of("b0 ACK [0] of-0", "b0 RELEASE [2, 3]", "b0 ACK [1] of-1"), sent());
        assertNull(session.staleAck);
    }

    @Test
    void noRequestPassesALimitOnOutputs() throws IOException {
        var headers = Collections.nCopies(60_000, Header.of("", ""));
        for (List<NewRecord> outputs : List.of(
                Collections.nCopies(6000, NewRecord.tombstone()),
                List.of(NewRecord.tombstone().headers(headers)),
                List.of(NewRecord.of(new byte[(4 << 20) - 1100])))) {
            attach(group());
            deliver(Wire.batch(0, 2, 1));

            run(records -> records.forEach(record -> record.emit("out", outputs)));

            for (ConsumeRequest request : List.of(session.outbox.take(), session.outbox.take())) {
                assertEquals(1, request.getSettle().getSettlementsCount());
                assertEquals(outputs.size(), request.getSettle().getSettlements(0).getOutputsCount());
                assertTrue(request.getSerializedSize() <= 4 << 20);
            }
        }
    }

    @Test
    void jobsThatWaitForAFullOutboxAreWokenByADrainAndByRoom() throws IOException {
        attach(group());
        session.outbox.onRoom = () -> story.add("full: " + session.outbox.full());
        deliver(Wire.batch(0, 3, 1));
        run(records -> records.forEach(record -> record.emit("out", NewRecord.of(new byte[3 << 20]))));
        deliver(Wire.batch(1, 1, 1));

        session.drain();
        settlements();

        assertEquals(List.of("full: true", "full: false"), story);
    }

    @Test
    void subscriptionAsksForExactlyOnce() {
        assertTrue(group().exactlyOnce(true).build().toProto().getExactlyOnce());
    }

    private static void emitOffset(KafkaRecord record) {
        record.emit("of-" + record.offset(), NewRecord.tombstone());
    }

    private static Subscription.Builder group() {
        return Subscription.group("g").topics("t");
    }

    private void attach(Subscription.Builder subscription) throws IOException {
        var message = subscription.build().toProto();
        var gather = Gather.newBuilder().setAcrossPartitions(true).build();
        var minute = Duration.ofMinutes(1);
        var terms = new Terms(message, 1, 500, gather, minute, minute, minute, "", 1 << 20);
        var failures = new FailureLog((line, error) -> {}, 0);
        session = new Session(terms, lanes, hooks, new Outbox(() -> {}), failures, new Health());
        tell(Wire.subscribed(message).toBuilder());
        settlements();
    }

    private void tell(Event.Builder event) throws IOException {
        session.receive(Response.read(ConsumeResponse.newBuilder().addEvents(event).build().toByteArray()));
    }

    private void deliver(Batch... batches) throws IOException {
        var response = ConsumeResponse.newBuilder().addAllBatches(List.of(batches)).build();
        session.receive(Response.read(response.toByteArray()));
    }

    private void run(BatchHandler handler) {
        Lanes.Turn<Work> turn = lanes.start();
        Job job = turn.work.job();
        for (Call call = job.next(); call != null; call = job.next()) {
            call.run(handler);
            session.settle(job);
        }
        lanes.finish(turn);
    }

    private void runHooks() throws Exception {
        for (Hooks.Due due = hooks.next(false); due != null; due = hooks.next(false)) {
            due.run().call();
            due.succeeded().run();
        }
    }

    private List<Settlement> settlements() {
        var all = new ArrayList<Settlement>();
        for (ConsumeRequest request = session.outbox.take(); request != null; request = session.outbox.take()) {
            all.addAll(request.getSettle().getSettlementsList());
        }
        return all;
    }

    private List<String> sent() {
        return settlements().stream()
                .map(each -> each.getBatch() + " " + each.getOutcome() + " " + each.getOffsetsList()
                        + each.getOutputsList().stream().map(its -> " " + its.getTopic()).collect(Collectors.joining()))
                .map(line -> line.replace("OUTCOME_", ""))
                .toList();
    }
}
