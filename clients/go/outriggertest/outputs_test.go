package outriggertest

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"outrigger.example/outrigger"
)

func resultOf(t *testing.T, handler outrigger.Handler) Result {
	results, err := Run(t.Context(), handler, Options{}, Record(1))
	if err != nil {
		t.Fatal(err)
	}
	return results[0]
}

func returning(outputs ...outrigger.Output) outrigger.Handler {
	return outrigger.Returning(func(context.Context, *outrigger.Record) ([]outrigger.Output, error) { return outputs, nil })
}

func TestResultShowsAllThatAnOutputHas(t *testing.T) {
	headers := []outrigger.Header{{Name: "h"}, {Name: "\xff", Value: []byte("v")}}
	full := outrigger.NewRecord{Key: []byte{}, Value: []byte("7"), Headers: headers, Partition: new(int32(0)), Timestamp: time.UnixMilli(5)}
	outputs := []outrigger.Output{
		{Topic: "out", Record: full, Encodings: outrigger.Encodings{Value: &outrigger.Encoding{ID: "3"}}},
		{Topic: "other", Record: outrigger.NewRecord{Tombstone: true}},
	}

	if got := resultOf(t, returning(outputs...)).Outputs; !reflect.DeepEqual(got, outputs) {
		t.Errorf("the outputs are %+v", got)
	}
}

func TestHandlerMayUseItsBufferAgainAfterEmit(t *testing.T) {
	result := resultOf(t, func(ctx context.Context, record *outrigger.Record) error {
		buffer := []byte("first")
		defer clear(buffer)
		return record.Emit(ctx, "out", outrigger.NewRecord{Value: buffer})
	})

	if value := string(result.Outputs[0].Record.Value); value != "first" {
		t.Errorf("the value is %q", value)
	}
}

func TestMalformedOutputFailsItsOwnCall(t *testing.T) {
	good := outrigger.NewRecord{Tombstone: true}
	encoded := func(e outrigger.Encoding) outrigger.Output {
		return outrigger.Output{Topic: "out", Record: good, Encodings: outrigger.Encodings{Key: &e}}
	}
	for cause, output := range map[string]outrigger.Output{
		`"" is not a topic's name`:    {Record: good},
		`".." is not a topic's name`:  {Topic: "..", Record: good},
		`"a b" is not a topic's name`: {Topic: "a b", Record: good},
		"1 to 249":                    {Topic: strings.Repeat("a", 250), Record: good},
		"Value or Tombstone":          {Topic: "out"},
		"partition":                   {Topic: "out", Record: outrigger.NewRecord{Tombstone: true, Partition: new(int32(-1))}},
		"timestamp":                   {Topic: "out", Record: outrigger.NewRecord{Tombstone: true, Timestamp: time.UnixMilli(-1)}},
		"255 bytes":                   encoded(outrigger.Encoding{Subject: strings.Repeat("é", 128)}),
		"UTF-8":                       encoded(outrigger.Encoding{Message: "\xff"}),
		"not both":                    encoded(outrigger.Encoding{ID: "1", Version: 1}),
		"GUID":                        encoded(outrigger.Encoding{ID: "latest"}),
	} {
		result := resultOf(t, returning(outrigger.Output{Topic: "out", Record: good}, output))
		if result.Outcome != Retry || result.Outputs != nil || !strings.Contains(result.Reason, cause) {
			t.Errorf("for %s, the result is %+v", cause, result)
		}
	}
}

func TestRecordWhoseOutputsPassALimitIsRejectedAlone(t *testing.T) {
	for cause, half := range map[string][]outrigger.NewRecord{
		"4 MiB":          {{Value: make([]byte, 3<<20)}},
		"10000 records":  slices.Repeat([]outrigger.NewRecord{{Tombstone: true}}, 5001),
		"100000 headers": {{Tombstone: true, Headers: make([]outrigger.Header, 50_001)}},
	} {
		results, _ := RunBatches(t.Context(), func(ctx context.Context, records []*outrigger.Record) (err error) {
			for _, record := range append(records, records[1]) {
				err = errors.Join(err, record.Emit(ctx, "out", half...))
			}
			return err
		}, Options{}, Record(1), Record(2))

		if outcomesOf(results) != "ack reject" || len(results[0].Outputs) != len(half) || !strings.Contains(results[1].Reason, cause) {
			t.Errorf("for %s, the outcomes are %s, with the reason %q", cause, outcomesOf(results), results[1].Reason)
		}
	}
}
