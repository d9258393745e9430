package outrigger

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
)

var (
	errDown     = errors.New("down")
	byKey       = Subscription{Ordering: OrderingKey}
	byPartition = Subscription{Ordering: OrderingPartition}
)

func TestAcksGoFirstAndThenFailuresFromTheLast(t *testing.T) {
	onStage(t, func(s *stage) {
		inForce := Subscription{Ordering: OrderingPartition, DeadLetterTopic: "dead"}
		s.attach(inForce, Options{AcrossPartitions: true}, func(_ context.Context, records []*Record) error {
			records[0].Fail(Reject(nil))
			records[1].Offset = 99
			copied := *records[2]
			copied.Fail(errDown)
			return nil
		})

		s.deliver("aaaa", "aa")

		s.expect("ACK p0 [1]", "ACK p1 all", "RETRY p0 [2]", "REJECT p0 [0]")
		if s.holdsWork() {
			t.Error("a batch is still held")
		}
	})
}

func TestRecordsBehindAFailureAreReleasedIfTheirKeysAreDecoded(t *testing.T) {
	onStage(t, func(s *stage) {
		s.attach(Subscription{Ordering: OrderingKey, KeyFormat: FormatRegistry}, Options{}, func(_ context.Context, records []*Record) error {
			records[0].Fail(errDown)
			return nil
		})

		s.deliver("aba")

		s.expect("ACK p0 [1]", "RETRY p0 [0]", "RELEASE p0 [2]")
	})
}

func TestFatalMarkStopsTheConsumerAndCostsNoAttempt(t *testing.T) {
	onStage(t, func(s *stage) {
		s.attach(byKey, Options{}, func(_ context.Context, records []*Record) error {
			records[1].Fail(Fatal(errDown))
			records[1].Fail(errDown)
			return nil
		})

		s.deliver("abbc")

		s.expect("a handler stopped the consumer: down", "ACK p0 [0 3]", "RELEASE p0 [1]")
	})
}

func TestFirstFailureOfARecordCountsUnlessALaterOneIsFatal(t *testing.T) {
	onStage(t, func(s *stage) {
		s.attach(byKey, Options{}, func(_ context.Context, records []*Record) error {
			records[0].Fail(errDown)
			records[0].Fail(Reject(nil))
			records[1].Fail(errDown)
			records[1].Fail(Fatal(errDown))
			return nil
		})

		s.deliver("ab")

		s.expect("a handler stopped the consumer: down", "RELEASE p0 [1]", "RETRY p0 [0]")
	})
}

func TestFailAfterItsCallIsLogged(t *testing.T) {
	onStage(t, func(s *stage) {
		var kept *Record
		s.attach(byKey, Options{}, func(_ context.Context, records []*Record) error {
			kept = records[0]
			return nil
		})
		s.deliver("a")

		kept.Fail(errDown)

		s.expect("ACK p0 all")
		if !strings.Contains(s.logged.String(), "Fail has no effect") {
			t.Errorf("the log is %q", &s.logged)
		}
	})
}

func TestBatchIsNotSplitOnceAPartitionOfItIsRevoking(t *testing.T) {
	onStage(t, func(s *stage) {
		result := make(chan error)
		s.attach(byPartition, Options{AcrossPartitions: true}, func(context.Context, []*Record) error { return <-result })
		s.deliver("aaa", "a")
		result <- errDown
		s.expect()

		s.announce("revoking", 1)
		s.expect("RELEASE p0 [2]", "RELEASE p1 [0]")
		result <- errDown

		s.expect("RELEASE p0 [0 1]")
	})
}

func TestWithdrawalReleasesTheOtherBatchesOnceNoCallHasThem(t *testing.T) {
	onStage(t, func(s *stage) {
		result := make(chan error)
		s.attach(byPartition, Options{AcrossPartitions: true}, func(ctx context.Context, _ []*Record) error {
			<-ctx.Done()
			return <-result
		})
		s.deliver("a", "a")
		s.deliver("", "", "a", "a")

		s.announce("withdrawn", 0, 2)
		s.expect("RELEASE p3 [0]")
		result <- nil

		s.expect("RELEASE p1 [0]")
	})
}

func TestGoexitLeavesItsSlotToTheNextJob(t *testing.T) {
	onStage(t, func(s *stage) {
		gate := make(chan struct{})
		s.attach(byPartition, Options{}, func(context.Context, []*Record) error {
			<-gate
			runtime.Goexit()
			return nil
		})
		s.deliver("a", "a")

		close(gate)

		<-s.lanes.done()
		s.expect("a handler stopped the consumer: runtime.Goexit was called", "RELEASE p1 [0]", "RELEASE p0 [0]")
	})
}
