import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.ByteArrayOutputStream;
import java.math.BigDecimal;
import java.net.HttpURLConnection;
import java.net.URI;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.avro.Conversion;
import org.apache.avro.Conversions;
import org.apache.avro.Schema;
import org.apache.avro.data.TimeConversions;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.Encoder;
import org.apache.avro.io.EncoderFactory;
import org.apache.avro.util.TimePeriod;

/** Prints cases for writers.rs, encoded by Apache Avro's own conversions. The argument is the registry's URL. */
public class AvroWriter {
  static final ObjectMapper JSON = new ObjectMapper();
  static final GenericData MODEL = new GenericData();
  static String registry;
  static String story;

  public static void main(String[] args) throws Exception {
    registry = args[0];
    List.<Conversion<?>>of(
            new Conversions.DecimalConversion(),
            new Conversions.UUIDConversion(),
            new Conversions.DurationConversion(),
            new TimeConversions.DateConversion(),
            new TimeConversions.TimeMillisConversion(),
            new TimeConversions.TimeMicrosConversion(),
            new TimeConversions.TimestampMillisConversion(),
            new TimeConversions.TimestampMicrosConversion(),
            new TimeConversions.TimestampNanosConversion(),
            new TimeConversions.LocalTimestampMillisConversion(),
            new TimeConversions.LocalTimestampMicrosConversion(),
            new TimeConversions.LocalTimestampNanosConversion())
        .forEach(MODEL::addLogicalTypeConversion);
    decimals();
    times();
    never();
    uuidAndDuration();
    notLogical();
    blocks();
  }

  static void decimals() throws Exception {
    story = "decimals";
    String huge = "1234567890".repeat(7);
    for (String text :
        List.of(
            "12.50", "-0.007", "0.00", "0", "128", "-128", "-1.29", "0.00000000000000000001",
            "170141183460469231731687303715884105728", "-1701411834604692317316873037158841057.28",
            huge + ".0100", "-0." + huge)) {
      BigDecimal number = new BigDecimal(text);
      String decimal = "'logicalType': 'decimal', 'precision': 90, 'scale': " + number.scale();
      print("{'type': 'bytes', " + decimal + "}", number, text);
      print("{'type': 'fixed', 'name': 'Wide', 'size': 40, " + decimal + "}", number, text);
    }
    print("{'type': 'bytes', 'logicalType': 'decimal', 'precision': 4}", new BigDecimal("1200"), "1200");
  }

  static void times() throws Exception {
    story = "times";
    for (String text : List.of("2024-01-31", "2024-02-29", "1969-12-31", "0000-01-01", "9999-12-31")) {
      print(logical("int", "date"), LocalDate.parse(text), text);
    }
    for (String text : List.of("13:45:00.123", "00:00:00.000", "23:59:59.999")) {
      print(logical("int", "time-millis"), LocalTime.parse(text), text);
      print(logical("long", "time-micros"), LocalTime.parse(text + "050"), text + "050");
    }
    List<String> moments =
        List.of("2024-01-31T13:45:00.123", "1970-01-01T00:00:00.000", "1969-12-31T23:59:59.999");
    for (String text : moments) {
      timestamps("millis", text);
      timestamps("micros", text + "000");
      timestamps("micros", text + "456");
    }
    timestamps("nanos", "2024-01-31T13:45:00.123456789");
    timestamps("nanos", "1970-01-01T00:00:00.000000000");
    print(logical("long", "timestamp-nanos"), -1L, "1969-12-31T23:59:59.999999999Z");
    timestamps("millis", "0000-01-01T00:00:00.000");
    timestamps("micros", "9999-12-31T23:59:59.999999");
  }

  static void timestamps(String unit, String text) throws Exception {
    print(logical("long", "timestamp-" + unit), Instant.parse(text + "Z"), text + "Z");
    print(logical("long", "local-timestamp-" + unit), LocalDateTime.parse(text), text);
  }

