package outrigger

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	pb "outrigger.example/outrigger/outriggerv1"
)

// attachedFor delivers one batch, in which each record is a lane and takes its time whether or not it is cancelled. It
// returns what the session has sent after watching for period, and the offsets that were cancelled.
func attachedFor(t *testing.T, period time.Duration, options Options, takes ...time.Duration) (sent []string, cancelled []int64) {
	synctest.Test(t, func(t *testing.T) {
		subscription, log := &pb.Subscription{Ordering: pb.Ordering_ORDERING_NONE}, slog.New(slog.DiscardHandler)
		s := newSession(&consumer{
			client:       &Client{},
			subscription: subscription,
			options:      options,
			handler: func(ctx context.Context, records []*Record) error {
				time.Sleep(takes[records[0].Offset])
				if ctx.Err() != nil {
					cancelled = append(cancelled, records[0].Offset)
				}
				return nil
			},
			values:   t.Context(),
			stopping: func() bool { return false },
			log:      log,
			lanes:    newLanes(options.Concurrency),
			failures: newFailureLog(log),
		})
		batch := delivery{id: "id"}
		for offset := range takes {
			batch.records = append(batch.records, &Record{Offset: int64(offset)})
		}
		subscribed := &pb.Event{Event: &pb.Event_Subscribed{Subscribed: &pb.Subscribe{Subscription: subscription}}}
		s.receive(response{[]*pb.Event{subscribed}, []delivery{batch}})
		s.outbox.requests = nil
		for range period / lookInterval {
			time.Sleep(lookInterval)
			synctest.Wait()
			s.look()
			for s.outbox.hasRequests() {
				request := s.outbox.take()
				if window := request.GetWindow(); window != nil {
					sent = append(sent, fmt.Sprint("window ", window.GetMaxRecords()))
				}
				for _, each := range request.GetSettle().GetSettlements() {
					sent = append(sent, fmt.Sprint(each.Outcome.String()[8:], " ", each.Offsets[0]))
				}
			}
		}
	})
	return sent, cancelled
}

func TestTimeoutCancelsOneCallOfABatch(t *testing.T) {
	options := Options{Concurrency: 2, HandlerTimeout: 10 * time.Second}

	sent, cancelled := attachedFor(t, time.Minute, options, 20*time.Second, 750*time.Millisecond, 9750*time.Millisecond)

	if !slices.Equal(sent, []string{"ACK 1", "ACK 2", "EXTEND 0", "RETRY 0"}) || !slices.Equal(cancelled, []int64{0}) {
		t.Errorf("sent %v, and cancelled %v", sent, cancelled)
	}
}

func TestQuickCallsKeepWhatWaitsBehindThem(t *testing.T) {
	options := Options{Concurrency: 1, HandlerTimeout: 10 * time.Second}

	sent, _ := attachedFor(t, time.Minute, options, slices.Repeat([]time.Duration{time.Second / 2}, 5)...)

	if !slices.Equal(sent, []string{"ACK 0", "ACK 1", "ACK 2", "ACK 3", "ACK 4"}) {
		t.Errorf("sent %v", sent)
	}
}

func TestWindowIsShutForAsLongAsACallWithoutATimeoutHasTheSlot(t *testing.T) {
	sent, _ := attachedFor(t, time.Hour, Options{Concurrency: 1, HandlerTimeout: NoTimeout}, time.Hour, 0, 0)

	if !slices.Equal(sent, []string{"window 0", "RELEASE 1", "RELEASE 2", "window 2", "ACK 0"}) {
		t.Errorf("sent %v", sent)
	}
}
