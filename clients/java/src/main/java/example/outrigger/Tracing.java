package example.outrigger;

import java.util.List;
import java.util.function.Function;

/** Wraps handlers and publishing in spans. This class makes none, and loads without OpenTelemetry. */
class Tracing {
    static Tracing global() {
        try {
            Class.forName("io.opentelemetry.api.GlobalOpenTelemetry", false, Tracing.class.getClassLoader());
            return OpenTelemetryTracing.ofGlobal();
        } catch (ClassNotFoundException absent) {
            return new Tracing();
        }
    }

    /** Runs the call exactly once. Only an {@link Error} of the tracer can come out. */
    void process(Call call, BatchHandler handler, boolean batch, String group) {
        call.run(handler);
    }

    /** {@code publish} gets the records with the trace's context in their headers. */
    <T> T send(String topic, List<NewRecord> records, Function<List<NewRecord>, T> publish) {
        return publish.apply(records);
    }
}
