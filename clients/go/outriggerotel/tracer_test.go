package outriggerotel

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"testing"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"outrigger.example/outrigger"
)

func init() {
	otel.SetTextMapPropagator(propagation.TraceContext{})
}

func traceparent(span string) outrigger.Header {
	return outrigger.Header{Name: "traceparent", Value: []byte("00-4bf92f3577b34da6a3ce929d0e0e4736-" + span + "-01")}
}

func recording() (Tracer, *tracetest.InMemoryExporter) {
	spans := tracetest.NewInMemoryExporter()
	return Tracer{Provider: sdktrace.NewTracerProvider(sdktrace.WithSyncer(spans))}, spans
}

func TestWithoutAnSDKHeadersStayAsGivenEvenInAHandlerOfATracedRecord(t *testing.T) {
	record := &outrigger.Record{Headers: []outrigger.Header{traceparent("00f067aa0ba902b7")}}
	ctx, _ := Tracer{}.Process(t.Context(), outrigger.Call{Records: []*outrigger.Record{record}})

	_, sent, _ := Tracer{}.Send(ctx, "copies", []outrigger.NewRecord{{}})
	sent = Tracer{}.Inject(ctx, sent)

	if sent[0].Headers != nil {
		t.Errorf("the headers are %v", sent[0].Headers)
	}
}

func TestSendReplacesHeadersInACopy(t *testing.T) {
	tracer, spans := recording()
	headers := func() []outrigger.Header { return []outrigger.Header{traceparent("00f067aa0ba902b7"), {Name: "other"}} }
	given := []outrigger.NewRecord{{Headers: headers()}}

	_, sent, end := tracer.Send(t.Context(), "copies", given)
	end(nil)

	own := spans.GetSpans()[0].SpanContext
	want := []outrigger.Header{{Name: "other"}, {Name: "traceparent", Value: fmt.Appendf(nil, "00-%s-%s-01", own.TraceID(), own.SpanID())}}
	if !reflect.DeepEqual(sent[0].Headers, want) || !reflect.DeepEqual(given[0].Headers, headers()) {
		t.Errorf("sent %s, and left %s", sent[0].Headers, given[0].Headers)
	}
}

func TestBatchNamesOnlyWhatItsRecordsShare(t *testing.T) {
	for _, each := range []struct {
		second           outrigger.Record
		name             string
		topic, partition bool
	}{
		{outrigger.Record{Topic: "a"}, "process a", true, true},
		{outrigger.Record{Topic: "a", Partition: 1}, "process a", true, false},
		{outrigger.Record{Topic: "b"}, "process", false, false},
	} {
		tracer, spans := recording()

		_, end := tracer.Process(t.Context(), outrigger.Call{Batch: true, Records: []*outrigger.Record{{Topic: "a"}, &each.second}})
		end(nil)

		span := spans.GetSpans()[0]
		has := attribute.NewSet(span.Attributes...)
		if span.Name != each.name || has.HasValue("messaging.destination.name") != each.topic ||
			has.HasValue("messaging.destination.partition.id") != each.partition {
			t.Errorf("the span %q has %v", span.Name, span.Attributes)
		}
	}
}

func TestSpanOfTheConsumersCallerIsNoParent(t *testing.T) {
	tracer, spans := recording()
	ctx, _ := tracer.tracer().Start(context.Background(), "main")

	for _, batch := range []bool{false, true} {
		_, end := tracer.Process(ctx, outrigger.Call{Batch: batch, Records: []*outrigger.Record{{}}})
		end(nil)
	}

	for _, span := range spans.GetSpans() {
		if span.Parent.IsValid() || len(span.Links) > 0 {
			t.Errorf("the span has the parent %v and the links %v", span.Parent, span.Links)
		}
	}
}

func TestErrorTypeIsThatOfTheCause(t *testing.T) {
	for _, err := range []error{(*os.PathError)(nil), outrigger.Reject(fmt.Errorf("saving: %w", &os.PathError{}))} {
		if name := errorType(err); name != "*fs.PathError" {
			t.Errorf("the type is %s", name)
		}
	}
}
