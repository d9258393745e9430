// The Go library's worker. worker.rs describes its settings, what records ask of it, and what it prints.
package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"outrigger.example/outrigger"
	"outrigger.example/outrigger/outriggerotel"
)

var settings struct {
	Name, Group, Ordering, CA, Health string
	Stay, Bulk, Typed, Trace          bool
	Topics                            []string
	Concurrency                       int
	MaxPerKey                         int           `json:"max_per_key"`
	KeyFormat                         string        `json:"key_format"`
	DeadLetterTopic                   string        `json:"dead_letter_topic"`
	BatchSize                         int           `json:"batch_size"`
	BatchWait                         time.Duration `json:"batch_wait_ms"`
	AcrossPartitions                  bool          `json:"across_partitions"`
	ExactlyOnce                       bool          `json:"exactly_once"`
	Hooks                             *hooks
	TokenFile                         string          `json:"token_file"`
	MaxMessageBytes                   int             `json:"max_message_bytes"`
	DrainTimeout                      time.Duration   `json:"drain_timeout_ms"`
	AckDeadline                       time.Duration   `json:"ack_deadline_ms"`
	ShutdownTimeout                   time.Duration   `json:"shutdown_timeout_ms"`
	HandlerTimeout                    time.Duration   `json:"handler_timeout_ms"`
	InitialBackoff                    time.Duration   `json:"initial_backoff_ms"`
	RetryDelays                       []time.Duration `json:"retry_delays_ms"`
	MaxAttempts                       int             `json:"max_attempts"`
	MaxRate                           float64         `json:"max_rate"`
	MaxRatePerKey                     float64         `json:"max_rate_per_key"`
	RateScope                         string          `json:"rate_scope"`
	Filters                           []filter
	ValueSchema                       *schema `json:"value_schema"`
}

// It has one Protobuf file.
type schema struct {
	Files   map[string]string
	Message string
}

type filter struct {
	Header                string
	Equals, Prefix        []string
	Key, Present, Exclude bool
}

func (f filter) build() outrigger.Filter {
	built := outrigger.ByHeader(f.Header)
	if f.Key {
		built = outrigger.ByKey()
	}
	built = built.Equals(f.Equals...).HasPrefix(f.Prefix...)
	if f.Present {
		built = built.Present()
	}
	if f.Exclude {
		built = built.Exclude()
	}
	return built
}

var client *outrigger.Client

type order struct {
	Do, Gate, Topic, File string
	Delay                 time.Duration `json:"delay_ms"`
	Sleep                 time.Duration `json:"sleep_ms"`
	Whole                 bool
	Numbers               any
	Emit                  string
	Copies                *int
	Pad                   int
}

func isMissing(file string) bool {
	_, err := os.Stat(file)
	return err != nil
}

func awaitGate(ctx context.Context, gate string) {
	for gate != "" && isMissing(gate) && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
}

func handle(ctx context.Context, record *outrigger.Record, o order) error {
	report := func(what string) { fmt.Println(what, record.Partition, record.Offset) }
	report("start")
	defer report("end")
	if err := emitCopies(ctx, record, o); err != nil {
		return err
	}
	time.Sleep(o.Sleep * time.Millisecond)
	awaitGate(ctx, o.Gate)
	if origin := record.RedrivenFrom; origin != nil {
		fmt.Println("redriven", record.Offset, "from", origin.Topic, origin.Partition, origin.Offset)
	}
	first := record.FailedAttempts == 0
	switch {
	case ctx.Err() != nil:
		report("cancelled")
		if o.Do == "linger" {
			awaitGate(context.Background(), o.Gate)
		}
		return nil
	case o.Do == "throw" && first && record.Partition == 0:
		return errors.New("thrown " + strings.Repeat("é", 2000))
	case o.Do == "throw" && first:
		panic("thrown")
	case o.Do == "later" && first:
		return outrigger.RetryAfter(errors.New("not yet"), 250*time.Millisecond)
	case o.Do == "odd_delay" && first:
		return outrigger.RetryAfter(errors.New("\xff"), -time.Second)
	case o.Do == "odd_error" && first:
		return (*os.PathError)(nil)
	case o.Do == "unfinished" && first:
		panic(nil)
	case o.Do == "fatal":
		return fmt.Errorf("%w", outrigger.Fatal(errors.New("the disk is gone")))
	case o.Do == "exit":
		runtime.Goexit()
	case o.Do == "not_now" && record.Redeliveries == 0 && o.Whole:
		return fmt.Errorf("%w", outrigger.NotNowForSubscription(errors.New("busy"), o.Delay*time.Millisecond))
	case o.Do == "not_now" && record.Redeliveries == 0:
		return outrigger.NotNow(errors.New("busy"), o.Delay*time.Millisecond)
	case o.Do == "need" && isMissing(o.File):
		return fmt.Errorf("request %d found nobody", rand.Int64())
	case o.Do == "reject":
		return fmt.Errorf("%w", outrigger.Reject(errors.New("never")))
	case o.Do == "encode":
		as := outrigger.Encodings{Value: &outrigger.Encoding{}}
		must(client.PublishEncoded(ctx, o.Topic, as, outrigger.NewRecord{Value: []byte(`{"n": 7}`)}))
	case o.Do == "echo":
		must(client.Publish(ctx, o.Topic, outrigger.NewRecord{Value: must(json.Marshal(o.Numbers))}))
	case o.Do == "forms":
		must(0, outrigger.Returning(o.forms)(ctx, record))
	case o.Do == "publish":
		publish(ctx, o.Topic, record)
	}
	report("done")
	return nil
}

