package outrigger

import (
	"sync"

	"google.golang.org/protobuf/proto"

	pb "outrigger.example/outrigger/outriggerv1"
)

// Well below the 4 MiB that the sidecar takes in one request.
const requestBytes = 1 << 20

// An outbox holds requests that wait for the stream. What gathers while one is being written goes into the next.
type outbox struct {
	mu          sync.Mutex
	changed     sync.Cond
	requests    []*pb.ConsumeRequest
	settlements []*pb.Settlement
	acks        map[string]*pb.Settlement // Those in settlements that can take more offsets, by batch.
	closed      bool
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

// close ends the request side after what is waiting.
func (o *outbox) close() {
	o.change(func() { o.closed = true })
}

// take waits for the next request. It returns nil at the end.
func (o *outbox) take() *pb.ConsumeRequest {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.requests)+len(o.settlements) == 0 {
		if o.closed {
			return nil
		}
		o.changed.Wait()
	}
	if len(o.requests) > 0 {
		request := o.requests[0]
		o.requests = o.requests[1:]
		return request
	}
	clear(o.acks)
	count, size, offsets := 0, 0, 0
	for count < min(len(o.settlements), maxSettlements) && size < requestBytes {
		offsets += len(o.settlements[count].Offsets)
		if count > 0 && offsets > maxOffsets {
			break
		}
		size += proto.Size(o.settlements[count])
		count++
	}
	settle := &pb.SettleRequest{Settlements: o.settlements[:count:count]}
	o.settlements = o.settlements[count:]
	return &pb.ConsumeRequest{Request: &pb.ConsumeRequest_Settle{Settle: settle}}
}
