package outrigger

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	pb "outrigger.example/outrigger/outriggerv1"
)

// A Record is a Kafka record. Topic, Partition and Offset identify it.
//
// A handler may keep a record or its bytes, but they share memory with the records that came with them, and keep those
// from being freed. Copy what is to stay for long.
type Record struct {
	Topic     string
	Partition int32
	Offset    int64
	// Key and Value are nil when null, and not when merely empty.
	Key, Value []byte
	Headers    []Header
	// Timestamp is zero if the record has none.
	Timestamp time.Time
	// Redeliveries is how often this sidecar sent the record before, and FailedAttempts how many of those failed.
	Redeliveries, FailedAttempts int
	// KeySchema and ValueSchema are the writer's schema ids, with FormatRegistry.
	KeySchema, ValueSchema string
	// KeyMessage and ValueMessage are full names, for a registry's Protobuf schema that has several messages.
	KeyMessage, ValueMessage string
	// RedrivenFrom is nil unless `outrigger redrive` has sent the record back. Later records of its key may have been
	// handled since.
	RedrivenFrom *Origin
}

// An Origin is where a record was first written.
type Origin struct {
	Topic     string
	Partition int32
	Offset    int64
}

// A Header is a record's header. Name has the bytes that were written, even if they are not UTF-8. Value is nil when
// null.
type Header struct {
	Name  string
	Value []byte
}

// A Handler processes a record. A nil error acks it, one from [Reject] rejects it, one from [NotNow] puts it off,
// one from [Fatal] stops the consumer, and any other error or a panic retries it. The context is cancelled when the call
// times out, outlasts ShutdownTimeout or has its record taken back. Of the results, only Fatal counts then.
type Handler func(ctx context.Context, record *Record) error

// A BatchHandler is a [Handler] for records of one partition, in offset order, which share its outcome.
type BatchHandler func(ctx context.Context, records []*Record) error

// JSON returns a Handler that unmarshals each value for handle. A value that does not fit T is rejected, and a
// tombstone gives the zero T.
func JSON[T any](handle func(ctx context.Context, record *Record, value T) error) Handler {
	return func(ctx context.Context, record *Record) error {
		var value T
		if record.Value != nil {
			if err := json.Unmarshal(record.Value, &value); err != nil {
				return Reject(err)
			}
		}
		return handle(ctx, record, value)
	}
}

// Reject marks err as one that no retry would mend, so the record is dead-lettered, or else parked. The result may be
// wrapped further. It is a reject even if err is nil.
func Reject(err error) error {
	return &verdict{error: orText(err, "rejected"), outcome: pb.Outcome_OUTCOME_REJECT}
}

// RetryAfter marks err so that the record comes again after delay, and not after the subscription's back-off. A delay
// over 30 days is cut to that. The result may be wrapped further. It is a retry even if err is nil.
func RetryAfter(err error, delay time.Duration) error {
	return &verdict{error: orText(err, "to be retried"), outcome: pb.Outcome_OUTCOME_RETRY, delay: delay}
}

// NotNow marks err as no failure: the record cannot be done yet, as after an API's Retry-After. It comes again after
// delay (at most 30 days), and no attempt is counted. Zero means InitialBackoff, or the first of RetryDelays. The
// result may be wrapped further. It puts the record off even if err is nil.
func NotNow(err error, delay time.Duration) error {
	return &verdict{error: orText(err, "not now"), outcome: pb.Outcome_OUTCOME_NOT_NOW, delay: delay}
}

// NotNowForSubscription is like [NotNow], but the sidecar sends no record at all until delay has passed, and this
// consumer gives back all that it has not started.
func NotNowForSubscription(err error, delay time.Duration) error {
	return &verdict{error: orText(err, "not now"), outcome: pb.Outcome_OUTCOME_NOT_NOW, delay: delay, whole: true}
}

// Fatal marks err as a reason to stop: the consumer drains, and returns an error that wraps err. The record costs no
// attempt. The result may be wrapped further. It stops the consumer even if err is nil, and so does [runtime.Goexit].
func Fatal(err error) error {
	return &fatal{orText(err, "fatal")}
}

type fatal struct{ error }

func (f *fatal) Unwrap() error { return f.error }

type verdict struct {
	error
	outcome pb.Outcome
	delay   time.Duration
	whole   bool // Whether the whole subscription is put off.
}

func (v *verdict) Unwrap() error { return v.error }

func orText(err error, text string) error {
	if err == nil {
		return errors.New(text)
	}
	return err
}
