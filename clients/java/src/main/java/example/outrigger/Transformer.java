package example.outrigger;

import java.util.List;

/** A handler that returns its record's outputs. Pass it to {@link Handler#returning}. */
@FunctionalInterface
public interface Transformer {
    /**
     * Returns what to write with the record's ack, which may be an empty list.
     *
     * @throws Exception as {@link Handler#handle} does
     */
    List<Output> transform(KafkaRecord record) throws Exception;
}
