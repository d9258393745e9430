package example.outrigger;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import com.google.protobuf.ByteString;
import com.google.protobuf.UnknownFieldSet;
import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Test;
import outrigger.v1.Consumer.Batch;
import outrigger.v1.Consumer.ConsumeResponse;
import outrigger.v1.Consumer.Event;
import outrigger.v1.Consumer.Record;
import outrigger.v1.Consumer.RecordOrigin;

class ResponseTest {
    private static final UnknownFieldSet NEWER = UnknownFieldSet.newBuilder()
            .addField(99, UnknownFieldSet.Field.newBuilder().addVarint(7).addFixed64(8).build())
            .build();

    private final Random random = new Random(1);

    @Test
    void readsWhatTheStubsWrite() throws IOException {
        var batch = Batch.newBuilder().setId("id").setTopic("té").setPartition(3).setUnknownFields(NEWER);
        for (int count = 0; count < 500; count++) batch.addRecords(randomRecord());
        var event = Event.newBuilder().setAssigned(Wire.partitions(3)).build();
        var written = ConsumeResponse.newBuilder().addBatches(Wire.batch(0, 2, 1)).addBatches(batch).addEvents(event);

        Response response = Response.read(written.setUnknownFields(NEWER).build().toByteArray());

        assertEquals(List.of(event), response.events());
        assertEquals("id", response.batches().get(1).id);
        List<KafkaRecord> records = response.batches().get(1).records;
        assertEquals(500, records.size());
        for (int index = 0; index < records.size(); index++) compare(batch.getRecords(index), records.get(index));
    }

    @Test
    void responseThatIsCutShortIsAnError() {
        byte[] whole = ConsumeResponse.newBuilder().addBatches(Wire.batch(0, 3, 1)).build().toByteArray();
        for (int length = 1; length < whole.length; length++) {
            byte[] cut = Arrays.copyOf(whole, length);
            assertThrows(IOException.class, () -> Response.read(cut));
        }
    }

    private static void compare(Record written, KafkaRecord read) {
        assertEquals("té/3@" + written.getOffset(), read.toString());
        assertEquals(written.getTimestampMs(), read.timestampMs());
        assertArrayEquals(written.hasKey() ? written.getKey().toByteArray() : null, read.key());
        assertEquals(written.hasValue() ? written.getValue().asReadOnlyByteBuffer() : null, read.valueBuffer());
        assertEquals(written.getHeadersList(), Header.toProto(read.headers()));
        assertEquals(written.getRedeliveries(), read.redeliveries());
        assertEquals(written.getFailedAttempts(), read.failedAttempts());
        assertEquals(written.getValueSchema(), read.valueSchema());
        assertEquals(written.hasRedrivenFrom(), read.redrivenFrom().isPresent());
    }

    private Record.Builder randomRecord() {
        var record = Record.newBuilder().setOffset(random.nextLong() >>> 1).setTimestampMs(random.nextInt(3) - 1);
        if (random.nextBoolean()) record.setKey(ByteString.copyFrom(bytes()));
        if (random.nextBoolean()) record.setValue(ByteString.copyFrom(bytes()));
        if (random.nextBoolean()) return record;
        record.addAllHeaders(Header.toProto(List.of(Header.ofRawName(bytes(), bytes()), Header.of("a", "b"))));
        if (random.nextBoolean()) record.setRedrivenFrom(RecordOrigin.newBuilder().setOffset(5));
        return record.setRedeliveries(2).setFailedAttempts(1).setValueSchema("12").setUnknownFields(NEWER);
    }

    private byte[] bytes() {
        byte[] bytes = new byte[random.nextInt(3) * 100];
        random.nextBytes(bytes);
        return bytes;
    }
}
