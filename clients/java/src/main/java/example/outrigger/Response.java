package example.outrigger;

import com.google.protobuf.CodedInputStream;
import com.google.protobuf.ExtensionRegistryLite;
import io.grpc.KnownLength;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import java.io.IOException;
import java.io.InputStream;
import java.util.ArrayList;
import java.util.List;
import outrigger.v1.Consumer.ConsumeResponse;
import outrigger.v1.Consumer.Event;

/**
 * A ConsumeResponse or a TailResponse, which have the same fields. The stubs would make several objects and two copies
 * for each record, and this makes one object and no copy.
 */
record Response(List<Batch> batches, List<Event> events) {
    /** The wire type of bytes, strings and messages, which is the low three bits of their tags. */
    static final int DELIMITED = 2;

    private static final int BATCH = ConsumeResponse.BATCHES_FIELD_NUMBER << 3 | DELIMITED;
    private static final int EVENT = ConsumeResponse.EVENTS_FIELD_NUMBER << 3 | DELIMITED;
    private static final int ID = outrigger.v1.Consumer.Batch.ID_FIELD_NUMBER << 3 | DELIMITED;
    private static final int TOPIC = outrigger.v1.Consumer.Batch.TOPIC_FIELD_NUMBER << 3 | DELIMITED;
    private static final int PARTITION = outrigger.v1.Consumer.Batch.PARTITION_FIELD_NUMBER << 3;
    private static final int RECORD = outrigger.v1.Consumer.Batch.RECORDS_FIELD_NUMBER << 3 | DELIMITED;

    /** The same call, with its responses read by this class. */
    static <T> MethodDescriptor<T, Response> from(MethodDescriptor<T, ?> method) {
        return method.toBuilder(method.getRequestMarshaller(), new Marshaller()).build();
    }

    static Response read(byte[] bytes) throws IOException {
        var response = new Response(new ArrayList<>(), new ArrayList<>());
        var in = CodedInputStream.newInstance(bytes);
        for (int tag = in.readTag(); tag != 0; tag = in.readTag()) {
            switch (tag) {
                case BATCH -> response.batches.add(readBatch(bytes, in));
                case EVENT -> response.events.add(
                        in.readMessage(Event.parser(), ExtensionRegistryLite.getEmptyRegistry()));
                default -> in.skipField(tag);
            }
        }
        return response;
    }

    private static Batch readBatch(byte[] bytes, CodedInputStream in) throws IOException {
        int responseLimit = in.pushLimit(in.readRawVarint32());
        var batch = new Batch();
        String topic = "";
        int partition = 0;
        for (int tag = in.readTag(); tag != 0; tag = in.readTag()) {
            switch (tag) {
                case RECORD -> {
                    int batchLimit = in.pushLimit(in.readRawVarint32());
                    batch.records.add(new KafkaRecord(batch, bytes, in));
                    in.popLimit(batchLimit);
                }
                case ID -> batch.id = in.readString();
                case TOPIC -> topic = in.readString();
                case PARTITION -> partition = in.readInt32();
                default -> in.skipField(tag);
            }
        }
        in.popLimit(responseLimit);
        batch.partition = new Partition(topic, partition);
        batch.unsettled = batch.records.size();
        return batch;
    }

    private static final class Marshaller implements MethodDescriptor.Marshaller<Response> {
        @Override
        public InputStream stream(Response response) {
            throw new UnsupportedOperationException("a client sends no responses");
        }

        @Override
        public Response parse(InputStream stream) {
            try {
                if (!(stream instanceof KnownLength)) return read(stream.readAllBytes());
                byte[] bytes = new byte[stream.available()];
                stream.readNBytes(bytes, 0, bytes.length);
                return read(bytes);
            } catch (IOException error) {
                throw Status.INTERNAL.withDescription("a response is malformed").withCause(error).asRuntimeException();
            }
        }
    }
}
