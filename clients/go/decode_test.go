package outrigger

import (
	"bytes"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	pb "outrigger.example/outrigger/outriggerv1"
)

func oneOf[T any](r *rand.Rand, choices ...T) T {
	return choices[r.IntN(len(choices))]
}

func randomResponse(r *rand.Rand) *pb.ConsumeResponse {
	someBytes := func() []byte { return oneOf(r, nil, []byte{}, []byte{0xff}, bytes.Repeat([]byte("x"), r.IntN(300))) }
	message := &pb.ConsumeResponse{}
	for range r.IntN(3) {
		notice := &pb.Notice{Code: oneOf(r, "JOINING", "PAUSED")}
		message.Events = append(message.Events, &pb.Event{Event: &pb.Event_Notice{Notice: notice}})
	}
	for range r.IntN(4) {
		batch := &pb.Batch{Id: oneOf(r, "a", "b"), Topic: oneOf(r, "t", "u"), Partition: new(oneOf[int32](r, 0, 200))}
		for range r.IntN(20) {
			record := &pb.Record{
				Offset:         new(oneOf(r, 0, r.Int64(), math.MaxInt64)),
				TimestampMs:    oneOf[int64](r, -1, 0, 1_800_000_000_000),
				Key:            someBytes(),
				Value:          someBytes(),
				Redeliveries:   oneOf[uint32](r, 0, 300),
				FailedAttempts: oneOf[uint32](r, 0, 1),
				KeySchema:      oneOf(r, "", "1", "2"),
				ValueSchema:    oneOf(r, "", "1", "3"),
				ValueMessage:   oneOf(r, "", "shop.Order"),
				ValueText:      oneOf(r, "", "not for handlers"),
			}
			origin := &pb.RecordOrigin{Topic: "first", Partition: new(oneOf[int32](r, 0, 200)), Offset: new(oneOf(r, 0, r.Int64()))}
			record.RedrivenFrom = oneOf(r, nil, nil, origin)
			record.Tombstone = record.Value == nil
			for range oneOf(r, 0, 1, 3, 3, 40) {
				header := &pb.Header{Name: oneOf(r, "", "trace", "é", "caf\ufffd"), Value: someBytes()}
				if header.Name == "caf\ufffd" {
					header.RawName = oneOf(r, nil, []byte("caf\xe9"))
				}
				record.Headers = append(record.Headers, header)
			}
			batch.Records = append(batch.Records, record)
		}
		message.Batches = append(message.Batches, batch)
	}
	return message
}

// deliveries is what the generated getters make of message.
func deliveries(message *pb.ConsumeResponse) (all []delivery) {
	for _, batch := range message.GetBatches() {
		d := delivery{batch.GetId(), TopicPartition{batch.GetTopic(), batch.GetPartition()}, []*Record{}, false}
		for _, r := range batch.GetRecords() {
			record := &Record{
				Topic:          batch.GetTopic(),
				Partition:      batch.GetPartition(),
				Offset:         r.GetOffset(),
				Key:            r.GetKey(),
				Value:          r.GetValue(),
				Redeliveries:   int(r.GetRedeliveries()),
				FailedAttempts: int(r.GetFailedAttempts()),
				KeySchema:      r.GetKeySchema(),
				ValueSchema:    r.GetValueSchema(),
				ValueMessage:   r.GetValueMessage(),
			}
			if ms := r.GetTimestampMs(); ms != -1 {
				record.Timestamp = time.UnixMilli(ms)
			}
			if origin := r.GetRedrivenFrom(); origin != nil {
				record.RedrivenFrom = &Origin{origin.GetTopic(), origin.GetPartition(), origin.GetOffset()}
			}
			for _, header := range r.GetHeaders() {
				name := header.GetName()
				if header.RawName != nil {
					name = string(header.GetRawName())
				}
				record.Headers = append(record.Headers, Header{name, header.GetValue()})
			}
			d.records = append(d.records, record)
			d.anyFailedBefore = d.anyFailedBefore || r.GetFailedAttempts() > 0
		}
		all = append(all, d)
	}
	return all
}

