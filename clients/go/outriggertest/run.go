package outriggertest

import (
	"cmp"
	"context"
	"errors"
	"time"

	"outrigger.example/outrigger"
	"outrigger.example/outrigger/internal/kit"
	pb "outrigger.example/outrigger/outriggerv1"
)

var rehearse = kit.Rehearse.(func(context.Context, outrigger.BatchHandler, []*outrigger.Record, kit.Terms) ([]kit.Result, error))

var outputOf = kit.OutputOf.(func(*pb.Output) outrigger.Output)

// Options says how a handler is run. The zero value has a consumer's defaults.
type Options struct {
	// Ordering says which records form a lane. Default: those of a partition.
	Ordering outrigger.Ordering
	// BatchSize is the most records that a BatchHandler gets. Default 500.
	BatchSize int
	// DeadLetters runs the handler as if the subscription had a dead-letter topic. See [outrigger.Record.Fail].
	DeadLetters bool
}

// An Outcome is what has become of a record.
type Outcome string

const (
	Ack    Outcome = "ack"
	Retry  Outcome = "retry"
	Reject Outcome = "reject"
	NotNow Outcome = "not now"
	// NotRun is for a record that would come again at no cost, as when an earlier one has stopped its lane. A batch
	// handler may have seen it.
	NotRun Outcome = "not run"
)

var outcomes = map[pb.Outcome]Outcome{
	pb.Outcome_OUTCOME_UNSPECIFIED: NotRun,
	pb.Outcome_OUTCOME_ACK:         Ack,
	pb.Outcome_OUTCOME_RETRY:       Retry,
	pb.Outcome_OUTCOME_REJECT:      Reject,
	pb.Outcome_OUTCOME_NOT_NOW:     NotNow,
}

// A Result is one record's outcome.
type Result struct {
	// Record is a copy of the one that was given, with its offset.
	Record  *outrigger.Record
	Outcome Outcome
	// Reason, Delay and Err go with Retry, Reject and NotNow. Delay is zero unless the handler has asked for one.
	Reason string
	Delay  time.Duration
	Err    error
	// Outputs are what its ack would carry. There are none unless the outcome is Ack.
	Outputs []outrigger.Output
}

// Run calls handler for the records, one after another, and returns a result for each in their order. It decides as a
// consumer does, but makes one pass: nothing is tried again, and nothing waits. The error is that of a handler's
// [outrigger.Fatal], which ends the run.
func Run(ctx context.Context, handler outrigger.Handler, options Options, records ...*outrigger.Record) ([]Result, error) {
	options.BatchSize = 1
	each := func(ctx context.Context, records []*outrigger.Record) error { return handler(ctx, records[0]) }
	return run(ctx, each, false, options, records)
}

// RunBatches is like [Run] for a batch handler. It cuts the list into batches whatever their partitions, and splits one
// that fails as a consumer does.
func RunBatches(ctx context.Context, handler outrigger.BatchHandler, options Options, records ...*outrigger.Record) ([]Result, error) {
	return run(ctx, handler, true, options, records)
}

func run(ctx context.Context, handler outrigger.BatchHandler, batched bool, options Options, records []*outrigger.Record) ([]Result, error) {
	if options.BatchSize < 0 {
		return nil, errors.New("outriggertest: BatchSize must not be negative")
	}
	subscription := &pb.Subscription{Ordering: pb.Ordering(cmp.Or(options.Ordering, outrigger.OrderingPartition))}
	if options.DeadLetters {
		subscription.Retry = &pb.RetryPolicy{DeadLetterTopic: "dead"}
	}
	records = numbered(records)
	terms := kit.Terms{Subscription: subscription, Batched: batched, BatchSize: cmp.Or(options.BatchSize, 500)}
	settled, fatal := rehearse(ctx, handler, records, terms)
	results := make([]Result, len(records))
	for i, each := range settled {
		results[i] = Result{
			Record:  records[i],
			Outcome: outcomes[each.Settlement.GetOutcome()],
			Reason:  each.Settlement.GetReason(),
			Delay:   each.Settlement.GetDelay().AsDuration(),
			Err:     each.Err,
		}
		for _, output := range each.Outputs {
			results[i].Outputs = append(results[i].Outputs, outputOf(output))
		}
	}
	return results, fatal
}

// numbered returns copies that all have an offset.
func numbered(records []*outrigger.Record) []*outrigger.Record {
	copies, next := make([]*outrigger.Record, len(records)), map[outrigger.TopicPartition]int64{}
	for i, record := range records {
		partition := outrigger.TopicPartition{Topic: record.Topic, Partition: record.Partition}
		copies[i] = new(*record)
		if record.Offset == noOffset {
			copies[i].Offset = next[partition]
		}
		next[partition] = copies[i].Offset + 1
	}
	return copies
}
