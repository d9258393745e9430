import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.opentelemetry.api.trace.StatusCode;
import io.opentelemetry.api.trace.propagation.W3CTraceContextPropagator;
import io.opentelemetry.context.propagation.ContextPropagators;
import io.opentelemetry.sdk.OpenTelemetrySdk;
import io.opentelemetry.sdk.testing.exporter.InMemorySpanExporter;
import io.opentelemetry.sdk.trace.SdkTracerProvider;
import io.opentelemetry.sdk.trace.data.SpanData;
import io.opentelemetry.sdk.trace.export.SimpleSpanProcessor;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;

/** Installs OpenTelemetry's SDK as the global instance, and keeps its spans in memory. */
final class Spans {
    private final InMemorySpanExporter exporter = InMemorySpanExporter.create();

    Spans() {
        var tracers = SdkTracerProvider.builder().addSpanProcessor(SimpleSpanProcessor.create(exporter)).build();
        OpenTelemetrySdk.builder()
                .setTracerProvider(tracers)
                .setPropagators(ContextPropagators.create(W3CTraceContextPropagator.getInstance()))
                .buildAndRegisterGlobal();
    }

    void print() {
        for (SpanData span : exporter.getFinishedSpanItems()) {
            var attributes = new HashMap<String, Object>();
            span.getAttributes().forEach((key, value) -> attributes.put(key.getKey(), value));
            JsonNode json = new ObjectMapper().valueToTree(Map.of(
                    "name", span.getName(),
                    "kind", span.getKind().name().toLowerCase(Locale.ROOT),
                    "trace", span.getTraceId(),
                    "id", span.getSpanId(),
                    "parent", span.getParentSpanContext().isValid() ? span.getParentSpanId() : "",
                    "links", span.getLinks().stream().map(link -> link.getSpanContext().getSpanId()).toList(),
                    "error", span.getStatus().getStatusCode() == StatusCode.ERROR,
                    "attributes", attributes));
            System.out.println("span " + json);
        }
    }
}
