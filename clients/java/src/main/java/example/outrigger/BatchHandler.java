package example.outrigger;

import java.util.List;

/** Does the work for many records at once, such as a bulk insert. */
@FunctionalInterface
public interface BatchHandler {
    /**
     * The records are acked when this returns, except as {@link KafkaRecord#fail} says. The list may be changed.
     *
     * @throws Exception if the batch failed. It is then called again with each half, until the record at fault is
     *     alone. {@link NotNowException} and {@link FatalException} apply to the whole list instead.
     */
    void handle(List<KafkaRecord> records) throws Exception;
}
