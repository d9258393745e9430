package example.outrigger;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.exc.InputCoercionException;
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
import com.fasterxml.jackson.databind.exc.InvalidDefinitionException;
import com.fasterxml.jackson.databind.exc.MismatchedInputException;
import com.fasterxml.jackson.databind.exc.ValueInstantiationException;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.type.LogicalType;
import com.fasterxml.jackson.datatype.jsr310.JavaTimeModule;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.reflect.Type;
import java.util.Map;
import java.util.stream.Collectors;

/** Reads and writes JSON without changing a number or coercing a value. */
final class Json {
    private static final ObjectMapper MAPPER = JsonMapper.builder(
                    JsonFactory.builder().disable(JsonFactory.Feature.CHARSET_DETECTION).build())
            .addModule(new JavaTimeModule())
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
        } catch (InvalidDefinitionException error) {
            // Every record would fail in this way, and rejecting them would drain the topic into the dead letters.
            throw new FatalException("Jackson cannot build " + name(reader) + ": " + error.getOriginalMessage(), error);
        } catch (IOException | NumberFormatException error) {
            throw misfit(reader, where(error) + why(error));
        }
        if (value == null) throw misfit(reader, "it is null");
        return value;
    }

    private static RejectException misfit(ObjectReader reader, String why) {
        return new RejectException("the value does not fit " + name(reader) + ": " + why);
    }

    private static String name(ObjectReader reader) {
        return reader.getValueType() == null ? "its type" : reader.getValueType().getRawClass().getSimpleName();
    }

    private static String where(Exception error) {
        if (!(error instanceof JsonMappingException mapping) || mapping.getPath().isEmpty()) return "";
        return mapping.getPath().stream().map(Json::step).collect(Collectors.joining(".", "at ", ", "));
    }

    private static String step(JsonMappingException.Reference step) {
        // The keys of a map are part of the payload.
        if (step.getFrom() instanceof Map) return "*";
        return step.getFieldName() == null ? String.valueOf(step.getIndex()) : step.getFieldName();
    }

    /** Jackson's own messages quote the payload, which must stay out of logs. */
    private static String why(Exception error) {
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
