package outrigger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"strings"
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

	mu       sync.Mutex       // Guards what follows, and every batch and job.
	inForce  *pb.Subscription // Nil until the sidecar has answered.
	held     map[string]*batch
	draining bool
	acked    map[partition]int64 // The highest ack of each.
	staleAck error               // Set if the sidecar reported an ack stale while the consumer was stopping.

	releasingUntil time.Time   // See onTheirWay.
	shut           atomic.Bool // Whether the window is shut until a slot is free. It is written under mu.
}

func newSession(c *consumer) *session {
	s := &session{consumer: c, outbox: newOutbox(), held: map[string]*batch{}, acked: map[partition]int64{}}
	window := &pb.Window{MaxMessageBytes: new(uint32(c.client.config.MaxMessageBytes))}
	if !c.sizedBySidecar() {
		window.MaxRecords = new(uint32(0))
	}
	if c.batched {
		// The settlement of a whole batch must fit in one request.
		window.MaxBatchRecords = new(uint32(min(c.options.BatchSize, maxOffsets)))
	}
	s.outbox.send(&pb.ConsumeRequest{Request: &pb.ConsumeRequest_Subscribe{Subscribe: &pb.Subscribe{
		Subscription: c.subscription,
		Window:       window,
		AckDeadline:  durationpb.New(c.options.AckDeadline),
		ClientName:   c.options.ClientName,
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
		case *pb.Event_Revoking:
			moving := map[partition]bool{}
			for _, each := range event.Revoking.GetPartitions() {
				moving[partition{each.GetTopic(), each.GetPartition()}] = true
			}
			for _, b := range s.held {
				if moving[b.partition] {
					s.release(b.jobs...)
				}
			}
		case *pb.Event_Withdrawn:
			s.log.Info("outrigger: work was withdrawn", "reason", event.Withdrawn.GetReason())
			for _, id := range event.Withdrawn.GetBatches() {
				if b := s.held[id]; b != nil {
					s.drop(b)
				}
			}
		case *pb.Event_Stale:
			if s.stopping() && event.Stale.GetOutcome() == pb.Outcome_OUTCOME_ACK {
				s.staleAck = fmt.Errorf("an ack of the batch %s was stale: its records were taken back", event.Stale.GetBatch())
			} else if event.Stale.GetOutcome() == pb.Outcome_OUTCOME_NOT_NOW {
				s.releasingUntil = time.Time{}
			}
		case *pb.Event_Notice:
			s.log.Warn("outrigger: "+event.Notice.GetMessage(), "code", event.Notice.GetCode())
		}
	}
	for _, b := range response.batches {
		s.hold(b)
	}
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
		s.release(b.jobs...)
	}
}

// end is for a stream that has ended. The sidecar takes back all that it held.
func (s *session) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = true
	for _, b := range s.held {
		s.drop(b)
	}
}

func (s *session) attach(inForce *pb.Subscription) {
	s.inForce = inForce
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

func (s *session) hold(d delivery) {
	if s.draining || (!s.releasingUntil.IsZero() && time.Now().Before(s.releasingUntil)) {
		s.outbox.settle(&pb.Settlement{Batch: d.id, All: true, Outcome: pb.Outcome_OUTCOME_RELEASE})
		return
	}
	b := &batch{id: d.id, partition: d.partition, arrivedAt: time.Now(), unsettled: len(d.records)}
	b.ctx, b.cancel = context.WithCancel(s.values)
	s.held[b.id] = b
	if s.inForce.GetOrdering() == pb.Ordering_ORDERING_PARTITION {
		s.queue(b, d.records, []lane{{partition: b.partition, offset: -1}})
		return
	}

	var inOrder []lane
	byLane := map[lane][]*Record{}
	for _, record := range d.records {
		lane := lane{partition: b.partition, offset: record.Offset}
		if s.inForce.GetOrdering() == pb.Ordering_ORDERING_KEY && record.Key != nil {
			lane.key, lane.offset = string(record.Key), -1
		}
		if byLane[lane] == nil {
			inOrder = append(inOrder, lane)
		}
		byLane[lane] = append(byLane[lane], record)
	}
	if s.batched {
		s.queue(b, d.records, inOrder)
		return
	}
	for i, lane := range inOrder {
		s.queue(b, byLane[lane], inOrder[i:i+1])
	}
}

func (s *session) queue(b *batch, records []*Record, in []lane) {
	j := &job{session: s, batch: b, ctx: lazyContext{parent: b.ctx}, waiting: records}
	b.jobs = append(b.jobs, j)
	s.lanes.add(in, j)
}

func (s *session) run(j *job) {
	for records := s.take(j); len(records) > 0; records = s.take(j) {
		s.handle(j, records)
	}
}

// A goroutine that calls Goexit, as t.Fatal does, asks to end. That says nothing against its record.
var errGoexit = Fatal(errors.New("the handler called runtime.Goexit"))

// handle settles records however the handler ends, since they would otherwise be extended for good.
func (s *session) handle(j *job, records []*Record) {
	err := errGoexit
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
		fatal := err != nil && isFatal(err)
		if fatal {
			s.stop(err)
			// Before the release, or the record would come straight back.
			s.drain()
		}
		s.settle(j, err, fatal)
	}()
	err = s.handler(&j.ctx, records)
}