func emitCopies(ctx context.Context, record *outrigger.Record, o order) (err error) {
	for index := 0; o.Emit != "" && index < *cmp.Or(o.Copies, new(1)) && err == nil; index++ {
		value := fmt.Appendf(nil, "%d %d %d%s", record.Partition, record.Offset, index, strings.Repeat(" ", o.Pad))
		err = record.Emit(ctx, o.Emit, outrigger.NewRecord{Key: record.Key, Value: value})
	}
	return err
}

func (o order) forms(ctx context.Context, record *outrigger.Record) ([]outrigger.Output, error) {
	seven := outrigger.NewRecord{Value: []byte(`{"n": 7}`), Partition: new(int32(0))}
	full := outrigger.NewRecord{
		Key: record.Key, Value: must(json.Marshal(o.Numbers)), Headers: record.Headers,
		Partition: new(int32(1)), Timestamp: record.Timestamp.Add(-time.Second),
	}
	tombstone := outrigger.NewRecord{Key: record.Key, Tombstone: true, Partition: new(int32(1))}
	return []outrigger.Output{{Topic: o.Topic, Record: tombstone}}, errors.Join(
		record.EmitEncoded(ctx, o.Topic, outrigger.Encodings{Value: &outrigger.Encoding{}}, seven),
		record.Emit(ctx, o.Topic, full),
	)
}

func handleInBulk(ctx context.Context, records []*outrigger.Record) error {
	fmt.Println("batch", len(records))
	orders := make([]order, len(records))
	for i, record := range records {
		orders[i] = must(outrigger.Decode[order](record))
		must(0, emitCopies(ctx, record, orders[i]))
		awaitGate(ctx, orders[i].Gate)
	}
	if ctx.Err() != nil {
		fmt.Println("cancelled", records[0].Partition, records[0].Offset)
		return nil
	}
	for _, o := range orders {
		switch {
		case o.Do == "poison":
			return errors.New("poison")
		case o.Do == "reject":
			return outrigger.Reject(errors.New("never"))
		case o.Do == "need" && isMissing(o.File):
			return fmt.Errorf("request %d found nobody", rand.Int64())
		}
	}
	for i, record := range records {
		switch {
		case orders[i].Do == "fail_once" && record.FailedAttempts == 0:
			record.Fail(errors.New("not this time"))
		case orders[i].Do == "fail_reject":
			record.Fail(outrigger.Reject(fmt.Errorf("never %d", record.Offset)))
		default:
			fmt.Println("done", record.Partition, record.Offset)
		}
	}
	return nil
}

type typedOrder struct {
	ID         *int64
	Name, Note *string
}

func (o typedOrder) Validate() error {
	if o.ID == nil || o.Name == nil {
		return errors.New("it needs an id and a name")
	}
	return nil
}

func handleTyped(_ context.Context, record *outrigger.Record, o *typedOrder) error {
	if o == nil {
		fmt.Println("order", record.Offset, "none")
	} else {
		fmt.Println("order", record.Offset, *o.ID, *o.Name)
	}
	return nil
}

type hooks struct {
	Assign time.Duration `json:"assign_ms"`
	Throws bool
	Gate   string
}

func reportEach(what string, partitions []outrigger.TopicPartition) {
	for _, each := range partitions {
		fmt.Println(what, each.Partition, 0)
	}
}

func (h *hooks) assigned(_ context.Context, partitions []outrigger.TopicPartition) error {
	time.Sleep(h.Assign * time.Millisecond)
	if h.Throws {
		return errors.New("no cache today")
	}
	reportEach("assigned", partitions)
	return nil
}

func (h *hooks) revoked(ctx context.Context, partitions []outrigger.TopicPartition, lost bool) error {
	if lost {
		reportEach("lost", partitions)
		return nil
	}
	reportEach("flushing", partitions)
	awaitGate(ctx, h.Gate)
	reportEach("flushed", partitions)
	return nil
}

func printSpan(span tracetest.SpanStub) {
	parent, links, attributes := "", []string{}, map[string]any{}
	if span.Parent.IsValid() {
		parent = span.Parent.SpanID().String()
	}
	for _, link := range span.Links {
		links = append(links, link.SpanContext.SpanID().String())
	}
	for _, each := range span.Attributes {
		attributes[string(each.Key)] = each.Value.AsInterface()
	}
	fmt.Printf("span %s\n", must(json.Marshal(map[string]any{
		"name": span.Name, "kind": span.SpanKind.String(), "trace": span.SpanContext.TraceID(), "id": span.SpanContext.SpanID(),
		"parent": parent, "links": links, "error": span.Status.Code == codes.Error, "attributes": attributes,
	})))
}

