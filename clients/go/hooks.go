package outrigger

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	pb "outrigger.example/outrigger/outriggerv1"
)

// hooks runs a consumer's OnAssigned and OnRevoked one at a time. It outlives streams, so a partition that comes again
// waits until its loss has been told.
type hooks struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu   sync.Mutex
	last chan struct{} // Closed once all that was added has run.
}

func newHooks(values context.Context, options Options) *hooks {
	if options.OnAssigned == nil && options.OnRevoked == nil {
		return nil
	}
	h := &hooks{last: make(chan struct{})}
	h.ctx, h.cancel = context.WithCancel(values)
	close(h.last)
	return h
}

// add runs step after all earlier ones. It returns a channel that is closed once step has ended.
func (h *hooks) add(step func()) <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	earlier, done := h.last, make(chan struct{})
	h.last = done
	go func() {
		defer close(done)
		<-earlier
		step()
	}()
	return done
}

// A tenure is one stream's time with a partition, as the hooks see it.
type tenure struct {
	partition TopicPartition
	ready     bool           // OnAssigned has succeeded, and OnRevoked has not begun.
	leaving   bool           // OnRevoked is due, or over.
	lost      bool           // The partition is gone, and nobody waits for OnRevoked.
	jobs      sync.WaitGroup // Those that run. None is added once the tenure is leaving, since all have been closed.
}

// gain starts a tenure for each partition that has none.
func (s *session) gain(partitions []TopicPartition) {
	if s.hooks == nil || s.draining {
		return
	}
	var gained []*tenure
	for _, partition := range partitions {
		if t := s.tenures[partition]; t == nil || t.leaving {
			s.tenures[partition] = &tenure{partition: partition}
			gained = append(gained, s.tenures[partition])
		}
	}
	if len(gained) == 0 {
		return
	}
	s.hooks.add(func() {
		if s.stopping() {
			return
		}
		hook := s.options.OnAssigned
		if hook != nil && !s.callHook("OnAssigned", func() error { return hook(s.hooks.ctx, partitionsIn(gained)) }) {
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, t := range gained {
			t.ready = true
		}
		s.unready = slices.DeleteFunc(s.unready, func(p *parcel) bool {
			if p.ready() {
				p.arrivedAt = time.Now() // It has not waited for a slot yet.
				s.queue(p)
				return true
			}
			return p.ctx.Err() != nil
		})
	})
}

// admit reports whether the parcel's jobs may be queued. If not, they are once OnAssigned has returned.
func (s *session) admit(p *parcel) bool {
	for _, b := range p.batches {
		// The event has come first, but no handler may run outside a tenure even if it has not.
		s.gain([]TopicPartition{b.partition})
		p.tenures = append(p.tenures, s.tenures[b.partition])
	}
	if !p.ready() {
		s.unready = append(s.unready, p)
	}
	return p.ready()
}

func (p *parcel) ready() bool {
	return !slices.ContainsFunc(p.tenures, func(t *tenure) bool { return !t.ready })
}

// enter reports whether the job may still run. If so, OnRevoked waits for its exit.
func (s *session) enter(j *job) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if j.closed {
		return false
	}
	for _, t := range j.parcel.tenures {
		t.jobs.Add(1)
	}
	return true
}

func (p *parcel) exit() {
	for _, t := range p.tenures {
		t.jobs.Done()
	}
}

// handOver calls OnRevoked, and then tells the sidecar that the partitions may move.
func (s *session) handOver(partitions []TopicPartition) {
	if s.hooks == nil {
		return
	}
	s.leave(partitions)
	if s.options.OnRevoked == nil {
		return
	}
	// The sidecar also waits for partitions that have no tenure, as when they came while the consumer was stopping.
	tenures := make([]*tenure, len(partitions))
	for i, partition := range partitions {
		tenures[i] = s.tenures[partition]
	}
	s.hooks.add(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		var moving []*pb.TopicPartition
		for i, partition := range partitions {
			if s.tenures[partition] == tenures[i] {
				moving = append(moving, &pb.TopicPartition{Topic: partition.Topic, Partition: &partition.Partition})
			}
		}
		for some := range slices.Chunk(moving, maxHandOver) {
			s.outbox.send(&pb.ConsumeRequest{Request: &pb.ConsumeRequest_HandOver{HandOver: &pb.Partitions{Partitions: some}}})
		}
	})
}

// lose ends the tenures of partitions that are gone.
func (s *session) lose(partitions []TopicPartition) {
	s.leave(partitions)
	for _, partition := range partitions {
		if t := s.tenures[partition]; t != nil {
			t.lost = true
			delete(s.tenures, partition)
		}
	}
}

// leave has OnRevoked called once for each of the partitions, when none of their jobs runs any more.
func (s *session) leave(partitions []TopicPartition) {
	var leaving []*tenure
	for _, partition := range partitions {
		if t := s.tenures[partition]; t != nil && !t.leaving {
			t.leaving = true
			leaving = append(leaving, t)
		}
	}
	if len(leaving) == 0 || s.options.OnRevoked == nil {
		return
	}
	// Any of them may be lost before its turn, and those are told apart.
	for _, lost := range []bool{false, true} {
		s.hooks.add(func() {
			for _, t := range leaving {
				t.jobs.Wait()
			}
			if due := s.beginRevoked(leaving, lost); len(due) > 0 {
				s.callHook("OnRevoked", func() error { return s.options.OnRevoked(s.hooks.ctx, partitionsIn(due), lost) })
			}
		})
	}
}

func (s *session) beginRevoked(leaving []*tenure, lost bool) (due []*tenure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range leaving {
		if t.ready && t.lost == lost {
			t.ready = false
			due = append(due, t)
		}
	}
	return due
}

// finishHooks follows drain. It ends the tenures, waits for the hooks for at most timeout, and lets none start after
// that. It leaves out the partitions of a handler that has not returned, since they would hold up the others.
func (s *session) finishHooks(timeout time.Duration) {
	if s.hooks == nil {
		return
	}
	defer s.hooks.cancel()
	busy := map[TopicPartition]bool{}
	for _, j := range s.lanes.runningJobs() {
		// The job may be of an earlier stream. One that is in no call is about to end.
		j.session.mu.Lock()
		for _, b := range j.parcel.batches {
			busy[b.partition] = busy[b.partition] || j.running != nil
		}
		j.session.mu.Unlock()
	}
	s.mu.Lock()
	s.leave(slices.DeleteFunc(s.owned(), func(partition TopicPartition) bool { return busy[partition] }))
	s.mu.Unlock()
	if !await(s.hooks.add(func() {}), timeout) {
		s.log.Warn("outrigger: cancelling the hooks, which have outlasted ShutdownTimeout")
	}
}

// callHook reports whether the hook has succeeded. One that fails stops the consumer.
func (s *session) callHook(name string, hook func() error) (succeeded bool) {
	if s.hooks.ctx.Err() != nil {
		return false
	}
	guarded(hook, func(err error) {
		if succeeded = err == nil; !succeeded {
			s.stop(fmt.Errorf("%s stopped the consumer: %w", name, err))
			s.drain()
		}
	})
	return succeeded
}

// owned returns the partitions that have a tenure, in order.
func (s *session) owned() []TopicPartition {
	return slices.SortedFunc(maps.Keys(s.tenures), func(a, b TopicPartition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
}

func partitionsIn(tenures []*tenure) []TopicPartition {
	partitions := make([]TopicPartition, len(tenures))
	for i, t := range tenures {
		partitions[i] = t.partition
	}
	return partitions
}
