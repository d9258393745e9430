import com.amazonaws.services.schemaregistry.serializers.GlueSchemaRegistryKafkaSerializer;
import com.amazonaws.services.schemaregistry.serializers.GlueSchemaRegistrySerializerFactory;
import com.amazonaws.services.schemaregistry.common.configs.GlueSchemaRegistryConfiguration;
import com.amazonaws.services.schemaregistry.serializers.json.JsonDataWithSchema;
import com.amazonaws.services.schemaregistry.utils.apicurio.FileDescriptorUtils;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.protobuf.Descriptors;
import com.google.protobuf.DynamicMessage;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.UUID;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import software.amazon.awssdk.auth.credentials.AnonymousCredentialsProvider;
import software.amazon.awssdk.services.glue.model.DataFormat;

/** Prints cases for glue.rs, written by AWS's own serializer. It is given each version's id, and so calls no registry. */
public class GlueWriter {
  static final ObjectMapper JSON = new ObjectMapper();

  public static void main(String[] args) throws Exception {
    String avro = "{'type': 'record', 'name': 'Order', 'fields': [{'name': 'note', 'type': 'string'}]}";
    GenericData.Record order = new GenericData.Record(new Schema.Parser().parse(avro.replace('\'', '"')));
    order.put("note", "Grüße");
    print(DataFormat.AVRO, order, Map.of("note", "Grüße"));

    print(DataFormat.JSON, JsonDataWithSchema.builder("{\"type\": \"object\"}", "{\"n\": 7}").build(), Map.of("n", 7));

    // The serializer numbers the messages in the order of their full names, which is not the order here.
    String proto =
        "syntax = \"proto3\"; package shop; message Zebra { string z = 1; message Foal { string f = 1; } }"
            + " message apple { string l = 1; } message Apple { string a = 1; map<string, int32> counts = 2; }";
    Descriptors.FileDescriptor file = FileDescriptorUtils.protoFileToFileDescriptor(proto, "shop.proto", Optional.of("shop"));
    Descriptors.Descriptor zebra = file.findMessageTypeByName("Zebra");
    for (Descriptors.Descriptor type :
        List.of(zebra, zebra.getNestedTypes().get(0), file.findMessageTypeByName("apple"), file.findMessageTypeByName("Apple"))) {
      Descriptors.FieldDescriptor field = type.findFieldByNumber(1);
      Object message = DynamicMessage.newBuilder(type).setField(field, "it").build();
      print(DataFormat.PROTOBUF, message, Map.of(field.getName(), "it"));
    }
  }

  static void print(DataFormat format, Object value, Object expected) throws Exception {
    for (String compression : List.of("NONE", "ZLIB")) {
      Map<String, Object> settings =
          new HashMap<>(
              Map.of("region", "eu-west-1", "endpoint", "http://127.0.0.1:0", "dataFormat", format.name(), "compression", compression));
      UUID version = UUID.randomUUID();
      byte[] bytes =
          new GlueSchemaRegistryKafkaSerializer(AnonymousCredentialsProvider.create(), version, settings).serialize("t", value);
      String schema =
          new GlueSchemaRegistrySerializerFactory()
              .getInstance(format, new GlueSchemaRegistryConfiguration(settings))
              .getSchemaDefinition(value);
      Object answer = Map.of("SchemaVersionId", version, "DataFormat", format.name(), "SchemaDefinition", schema);
      System.out.println(JSON.writeValueAsString(Map.of("bytes", bytes, "answer", answer, "expected", expected)));
    }
  }
}
