package example.outrigger;

/** Does the work for one record. Several threads call it at once if the concurrency is above 1. */
@FunctionalInterface
public interface Handler {
    /**
     * The record is acked when this returns, so wait for any future that it starts. The ack carries what was
     * given to {@link KafkaRecord#emit}.
     *
     * @throws Exception to retry the record. {@link RejectException}, {@link RetryException}, {@link NotNowException}
     *     and {@link FatalException} choose another outcome.
     */
    void handle(KafkaRecord record) throws Exception;

    /** A handler that emits what {@code transformer} returns. */
    static Handler returning(Transformer transformer) {
        return record -> record.emit(transformer.transform(record));
    }
}
