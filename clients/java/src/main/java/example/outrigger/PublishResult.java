package example.outrigger;

/**
 * Where a record was written, or why it was not confirmed. A record that failed has -1 as its partition and offset.
 *
 * @param errorCode empty if it was confirmed. producer.proto lists the codes. With UNCONFIRMED, the record may
 *     have been written.
 */
public record PublishResult(int partition, long offset, String errorCode, String errorMessage) {
    public boolean confirmed() {
        return errorCode.isEmpty();
    }
}
