package outrigger

import (
	"strconv"
	"testing"

	pb "outrigger.example/outrigger/outriggerv1"
)

func TestNoRequestPassesTheSidecarsCounts(t *testing.T) {
	for _, each := range []struct{ batches, offsets int }{{25_000, 1}, {5, 90_000}} {
		o := newOutbox()
		for id := range each.batches {
			o.settle(&pb.Settlement{Batch: strconv.Itoa(id), Offsets: make([]int64, each.offsets), Outcome: pb.Outcome_OUTCOME_ACK})
		}
		o.close()
		total := 0
		for request := o.take(); request != nil; request = o.take() {
			settlements := request.GetSettle().GetSettlements()
			if len(settlements) > 10_000 || len(settlements)*each.offsets > 200_000 {
				t.Fatalf("a request has %d settlements of %d offsets", len(settlements), each.offsets)
			}
			total += len(settlements)
		}
		if total != each.batches {
			t.Fatalf("%d of %d settlements were sent", total, each.batches)
		}
	}
}

// hasRequests reports whether take would return without waiting.
func (o *outbox) hasRequests() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.requests)+len(o.settlements) > 0
}
