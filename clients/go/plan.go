package outrigger

import (
	"log/slog"
	"slices"
	"sync"

	pb "outrigger.example/outrigger/outriggerv1"
)

// When this many records in a row have failed by themselves, the cause is more likely an outage than the records, and
// further splitting would only call the handler twice for each record.
const maxFailedAlone = 3

// A plan decides which of a job's records each call of the handler gets, and what the call's end means for them. It has
// no IO and no clock, and the test kit runs it too. Only its marks are safe for concurrent use.
type plan struct {
	terms       *terms
	parts       [][]*Record // What has not started. A batch handler gets one call for each part.
	running     []*Record   // The records of the call that is under way, if there is one.
	failedAlone int
	closed      bool // Whether no further call may start.
	marks       marks
}

// terms are what a plan must know of its consumer and of the subscription in force.
type terms struct {
	batched     bool
	ordering    pb.Ordering
	deadLetters bool
	// Keys that decode alike can differ in bytes. Then they are several lanes to the sidecar, and one to us.
	keysInDoubt bool
	log         *slog.Logger
	propagator  Propagator // Nil unless the client's Tracer is one.
}

func termsOf(inForce *pb.Subscription, batched bool, log *slog.Logger) *terms {
	ordering := inForce.GetOrdering()
	return &terms{
		batched:     batched,
		ordering:    ordering,
		deadLetters: inForce.GetRetry().GetDeadLetterTopic() != "",
		keysInDoubt: ordering == pb.Ordering_ORDERING_KEY && inForce.GetKeyFormat() >= pb.Format_FORMAT_REGISTRY,
		log:         log,
	}
}

// A strand is the records that one batch has of one lane.
type strand struct {
	lane    lane
	batch   *batch // Nil in the test kit.
	index   int    // Among the batch's strands.
	plan    *plan
	stopped bool // Whether one of them has gone back, which takes the later ones with it.
}

// A place is how the library knows a record. It stays right if a handler changes the record's fields, or copies it.
type place struct {
	strand *strand
	offset int64
}

// A ruling says what becomes of some records. They are in the order of their job.
type ruling struct {
	fate    fate
	records []*Record
	err     error // Why they failed.
}

type fate int

const (
	acked     fate = iota
	failed         // Retried, rejected or put off, as the error says.
	released       // To come again at no cost.
	takenBack      // The sidecar does that by itself, since an earlier record of their lane has gone back.
)

// cut gives each record that has failed before a call of its own, so that it cannot fail its neighbours again.
func (p *plan) cut(records []*Record, anyFailedBefore bool) {
	from := 0
	for i := 0; anyFailedBefore && i < len(records); i++ {
		if records[i].FailedAttempts > 0 {
			p.parts = append(p.parts, records[from:i], records[i:i+1])
			from = i + 1
		}
	}
	p.parts = append(p.parts, records[from:])
}

// hasNext reports whether any record waits for a call.
func (p *plan) hasNext() bool {
	return slices.ContainsFunc(p.parts, func(part []*Record) bool { return len(part) > 0 })
}

// next begins a call, and returns the list for the handler, which may change it. It returns nil when the job is over.
func (p *plan) next() []*Record {
	for len(p.parts) > 0 && len(p.parts[0]) == 0 {
		p.parts = p.parts[1:]
	}
	if len(p.parts) == 0 {
		return nil
	}
	call := p.marks.open()
	if !p.terms.batched {
		p.running, p.parts[0] = p.parts[0][:1], p.parts[0][1:]
		p.running[0].call = call
		return p.running
	}
	p.running, p.parts = p.parts[0], p.parts[1:]
	for i, record := range p.running {
		if record.call != 0 {
			// The batch was split. Goroutines that its failed call left running still have the old record, and what
			// they emit must not be added to what this call emits.
			p.running[i] = new(*record)
		}
		p.running[i].call = call
	}
	return slices.Clone(p.running)
}

// An ending is how a call has ended.
type ending struct {
	err       error              // What the handler returned, or its panic.
	marked    map[place]error    // What it gave to Record.Fail, if err is nil.
	outputs   map[place]*emitted // What it gave to Record.Emit, if err is nil.
	fatal     error              // The one of those that stops the consumer.
	timeout   error              // Set if the call has timed out.
	cancelled bool
}

// ended closes the call to Record.Fail and Record.Emit.
func (p *plan) ended(err error) ending {
	marked, outputs := p.marks.close()
	if isFatal(err) {
		return ending{err: err, fatal: err}
	} else if err != nil {
		return ending{err: err}
	} else if len(marked) == 0 {
		return ending{outputs: outputs}
	}
	e := ending{marked: map[place]error{}, outputs: outputs}
	for _, record := range p.running {
		if err := marked[record.place]; err != nil {
			e.marked[record.place] = err
			delete(marked, record.place)
			if e.fatal == nil && isFatal(err) {
				e.fatal = err
			}
		}
	}
	for _, err := range marked {
		warnOfLateFail(p.terms.log, err)
	}
	return e
}

// outputsOf returns nil for a record that has emitted nothing.
func (e ending) outputsOf(record *Record) []*pb.Output {
	if own := e.outputs[record.place]; own != nil {
		return own.messages
	}
	return nil
}

