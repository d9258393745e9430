package outrigger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"google.golang.org/protobuf/proto"

	pb "outrigger.example/outrigger/outriggerv1"
)

var large = NewRecord{Value: make([]byte, 3<<20)}

// emitOffset emits to a topic that is named after the record's offset.
func emitOffset(record *Record) error {
	return record.Emit(context.Background(), fmt.Sprint("of-", record.Offset), NewRecord{Tombstone: true})
}

// attachSingly starts a consumer whose handler takes one record at a time.
func (s *stage) attachSingly(handler Handler) {
	s.attach(byPartition, Options{}, func(ctx context.Context, records []*Record) error { return handler(ctx, records[0]) })
	s.batched, s.terms.batched = false, false
}

func TestEachRecordWithOutputsHasItsOwnAckWhichNoLaterOneOvertakes(t *testing.T) {
	onStage(t, func(s *stage) {
		s.attach(byPartition, Options{}, func(_ context.Context, records []*Record) error {
			return errors.Join(emitOffset(records[3]), emitOffset(records[2]))
		})

		s.deliver("aaaaaa")

		s.expect("ACK p0 [0 1]", "ACK p0 [2] of-2", "ACK p0 [3] of-3", "ACK p0 [4 5]")
		if s.holdsWork() {
			t.Error("a batch is still held")
		}
	})
}

func TestSplitBatchEmitsOnceEvenIfItsFailedCallLeftWorkRunning(t *testing.T) {
	onStage(t, func(s *stage) {
		var leftRunning []*Record
		s.attach(byPartition, Options{}, func(_ context.Context, records []*Record) error {
			if err := emitOffset(records[0]); err != nil || len(records) > 1 {
				leftRunning = records
				return errDown
			}
			s.note(emitOffset(leftRunning[records[0].Offset]) == errLateEmit)
			return nil
		})

		s.deliver("aa")

		s.expect("true", "true", "ACK p0 [0] of-0", "ACK p0 [1] of-1")
	})
}

func TestEmitOutsideItsRecordsCallIsAnError(t *testing.T) {
	onStage(t, func(s *stage) {
		previous := &Record{}
		s.attachSingly(func(_ context.Context, record *Record) error {
			s.note(emitOffset(previous) == errLateEmit)
			previous = record
			return nil
		})

		s.deliver("aa")
		s.note(emitOffset(previous) == errLateEmit)

		s.expect("true", "true", "true", "ACK p0 [0 1]")
	})
}

func TestOutputsOfAFailedRecordAndOfThoseBehindItAreDropped(t *testing.T) {
	onStage(t, func(s *stage) {
		s.attach(byPartition, Options{}, func(_ context.Context, records []*Record) error {
			records[1].Fail(errDown)
			return errors.Join(emitOffset(records[0]), emitOffset(records[1]), emitOffset(records[2]))
		})

		s.deliver("aaa")

		s.expect("ACK p0 [0] of-0", "RETRY p0 [1]")
	})
}

func TestOutputsOfACancelledCallAreDropped(t *testing.T) {
	onStage(t, func(s *stage) {
		s.attachSingly(func(ctx context.Context, record *Record) error {
			<-ctx.Done()
			return emitOffset(record)
		})
		s.deliver("a")

		s.cancelCalls()

		s.expect("RELEASE p0 [0]")
	})
}

func TestAckThatIsUndoneGivesBackWhatHasNotStarted(t *testing.T) {
	onStage(t, func(s *stage) {
		result := make(chan error, 1)
		s.attachSingly(func(_ context.Context, record *Record) error { return errors.Join(emitOffset(record), <-result) })
		result <- nil
		s.deliver("aaaa")

		stale := &pb.Settlement{Batch: "p0", Offsets: []int64{0}, Outcome: pb.Outcome_OUTCOME_ACK}
		s.receive(response{events: []*pb.Event{{Event: &pb.Event_Stale{Stale: stale}}}})
		result <- nil

		s.expect("ACK p0 [0] of-0", "RELEASE p0 [2 3]", "ACK p0 [1] of-1")
	})
}

func TestNoRequestPassesALimitOnOutputs(t *testing.T) {
	for _, outputs := range [][]NewRecord{
		slices.Repeat([]NewRecord{{Tombstone: true}}, 6000),
		{{Tombstone: true, Headers: make([]Header, 60_000)}},
		{{Value: make([]byte, 4<<20-1100)}},
	} {
		onStage(t, func(s *stage) {
			s.attachSingly(func(ctx context.Context, record *Record) error { return record.Emit(ctx, "out", outputs...) })

			s.deliver("aa")

			for range 2 {
				request := s.outbox.take()
				if acks := request.GetSettle().Settlements; len(acks) != 1 || len(acks[0].Outputs) != len(outputs) || proto.Size(request) > 4<<20 {
					t.Errorf("a request has %d settlements in %d bytes", len(acks), proto.Size(request))
				}
			}
		})
	}
}

func TestNoCallStartsWhileTheOutboxIsFull(t *testing.T) {
	onStage(t, func(s *stage) {
		s.attachSingly(func(ctx context.Context, record *Record) error {
			s.note(record.Offset)
			return record.Emit(ctx, "out", large)
		})
		s.deliver("aaaaaa")

		s.note("room")
		s.outbox.take()
		synctest.Wait()
		s.drain()
		<-s.lanes.done()

		s.expect("0", "1", "2", "room", "3", "ACK p0 [1] out", "ACK p0 [2] out", "ACK p0 [3] out", "RELEASE p0 [4 5]")
	})
}

func TestSubscriptionAsksForExactlyOnce(t *testing.T) {
	if !(Subscription{ExactlyOnce: true}).proto().ExactlyOnce {
		t.Error("the option is lost")
	}
}
