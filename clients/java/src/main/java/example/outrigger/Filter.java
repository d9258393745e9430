package example.outrigger;

import java.util.List;

/**
 * A test of a record's key or of one header, as bytes and before any decoding. The sidecar delivers only the records
 * that pass all filters. It is immutable: each method gives a changed copy.
 */
public final class Filter {
    private final outrigger.v1.Consumer.Filter message;

    private Filter(outrigger.v1.Consumer.Filter.Builder message) {
        this.message = message.build();
    }

    /** Looks at the last header of that name. */
    public static Filter header(String name) {
        if (name.isEmpty()) {
            throw new IllegalArgumentException("a header filter needs the header's name; for the key, use Filter.key");
        }
        return new Filter(outrigger.v1.Consumer.Filter.newBuilder().setHeader(name));
    }

    public static Filter key() {
        return new Filter(outrigger.v1.Consumer.Filter.newBuilder());
    }

    /** Matches any of these. */
    public Filter equalTo(String... texts) {
        return new Filter(message.toBuilder().addAllEquals(List.of(texts)));
    }

    /** Matches what begins with any of these. */
    public Filter startsWith(String... prefixes) {
        return new Filter(message.toBuilder().addAllPrefixes(List.of(prefixes)));
    }

    /** Matches a header that is there at all, or a key that is not null. */
    public Filter present() {
        return new Filter(message.toBuilder().setPresent(true));
    }

    /** Passes the records that do not match, instead of those that do. */
    public Filter exclude() {
        return new Filter(message.toBuilder().setExclude(true));
    }

    outrigger.v1.Consumer.Filter toProto() {
        return message;
    }
}