func encode(t testing.TB, message proto.Message) []byte {
	encoded, err := proto.Marshal(message)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

// decode gives the message in two pieces, as frames would.
func decode(encoded []byte) (r response, err error) {
	half := len(encoded) / 2
	err = newCodec().Unmarshal(mem.BufferSlice{mem.SliceBuffer(encoded[:half]), mem.SliceBuffer(encoded[half:])}, &r)
	return r, err
}

func assertDecodesAs(t *testing.T, encoded []byte, message *pb.ConsumeResponse) response {
	t.Helper()
	got, err := decode(encoded)
	sameEvents := slices.EqualFunc(got.events, message.GetEvents(), func(a, b *pb.Event) bool { return proto.Equal(a, b) })
	if err != nil || !sameEvents || !reflect.DeepEqual(got.batches, deliveries(message)) {
		t.Fatalf("decoded wrongly, with the error %v: %v", err, message)
	}
	return got
}

func TestDecodingAgreesWithTheGeneratedCode(t *testing.T) {
	for seed := range uint64(500) {
		message := randomResponse(rand.New(rand.NewPCG(seed, 0)))
		assertDecodesAs(t, encode(t, message), message)
	}
}

func TestFieldsOfANewerSidecarAreSkipped(t *testing.T) {
	unknown := protowire.AppendVarint(protowire.AppendTag(nil, 100, protowire.VarintType), 7)
	unknown = protowire.AppendString(protowire.AppendTag(unknown, 101, protowire.BytesType), "new")
	unknown = protowire.AppendFixed32(protowire.AppendTag(unknown, 102, protowire.Fixed32Type), 7)
	unknown = protowire.AppendFixed64(protowire.AppendTag(unknown, 103, protowire.Fixed64Type), 7)
	header := &pb.Header{Name: "trace"}
	record := &pb.Record{Offset: new(int64(1)), Headers: []*pb.Header{header}}
	batch := &pb.Batch{Id: "a", Records: []*pb.Record{record, record}}
	message := &pb.ConsumeResponse{Batches: []*pb.Batch{batch, batch}}
	for _, each := range []proto.Message{header, record, batch, message} {
		each.ProtoReflect().SetUnknown(unknown)
	}

	assertDecodesAs(t, encode(t, message), message)
}

func TestRecordsSurviveReusedBuffersAndAppendsToTheirNeighbours(t *testing.T) {
	for seed := range uint64(50) {
		message := randomResponse(rand.New(rand.NewPCG(seed, 0)))
		encoded := encode(t, message)
		got := assertDecodesAs(t, encoded, message)

		clear(encoded)
		for _, batch := range got.batches {
			for _, record := range batch.records {
				_ = append(record.Key, "overwritten"...)
				_ = append(record.Value, "overwritten"...)
				_ = append(record.Headers, Header{Name: "overwritten"})
			}
		}

		if !reflect.DeepEqual(got.batches, deliveries(message)) {
			t.Fatalf("a record changed, with the seed %d", seed)
		}
	}
}

func TestLengthThatOverrunsItsMessageIsAnError(t *testing.T) {
	encoded := []byte{1<<3 | 2, 5, 'x'}
	// The fault is in the response, then in a batch, a record, a header and an origin.
	for _, path := range [][]protowire.Number{{}, {1}, {4, 1}, {6, 4, 1}, {13, 4, 1}} {
		nested := encoded
		for _, field := range path {
			nested = protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), nested)
		}
		if _, err := decode(nested); err == nil {
			t.Errorf("no error within the fields %v", path)
		}
	}
}

func FuzzDecoding(f *testing.F) {
	for seed := range uint64(10) {
		f.Add(encode(f, randomResponse(rand.New(rand.NewPCG(seed, 0)))))
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		if message := (&pb.ConsumeResponse{}); proto.Unmarshal(encoded, message) == nil {
			assertDecodesAs(t, encoded, message)
		} else {
			_, _ = decode(encoded) // It must not panic. It may succeed, since it does not check UTF-8.
		}
	})
}
