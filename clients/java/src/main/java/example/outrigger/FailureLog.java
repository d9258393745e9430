package example.outrigger;

import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.function.BiConsumer;
import java.util.regex.Pattern;

/** Logs a consumer's failed calls: a few in full and the rest in summaries, so that an outage cannot flood the log. */
final class FailureLog {
    /** This many failures in a row are logged in full. After them, one more is for each minute that passes. */
    private static final int IN_FULL = 5;
    private static final double TIME_FOR_ONE_MORE = 60 * Time.SECOND;
    private static final int SUMMARY_SECONDS = 10;
    /** A summary tells this many kinds of failure apart, and shows the commonest few with the start of a reason. */
    private static final int KINDS_COUNTED = 100;
    private static final int KINDS_SHOWN = 3;
    private static final int REASON_LENGTH = 200;
    /** Failures are of one kind if they differ only in words with a digit, such as offsets and ids. */
    private static final Pattern ID = Pattern.compile("[\\w-]*\\d[\\w-]*");

    private record Kind(String example, long count) {}

    private final BiConsumer<String, Throwable> log;
    private final Map<String, Kind> kinds = new LinkedHashMap<>();
    private double allowance = IN_FULL;
    private long failedAt;
    private long summarizedAt;
    private long unlogged;

    FailureLog(BiConsumer<String, Throwable> log, long now) {
        this.log = log;
        failedAt = now;
        summarizedAt = now;
    }

    /** {@code what} names the outcome and the record. {@code error} is null unless its stack trace is of use. */
    void add(String what, String reason, Throwable error, long now) {
        allowance = Math.min(allowance + (now - failedAt) / TIME_FOR_ONE_MORE, IN_FULL);
        failedAt = now;
        if (allowance >= 1) {
            allowance--;
            log.accept(what + ": " + reason, error);
            return;
        }
        unlogged++;
        String start = reason.substring(0, Math.min(reason.length(), REASON_LENGTH));
        String example = what + ": " + start.lines().findFirst().orElse("");
        String kind = ID.matcher(example).replaceAll("#");
        if (kinds.containsKey(kind) || kinds.size() < KINDS_COUNTED) {
            kinds.merge(kind, new Kind(example, 1), (first, next) -> new Kind(first.example(), first.count() + 1));
        }
    }

    void summarizeIfDue(long now) {
        if (now >= summarizedAt + SUMMARY_SECONDS * Time.SECOND) {
            summarizedAt = now;
            summarize();
        }
    }

    /** Logs the failures that have only been counted, if there are any. */
    void summarize() {
        if (unlogged == 0) return;
        List<Kind> shown = kinds.values().stream()
                .sorted(Comparator.comparingLong(Kind::count).reversed())
                .limit(KINDS_SHOWN)
                .toList();
        var parts = new StringJoiner(", ");
        for (Kind kind : shown) parts.add(kind.count() + " like [" + kind.example() + "]");
        long others = unlogged - shown.stream().mapToLong(Kind::count).sum();
        if (others > 0) parts.add(others + " of other kinds");
        log.accept(unlogged + " more failed in the last " + SUMMARY_SECONDS + " s: " + parts, null);
        unlogged = 0;
        kinds.clear();
    }
}
