package outrigger

import "sync"

// A lane names records that must stay in order: a partition, a key in it, or one record by itself.
type lane struct {
	partition
	key    string
	offset int64 // -1 unless the record is by itself.
}

type partition struct {
	topic  string
	number int32
}

// lanes runs work once all earlier work of its lanes has finished and a slot is free. It outlives streams, so a lane
// that comes again waits for its old handler.
type lanes struct {
	mu      sync.Mutex
	slots   int
	running int
	last    map[lane]*turn
	ready   []*turn
	idle    chan struct{} // Closed while nothing runs.
}

type turn struct {
	work       func()
	lanes      []lane
	waitingFor int
	followers  []*turn
}

func newLanes(slots int) *lanes {
	l := &lanes{slots: slots, last: map[lane]*turn{}, idle: make(chan struct{})}
	close(l.idle)
	return l
}

// add queues work, which belongs to each of the distinct lanes in.
func (l *lanes) add(in []lane, work func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := &turn{work: work, lanes: in}
	for _, lane := range in {
		if earlier := l.last[lane]; earlier != nil {
			earlier.followers = append(earlier.followers, t)
			t.waitingFor++
		}
		l.last[lane] = t
	}
	if l.running == 0 {
		l.idle = make(chan struct{})
	}
	if t.waitingFor == 0 {
		l.ready = append(l.ready, t)
		l.start()
	}
}

// done returns a channel that is closed once no work is left.
func (l *lanes) done() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.idle
}

func (l *lanes) start() {
	for ; len(l.ready) > 0 && l.running < l.slots; l.running++ {
		t := l.ready[0]
		l.ready[0], l.ready = nil, l.ready[1:]
		go func() {
			defer l.finish(t)
			t.work()
		}()
	}
}

func (l *lanes) finish(t *turn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running--
	for _, lane := range t.lanes {
		if l.last[lane] == t {
			delete(l.last, lane)
		}
	}
	for _, follower := range t.followers {
		if follower.waitingFor--; follower.waitingFor == 0 {
			l.ready = append(l.ready, follower)
		}
	}
	l.start()
	if l.running == 0 {
		close(l.idle)
	}
}
