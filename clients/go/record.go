package outrigger

import (
	"context"
	"log/slog"
	"time"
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

	place place
	call  int // Which of its job's calls it was given to, counted from 1.
}

// Fail gives this record alone the outcome that returning err would, provided that the handler then returns nil. A nil
// err does nothing. It may be called from any goroutine, but only until the handler returns: a later call is logged,
// and changes nothing. If a record is failed twice, the first error counts, unless the later one is [Fatal].
//
// The later records of its lane are not acked, and come again behind it. The exception is a [Reject] where the
// subscription has a dead-letter topic: then the other records of the call are settled as usual.
func (r *Record) Fail(err error) {
	switch strand := r.place.strand; {
	case err == nil:
	case strand == nil:
		warnOfLateFail(slog.Default(), err)
	case !strand.plan.marks.add(r.place, err):
		warnOfLateFail(strand.plan.terms.log, err)
	}
}

// A TopicPartition names a partition.
type TopicPartition struct {
	Topic     string
	Partition int32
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
//
// The ack carries what the handler gave to [Record.Emit].
type Handler func(ctx context.Context, record *Record) error

// A BatchHandler is a [Handler] for several records. They are of one partition unless [Options.AcrossPartitions] is set,
// and each partition's are in offset order. It may change the slice.
//
// If it returns nil, the records are acked, except as [Record.Fail] says. If it fails, it is called again with each
// half, until the record that causes the failure is alone, and only that one is retried or rejected. So a call that
// fails must be safe to repeat. [NotNow], [Fatal] and a timeout are for all records of the call.
type BatchHandler func(ctx context.Context, records []*Record) error
