package example.outrigger.testing;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import example.outrigger.FatalException;
import example.outrigger.KafkaRecord;
import example.outrigger.NotNowException;
import example.outrigger.Ordering;
import example.outrigger.RejectException;
import example.outrigger.RetryException;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class KitTest {
    private final List<Integer> sizes = new ArrayList<>();

    @Test
    void failureStopsOnlyItsOwnLane() {
        List<TestRecord> records = records("later:a ok:a ok:b reject:b busy:c");

        var outcomes = TestRun.of(KitTest::obey).ordering(Ordering.KEY).run(records);

        assertEquals("RETRY NOT_RUN ACK REJECT NOT_NOW", kinds(outcomes));
        assertEquals(Duration.ofDays(30), outcomes.get(0).delay());
        assertEquals("never", outcomes.get(3).reason());
        assertEquals(4, outcomes.get(4).record().offset());
    }

    @Test
    void batchIsSplitUntilTheRecordAtFaultIsAlone() {
        var outcomes = TestRun.ofBatches(this::bulk).ordering(Ordering.KEY).run(records("ok:a ok:b bad:a ok:a ok:b"));

        assertEquals("ACK ACK RETRY NOT_RUN ACK", kinds(outcomes));
        assertEquals(List.of(5, 2, 3, 1, 1), sizes);
    }

    @Test
    void splittingStopsAfterThreeRecordsHaveFailedAlone() {
        TestRun.ofBatches(this::bulk).ordering(Ordering.NONE).run(Collections.nCopies(16, TestRecord.of("bad")));

        assertEquals(List.of(16, 8, 4, 2, 1, 1, 2, 1), sizes);
    }

    @Test
    void recordThatHasFailedBeforeRunsAlone() {
        List<TestRecord> records = records("ok:a ok:a ok:a ok:a ok:a ok:a ok:a");
        records.get(2).failedAttempts(1);

        TestRun.ofBatches(this::bulk).batchSize(5).run(records);

        assertEquals(List.of(2, 1, 2, 2), sizes);
    }

    @Test
    void rejectOfASingleRecordLetsItsLaneGoOnOnlyWithDeadLetters() {
        var run = TestRun.ofBatches(records -> records.get(1).fail(new RejectException("never")));

        assertEquals("ACK REJECT NOT_RUN", kinds(run.run(records("ok:a ok:a ok:a"))));
        assertEquals("ACK REJECT ACK", kinds(run.withDeadLetters().run(records("ok:a ok:a ok:a"))));
    }

    @Test
    void fatalIsThrownAndALateFailIsNotLostInSilence() {
        var run = TestRun.of(record -> record.fail(new FatalException("gone")));
        KafkaRecord done = TestRun.of(KitTest::obey).run(TestRecord.of("ok")).get(0).record();

        assertThrows(FatalException.class, () -> run.run(TestRecord.of("ok")));
        assertThrows(IllegalStateException.class, () -> done.fail(new IOException()));
    }

    @Test
    void missingBinarySaysHowToGetIt(@TempDir Path empty) {
        var error = assertThrows(UncheckedIOException.class, Sandbox.builder().binary(empty.resolve("none"))::start);

        assertTrue(error.getMessage().contains("OUTRIGGER_BINARY"));
    }

    private void bulk(List<KafkaRecord> records) throws IOException {
        sizes.add(records.size());
        while (!records.isEmpty()) obey(records.remove(0));
    }

    private static void obey(KafkaRecord record) throws IOException {
        switch (record.valueText()) {
            case "bad" -> throw new IOException();
            case "later" -> throw new RetryException("not yet", Duration.ofDays(99));
            case "reject" -> CompletableFuture.failedFuture(new RejectException("never")).join();
            case "busy" -> throw new NotNowException("busy");
            default -> { }
        }
    }

    /** Each word is a value, a colon and a key. */
    private static List<TestRecord> records(String words) {
        return Arrays.stream(words.split(" "))
                .map(word -> TestRecord.of(word.split(":")[0]).key(word.split(":")[1]))
                .toList();
    }

    private static String kinds(List<Outcome> outcomes) {
        return outcomes.stream().map(outcome -> outcome.kind().name()).collect(Collectors.joining(" "));
    }
}
