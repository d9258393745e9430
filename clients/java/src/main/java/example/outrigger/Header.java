package example.outrigger;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.protobuf.ByteString;
import java.util.List;
import java.util.Objects;

/** A record's header. One from a consumed record can be published as it is, and keeps its name byte for byte. */
public final class Header {
    private final ByteString name;
    private final ByteString value;

    private Header(ByteString name, ByteString value) {
        this.name = name;
        this.value = value;
    }

    /** The value may be null. */
    public static Header of(String name, byte[] value) {
        return ofRawName(name.getBytes(UTF_8), value);
    }

    /** The value is written as UTF-8, and may be null. */
    public static Header of(String name, String value) {
        return of(name, value == null ? null : value.getBytes(UTF_8));
    }

    /** For a name that is not UTF-8. */
    public static Header ofRawName(byte[] name, byte[] value) {
        return new Header(ByteString.copyFrom(name), value == null ? null : ByteString.copyFrom(value));
    }

    /** Bytes that are not UTF-8 become U+FFFD. */
    public String name() {
        return name.toStringUtf8();
    }

    /** The name as it was written. */
    public byte[] rawName() {
        return name.toByteArray();
    }

    /** A copy of the value, or null. */
    public byte[] value() {
        return value == null ? null : value.toByteArray();
    }

    /** The value as UTF-8, or null. */
    public String valueText() {
        return value == null ? null : value.toStringUtf8();
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof Header header && name.equals(header.name) && Objects.equals(value, header.value);
    }

    @Override
    public int hashCode() {
        return Objects.hash(name, value);
    }

    @Override
    public String toString() {
        return name() + "=" + valueText();
    }

    static Header fromProto(outrigger.v1.Consumer.Header header) {
        ByteString name = header.hasRawName() ? header.getRawName() : header.getNameBytes();
        return new Header(name, header.hasValue() ? header.getValue() : null);
    }

    static List<outrigger.v1.Consumer.Header> toProto(List<Header> headers) {
        return headers.stream().map(Header::toProto).toList();
    }

    private outrigger.v1.Consumer.Header toProto() {
        var header = outrigger.v1.Consumer.Header.newBuilder();
        if (name.isValidUtf8()) {
            header.setNameBytes(name);
        } else {
            header.setRawName(name);
        }
        if (value != null) header.setValue(value);
        return header.build();
    }
}
