package outriggertest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"outrigger.example/outrigger"
)

var verdicts = map[byte]error{
	'r': errors.New("down"),
	'j': outrigger.Reject(errors.New("never")),
	'n': outrigger.NotNow(errors.New("busy"), time.Minute),
	'w': outrigger.NotNowForSubscription(nil, time.Minute),
	'f': outrigger.Fatal(errors.New("no disk")),
}

// scripted makes a record of each word. Its first letter is the key. A letter of verdicts after that is what the call
// returns, and in upper case what it gives to Fail. A + marks a record that has failed before.
func scripted(script string) (records []*outrigger.Record) {
	for word := range strings.FieldsSeq(script) {
		records = append(records, Record([]byte(word[1:]+"."), Key(word[:1]), FailedAttempts(strings.Count(word, "+"))))
	}
	return records
}

func obey(_ context.Context, record *outrigger.Record) error {
	record.Fail(verdicts[record.Value[0]+'a'-'A'])
	return verdicts[record.Value[0]]
}

func outcomesOf(results []Result) string {
	var words []string
	for _, result := range results {
		words = append(words, map[Outcome]string{Ack: "ack", Retry: "retry", Reject: "reject", NotNow: "later", NotRun: "-"}[result.Outcome])
	}
	return strings.Join(words, " ")
}

func TestBatches(t *testing.T) {
	byKey, dead := Options{Ordering: outrigger.OrderingKey}, Options{DeadLetters: true}
	for name, each := range map[string]struct {
		options               Options
		script, calls, result string
	}{
		"cut by size":               {Options{BatchSize: 2}, "a a a", "01 2", "ack ack ack"},
		"split down to the culprit": {Options{}, "a a a ar a", "01234 01 234 2 34 3", "ack ack ack retry -"},
		"other lanes go on":         {byKey, "aj b a c", "0123 01 0 1 3", "reject ack - ack"},
		"earlier failures alone":    {Options{}, "a a a+ a+ a", "01 2 3 4", "ack ack ack ack ack"},
		"an outage":                 {byKey, "ar br cr dr er fr", "012345 012 0 12 1 2", "retry retry retry - - -"},
		"a success between":         {byKey, "ar+ br+ c+ dr+ er+ f+", "0 1 2 3 4 5", "retry retry ack retry retry ack"},
		"not now is not split":      {byKey, "a bn c+", "01", "later later -"},
		"marks of a failed call":    {byKey, "aJ br", "01 0 1", "reject retry"},
		"a mark stops its lane":     {byKey, "aR b aJ bN b c", "012345", "retry ack - later - ack"},
		"a parked record does too":  {Options{}, "a aJ a", "012", "ack reject -"},
		"a dead letter does not":    {dead, "aJ a aJ aR a", "01234", "reject ack reject retry -"},
		"except for later parts":    {dead, "aJ a a+", "01", "reject ack -"},
		"and later batches":         {Options{Ordering: outrigger.OrderingKey, BatchSize: 2}, "aR b a b", "01 3", "retry ack - ack"},
		"the subscription put off":  {byKey, "aW b c+", "01", "later ack -"},
	} {
		var calls []string
		handler := func(ctx context.Context, records []*outrigger.Record) (err error) {
			call := ""
			for _, record := range records {
				call += fmt.Sprint(record.Offset)
				err = errors.Join(err, obey(ctx, record))
			}
			calls = append(calls, call)
			clear(records)
			return err
		}

		results, err := RunBatches(t.Context(), handler, each.options, scripted(each.script)...)

		if got := strings.Join(calls, " "); err != nil || got != each.calls || outcomesOf(results) != each.result {
			t.Errorf("%s: the calls are %q, the outcomes %q, and the error %v", name, got, outcomesOf(results), err)
		}
	}
}

func TestSingleRecordsHaveTheirReasonsAndDelays(t *testing.T) {
	results, err := Run(t.Context(), obey, Options{Ordering: outrigger.OrderingKey}, scripted("an a bJ cr dr er f")...)

	if err != nil || outcomesOf(results) != "later - reject retry retry retry ack" {
		t.Errorf("the outcomes are %q, and the error %v", outcomesOf(results), err)
	}
	if first := results[0]; first.Reason != "busy" || first.Delay != time.Minute || first.Err != verdicts['n'] {
		t.Errorf("the first result is %+v", first)
	}
}

func TestFatalEndsTheRun(t *testing.T) {
	for _, script := range []string{"a bf c", "a bF c"} {
		results, err := Run(t.Context(), obey, Options{Ordering: outrigger.OrderingKey}, scripted(script)...)

		if err != verdicts['f'] || outcomesOf(results) != "ack - -" {
			t.Errorf("the outcomes are %q, and the error %v", outcomesOf(results), err)
		}
	}
}

func TestOffsetsGoOnFromTheLastInTheirPartition(t *testing.T) {
	same := Record(nil)

	results, _ := Run(t.Context(), func(context.Context, *outrigger.Record) error { return nil }, Options{},
		same, same, Record(1, Partition(1)), Record(1, Offset(40)), same)

	var offsets []int64
	for _, result := range results {
		offsets = append(offsets, result.Record.Offset)
	}
	if !slices.Equal(offsets, []int64{0, 1, 0, 40, 41}) {
		t.Errorf("the offsets are %v", offsets)
	}
}
