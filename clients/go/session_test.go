package outrigger

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "outrigger.example/outrigger/outriggerv1"
)

func TestOnlyBatchesThatWereOnTheirWayAreReleasedAfterANotNow(t *testing.T) {
	stale := &pb.Event{Event: &pb.Event_Stale{Stale: &pb.Settlement{Outcome: pb.Outcome_OUTCOME_NOT_NOW}}}
	subscribed := func(s Subscription) *pb.Event {
		s.Ordering = OrderingPartition
		return &pb.Event{Event: &pb.Event_Subscribed{Subscribed: &pb.Subscribe{Subscription: s.proto()}}}
	}
	listed := func(delays ...time.Duration) Subscription { return Subscription{RetryDelays: delays} }
	backoff, noDelay := Subscription{InitialBackoff: time.Minute}, NotNowForSubscription(nil, 0)
	for name, each := range map[string]struct {
		inForce Subscription
		verdict error
		later   time.Duration
		events  []*pb.Event
		want    pb.Outcome
	}{
		"on its way":           {backoff, NotNowForSubscription(nil, time.Minute), time.Second / 2, nil, pb.Outcome_OUTCOME_RELEASE},
		"much later":           {backoff, NotNowForSubscription(nil, time.Minute), 2 * time.Second, nil, pb.Outcome_OUTCOME_ACK},
		"after the delay":      {backoff, NotNowForSubscription(nil, time.Second/5), time.Second / 2, nil, pb.Outcome_OUTCOME_ACK},
		"after a stale one":    {backoff, NotNowForSubscription(nil, time.Minute), 0, []*pb.Event{stale}, pb.Outcome_OUTCOME_ACK},
		"after a record's own": {backoff, NotNow(nil, time.Minute), 0, nil, pb.Outcome_OUTCOME_ACK},
		"within the back-off":  {backoff, noDelay, time.Second / 2, nil, pb.Outcome_OUTCOME_RELEASE},
		"within a listed wait": {listed(time.Minute, 0), noDelay, time.Second / 2, nil, pb.Outcome_OUTCOME_RELEASE},
		"after a listed zero":  {listed(0, time.Minute), noDelay, 0, nil, pb.Outcome_OUTCOME_ACK},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newSession(&consumer{
				client:       &Client{},
				subscription: &pb.Subscription{},
				handler: func(_ context.Context, records []*Record) error {
					return []error{each.verdict, nil}[records[0].Offset]
				},
				values:   t.Context(),
				stopping: func() bool { return false },
				lanes:    newLanes(1),
			})

			s.receive(response{events: []*pb.Event{subscribed(each.inForce)}})
			s.receive(response{batches: []delivery{{id: "first", records: []*Record{{Offset: 0}}}}})
			synctest.Wait()
			time.Sleep(each.later)
			s.receive(response{each.events, []delivery{{id: "late", records: []*Record{{Offset: 1}}}}})
			synctest.Wait()

			var got []pb.Outcome
			for _, settlement := range s.outbox.settlements {
				got = append(got, settlement.Outcome)
			}
			if !slices.Equal(got, []pb.Outcome{pb.Outcome_OUTCOME_NOT_NOW, each.want}) {
				t.Errorf("%s: the outcomes are %v", name, got)
			}
		})
	}
}

func TestDelayIsSentAsItIsUpToThirtyDays(t *testing.T) {
	const day = 24 * time.Hour
	for asked, want := range map[time.Duration]time.Duration{-day: 0, 2 * day: 2 * day, 30 * day: 30 * day, 31 * day: 30 * day} {
		for _, mark := range []func(error, time.Duration) error{RetryAfter, NotNow, NotNowForSubscription} {
			settlement := &pb.Settlement{}
			setBack(settlement, mark(nil, asked))
			if !proto.Equal(settlement.Delay, durationpb.New(want)) {
				t.Errorf("for %v, the settlement is %v", asked, settlement)
			}
		}
	}
}
