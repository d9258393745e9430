package example.outrigger;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.core.type.TypeReference;
import example.outrigger.testing.TestRecord;
import java.io.UncheckedIOException;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class JsonTest {
    record Order(@JsonProperty(required = true) long id, String name, Map<String, Integer> sizes, Instant at) {
        Order {
            if (id < 0) throw new IllegalArgumentException("the id is negative");
        }
    }

    record Price(double amount) {}

    record Small(byte size) {}

    record Faulty(String fault) {
        Faulty {
            if (fault.equals("class")) throw new NoClassDefFoundError();
            if (fault.equals("memory")) throw new OutOfMemoryError();
            throw new FatalException("stop");
        }
    }

    static final class NoProperties {
        NoProperties(long id) {}
    }

    @Test
    void numbersComeThroughUnchanged() {
        String numbers = "[7,0.10,1541815603606036481,123456789012345678901234567890,0.12345678901234567890123,1E+400]";
        KafkaRecord record = TestRecord.of(numbers).build();

        assertEquals(numbers, TestRecord.json(record.json()).build().valueText());
        assertEquals(numbers, TestRecord.json(record.json(Object.class)).build().valueText());
        assertEquals("2.0E23", TestRecord.json(2e23).build().valueText());
        assertThrows(IllegalArgumentException.class, () -> NewRecord.json(Double.NaN));
        assertThrows(IllegalArgumentException.class, () -> NewRecord.json(new double[] {Double.POSITIVE_INFINITY}));
        assertEquals(new Small((byte) -128), TestRecord.of("{\"size\": -128}").build().json(Small.class));
        assertThrows(RejectException.class, () -> TestRecord.of("{\"size\": 200}").build().json(Small.class));
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            {"id": "secret"}                       | at id, expected long
            {"id": "9"}                            | at id, expected long
            {"id": 9.5}                            | at id, expected long
            {"id": 9223372036854775808}            | at id, a number is out of range
            {"id": 1, "name": 11}                  | at name, expected String
            {"id": 1, "sizes": {"secret": "many"}} | at sizes.*, expected Integer
            {"name": "secret"}                     | at id, a required field is missing
            {"id": -1} | the constructor threw java.lang.IllegalArgumentException: the id is negative
            {"id": 1} {}                           | more follows the JSON
            "secret"                               | expected Order
            secret                                 | it is not valid JSON
            null                                   | it is null
            ''                                     | it is empty
            """)
    void misfitIsRejectedWithoutQuotingIt(String value, String why) {
        var reject = assertThrows(RejectException.class, () -> TestRecord.of(value).build().json(Order.class));

        assertEquals("the value does not fit Order: " + why, reject.getMessage());
    }

    @Test
    void readsGenericTypesTimesAndWholeNumbersAsDoubles() {
        var orders = List.of(new Order(1, "tea", Map.of(), Instant.parse("2024-05-01T10:00:00Z")));

        assertEquals(orders, TestRecord.json(orders).build().json(new TypeReference<List<Order>>() {}));
        assertEquals(new Price(3), TestRecord.of("{\"amount\": 3}").build().json(Price.class));
        assertNull(TestRecord.tombstone().build().json(Order.class));
    }

    @Test
    void typeThatCannotBeBuiltIsFatalAndUntypedJunkIsARetry() {
        assertThrows(FatalException.class, () -> TestRecord.of("{}").build().json(Runnable.class));
        assertThrows(FatalException.class, () -> TestRecord.of("{\"id\": 1}").build().json(NoProperties.class));
        assertThrows(UncheckedIOException.class, () -> TestRecord.of("").build().json());
    }

    @Test
    void faultOfTheProgramInAConstructorIsNoReject() {
        assertThrows(FatalException.class, () -> build("class"));
        assertThrows(OutOfMemoryError.class, () -> build("memory"));
        assertEquals("stop", assertThrows(FatalException.class, () -> build("fatal")).getMessage());
    }

    private static Faulty build(String fault) {
        return TestRecord.json(Map.of("fault", fault)).build().json(Faulty.class);
    }
}
