package outrigger

import (
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	pb "outrigger.example/outrigger/outriggerv1"
)

// Well below the 4 MiB that the sidecar takes in one request.
const requestBytes = 1 << 20

// While this much of outputs waits, no call of the handler starts. It is enough to keep the stream busy.
const fullBytes = 8 << 20

// An outbox holds requests that wait for the stream. What gathers while one is being written goes into the next.
type outbox struct {
	mu          sync.Mutex
	changed     sync.Cond
	requests    []*pb.ConsumeRequest
	settlements []*pb.Settlement
	acks        map[string]*pb.Settlement // Those in settlements that can take more offsets, by batch.
	closed      bool
	outputBytes int // The size of those in settlements that have outputs.

	full   atomic.Bool // Whether no call may start, as when the sidecar has stopped reading. It is written under mu.
	onRoom func()      // Is called, without mu, when it is no longer full.
}

func newOutbox() *outbox {
	o := &outbox{acks: map[string]*pb.Settlement{}}
	o.changed.L = &o.mu
	return o
}

func (o *outbox) change(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
	o.changed.Signal()
}

// send goes ahead of any settlements, so that a window is shut before a release would fill it again.
func (o *outbox) send(request *pb.ConsumeRequest) {
	o.change(func() { o.requests = append(o.requests, request) })
}

func (o *outbox) settle(s *pb.Settlement) {
	o.change(func() { o.settlements = append(o.settlements, s) })
}

// ack joins an earlier ack of the batch if one still waits. So an ack can move ahead, but never behind a failure.
func (o *outbox) ack(batch string, records []*Record) {
	o.change(func() {
		ack := o.acks[batch]
		if ack == nil {
			ack = &pb.Settlement{Batch: batch, Outcome: pb.Outcome_OUTCOME_ACK}
			o.acks[batch], o.settlements = ack, append(o.settlements, ack)
		}
		for _, record := range records {
			ack.Offsets = append(ack.Offsets, record.place.offset)
		}
	})
}

func (o *outbox) ackWith(batch string, offset int64, outputs []*pb.Output) {
	ack := &pb.Settlement{Batch: batch, Offsets: []int64{offset}, Outcome: pb.Outcome_OUTCOME_ACK, Outputs: outputs}
	size := proto.Size(ack)
	o.change(func() {
		// A later ack that joined the waiting one would overtake this one, which may be of the same lane.
		delete(o.acks, batch)
		o.settlements = append(o.settlements, ack)
		o.outputBytes += size
		o.full.Store(o.outputBytes >= fullBytes)
	})
}

// close ends the request side after what is waiting.
func (o *outbox) close() {
	o.change(func() { o.closed = true })
}

// take waits for the next request. It returns nil at the end.
func (o *outbox) take() *pb.ConsumeRequest {
	request, madeRoom := o.next()
	if madeRoom {
		o.onRoom()
	}
	return request
}

func (o *outbox) next() (request *pb.ConsumeRequest, madeRoom bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.requests)+len(o.settlements) == 0 {
		if o.closed {
			return nil, false
		}
		o.changed.Wait()
	}
	if len(o.requests) > 0 {
		request, o.requests = o.requests[0], o.requests[1:]
		return request, false
	}
	clear(o.acks)
	var count, size, offsets, outputs, headers int
	for ; count < min(len(o.settlements), maxSettlements); count++ {
		following := o.settlements[count]
		own := proto.Size(following)
		size, offsets, outputs = size+own, offsets+len(following.Offsets), outputs+len(following.Outputs)
		for _, output := range following.Outputs {
			headers += len(output.Record.Headers)
		}
		if count > 0 && (size > requestBytes || offsets > maxOffsets || outputs > maxRecords || headers > maxHeaders) {
			break
		}
		if len(following.Outputs) > 0 {
			o.outputBytes -= own
		}
	}
	// The queue's array would otherwise keep the outputs in memory after they are sent.
	settle := &pb.SettleRequest{Settlements: slices.Clone(o.settlements[:count])}
	clear(o.settlements[:count])
	o.settlements = o.settlements[count:]
	madeRoom = o.outputBytes < fullBytes && o.full.Swap(false)
	return &pb.ConsumeRequest{Request: &pb.ConsumeRequest_Settle{Settle: settle}}, madeRoom
}
