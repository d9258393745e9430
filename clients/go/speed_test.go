package outrigger

import (
	"context"
	"testing"

	pb "outrigger.example/outrigger/outriggerv1"
)

// BenchmarkRecord takes a response from its bytes, through a handler that does nothing, to the bytes of its acks.
func BenchmarkRecord(b *testing.B) {
	const size = 500
	batch := &pb.Batch{Id: "id", Topic: "orders", Partition: new(int32(0))}
	for i := range int64(size) {
		record := &pb.Record{Offset: new(5_000_000 + i), TimestampMs: 1_800_000_000_000, Value: make([]byte, 100)}
		record.Key = []byte{byte(i), byte(i >> 8)}
		batch.Records = append(batch.Records, record)
	}
	encoded := encode(b, &pb.ConsumeResponse{Batches: []*pb.Batch{batch}})
	for _, each := range []struct {
		name     string
		batched  bool
		ordering pb.Ordering
	}{
		{"batches", true, pb.Ordering_ORDERING_PARTITION},
		{"single", false, pb.Ordering_ORDERING_PARTITION},
		{"keys", false, pb.Ordering_ORDERING_KEY},
	} {
		b.Run(each.name, func(b *testing.B) {
			s := newSession(&consumer{
				client:       &Client{},
				subscription: &pb.Subscription{},
				batched:      each.batched,
				handler:      func(context.Context, []*Record) error { return nil },
				values:       context.Background(),
				stopping:     func() bool { return false },
				lanes:        newLanes(1),
			})
			s.attach(&pb.Subscription{Ordering: each.ordering})
			s.outbox.take()
			for b.Loop() {
				response, _ := decode(encoded)
				s.receive(response)
				<-s.lanes.done()
				encode(b, s.outbox.take())
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*size), "ns/record")
		})
	}
}