func publish(ctx context.Context, topic string, record *outrigger.Record) {
	results, err := client.Publish(ctx, topic,
		outrigger.NewRecord{Key: record.Key, Value: record.Value, Headers: record.Headers},
		outrigger.NewRecord{Value: []byte("lost"), Partition: new(int32(99))},
		outrigger.NewRecord{Tombstone: true},
	)
	if failure, ok := errors.AsType[*outrigger.PublishError](err); ok && results[1].Err == failure {
		fmt.Println("published", results[0].Offset, failure.Code, results[2].Offset)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	must(0, json.Unmarshal([]byte(os.Args[1]), &settings))
	config := outrigger.Config{TokenFile: settings.TokenFile, MaxMessageBytes: settings.MaxMessageBytes}
	if settings.CA != "" {
		config.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		config.TLS.RootCAs.AppendCertsFromPEM(must(os.ReadFile(settings.CA)))
	}
	// Without the SDK, the tracer must change nothing.
	config.Tracer = outriggerotel.Tracer{}
	otel.SetTextMapPropagator(propagation.TraceContext{})
	spans := tracetest.NewInMemoryExporter()
	if settings.Trace {
		otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSyncer(spans)))
	}
	client = must(outrigger.NewClient(config))
	if settings.Health != "" {
		must(0, client.ServeHealth(settings.Health))
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()

	subscription := outrigger.Subscription{
		Name:            settings.Name,
		Group:           settings.Group,
		Topics:          settings.Topics,
		Ordering:        map[string]outrigger.Ordering{"key": outrigger.OrderingKey, "none": outrigger.OrderingNone}[settings.Ordering],
		ExactlyOnce:     settings.ExactlyOnce,
		MaxPerKey:       settings.MaxPerKey,
		KeyFormat:       map[string]outrigger.Format{"registry": outrigger.FormatRegistry}[settings.KeyFormat],
		DeadLetterTopic: settings.DeadLetterTopic,
		DrainTimeout:    settings.DrainTimeout * time.Millisecond,
		InitialBackoff:  settings.InitialBackoff * time.Millisecond,
		MaxAttempts:     settings.MaxAttempts,
		MaxRate:         settings.MaxRate,
		MaxRatePerKey:   settings.MaxRatePerKey,
		RateScope:       map[string]outrigger.RateScope{"group": outrigger.RateScopeGroup}[settings.RateScope],
	}
	if given := settings.ValueSchema; given != nil {
		subscription.ValueFormat = outrigger.FormatProtobuf
		for name, text := range given.Files {
			files := []outrigger.SchemaFile{{Name: name, Content: []byte(text)}}
			subscription.ValueSchema = &outrigger.Schema{Files: files, Message: given.Message}
		}
	}
	for _, each := range settings.RetryDelays {
		subscription.RetryDelays = append(subscription.RetryDelays, each*time.Millisecond)
	}
	for _, each := range settings.Filters {
		subscription.Filters = append(subscription.Filters, each.build())
	}
	options := outrigger.Options{
		Concurrency:      settings.Concurrency,
		BatchSize:        settings.BatchSize,
		BatchWait:        settings.BatchWait * time.Millisecond,
		AcrossPartitions: settings.AcrossPartitions,
		AckDeadline:      settings.AckDeadline * time.Millisecond,
		HandlerTimeout:   settings.HandlerTimeout * time.Millisecond,
		ShutdownTimeout:  settings.ShutdownTimeout * time.Millisecond,
	}
	if settings.Hooks != nil {
		options.OnAssigned, options.OnRevoked = settings.Hooks.assigned, settings.Hooks.revoked
	}
	handler := outrigger.JSON(handle)
	if settings.Typed {
		handler = outrigger.JSON(handleTyped)
	}
	var err error
	switch {
	case settings.BatchSize == 0:
		err = client.Consume(ctx, subscription, options, handler)
	case settings.Bulk:
		err = client.ConsumeBatches(ctx, subscription, options, handleInBulk)
	default:
		err = client.ConsumeBatches(ctx, subscription, options, func(ctx context.Context, records []*outrigger.Record) error {
			fmt.Println("batch", len(records))
			for _, record := range records {
				if err := handler(ctx, record); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err != nil && !errors.Is(err, outrigger.ErrUnconfirmed) {
		log.Fatal(err)
	}
	if err != nil {
		log.Print(err)
	}
	for _, span := range spans.GetSpans() {
		printSpan(span)
	}
	fmt.Println("committed", err == nil)
	client.Close()
	if settings.Stay {
		time.Sleep(time.Hour)
	}
}
