package outrigger

import (
	"maps"
	"slices"
	"sync"
)

// A lane names records that must stay in order: a partition, a key in it, or one record by itself.
type lane struct {
	TopicPartition
	key    string
	offset int64 // -1 unless the record is by itself.
}

// lanes runs a job once no other job has any of its lanes and a slot is free. It outlives streams, so a lane that comes
// again waits for its old handler.
type lanes struct {
	mu      sync.Mutex
	slots   int
	running map[*turn]struct{}
	owners  map[lane]*turn
	ready   []*turn
	idle    chan struct{} // Closed while nothing runs.
}

type turn struct {
	job       *job
	followers []*turn // Those that wait for one of its lanes.
}

func newLanes(slots int) *lanes {
	l := &lanes{slots: slots, running: map[*turn]struct{}{}, owners: map[lane]*turn{}, idle: make(chan struct{})}
	close(l.idle)
	return l
}

func (l *lanes) add(j *job) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.running) == 0 {
		l.idle = make(chan struct{})
	}
	l.place(&turn{job: j})
	l.start()
}

// done returns a channel that is closed once no work is left.
func (l *lanes) done() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.idle
}

func (l *lanes) full() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.running) >= l.slots
}

// runningJobs returns the jobs that have a slot.
func (l *lanes) runningJobs() []*job {
	l.mu.Lock()
	defer l.mu.Unlock()
	jobs := make([]*job, 0, len(l.running))
	for t := range l.running {
		jobs = append(jobs, t.job)
	}
	return jobs
}

// removeWaiting takes out the chosen jobs that have not started, and returns them in the order in which they would have.
func (l *lanes) removeWaiting(chosen func(*job) bool) (removed []*job) {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiting := slices.Clone(l.ready)
	for _, t := range append(slices.Collect(maps.Keys(l.running)), l.ready...) {
		waiting, t.followers = append(waiting, t.followers...), nil
	}
	for _, t := range l.ready {
		l.free(t)
	}
	l.ready = nil
	for _, t := range waiting {
		if chosen(t.job) {
			removed = append(removed, t.job)
		} else {
			l.place(t)
		}
	}
	return removed
}

func (l *lanes) place(t *turn) {
	for _, strand := range t.job.strands {
		if owner := l.owners[strand.lane]; owner != nil {
			owner.followers = append(owner.followers, t)
			return
		}
	}
	for _, strand := range t.job.strands {
		l.owners[strand.lane] = t
	}
	l.ready = append(l.ready, t)
}

func (l *lanes) free(t *turn) {
	for _, strand := range t.job.strands {
		delete(l.owners, strand.lane)
	}
}

func (l *lanes) start() {
	for t := l.claim(); t != nil; t = l.claim() {
		go l.work(t)
	}
}

// claim gives a slot to the first turn that is ready. It returns nil if either is lacking.
func (l *lanes) claim() *turn {
	if len(l.ready) == 0 || len(l.running) >= l.slots {
		return nil
	}
	t := l.ready[0]
	l.ready[0], l.ready = nil, l.ready[1:]
	l.running[t] = struct{}{}
	return t
}

// work goes on with further turns, since growing the stack of a new goroutine costs more than a short job does.
func (l *lanes) work(t *turn) {
	advance := func() {
		s := t.job.session
		t = l.finish(t)
		s.reopen()
	}
	defer func() {
		// A turn is left only if its handler has called runtime.Goexit.
		if t != nil {
			advance()
			go l.work(t)
		}
	}()
	for ; t != nil; advance() {
		t.job.session.run(t.job)
	}
}

// finish returns the turn that takes over the slot, if there is one.
func (l *lanes) finish(t *turn) (next *turn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.running, t)
	l.free(t)
	for _, follower := range t.followers {
		l.place(follower)
	}
	next = l.claim()
	l.start()
	if len(l.running) == 0 {
		close(l.idle)
	}
	return next
}
