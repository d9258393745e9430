package example.outrigger.testing;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import example.outrigger.Encoding;
import example.outrigger.Handler;
import example.outrigger.Header;
import example.outrigger.NewRecord;
import example.outrigger.Output;
import example.outrigger.PublishOptions;
import java.math.BigDecimal;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;

class OutputsTest {
    private static final NewRecord EMPTY = NewRecord.of("");

    @Test
    void outcomeShowsAllThatAnOutputHas() {
        var exact = new BigDecimal("0.10000000000000001");
        var headers = List.of(Header.ofRawName(new byte[] {-1}, null));
        var full = NewRecord.json(exact).key("").headers(headers).partition(0).timestampMs(5);
        var options = PublishOptions.defaults().valueEncoding(Encoding.id("3"));

        var outputs = run(record -> record.emit("out", List.of(full, NewRecord.tombstone()), options)).outputs();

        Output first = outputs.get(0);
        assertEquals(Output.of("out", full, options), first);
        assertEquals(
                List.of("out", "", exact, headers),
                List.of(first.topic(), first.keyText(), first.json().decimalValue(), first.headers()));
        assertEquals(0, first.partition().orElseThrow());
        assertEquals(5, first.timestampMs().orElseThrow());
        assertNull(outputs.get(1).key());
        assertNull(outputs.get(1).value());
    }

    @Test
    void returnedOutputsFollowThoseThatWereEmitted() {
        Outcome outcome = run(Handler.returning(record -> {
            record.emit("first", EMPTY);
            return List.of(Output.of("second", EMPTY));
        }));

        assertEquals(List.of("first", "second"), outcome.outputs().stream().map(Output::topic).toList());
    }

    @Test
    void malformedOutputFailsItsOwnCall() {
        Map.<String, Handler>of(
                "\"\" is not a topic's name", record -> record.emit("", EMPTY),
                "\"..\" is not a topic's name", record -> record.emit("..", EMPTY),
                "\"a b\" is not a topic's name", record -> record.emit("a b", EMPTY),
                "1 to 249", record -> record.emit("a".repeat(250), EMPTY),
                "partition", record -> record.emit("out", EMPTY, EMPTY.partition(-1)),
                "timestamp", record -> record.emit("out", EMPTY.timestampMs(-1)),
                "255 bytes", encoding(Encoding.latest().subject("é".repeat(128))),
                "not both", encoding(Encoding.id("1").version(1)),
                "GUID", encoding(Encoding.id("latest"))).forEach((cause, handler) -> {
                    Outcome outcome = run(handler);
                    assertEquals(Outcome.Kind.RETRY, outcome.kind());
                    assertEquals(List.of(), outcome.outputs());
                    assertTrue(outcome.reason().contains(cause), outcome.reason());
                });
    }

    @Test
    void recordWhoseOutputsPassALimitIsRejectedAlone() {
        var halves = Map.of(
                "4 MiB", List.of(NewRecord.of(new byte[3 << 20])),
                "10000 records", Collections.nCopies(5001, EMPTY),
                "100000 headers", List.of(EMPTY.headers(Collections.nCopies(50_001, Header.of("", "")))));
        halves.forEach((cause, half) -> {
            List<Outcome> outcomes = TestRun.ofBatches(records -> {
                for (int index : new int[] {0, 1, 1}) records.get(index).emit("out", half);
            }).run(TestRecord.json(1), TestRecord.json(2));

            assertEquals(half.size(), outcomes.get(0).outputs().size());
            assertEquals(Outcome.Kind.REJECT, outcomes.get(1).kind());
            assertTrue(outcomes.get(1).reason().contains(cause), outcomes.get(1).reason());
        });
    }

    @Test
    void emitAfterItsCallIsAnError() {
        var kept = run(record -> {}).record();

        assertThrows(IllegalStateException.class, () -> kept.emit("out", EMPTY));
    }

    private static Handler encoding(Encoding encoding) {
        return record -> record.emit("out", List.of(EMPTY), PublishOptions.defaults().keyEncoding(encoding));
    }

    private static Outcome run(Handler handler) {
        return TestRun.of(handler).run(TestRecord.json(1)).get(0);
    }
}
