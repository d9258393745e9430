package outrigger

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	pb "outrigger.example/outrigger/outriggerv1"
)

// The most that an output's tag and length take in its settlement.
const frameBytes = 5

var (
	errLateEmit = errors.New("outrigger: Emit needs a record that a handler was given, before that handler returns")
	guid        = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)
)

// An Output is a record to write with an ack.
type Output struct {
	Topic     string
	Record    NewRecord
	Encodings Encodings
}

// Emit adds outputs to this record's ack. The arguments are those of [Client.Publish], but nothing is sent yet, and ctx
// only gives the trace's context. The records are copied. It may be called from any goroutine.
//
// The outputs are dropped unless this call of the handler ends with the record acked. If they come to more than 4 MiB,
// 10,000 records or 100,000 headers, the record is rejected as if by [Record.Fail].
//
// It adds nothing and returns an error if an output is malformed, or if no handler is running with this record. Return
// that error from the handler, or the record is acked without these outputs.
func (r *Record) Emit(ctx context.Context, topic string, records ...NewRecord) error {
	return r.EmitEncoded(ctx, topic, Encodings{}, records...)
}

// EmitEncoded is like [Record.Emit], but the sidecar turns JSON into Avro, Protobuf or JSON Schema.
func (r *Record) EmitEncoded(ctx context.Context, topic string, as Encodings, records ...NewRecord) error {
	if r.place.strand == nil {
		return errLateEmit
	}
	plan := r.place.strand.plan
	if propagator := plan.terms.propagator; propagator != nil {
		records = propagator.Inject(ctx, records)
	}
	messages := make([]*pb.Output, len(records))
	for i, record := range records {
		// The sidecar would end the whole stream for a malformed output.
		if err := cmp.Or(checkTopic(topic), record.check(), as.Key.check(), as.Value.check()); err != nil {
			return fmt.Errorf("outrigger: emitting: %w", err)
		}
		messages[i] = &pb.Output{Topic: topic, Record: record.clone().proto(), KeyEncoding: as.Key.proto(), ValueEncoding: as.Value.proto()}
	}
	if !plan.marks.emit(r, messages) {
		return errLateEmit
	}
	return nil
}

// Returning makes a Handler of a function that returns its record's outputs. They are emitted unless it fails.
func Returning(transform func(ctx context.Context, record *Record) ([]Output, error)) Handler {
	return func(ctx context.Context, record *Record) error {
		outputs, err := transform(ctx, record)
		for i := 0; err == nil && i < len(outputs); i++ {
			err = record.EmitEncoded(ctx, outputs[i].Topic, outputs[i].Encodings, outputs[i].Record)
		}
		return err
	}
}

// emitted is what one record has emitted in one call.
type emitted struct {
	messages      []*pb.Output
	size, headers int
	rejection     error // Set once they no longer fit in one request. Nothing is kept from then on.
}

func (e *emitted) add(messages []*pb.Output) {
	if e.rejection != nil {
		return
	}
	e.messages = append(e.messages, messages...)
	for _, message := range messages {
		e.size += proto.Size(message) + frameBytes
		e.headers += len(message.Record.Headers)
	}
	switch {
	case e.size > maxOutputBytes:
		e.reject("4 MiB")
	case len(e.messages) > maxRecords:
		e.reject(fmt.Sprint(maxRecords, " records"))
	case e.headers > maxHeaders:
		e.reject(fmt.Sprint(maxHeaders, " headers"))
	}
}

func (e *emitted) reject(limit string) {
	e.messages, e.rejection = nil, Reject(fmt.Errorf("the record's outputs pass the limit of %s for one ack", limit))
}

func checkTopic(name string) error {
	illegal := func(c rune) bool {
		return !('a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '.' || c == '_' || c == '-')
	}
	if name == "" || name == "." || name == ".." || len(name) > 249 || strings.ContainsFunc(name, illegal) {
		return fmt.Errorf("%.255q is not a topic's name: give 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-'", name)
	}
	return nil
}

func (r NewRecord) check() error {
	switch {
	case r.Tombstone != (r.Value == nil):
		return errors.New("a record needs either a Value or Tombstone")
	case r.Partition != nil && *r.Partition < 0:
		return fmt.Errorf("the partition %d is negative: leave it out to go by the key", *r.Partition)
	case !r.Timestamp.IsZero() && r.Timestamp.UnixMilli() < 0:
		return errors.New("the timestamp is before 1970: leave it out for the present time")
	}
	return nil
}

func (e *Encoding) check() error {
	switch {
	case e == nil:
	case max(len(e.Subject), len(e.Message)) > maxNameBytes || !utf8.ValidString(e.Subject) || !utf8.ValidString(e.Message):
		return fmt.Errorf("an encoding's Subject and Message may each have at most %d bytes of UTF-8", maxNameBytes)
	case e.ID != "" && e.Version != 0:
		return errors.New("an encoding may have an ID or a Version, but not both")
	case e.ID != "":
		if _, err := strconv.ParseUint(e.ID, 10, 31); err != nil && !guid.MatchString(e.ID) {
			return errors.New("an encoding's ID must be a schema's id in decimal, or its GUID")
		}
	}
	return nil
}

// clone lets the handler use its buffers again, although the record is sent only later.
func (r NewRecord) clone() NewRecord {
	r.Key, r.Value = bytes.Clone(r.Key), bytes.Clone(r.Value)
	if r.Partition != nil {
		r.Partition = new(*r.Partition)
	}
	headers := make([]Header, len(r.Headers))
	for i, header := range r.Headers {
		headers[i] = Header{header.Name, bytes.Clone(header.Value)}
	}
	r.Headers = headers
	return r
}

// outputOf is for the test kit.
func outputOf(message *pb.Output) Output {
	encoding := func(e *pb.Encoding) *Encoding {
		if e == nil {
			return nil
		}
		return &Encoding{Subject: e.Subject, Version: e.Version, ID: e.Id, Message: e.Message}
	}
	written := message.Record
	record := NewRecord{Key: written.GetKey(), Value: written.GetValue(), Tombstone: written.GetTombstone(), Partition: written.Partition}
	if written.TimestampMs != 0 {
		record.Timestamp = time.UnixMilli(written.TimestampMs)
	}
	for _, header := range written.Headers {
		record.Headers = append(record.Headers, Header{cmp.Or(string(header.RawName), header.Name), header.Value})
	}
	return Output{message.Topic, record, Encodings{encoding(message.KeyEncoding), encoding(message.ValueEncoding)}}
}
