package outrigger

import (
	"context"
	"fmt"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "outrigger.example/outrigger/outriggerv1"
)

// A NewRecord is a record to publish.
type NewRecord struct {
	// Key is null if nil.
	Key []byte
	// Value must be nil for a tombstone, and for nothing else, so that a forgotten value deletes nothing.
	Value     []byte
	Tombstone bool
	Headers   []Header
	// Partition defaults to the one that Kafka's Java producer picks for the key.
	Partition *int32
	// Timestamp defaults to now.
	Timestamp time.Time
}

// An Encoding names the registry's schema that JSON is written with. Its zero value is the latest of the topic's
// subject.
type Encoding struct {
	Subject string
	Version uint32
	// ID stands in place of a version. It is an id or a GUID, as in a Record's ValueSchema.
	ID string
	// Message is for a Protobuf schema that has several.
	Message string
}

// Encodings says which of keys and values are JSON to be encoded. With nil, they are written as they are.
type Encodings struct {
	Key, Value *Encoding
}

func (e *Encoding) proto() *pb.Encoding {
	if e == nil {
		return nil
	}
	return &pb.Encoding{Subject: e.Subject, Version: e.Version, Id: e.ID, Message: e.Message}
}

// A PublishResult says where a record was written, unless Err is set. Err is a [*PublishError].
type PublishResult struct {
	Partition int32
	Offset    int64
	Err       error
}

// A PublishError says why a record was not confirmed.
type PublishError struct {
	// Code is one of those in producer.proto. With UNCONFIRMED, the record may have been written.
	Code    string
	Message string
}

func (e *PublishError) Error() string { return e.Code + ": " + e.Message }

// Publish writes records to topic. It waits for a sidecar that is not up, for as long as ctx allows.
//
// The error is nil only if every record was confirmed. If some were not, it wraps the first [*PublishError], and there
// is still a result for each record, in their order. If the call failed as a whole, there are no results.
func (c *Client) Publish(ctx context.Context, topic string, records ...NewRecord) ([]PublishResult, error) {
	return c.PublishEncoded(ctx, topic, Encodings{}, records...)
}

// PublishEncoded is like [Client.Publish], but the sidecar turns JSON into Avro, Protobuf or JSON Schema.
func (c *Client) PublishEncoded(ctx context.Context, topic string, as Encodings, records ...NewRecord) ([]PublishResult, error) {
	request := &pb.PublishRequest{Topic: topic, KeyEncoding: as.Key.proto(), ValueEncoding: as.Value.proto()}
	endSpan := func(error) {}
	if c.config.Tracer != nil {
		ctx, records, endSpan = c.config.Tracer.Send(ctx, topic, records)
	}
	results, err := c.publish(ctx, request, records)
	endSpan(err)
	if err != nil {
		err = fmt.Errorf("outrigger: publishing to %s: %w", topic, err)
	}
	return results, err
}

func (c *Client) publish(ctx context.Context, request *pb.PublishRequest, records []NewRecord) ([]PublishResult, error) {
	headers := 0
	for i, record := range records {
		headers += len(record.Headers)
		if record.Tombstone != (record.Value == nil) {
			return nil, fmt.Errorf("record %d needs either a Value or Tombstone", i)
		}
		request.Records = append(request.Records, record.proto())
	}
	if len(records) > maxRecords || headers > maxHeaders {
		return nil, status.Errorf(codes.ResourceExhausted, "one call may publish at most %d records and %d headers", maxRecords, maxHeaders)
	}
	ctx, err := c.authorize(ctx)
	if err != nil {
		return nil, err
	}
	response, err := pb.NewProducerServiceClient(c.conn).Publish(ctx, request, grpc.WaitForReady(true))
	if err != nil {
		return nil, err
	}
	results := make([]PublishResult, len(response.GetResults()))
	var failures []error
	for i, result := range response.GetResults() {
		results[i] = PublishResult{Partition: result.GetPartition(), Offset: result.GetOffset()}
		if failure := result.GetError(); failure != nil {
			results[i].Err = &PublishError{Code: failure.GetCode(), Message: failure.GetMessage()}
			failures = append(failures, results[i].Err)
		}
	}
	if len(failures) > 0 {
		return results, fmt.Errorf("%d of %d records failed; the first with %w", len(failures), len(results), failures[0])
	}
	return results, nil
}

func (r NewRecord) proto() *pb.NewRecord {
	record := &pb.NewRecord{Partition: r.Partition, ValueForm: &pb.NewRecord_Value{Value: r.Value}}
	if r.Tombstone {
		record.ValueForm = &pb.NewRecord_Tombstone{Tombstone: true}
	}
	if r.Key != nil {
		record.KeyForm = &pb.NewRecord_Key{Key: r.Key}
	}
	if !r.Timestamp.IsZero() {
		record.TimestampMs = r.Timestamp.UnixMilli()
	}
	for _, header := range r.Headers {
		record.Headers = append(record.Headers, header.proto())
	}
	return record
}

func (h Header) proto() *pb.Header {
	if !utf8.ValidString(h.Name) {
		return &pb.Header{RawName: []byte(h.Name), Value: h.Value}
	}
	return &pb.Header{Name: h.Name, Value: h.Value}
}