  static void never() throws Exception {
    story = "never";
    for (LocalDate day : List.of(LocalDate.of(10000, 1, 1), LocalDate.of(-1, 12, 31))) {
      print(logical("int", "date"), day, day.toEpochDay());
    }
    for (String text : List.of("+10000-01-01T00:00:00Z", "-0001-12-31T23:59:59.999Z")) {
      print(logical("long", "timestamp-millis"), Instant.parse(text), Instant.parse(text).toEpochMilli());
    }
    print(logical("int", "date"), Integer.MAX_VALUE, Integer.MAX_VALUE);
    print(logical("int", "time-millis"), 86_400_000, 86_400_000);
    for (String type : List.of("timestamp-millis", "timestamp-micros", "local-timestamp-micros", "time-micros")) {
      print(logical("long", type), Long.MAX_VALUE, Long.MAX_VALUE);
      print(logical("long", type), Long.MIN_VALUE, Long.MIN_VALUE);
    }
  }

  static void uuidAndDuration() throws Exception {
    story = "uuid and duration";
    String text = "f81d4fae-7dec-11d0-a765-00a0c91e6bf6";
    print(logical("string", "uuid"), UUID.fromString(text), text);
    print(fixed(16, "uuid"), UUID.fromString(text), text);
    for (long millis : List.of(3L, 4_294_967_295L)) {
      Object expected = JSON.readTree("{\"months\":1,\"days\":2,\"millis\":" + millis + "}");
      print(fixed(12, "duration"), TimePeriod.of(1, 2, millis), expected);
    }
  }

  static void notLogical() throws Exception {
    story = "not logical";
    byte[] bytes = {1, 2, 3};
    print(logical("long", "furlongs"), 5L, 5);
    print(logical("string", "date"), "yesterday", "yesterday");
    print(logical("int", "timestamp-millis"), 5, 5);
    print(logical("long", "time-millis"), 5L, 5);
    // Jackson writes bytes in Base64.
    print(logical("bytes", "decimal"), ByteBuffer.wrap(bytes), bytes);
    print("{'type': 'bytes', 'logicalType': 'decimal', 'precision': 2, 'scale': 3}", ByteBuffer.wrap(bytes), bytes);
    for (String type : List.of("duration", "uuid")) {
      print(fixed(3, type), new GenericData.Fixed(null, bytes), bytes);
    }
  }

  static void blocks() throws Exception {
    story = "blocks";
    Object rows = Collections.nCopies(40, Map.of("cells", Collections.nCopies(30, "abcdefgh")));
    print("{'type': 'array', 'items': {'type': 'map', 'values': {'type': 'array', 'items': 'string'}}}", rows, rows);
  }

  static String logical(String type, String name) {
    return "{'type': '" + type + "', 'logicalType': '" + name + "'}";
  }

  static String fixed(int size, String name) {
    return "{'type': 'fixed', 'name': 'Fixed', 'size': " + size + ", 'logicalType': '" + name + "'}";
  }

  /** Writes the value as a record's only field. Single quotes in the type stand for double ones. */
  static void print(String type, Object value, Object expected) throws Exception {
    String text = ("{'type': 'record', 'name': 'Case', 'fields': [{'name': 'v', 'type': " + type + "}]}");
    text = text.replace('\'', '"');
    Schema schema = new Schema.Parser().parse(text);
    GenericData.Record record = new GenericData.Record(schema);
    record.put("v", value);

    int id = register(text);
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    bytes.write(ByteBuffer.allocate(5).put((byte) 0).putInt(id).array());
    // This encoder splits an array or a map that outgrows a block, and gives each part its size.
    Encoder encoder = new EncoderFactory().configureBlockSize(128).blockingBinaryEncoder(bytes, null);
    new GenericDatumWriter<Object>(schema, MODEL).write(record, encoder);
    encoder.flush();

    String json = JSON.writeValueAsString(Map.of("v", expected));
    Object side = Map.of("bytes", bytes.toByteArray(), "schema", String.valueOf(id), "json", json);
    System.out.println(JSON.writeValueAsString(Map.of("story", story, "value", side)));
  }

  static int register(String schema) throws Exception {
    URI subject = URI.create(registry + "/subjects/java-" + Integer.toHexString(schema.hashCode()) + "/versions");
    HttpURLConnection request = (HttpURLConnection) subject.toURL().openConnection();
    request.setRequestProperty("Content-Type", "application/json");
    request.setRequestProperty("Accept", "application/json");
    request.setDoOutput(true);
    JSON.writeValue(request.getOutputStream(), Map.of("schema", schema));
    return JSON.readTree(request.getInputStream()).get("id").asInt();
  }
}
