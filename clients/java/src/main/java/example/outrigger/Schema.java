package example.outrigger;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.protobuf.ByteString;
import outrigger.v1.Consumer.SchemaFile;

/** The schema for a {@link Format} that has no registry. It is immutable: each method gives a changed copy. */
public final class Schema {
    private final outrigger.v1.Consumer.Schema schema;

    private Schema(outrigger.v1.Consumer.Schema.Builder schema) {
        this.schema = schema.build();
    }

    public static Schema of(String fileName, byte[] content) {
        return new Schema(outrigger.v1.Consumer.Schema.newBuilder()).file(fileName, content);
    }

    public static Schema of(String fileName, String content) {
        return of(fileName, content.getBytes(UTF_8));
    }

    /** Adds a file that the first one refers to. */
    public Schema file(String name, byte[] content) {
        var file = SchemaFile.newBuilder().setName(name).setContent(ByteString.copyFrom(content));
        return new Schema(schema.toBuilder().addFiles(file));
    }

    public Schema file(String name, String content) {
        return file(name, content.getBytes(UTF_8));
    }

    /** For a Protobuf file that has several messages. */
    public Schema message(String name) {
        return new Schema(schema.toBuilder().setMessage(name));
    }

    outrigger.v1.Consumer.Schema toProto() {
        return schema;
    }
}
