package example.outrigger;

import io.opentelemetry.api.GlobalOpenTelemetry;
import io.opentelemetry.api.OpenTelemetry;
import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.SpanBuilder;
import io.opentelemetry.api.trace.SpanContext;
import io.opentelemetry.api.trace.SpanKind;
import io.opentelemetry.api.trace.StatusCode;
import io.opentelemetry.context.Context;
import io.opentelemetry.context.propagation.TextMapGetter;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;
import java.util.function.Supplier;

/** Spans by OpenTelemetry's messaging conventions. Keys, values and the text of errors stay out of them. */
final class OpenTelemetryTracing extends Tracing {
    private static final TextMapGetter<List<Header>> HEADERS = new TextMapGetter<>() {
        @Override
        @SuppressWarnings("deprecation") // Older versions of the API require it.
        public Iterable<String> keys(List<Header> headers) {
            return headers.stream().map(Header::name).toList();
        }

        @Override
        public String get(List<Header> headers, String name) {
            String last = null;
            for (Header header : headers) {
                if (header.name().equals(name)) last = header.valueText();
            }
            return last;
        }
    };

    private final Supplier<OpenTelemetry> source;

    private OpenTelemetryTracing(Supplier<OpenTelemetry> source) {
        this.source = source;
    }

    static Tracing of(OpenTelemetry openTelemetry) {
        return new OpenTelemetryTracing(() -> openTelemetry);
    }

    /** Looks the instance up for each span, so that an SDK may be installed after the client is made. */
    static Tracing ofGlobal() {
        try {
            GlobalOpenTelemetry.getOrNoop();
            return new OpenTelemetryTracing(GlobalOpenTelemetry::getOrNoop);
        } catch (NoSuchMethodError olderApi) {
            // Unlike getOrNoop, this keeps an SDK from being installed afterwards.
            return new OpenTelemetryTracing(GlobalOpenTelemetry::get);
        }
    }

    @Override
    void process(Call call, BatchHandler handler, boolean batch, String group) {
        Context context = null;
        try {
            OpenTelemetry telemetry = source.get();
            if (telemetry != OpenTelemetry.noop()) {
                Context own = startProcess(telemetry, call.records, batch, group);
                call.trace = () -> outputHeaders(telemetry, own);
                context = own;
            }
        } catch (RuntimeException error) {
            // A faulty propagator or span processor must not cost a record.
            Log.warn("cannot start a span", error);
        }
        if (context == null) {
            call.run(handler);
            return;
        }
        context.wrap(() -> call.run(handler)).run();
        end(Span.fromContext(context), call.failure());
    }

    @Override
    <T> T send(String topic, List<NewRecord> records, Function<List<NewRecord>, T> publish) {
        OpenTelemetry telemetry = source.get();
        SpanBuilder builder = builder(telemetry, SpanKind.PRODUCER, "send", topic);
        if (records.size() > 1) builder.setAttribute("messaging.batch.message_count", records.size());
        Span span = builder.startSpan();
        var headers = new ArrayList<Header>();
        // With no SDK, the span is only a stand-in for its parent.
        if (!span.getSpanContext().equals(Span.current().getSpanContext())) {
            telemetry.getPropagators().getTextMapPropagator()
                    .inject(Context.current().with(span), headers, (to, name, value) -> to.add(Header.of(name, value)));
        }
        Throwable failure = null;
        try {
            List<NewRecord> traced = records.stream().map(record -> record.replacing(headers)).toList();
            return Context.current().with(span).wrapSupplier(() -> publish.apply(traced)).get();
        } catch (RuntimeException error) {
            failure = error;
            throw error;
        } finally {
            end(span, failure);
        }
    }

    /** Those of the current context, or of the handler's if this is a thread that its trace has not reached. */
    private static List<Header> outputHeaders(OpenTelemetry telemetry, Context ofHandler) {
        SpanContext own = Span.fromContext(ofHandler).getSpanContext();
        // With no SDK, the handler's span is only a stand-in for that of its record's producer.
        if (!own.isValid() || own.isRemote()) return List.of();
        boolean within = Span.current().getSpanContext().getTraceId().equals(own.getTraceId());
        var headers = new ArrayList<Header>();
        Context carried = within ? Context.current() : ofHandler;
        telemetry.getPropagators().getTextMapPropagator()
                .inject(carried, headers, (to, name, text) -> to.add(Header.of(name, text)));
        return headers;
    }

    private static Context startProcess(
            OpenTelemetry telemetry, List<KafkaRecord> records, boolean batch, String group) {
        KafkaRecord first = records.get(0);
        var propagator = telemetry.getPropagators().getTextMapPropagator();
        var links = new ArrayList<SpanContext>();
        boolean oneTopic = true;
        boolean onePartition = true;
        Context parent = Context.root();
        for (KafkaRecord record : records) {
            if (record.batch != first.batch) {
                oneTopic &= record.topic().equals(first.topic());
                onePartition &= record.batch.partition.equals(first.batch.partition);
            }
            List<Header> headers = propagator.fields().isEmpty() ? List.of() : record.headers();
            if (headers.isEmpty()) continue;
            Context producer = propagator.extract(Context.root(), headers, HEADERS);
            SpanContext link = Span.fromContext(producer).getSpanContext();
            if (link.isValid()) links.add(link);
            if (!batch) parent = producer;
        }
        SpanBuilder span = builder(telemetry, SpanKind.CONSUMER, "process", oneTopic ? first.topic() : null)
                .setParent(parent)
                .setAttribute("messaging.consumer.group.name", group);
        links.forEach(span::addLink);
        if (onePartition) span.setAttribute("messaging.destination.partition.id", String.valueOf(first.partition()));
        if (batch) {
            span.setAttribute("messaging.batch.message_count", records.size());
        } else {
            span.setAttribute("messaging.kafka.offset", first.offset());
        }
        return parent.with(span.startSpan());
    }

    /** The topic is null if there are several. */
    private static SpanBuilder builder(OpenTelemetry telemetry, SpanKind kind, String operation, String topic) {
        SpanBuilder span = telemetry.getTracer("outrigger")
                .spanBuilder(topic == null ? operation : operation + " " + topic)
                .setSpanKind(kind)
                .setAttribute("messaging.system", "kafka")
                .setAttribute("messaging.operation.name", operation)
                .setAttribute("messaging.operation.type", operation);
        return topic == null ? span : span.setAttribute("messaging.destination.name", topic);
    }

    private static void end(Span span, Throwable failure) {
        try {
            if (failure != null) {
                span.setStatus(StatusCode.ERROR).setAttribute("error.type", failure.getClass().getName());
            }
            span.end();
        } catch (RuntimeException error) {
            Log.warn("cannot end a span", error);
        }
    }
}
