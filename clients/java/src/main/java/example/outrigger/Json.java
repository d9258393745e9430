package example.outrigger;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerationException;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.StreamWriteFeature;
import com.fasterxml.jackson.core.exc.InputCoercionException;
import com.fasterxml.jackson.core.util.JsonGeneratorDelegate;
import com.fasterxml.jackson.databind.DeserializationContext;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonMappingException;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.MapperFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.SerializationFeature;
import com.fasterxml.jackson.databind.cfg.CoercionAction;
import com.fasterxml.jackson.databind.cfg.CoercionInputShape;
import com.fasterxml.jackson.databind.cfg.JsonNodeFeature;
import com.fasterxml.jackson.databind.deser.std.NumberDeserializers;
import com.fasterxml.jackson.databind.exc.InvalidDefinitionException;
import com.fasterxml.jackson.databind.exc.MismatchedInputException;
import com.fasterxml.jackson.databind.exc.ValueInstantiationException;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.module.SimpleModule;
import com.fasterxml.jackson.databind.type.LogicalType;
import com.fasterxml.jackson.datatype.jsr310.JavaTimeModule;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.reflect.Type;
import java.util.Map;
import java.util.stream.Collectors;

/** Reads and writes JSON without changing a number or coercing a value. */
final class Json {
    private static final JsonFactory FACTORY = JsonFactory.builder()
            .disable(JsonFactory.Feature.CHARSET_DETECTION)
            // Java 17 itself writes 2e23 as 1.9999999999999998E23.
            .enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER)
            .addDecorator((factory, generator) -> new FiniteNumbers(generator))
            .build();
    private static final ObjectMapper MAPPER = JsonMapper.builder(FACTORY)
            .addModule(new JavaTimeModule())
            .addModule(new SimpleModule()
                    .addDeserializer(byte.class, new SignedByte(byte.class, (byte) 0))
                    .addDeserializer(Byte.class, new SignedByte(Byte.class, null)))
            .disable(SerializationFeature.WRITE_DATES_AS_TIMESTAMPS)
            .enable(DeserializationFeature.USE_BIG_DECIMAL_FOR_FLOATS)
            .disable(JsonNodeFeature.STRIP_TRAILING_BIGDECIMAL_ZEROES)
            .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
            .enable(DeserializationFeature.FAIL_ON_TRAILING_TOKENS)
            .enable(DeserializationFeature.FAIL_ON_NULL_FOR_PRIMITIVES)
            .enable(DeserializationFeature.FAIL_ON_NUMBERS_FOR_ENUMS)
            .disable(DeserializationFeature.ACCEPT_FLOAT_AS_INT)
            .disable(MapperFeature.ALLOW_COERCION_OF_SCALARS)
            .withCoercionConfig(LogicalType.Textual, text -> text
                    .setCoercion(CoercionInputShape.Integer, CoercionAction.Fail)
                    .setCoercion(CoercionInputShape.Float, CoercionAction.Fail)
                    .setCoercion(CoercionInputShape.Boolean, CoercionAction.Fail))
            .build();
    private static final ObjectReader TREES = MAPPER.readerFor(JsonNode.class);

    /** Jackson's own reads 200 as -56. */
    private static final class SignedByte extends NumberDeserializers.ByteDeserializer {
        private static final long serialVersionUID = 1;

        SignedByte(Class<Byte> type, Byte forNull) {
            super(type, forNull);
        }

        @Override
        public Byte deserialize(JsonParser parser, DeserializationContext context) throws IOException {
            if (parser.isExpectedNumberIntToken() && parser.getIntValue() > Byte.MAX_VALUE) {
                throw new InputCoercionException(parser, "out of range", parser.currentToken(), handledType());
            }
            return super.deserialize(parser, context);
        }
    }

    /** Jackson's own writes NaN and the infinities as text. */
    private static final class FiniteNumbers extends JsonGeneratorDelegate {
        FiniteNumbers(JsonGenerator generator) {
            super(generator, false);
        }

        @Override
        public void writeNumber(double number) throws IOException {
            require(number);
            super.writeNumber(number);
        }

        @Override
        public void writeNumber(float number) throws IOException {
            require(number);
            super.writeNumber(number);
        }

        @Override
        public void writeArray(double[] numbers, int offset, int length) throws IOException {
            for (int index = offset; index < offset + length; index++) {
                require(numbers[index]);
            }
            super.writeArray(numbers, offset, length);
        }

        private void require(double number) throws JsonGenerationException {
            if (!Double.isFinite(number)) {
                throw new JsonGenerationException("JSON has no number " + number, this);
            }
        }
    }

    private Json() {}

    static byte[] write(Object value) {
        try {
            return MAPPER.writeValueAsBytes(value);
        } catch (JsonProcessingException error) {
            throw new IllegalArgumentException("cannot write JSON: " + error.getOriginalMessage(), error);
        }
    }

    static JsonNode tree(byte[] bytes, int start, int length) {
        try {
            return TREES.readValue(bytes, start, length);
        } catch (IOException error) {
            throw new UncheckedIOException("the value is not JSON", error);
        }
    }

    static ObjectReader readerFor(Type type) {
        return MAPPER.readerFor(MAPPER.constructType(type));
    }

    static <T> T typed(ObjectReader reader, byte[] bytes, int start, int length) {
        T value;
        try {
            value = reader.readValue(bytes, start, length);
        } catch (IOException | NumberFormatException | LinkageError error) {
            throwIfFaultOfProgram(reader, error);
            throw misfit(reader, where(error) + why(error));
        }
        if (value == null) throw misfit(reader, "it is null");
        return value;
    }

    /** Any record would fail in these ways, and rejecting them would drain the topic into the dead letters. */
    private static void throwIfFaultOfProgram(ObjectReader reader, Throwable error) {
        // Jackson wraps whatever a constructor or a setter throws.
        Throwable cause = error instanceof JsonMappingException && error.getCause() != null ? error.getCause() : error;
        if (cause instanceof FatalException fatal) throw fatal;
        if (cause instanceof VirtualMachineError exhausted) throw exhausted;
        String cannot = "Jackson cannot build " + name(reader) + ": ";
        if (cause instanceof LinkageError) throw new FatalException(cannot + Setback.describe(cause), cause);
        if (error instanceof JsonMappingException mapping && isOfDefinition(mapping)) {
            throw new FatalException(cannot + mapping.getOriginalMessage(), error);
        }
    }

    /**
     * Jackson blames the value if a class has a constructor for one scalar, and no way to take an object. That is
     * believed only of a field, where such wrappers are common.
     */
    private static boolean isOfDefinition(JsonMappingException error) {
        String message = String.valueOf(error.getOriginalMessage());
        return error instanceof InvalidDefinitionException
                || error.getPath().isEmpty() && message.endsWith("(no delegate- or property-based Creator)");
    }

    private static RejectException misfit(ObjectReader reader, String why) {
        return new RejectException("the value does not fit " + name(reader) + ": " + why);
    }

    private static String name(ObjectReader reader) {
        return reader.getValueType() == null ? "its type" : reader.getValueType().getRawClass().getSimpleName();
    }

    private static String where(Throwable error) {
        if (!(error instanceof JsonMappingException mapping) || mapping.getPath().isEmpty()) return "";
        return mapping.getPath().stream().map(Json::step).collect(Collectors.joining(".", "at ", ", "));
    }

    private static String step(JsonMappingException.Reference step) {
        // The keys of a map are part of the payload.
        if (step.getFrom() instanceof Map) return "*";
        return step.getFieldName() == null ? String.valueOf(step.getIndex()) : step.getFieldName();
    }

    /** Jackson's own messages quote the payload, which must stay out of logs. */
    private static String why(Throwable error) {
        Throwable cause = error.getCause() == null ? error : error.getCause();
        if (error instanceof ValueInstantiationException) return "the constructor threw " + Setback.describe(cause);
        if (cause instanceof InputCoercionException || cause instanceof NumberFormatException) {
            return "a number is out of range";
        }
        if (error instanceof MismatchedInputException mismatch) {
            String message = String.valueOf(mismatch.getOriginalMessage());
            if (message.startsWith("Missing required")) return "a required field is missing";
            if (message.startsWith("Trailing token")) return "more follows the JSON";
            if (message.startsWith("No content")) return "it is empty";
            Class<?> expected = mismatch.getTargetType();
            return expected == null ? "it has the wrong type" : "expected " + expected.getSimpleName();
        }
        if (cause instanceof IOException && !(cause instanceof JsonMappingException)) return "it is not valid JSON";
        return "it was refused with " + cause.getClass().getSimpleName();
    }
}