// take returns the records for the job's next call of the handler, and none once the job is over.
func (s *session) take(j *job) (records []*Record) {
	if s.stopping() {
		s.drain()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	count := len(j.waiting)
	if !s.batched {
		count = min(count, 1)
	}
	records, j.waiting = j.waiting[:count], j.waiting[count:]
	if count > 0 {
		j.running, j.startedAt = offsets(records), time.Now()
	}
	return records
}

// settle follows the end of the job's call.
func (s *session) settle(j *job, err error, fatal bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	settlement := &pb.Settlement{Batch: j.batch.id, Offsets: j.running, Outcome: pb.Outcome_OUTCOME_ACK}
	j.running = nil
	if j.cancelled {
		s.client.health.ended(j)
	}
	switch {
	case j.batch.ctx.Err() != nil:
		return
	case j.timedOut:
		err = s.timeoutError()
		setBack(settlement, err)
	case j.cancelled || fatal:
		settlement.Outcome = pb.Outcome_OUTCOME_RELEASE
	case err != nil:
		setBack(settlement, err)
	}
	if settlement.Outcome == pb.Outcome_OUTCOME_RETRY || settlement.Outcome == pb.Outcome_OUTCOME_REJECT {
		s.failures.add(j.batch.partition, settlement, err)
	}
	count, failed := len(settlement.Offsets), settlement.Outcome != pb.Outcome_OUTCOME_ACK
	if !failed {
		s.acked[j.batch.partition] = max(s.acked[j.batch.partition], settlement.Offsets[count-1])
	}
	s.outbox.settle(settlement)
	if failed {
		if s.inForce.GetOrdering() == pb.Ordering_ORDERING_KEY && s.inForce.GetKeyFormat() >= pb.Format_FORMAT_REGISTRY {
			// Keys that decode alike can differ in bytes. Then they are other lanes, which were not taken back.
			s.release(j)
		}
		// The sidecar takes back the rest of the lane. No later batch has any of it: we hold one per partition, and a
		// key is in one batch at a time.
		count, j.waiting = count+len(j.waiting), nil
	}
	s.forget(j.batch, count)
	if settlement.WholeSubscription {
		s.putOff(cmp.Or(settlement.Delay.AsDuration(), firstWait(s.inForce.GetRetry())))
	}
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
		s.release(b.jobs...)
	}
	if until := time.Now().Add(min(delay, onTheirWay)); until.After(s.releasingUntil) {
		s.releasingUntil = until
	}
}

func (s *session) release(jobs ...*job) {
	for _, j := range jobs {
		if unstarted := offsets(j.waiting); len(unstarted) > 0 {
			j.waiting = nil
			s.outbox.settle(&pb.Settlement{Batch: j.batch.id, Offsets: unstarted, Outcome: pb.Outcome_OUTCOME_RELEASE})
			s.forget(j.batch, len(unstarted))
		}
	}
}

func (s *session) forget(b *batch, count int) {
	if b.unsettled -= count; b.unsettled == 0 {
		s.drop(b)
	}
}

func (s *session) drop(b *batch) {
	delete(s.held, b.id)
	b.cancel()
	for _, j := range b.jobs {
		j.waiting = nil
		s.cancelCall(j, nil)
	}
}

func offsets(records []*Record) []int64 {
	offsets := make([]int64, len(records))
	for i, record := range records {
		offsets[i] = record.Offset
	}
	return offsets
}

func isFatal(err error) (is bool) {
	// Unwrapping a nil pointer that was returned as an error panics.
	defer func() { _ = recover() }()
	_, is = errors.AsType[*fatal](err)
	return is
}

// setBack turns a settlement into the retry, reject or not-now for err. A delay out of range, or a reason that is not
// UTF-8, would end the stream.
func setBack(settlement *pb.Settlement, err error) {
	reason := fmt.Sprint(err) // Unlike err.Error, it survives a nil pointer.
	settlement.Reason = strings.ToValidUTF8(reason[:min(len(reason), 1024)], "\uFFFD")
	settlement.Outcome = pb.Outcome_OUTCOME_RETRY
	// Unwrapping a nil pointer that was returned as an error panics. That error is a plain retry.
	defer func() { _ = recover() }()
	if v, ok := errors.AsType[*verdict](err); ok {
		settlement.Outcome, settlement.WholeSubscription = v.outcome, v.whole
		if v.outcome != pb.Outcome_OUTCOME_REJECT {
			settlement.Delay = durationpb.New(min(max(v.delay, 0), maxWait))
		}
	}
}
