package outrigger

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	pb "outrigger.example/outrigger/outriggerv1"
)

// A parcel is what the session takes as one: a batch, or with AcrossPartitions all batches of a response.
type parcel struct {
	batches   []*batch
	jobs      []*job
	tenures   []*tenure // Empty unless the consumer has hooks.
	arrivedAt time.Time
	ctx       context.Context // Ends when the session no longer holds any of the batches.
	cancel    context.CancelFunc
}

type batch struct {
	id        string
	partition TopicPartition
	parcel    *parcel
	size      int
	unsettled int // Zero once the session no longer holds the batch.
}

// A job is records of one parcel whose calls run one after another, in one slot. A call that is cancelled is the job's
// last. The session's mutex guards the job.
type job struct {
	plan
	session *session
	parcel  *parcel
	strands []*strand
	ctx     lazyContext

	startedAt           time.Time
	cancelled, timedOut bool
	hangsAt             time.Time // When to report the cancelled call if it has not ended. Zero once that is done.
}

func (j *job) String() string {
	first := j.running[0].place
	return fmt.Sprintf("%s/%d@%d", first.strand.lane.Topic, first.strand.lane.Partition, first.offset)
}

// laneOf is for a record that no handler has had yet.
func laneOf(record *Record, ordering pb.Ordering) lane {
	in := lane{TopicPartition: TopicPartition{record.Topic, record.Partition}, offset: -1}
	if ordering == pb.Ordering_ORDERING_KEY && record.Key != nil {
		in.key = string(record.Key)
	} else if ordering != pb.Ordering_ORDERING_PARTITION {
		in.offset = record.Offset
	}
	return in
}

// weave puts each record of one batch into its strand. It returns the strands in the order of their first records.
func weave(b *batch, records []*Record, ordering pb.Ordering) (strands []*strand) {
	if ordering == pb.Ordering_ORDERING_PARTITION {
		only := &strand{lane: lane{TopicPartition: b.partition, offset: -1}, batch: b}
		for _, record := range records {
			record.place = place{only, record.Offset}
		}
		return []*strand{only}
	}
	byLane := make(map[lane]*strand, len(records))
	for _, record := range records {
		lane := laneOf(record, ordering)
		in := byLane[lane]
		if in == nil {
			in = &strand{lane: lane, batch: b, index: len(strands)}
			byLane[lane], strands = in, append(strands, in)
		}
		record.place = place{in, record.Offset}
	}
	return strands
}

// newParcel makes one job for a batch handler, and otherwise one for each lane.
func (s *session) newParcel(deliveries []delivery) *parcel {
	p := &parcel{arrivedAt: time.Now()}
	p.ctx, p.cancel = context.WithCancel(s.values)
	var strands []*strand
	var records []*Record
	anyFailedBefore := false
	for _, d := range deliveries {
		b := &batch{id: d.id, partition: d.partition, parcel: p, size: len(d.records), unsettled: len(d.records)}
		p.batches = append(p.batches, b)
		anyFailedBefore = anyFailedBefore || d.anyFailedBefore
		if woven := weave(b, d.records, s.terms.ordering); records == nil {
			records, strands = d.records, woven
		} else {
			records, strands = append(records, d.records...), append(strands, woven...)
		}
	}
	if s.batched || len(strands) == 1 {
		s.addJob(p, strands).cut(records, anyFailedBefore)
		return p
	}
	parts := make([][]*Record, len(strands))
	for i, record := range records {
		// Most lanes have one record. Its slice has no spare capacity, so a second record makes a copy.
		if part := &parts[record.place.strand.index]; *part == nil {
			*part = records[i : i+1 : i+1]
		} else {
			*part = append(*part, record)
		}
	}
	for i := range strands {
		s.addJob(p, strands[i:i+1]).parts = parts[i : i+1 : i+1]
	}
	return p
}

func (s *session) addJob(p *parcel, strands []*strand) *job {
	j := &job{plan: plan{terms: s.terms}, session: s, parcel: p, strands: strands, ctx: lazyContext{parent: p.ctx}}
	for _, strand := range strands {
		strand.plan = &j.plan
	}
	p.jobs = append(p.jobs, j)
	return j
}

func (p *parcel) touches(partitions map[TopicPartition]bool) bool {
	return slices.ContainsFunc(p.batches, func(b *batch) bool { return partitions[b.partition] })
}

// heldRuns yields a job's records batch by batch, and leaves out the batches that the session no longer holds.
func heldRuns(records []*Record) iter.Seq2[*batch, []*Record] {
	return func(yield func(*batch, []*Record) bool) {
		for len(records) > 0 {
			b := records[0].place.strand.batch
			count := len(records)
			if records[count-1].place.strand.batch != b {
				count = slices.IndexFunc(records, func(r *Record) bool { return r.place.strand.batch != b })
			}
			if b.unsettled > 0 && !yield(b, records[:count]) {
				return
			}
			records = records[count:]
		}
	}
}

func offsets(records []*Record) []int64 {
	offsets := make([]int64, len(records))
	for i, record := range records {
		offsets[i] = record.place.offset
	}
	return offsets
}

// A lazyContext can be cancelled apart from its parent, and costs nothing until it is used.
type lazyContext struct {
	parent context.Context
	once   sync.Once
	made   context.Context
	end    context.CancelCauseFunc
}

func (c *lazyContext) get() context.Context {
	c.once.Do(func() { c.made, c.end = context.WithCancelCause(c.parent) })
	return c.made
}

func (c *lazyContext) cancel(cause error) {
	c.get()
	c.end(cause)
}

func (c *lazyContext) Deadline() (time.Time, bool) { return c.parent.Deadline() }
func (c *lazyContext) Done() <-chan struct{}       { return c.get().Done() }
func (c *lazyContext) Err() error                  { return c.get().Err() }
func (c *lazyContext) Value(key any) any           { return c.get().Value(key) }
