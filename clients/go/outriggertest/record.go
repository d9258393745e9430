// Package outriggertest tests handlers: with no process and no network by [Run] and [RunBatches], and against a real
// sidecar on its embedded broker by [StartSandbox].
//
//	results, err := outriggertest.Run(t.Context(), handler, outriggertest.Options{},
//		outriggertest.Record(order{ID: 7}, outriggertest.Key("customer-1")))
package outriggertest

import (
	"encoding/json"
	"fmt"

	"outrigger.example/outrigger"
)

const noOffset = -1

// Record makes a record. A []byte is its value as it is, nil makes a tombstone, and anything else is written as JSON.
// It panics if that cannot be done.
//
// By default the record has no key, and is in partition 0 of the topic "test". Its offset is -1 unless one is given,
// and a run replaces that with the partition's next.
func Record(value any, options ...RecordOption) *outrigger.Record {
	record := &outrigger.Record{Topic: "test", Offset: noOffset}
	switch value := value.(type) {
	case nil:
	case []byte:
		record.Value = value
	default:
		encoded, err := json.Marshal(value)
		if err != nil {
			panic(fmt.Errorf("outriggertest: %w", err))
		}
		record.Value = encoded
	}
	for _, option := range options {
		option(record)
	}
	return record
}

// A RecordOption sets a field for [Record].
type RecordOption func(*outrigger.Record)

// Key sets the key.
func Key(key string) RecordOption {
	return func(r *outrigger.Record) { r.Key = []byte(key) }
}

// Header adds a header.
func Header(name, value string) RecordOption {
	return func(r *outrigger.Record) {
		r.Headers = append(r.Headers, outrigger.Header{Name: name, Value: []byte(value)})
	}
}

// Topic sets the topic.
func Topic(topic string) RecordOption {
	return func(r *outrigger.Record) { r.Topic = topic }
}

// Partition sets the partition.
func Partition(partition int32) RecordOption {
	return func(r *outrigger.Record) { r.Partition = partition }
}

// Offset sets the offset.
func Offset(offset int64) RecordOption {
	return func(r *outrigger.Record) { r.Offset = offset }
}

// FailedAttempts says how often the record has been delivered before, and has failed.
func FailedAttempts(count int) RecordOption {
	return func(r *outrigger.Record) { r.FailedAttempts, r.Redeliveries = count, count }
}
