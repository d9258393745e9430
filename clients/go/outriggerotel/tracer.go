// Package outriggerotel traces an Outrigger client with OpenTelemetry, by its conventions for messaging. It is a module
// of its own, so that programs without traces do not depend on OpenTelemetry.
//
//	client, err := outrigger.NewClient(outrigger.Config{Tracer: outriggerotel.Tracer{}})
package outriggerotel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"outrigger.example/outrigger"
)

// A Tracer is an [outrigger.Tracer]. The zero value uses the global provider. It always uses the global propagator,
// which passes nothing on until the program has called [otel.SetTextMapPropagator].
type Tracer struct {
	// Provider takes the place of the global one, unless it is nil.
	Provider trace.TracerProvider
}

var (
	_ outrigger.Tracer     = Tracer{}
	_ outrigger.Propagator = Tracer{}
)

// Process starts the span `process TOPIC`. That of a single record is a child of the record's context. That of a batch
// is a root. Both link to the context of each record.
func (t Tracer) Process(ctx context.Context, call outrigger.Call) (context.Context, func(error)) {
	first, sameTopic, samePartition := call.Records[0], true, true
	for _, record := range call.Records[1:] {
		sameTopic = sameTopic && record.Topic == first.Topic
		samePartition = samePartition && record.Partition == first.Partition
	}
	name, attributes := "process", append(operation("process"), attribute.String("messaging.consumer.group.name", call.Group))
	if sameTopic {
		name, attributes = "process "+first.Topic, append(attributes, attribute.String("messaging.destination.name", first.Topic))
	}
	if sameTopic && samePartition {
		attributes = append(attributes, attribute.String("messaging.destination.partition.id", strconv.Itoa(int(first.Partition))))
	}

	// A span that was current when the consumer started has nothing to do with these records.
	ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	propagator := otel.GetTextMapPropagator()
	var links []trace.Link
	if call.Batch {
		attributes = append(attributes, attribute.Int("messaging.batch.message_count", len(call.Records)))
	} else {
		attributes = append(attributes, attribute.Int64("messaging.kafka.offset", first.Offset))
		ctx = propagator.Extract(ctx, headers(first.Headers))
		if link := trace.LinkFromContext(ctx); link.SpanContext.IsValid() {
			links = append(links, link)
		}
	}
	ctx, span := t.tracer().Start(ctx, name,
		trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(attributes...), trace.WithLinks(links...))
	// A batch's links come afterwards, so that no header is read for a span that is not recorded.
	if call.Batch && span.IsRecording() {
		for _, record := range call.Records {
			link := trace.LinkFromContext(propagator.Extract(context.Background(), headers(record.Headers)))
			if link.SpanContext.IsValid() {
				span.AddLink(link)
			}
		}
	}
	return ctx, ender(span)
}

// Send starts the span `send TOPIC`, and writes its context into the headers of each record, in place of any headers of
// the same names. Without an SDK it leaves the records as they are.
func (t Tracer) Send(ctx context.Context, topic string, records []outrigger.NewRecord) (context.Context, []outrigger.NewRecord, func(error)) {
	attributes := append(operation("send"), attribute.String("messaging.destination.name", topic))
	if len(records) > 1 {
		attributes = append(attributes, attribute.Int("messaging.batch.message_count", len(records)))
	}
	parent := trace.SpanContextFromContext(ctx)
	ctx, span := t.tracer().Start(ctx, "send "+topic, trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(attributes...))
	// Without an SDK, the span is only its parent's context again.
	if own := span.SpanContext(); !own.IsValid() || own.SpanID() == parent.SpanID() {
		return ctx, records, ender(span)
	}
	return ctx, t.Inject(ctx, records), ender(span)
}

// Inject writes the context of the current span into the headers of each record, as [Tracer.Send] does with its own.
func (Tracer) Inject(ctx context.Context, records []outrigger.NewRecord) []outrigger.NewRecord {
	// Without an SDK, a handler's context has only the span of its record's producer.
	if current := trace.SpanContextFromContext(ctx); !current.IsValid() || current.IsRemote() {
		return records
	}
	fields := propagation.MapCarrier{}
	otel.GetTextMapPropagator().Inject(ctx, fields)
	var added []outrigger.Header
	for _, name := range slices.Sorted(slices.Values(fields.Keys())) {
		added = append(added, outrigger.Header{Name: name, Value: []byte(fields[name])})
	}
	records = slices.Clone(records)
	for i, record := range records {
		kept := slices.DeleteFunc(slices.Clone(record.Headers), func(header outrigger.Header) bool {
			_, replaced := fields[header.Name]
			return replaced
		})
		records[i].Headers = append(kept, added...)
	}
	return records
}

func (t Tracer) tracer() trace.Tracer {
	provider := t.Provider
	if provider == nil {
		provider = otel.GetTracerProvider()
	}
	return provider.Tracer("outrigger")
}

func operation(name string) []attribute.KeyValue {
	return append(make([]attribute.KeyValue, 0, 7),
		attribute.String("messaging.system", "kafka"),
		attribute.String("messaging.operation.name", name),
		attribute.String("messaging.operation.type", name),
	)
}

// ender leaves out the error's text, which may quote a key or a value.
func ender(span trace.Span) func(error) {
	return func(err error) {
		if err != nil && span.IsRecording() {
			span.SetAttributes(attribute.String("error.type", errorType(err)))
			span.SetStatus(codes.Error, "")
		}
		span.End()
	}
}

// errorType names the innermost error, since the outer ones are mostly those of fmt.Errorf and outrigger.Reject.
func errorType(err error) (name string) {
	// Unwrapping a nil pointer that was returned as an error panics.
	defer func() { _ = recover() }()
	for ; err != nil; err = errors.Unwrap(err) {
		name = fmt.Sprintf("%T", err)
	}
	return name
}

// headers lets a propagator read a record's headers. Of several with one name, the last counts.
type headers []outrigger.Header

func (h headers) Get(name string) string {
	for _, header := range slices.Backward(h) {
		if header.Name == name {
			return string(header.Value)
		}
	}
	return ""
}

func (h headers) Keys() []string {
	names := make([]string, len(h))
	for i, header := range h {
		names[i] = header.Name
	}
	return names
}

func (headers) Set(string, string) {}
