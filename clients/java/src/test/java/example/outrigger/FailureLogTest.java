package example.outrigger;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

class FailureLogTest {
    @Test
    void floodIsSummarizedAndALaterFailureIsWholeAgain() {
        var lines = new ArrayList<String>();
        var log = new FailureLog((line, error) -> lines.add(line), 0);

        for (int offset = 0; offset < 9; offset++) log.add("retrying t/0@" + offset, "call " + offset, null, 0);
        log.add("rejecting t/0@9", "never\nat all", null, 0);
        log.summarizeIfDue(9 * Time.SECOND);
        assertEquals(5, lines.size());
        log.summarizeIfDue(10 * Time.SECOND);
        log.add("retrying t/0@10", "late", null, 60 * Time.SECOND);

        String kinds = "4 like [retrying t/0@5: call 5], 1 like [rejecting t/0@9: never]";
        assertEquals(List.of("5 more failed in the last 10 s: " + kinds, "retrying t/0@10: late"), lines.subList(5, 7));
    }
}
