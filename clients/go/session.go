package outrigger

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "outrigger.example/outrigger/outriggerv1"
)

// After the subscription is put off, batches that were already on their way are released for at most this long. Later
// ones mean that the sidecar has gone on, and releasing those would only bring them back at once.
const onTheirWay = time.Second

// A session is the protocol of one Consume stream, with no IO.
type session struct {
	*consumer
	outbox *outbox

	mu       sync.Mutex       // Guards what follows, and every parcel, batch, job and tenure.
	inForce  *pb.Subscription // Nil until the sidecar has answered.
	terms    *terms           // Set with inForce.
	held     map[string]*batch
	draining bool
	room     sync.Cond                // Wakes the jobs that wait while the outbox is full.
	acked    map[TopicPartition]int64 // The highest ack of each.
	staleAck error                    // Set if the sidecar reported an ack stale while the consumer was stopping.

	tenures map[TopicPartition]*tenure // Empty unless the consumer has hooks.
	unready []*parcel                  // Those that wait for OnAssigned.

	releasingUntil time.Time   // See onTheirWay.
	shut           atomic.Bool // Whether the window is shut until a slot is free. It is written under mu.
}

func newSession(c *consumer) *session {
	s := &session{consumer: c, outbox: newOutbox(), held: map[string]*batch{}, acked: map[TopicPartition]int64{}}
	s.room.L, s.outbox.onRoom = &s.mu, s.wakeJobs
	s.tenures = map[TopicPartition]*tenure{}
	window := &pb.Window{MaxMessageBytes: new(uint32(c.client.config.MaxMessageBytes))}
	if !c.sizedBySidecar() {
		window.MaxRecords = new(uint32(0))
	}
	if c.batched {
		// The settlement of a whole batch must fit in one request.
		window.MaxBatchRecords = new(uint32(min(c.options.BatchSize, maxOffsets)))
		window.Gather = &pb.Gather{MaxWait: optionalDuration(c.options.BatchWait), AcrossPartitions: c.options.AcrossPartitions}
	}
	s.outbox.send(&pb.ConsumeRequest{Request: &pb.ConsumeRequest_Subscribe{Subscribe: &pb.Subscribe{
		Subscription: c.subscription,
		Window:       window,
		AckDeadline:  durationpb.New(c.options.AckDeadline),
		ClientName:   c.options.ClientName,
		HandsOver:    c.options.OnRevoked != nil,
	}}})
	return s
}

// The sidecar sizes the window of partition ordering itself. Any other opens once the ordering is known.
func (c *consumer) sizedBySidecar() bool {
	return c.subscription.Name == "" && c.subscription.Ordering <= pb.Ordering_ORDERING_PARTITION
}

func (s *session) receive(response response) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, event := range response.events {
		switch event := event.GetEvent().(type) {
		case *pb.Event_Subscribed:
			s.attach(event.Subscribed.GetSubscription())
		case *pb.Event_Assigned:
			s.gain(partitionsOf(event.Assigned))
		case *pb.Event_Revoking:
			partitions := partitionsOf(event.Revoking)
			s.vacate(partitions, false)
			s.handOver(partitions)
		case *pb.Event_Revoked:
			partitions := partitionsOf(event.Revoked)
			s.vacate(partitions, true)
			s.lose(partitions)
		case *pb.Event_Withdrawn:
			s.log.Info("outrigger: work was withdrawn", "reason", event.Withdrawn.GetReason())
			var batches []*batch
			for _, id := range event.Withdrawn.GetBatches() {
				if b := s.held[id]; b != nil {
					batches = append(batches, b)
				}
			}
			s.withdraw(batches...)
		case *pb.Event_Stale:
			if event.Stale.GetOutcome() == pb.Outcome_OUTCOME_ACK {
				s.ackWasStale(event.Stale.GetBatch())
			} else if event.Stale.GetOutcome() == pb.Outcome_OUTCOME_NOT_NOW {
				s.releasingUntil = time.Time{}
			}
		case *pb.Event_Notice:
			s.log.Warn("outrigger: "+event.Notice.GetMessage(), "code", event.Notice.GetCode())
		}
	}
	together := 1
	if s.batched && s.options.AcrossPartitions {
		together = max(len(response.batches), 1)
	}
	for deliveries := range slices.Chunk(response.batches, together) {
		s.hold(deliveries)
	}
}

func (s *session) ackWasStale(id string) {
	if s.stopping() {
		s.staleAck = fmt.Errorf("an ack of the batch %s was stale: its records were taken back or its outputs refused", id)
	} else if b := s.held[id]; b != nil {
		// An ack that is undone takes back the rest of its lane, so calls for those records would be in vain.
		s.release(b.parcel.jobs...)
	}
}

func (s *session) wakeJobs() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.room.Broadcast()
}

func (s *session) attached() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.inForce != nil
}

func (s *session) holdsWork() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.held) > 0
}