// failure returns what went wrong in the call, if anything did. A not-now is no failure.
func (p *plan) failure(e ending) error {
	if e.timeout != nil {
		return e.timeout
	} else if e.err != nil && !isNotNow(e.err) {
		return e.err
	}
	for i := 0; len(e.marked) > 0 && i < len(p.running); i++ {
		if err := e.marked[p.running[i].place]; err != nil && !isNotNow(err) {
			return err
		}
	}
	return nil
}

// finish appends the rulings that follow from the call's end, in the order in which the sidecar must get them.
func (p *plan) finish(rulings []ruling, e ending) []ruling {
	part := p.running
	p.running = nil
	switch {
	case e.timeout != nil:
		rulings, p.closed = p.stop(rulings, ruling{failed, part, e.timeout}), true
	case e.cancelled || isFatal(e.err):
		rulings, p.closed = p.stop(rulings, ruling{released, part, nil}), true
	case e.err == nil && len(e.marked) == 0:
		rulings, p.failedAlone = append(rulings, ruling{acked, part, nil}), 0
	case e.err == nil:
		rulings, p.failedAlone = p.judgeEach(rulings, part, e.marked), 0
	case isNotNow(e.err):
		rulings, p.closed = p.stop(rulings, ruling{failed, part, e.err}), true
	case len(part) > 1:
		p.parts = slices.Insert(p.parts, 0, part[:len(part)/2], part[len(part)/2:])
	default:
		rulings = p.stop(rulings, ruling{failed, part, e.err})
		p.failedAlone++
	}
	if p.closed || e.fatal != nil || p.failedAlone == maxFailedAlone {
		rulings = append(rulings, p.close())
	}
	return rulings
}

// close lets no further call start, and releases what has not.
func (p *plan) close() ruling {
	rest := slices.Concat(p.parts...)
	p.parts, p.closed = nil, true
	return ruling{released, rest, nil}
}

// judgeEach is for a call that returned nil, and failed single records.
func (p *plan) judgeEach(rulings []ruling, part []*Record, marked map[place]error) []ruling {
	var good, behind []*Record
	var failures []ruling
	for i, record := range part {
		switch err := marked[record.place]; {
		case record.place.strand.stopped:
			behind = append(behind, record)
		case err == nil:
			good = append(good, record)
		case isFatal(err):
			failures = append(failures, ruling{released, part[i : i+1], nil})
			record.place.strand.stopped = true
		default:
			failures = append(failures, ruling{failed, part[i : i+1], err})
			// A dead letter never runs again, so the records after it have not run out of order.
			record.place.strand.stopped = !p.terms.deadLetters || !isReject(err)
		}
	}
	// Each failure takes back the later records of its lane, so those must have been settled before it.
	slices.Reverse(failures)
	rulings = p.stop(append(rulings, ruling{acked, good, nil}), failures...)
	last := &rulings[len(rulings)-1]
	last.records = append(behind, last.records...)
	return rulings
}

// stop appends setbacks, and then one ruling for the records of their lanes that have not started.
func (p *plan) stop(rulings []ruling, setbacks ...ruling) []ruling {
	for _, setback := range setbacks {
		for _, record := range setback.records {
			record.place.strand.stopped = true
		}
	}
	behind := ruling{fate: takenBack}
	if p.terms.keysInDoubt {
		behind.fate = released
	}
	for i, part := range p.parts {
		p.parts[i] = slices.DeleteFunc(part, func(record *Record) bool {
			if record.place.strand.stopped {
				behind.records = append(behind.records, record)
			}
			return record.place.strand.stopped
		})
	}
	return append(append(rulings, setbacks...), behind)
}

// marks are what a running call has given to Record.Fail and Record.Emit.
type marks struct {
	mu      sync.Mutex
	isOpen  bool
	call    int
	errors  map[place]error
	outputs map[place]*emitted
}

// open returns the number of the call.
func (m *marks) open() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.isOpen = true
	m.call++
	return m.call
}

// add reports whether a call is running.
func (m *marks) add(at place, err error) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.isOpen {
		return false
	}
	m.fail(at, err)
	return true
}

// emit reports whether the record's own call is running.
func (m *marks) emit(record *Record, messages []*pb.Output) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.isOpen || m.call != record.call {
		return false
	}
	if m.outputs == nil {
		m.outputs = map[place]*emitted{}
	}
	own := m.outputs[record.place]
	if own == nil {
		own = &emitted{}
		m.outputs[record.place] = own
	}
	if own.add(messages); own.rejection != nil {
		m.fail(record.place, own.rejection)
	}
	return true
}

func (m *marks) fail(at place, err error) {
	if m.errors == nil {
		m.errors = map[place]error{}
	}
	if m.errors[at] == nil || isFatal(err) {
		m.errors[at] = err
	}
}

func (m *marks) close() (map[place]error, map[place]*emitted) {
	m.mu.Lock()
	defer m.mu.Unlock()
	marked, outputs := m.errors, m.outputs
	m.isOpen, m.errors, m.outputs = false, nil, nil
	return marked, outputs
}

func warnOfLateFail(log *slog.Logger, err error) {
	log.Warn("outrigger: Fail has no effect, since no call of a handler with that record is running", "error", err)
}
