package outrigger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	pb "outrigger.example/outrigger/outriggerv1"
)

// A goroutine that calls Goexit, as t.Fatal does, asks to end. That says nothing against its record.
var errGoexit = Fatal(errors.New("runtime.Goexit was called"))

// guarded runs the program's code, and calls then however that ends.
func guarded(work func() error, then func(error)) {
	err := errGoexit
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
		then(err)
	}()
	err = work()
}

// run makes the job's calls. It has a slot and the job's lanes.
func (s *session) run(j *job) {
	if len(j.parcel.tenures) > 0 {
		if !s.enter(j) {
			return
		}
		defer j.parcel.exit()
	}
	for records := s.take(j); records != nil; records = s.take(j) {
		s.handle(j, records)
	}
}

// take returns the records for the job's next call of the handler, and nil once the job is over.
func (s *session) take(j *job) []*Record {
	if s.stopping() {
		s.drain()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.outbox.full.Load() && j.hasNext() {
		s.room.Wait()
	}
	records := j.next()
	if records != nil {
		j.startedAt = time.Now()
	}
	return records
}

// handle settles records however the handler ends, since they would otherwise be extended for good.
func (s *session) handle(j *job, records []*Record) {
	var ctx context.Context = &j.ctx
	endSpan := func(error) {}
	if tracer := s.client.config.Tracer; tracer != nil {
		ctx, endSpan = tracer.Process(ctx, Call{Group: s.inForce.GetGroup(), Batch: s.batched, Records: records})
	}
	guarded(func() error { return s.handler(ctx, records) }, func(err error) {
		e := j.ended(err)
		if e.fatal != nil {
			s.stop(fmt.Errorf("a handler stopped the consumer: %w", e.fatal))
			// Before the release, or the record would come straight back.
			s.drain()
		}
		endSpan(s.settle(j, e))
	})
}

// settle follows the end of the job's call, and returns what went wrong in it.
func (s *session) settle(j *job, e ending) (failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.cancelled = j.cancelled; j.cancelled {
		s.client.health.ended(j)
	}
	if j.timedOut {
		e.timeout = s.timeoutError()
	}
	failure = j.failure(e)
	var putOff *pb.Settlement
	for _, r := range j.finish(make([]ruling, 0, 4), e) {
		if r.fate == acked && e.outputs != nil {
			s.ackInOrder(r.records, e)
		} else {
			putOff = cmp.Or(s.apply(r), putOff)
		}
	}
	if putOff != nil {
		s.putOff(cmp.Or(putOff.Delay.AsDuration(), firstWait(s.inForce.GetRetry())))
	}
	return failure
}

// ackInOrder gives each record that has outputs an ack of its own. The records between them share one.
func (s *session) ackInOrder(records []*Record, e ending) {
	from := 0
	for i, record := range records {
		outputs := e.outputsOf(record)
		if len(outputs) == 0 {
			continue
		}
		s.apply(ruling{acked, records[from:i], nil})
		from = i + 1
		for b := range heldRuns(records[i:from]) {
			s.acked[b.partition] = max(s.acked[b.partition], record.place.offset)
			s.outbox.ackWith(b.id, record.place.offset, outputs)
			s.forget(b, 1)
		}
	}
	s.apply(ruling{acked, records[from:], nil})
}

// apply tells the sidecar of a ruling, and forgets its records. If that puts off the whole subscription, it returns
// the settlement that does.
func (s *session) apply(r ruling) (putOff *pb.Settlement) {
	for b, records := range heldRuns(r.records) {
		switch r.fate {
		case acked:
			s.acked[b.partition] = max(s.acked[b.partition], records[len(records)-1].place.offset)
			if s.batched && len(records) == b.size {
				s.outbox.settle(&pb.Settlement{Batch: b.id, All: true, Outcome: pb.Outcome_OUTCOME_ACK})
			} else {
				s.outbox.ack(b.id, records)
			}
		case failed:
			settlement := &pb.Settlement{Batch: b.id, Offsets: offsets(records)}
			setBack(settlement, r.err)
			if settlement.Outcome != pb.Outcome_OUTCOME_NOT_NOW {
				s.failures.add(b.partition, settlement, r.err)
			}
			if settlement.WholeSubscription {
				putOff = settlement
			}
			s.outbox.settle(settlement)
		case released:
			s.outbox.settle(&pb.Settlement{Batch: b.id, Offsets: offsets(records), Outcome: pb.Outcome_OUTCOME_RELEASE})
		case takenBack:
			// No later batch has any of the lane: we hold one per partition, and a key is in one batch at a time.
		}
		s.forget(b, len(records))
	}
	return putOff
}