// extend moves the deadline of all that is held, whether it runs or waits.
func (s *session) extend() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.held {
		s.outbox.settle(&pb.Settlement{Batch: id, All: true, Outcome: pb.Outcome_OUTCOME_EXTEND})
	}
}

// drain starts nothing more.
func (s *session) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining {
		return
	}
	s.draining = true
	s.setWindow(0)
	for _, b := range s.held {
		s.release(b.parcel.jobs...)
	}
}

// end is for a stream that has ended. The sidecar takes back all that it held.
func (s *session) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = true
	s.withdraw(s.heldBatches()...)
	s.lose(s.owned())
}

func (s *session) attach(inForce *pb.Subscription) {
	s.inForce, s.terms = inForce, termsOf(inForce, s.batched, s.log)
	s.terms.propagator, _ = s.client.config.Tracer.(Propagator)
	if !s.draining && !s.sizedBySidecar() {
		s.openWindow()
	}
}

func (s *session) openWindow() {
	perSlot := int64(max(s.inForce.GetMaxPerKey(), 1))
	if s.batched {
		perSlot = int64(s.options.BatchSize)
	}
	// Twice what can run, so that no slot is idle while an ack and the next record are on their way.
	size := min(2*int64(s.options.Concurrency)*perSlot, math.MaxInt32)
	if s.inForce.GetOrdering() == pb.Ordering_ORDERING_PARTITION {
		size = math.MaxInt32
	}
	s.setWindow(uint32(size))
}

func (s *session) setWindow(records uint32) {
	s.outbox.send(&pb.ConsumeRequest{Request: &pb.ConsumeRequest_Window{Window: &pb.Window{MaxRecords: &records}}})
}

func (s *session) hold(deliveries []delivery) {
	if s.draining || (!s.releasingUntil.IsZero() && time.Now().Before(s.releasingUntil)) {
		for _, d := range deliveries {
			s.outbox.settle(&pb.Settlement{Batch: d.id, All: true, Outcome: pb.Outcome_OUTCOME_RELEASE})
		}
		return
	}
	p := s.newParcel(deliveries)
	for _, b := range p.batches {
		s.held[b.id] = b
	}
	if s.hooks == nil || s.admit(p) {
		s.queue(p)
	}
}

func (s *session) queue(p *parcel) {
	for _, j := range p.jobs {
		s.lanes.add(j)
	}
}

// vacate starts nothing more for partitions that are moving away, or are lost.
func (s *session) vacate(partitions []TopicPartition, lost bool) {
	moving := map[TopicPartition]bool{}
	for _, partition := range partitions {
		moving[partition] = true
	}
	if lost {
		s.withdraw(slices.DeleteFunc(s.heldBatches(), func(b *batch) bool { return !moving[b.partition] })...)
	}
	for _, b := range s.held {
		if b.parcel.touches(moving) {
			s.release(b.parcel.jobs...)
		}
	}
}

func (s *session) heldBatches() []*batch {
	return slices.Collect(maps.Values(s.held))
}

func partitionsOf(message *pb.Partitions) (partitions []TopicPartition) {
	for _, each := range message.GetPartitions() {
		partitions = append(partitions, TopicPartition{each.GetTopic(), each.GetPartition()})
	}
	return partitions
}

// firstWait is how long the sidecar waits after a not-now that has no delay.
func firstWait(policy *pb.RetryPolicy) time.Duration {
	if delays := policy.GetDelays(); len(delays) > 0 {
		return delays[0].AsDuration()
	}
	return policy.GetInitialBackoff().AsDuration()
}

// putOff follows the not-now in the outbox, so the sidecar does not send the released records straight back.
func (s *session) putOff(delay time.Duration) {
	for _, b := range s.held {
		s.release(b.parcel.jobs...)
	}
	if until := time.Now().Add(min(delay, onTheirWay)); until.After(s.releasingUntil) {
		s.releasingUntil = until
	}
}

// release gives back what the jobs have not started.
func (s *session) release(jobs ...*job) {
	for _, j := range jobs {
		s.apply(j.close())
	}
	// They may be waiting for room, which they no longer need.
	s.room.Broadcast()
}

func (s *session) forget(b *batch, count int) {
	if b.unsettled -= count; b.unsettled > 0 {
		return
	}
	delete(s.held, b.id)
	if !slices.ContainsFunc(b.parcel.batches, func(b *batch) bool { return b.unsettled > 0 }) {
		b.parcel.cancel()
	}
}

// withdraw is for batches that the sidecar has taken back. The rest of their parcels is released: at once if it waits,
// and otherwise when its cancelled call has ended.
func (s *session) withdraw(batches ...*batch) {
	for _, b := range batches {
		s.forget(b, b.unsettled)
	}
	for _, b := range batches {
		for _, j := range b.parcel.jobs {
			if j.running != nil {
				s.cancelCall(j, nil)
			} else {
				s.release(j)
			}
		}
	}
}
