package example.outrigger;

import java.util.List;

/** Some records of a publish were not confirmed. */
public final class PublishException extends RuntimeException {
    private static final long serialVersionUID = 1;

    private final transient List<PublishResult> results;

    PublishException(List<PublishResult> results) {
        super(describe(results));
        this.results = results;
    }

    /** One for each record of the call, in their order. */
    public List<PublishResult> results() {
        return results;
    }

    private static String describe(List<PublishResult> results) {
        List<PublishResult> failed = results.stream().filter(result -> !result.confirmed()).toList();
        return failed.size() + " of " + results.size() + " records failed; the first with " + failed.get(0).errorCode()
                + ": " + failed.get(0).errorMessage();
    }
}
