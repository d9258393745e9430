package example.outrigger;

import java.util.ArrayList;
import java.util.List;

/** What one record has emitted in one call. */
final class Outputs {
    /** The most that an output's tag and length take in its settlement. */
    private static final int FRAME_BYTES = 5;

    final List<Output> list = new ArrayList<>();
    /** Set once they no longer fit in one request. Nothing is kept from then on. */
    RejectException rejection;

    private long bytes;
    private long headers;

    void add(List<Output> outputs) {
        if (rejection != null) return;
        list.addAll(outputs);
        for (Output output : outputs) {
            bytes += output.toProto().getSerializedSize() + FRAME_BYTES;
            headers += output.toProto().getRecord().getHeadersCount();
        }
        if (bytes > Limits.OUTPUT_BYTES) {
            reject("4 MiB");
        } else if (list.size() > Limits.RECORDS) {
            reject(Limits.RECORDS + " records");
        } else if (headers > Limits.HEADERS) {
            reject(Limits.HEADERS + " headers");
        }
    }

    private void reject(String limit) {
        list.clear();
        rejection = new RejectException("the record's outputs pass the limit of " + limit + " for one ack");
    }
}
