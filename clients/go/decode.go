package outrigger

import (
	"bytes"
	"errors"
	"math"
	"time"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	pb "outrigger.example/outrigger/outriggerv1"
)

// A response is a ConsumeResponse, read straight into the records that handlers get. The generated decoder allocates
// several times for each record. This one allocates for each batch, and keys and values point into the message.
type response struct {
	events  []*pb.Event
	batches []delivery
}

// A delivery is a Batch.
type delivery struct {
	id              string
	partition       TopicPartition
	records         []*Record
	anyFailedBefore bool
}

// codec is gRPC's own, except that it decodes into a response.
type codec struct{ encoding.CodecV2 }

func newCodec() codec {
	return codec{encoding.GetCodecV2(grpcproto.Name)}
}

func (codec) Unmarshal(data mem.BufferSlice, into any) error {
	// A copy, since gRPC uses its buffers again and a handler may keep its records. Unlike data.Materialize, Join
	// does not zero the memory first.
	pieces := make([][]byte, len(data))
	for i, piece := range data {
		pieces[i] = piece.ReadOnlyData()
	}
	return into.(*response).decode(bytes.Join(pieces, nil))
}

// A field's tag is its number in consumer.proto, shifted, and one of these.
const varint, delimited = uint64(protowire.VarintType), uint64(protowire.BytesType)

func (r *response) decode(message []byte) error {
	f := fields{message: message}
	for f.next() {
		switch f.tag {
		case 1<<3 | delimited:
			batch, err := decodeBatch(f.bytes())
			if err != nil {
				return err
			}
			r.batches = append(r.batches, batch)
		case 2<<3 | delimited:
			event := &pb.Event{}
			if err := proto.Unmarshal(f.bytes(), event); err != nil {
				return err
			}
			r.events = append(r.events, event)
		}
	}
	return f.err
}

func decodeBatch(message []byte) (d delivery, err error) {
	count := 0
	f := fields{message: message}
	for f.next() {
		switch f.tag {
		case 1<<3 | delimited:
			d.id = string(f.bytes())
		case 2<<3 | delimited:
			d.partition.Topic = string(f.bytes())
		case 3<<3 | varint:
			d.partition.Partition = int32(f.number)
		case 4<<3 | delimited:
			count++
		}
	}
	records, earlier := make([]Record, count), &Record{}
	d.records = make([]*Record, 0, count)
	var spare []Header
	for f = (fields{message: message}); f.next(); {
		if f.tag != 4<<3|delimited {
			continue
		}
		record := &records[len(d.records)]
		record.Topic, record.Partition = d.partition.Topic, d.partition.Partition
		if len(earlier.Headers) > cap(spare) {
			// Room for the records that follow, if they are like the last. One odd record must not cost much.
			spare = make([]Header, 0, min(len(earlier.Headers)*(count-len(d.records)), 1024))
		}
		if spare, err = record.decode(f.bytes(), earlier, spare); err != nil {
			return d, err
		}
		d.records, earlier = append(d.records, record), record
		d.anyFailedBefore = d.anyFailedBefore || record.FailedAttempts > 0
	}
	return d, f.err
}

// decode shares the strings that are as in the earlier record. Its headers go into spare, whose rest it returns.
func (r *Record) decode(message []byte, earlier *Record, spare []Header) ([]Header, error) {
	var timestampMs int64
	f := fields{message: message}
	for f.next() {
		switch f.tag {
		case 1<<3 | varint:
			r.Offset = int64(f.number)
		case 2<<3 | varint:
			timestampMs = int64(f.number)
		case 3<<3 | delimited:
			r.Key = f.bytes()
		case 4<<3 | delimited:
			r.Value = f.bytes()
		case 6<<3 | delimited:
			var header Header
			if len(spare) < len(earlier.Headers) {
				header.Name = earlier.Headers[len(spare)].Name
			}
			if err := header.decode(f.bytes()); err != nil {
				return nil, err
			}
			spare = append(spare, header)
		case 7<<3 | varint:
			r.Redeliveries = int(uint32(f.number))
		case 8<<3 | varint:
			r.FailedAttempts = int(uint32(f.number))
		case 9<<3 | delimited:
			r.KeySchema = text(f.bytes(), earlier.KeySchema)
		case 10<<3 | delimited:
			r.ValueSchema = text(f.bytes(), earlier.ValueSchema)
		case 14<<3 | delimited:
			r.KeyMessage = text(f.bytes(), earlier.KeyMessage)
		case 15<<3 | delimited:
			r.ValueMessage = text(f.bytes(), earlier.ValueMessage)
		case 13<<3 | delimited:
			if r.RedrivenFrom == nil {
				r.RedrivenFrom = &Origin{}
			}
			if err := r.RedrivenFrom.decode(f.bytes()); err != nil {
				return nil, err
			}
		}
	}
	if timestampMs != -1 {
		r.Timestamp = time.UnixMilli(timestampMs)
	}
	count := len(spare)
	if count > 0 {
		r.Headers = spare[:count:count]
	}
	return spare[count:], f.err
}

// decode takes the name that h has as the likely one.
func (h *Header) decode(message []byte) error {
	var name, rawName []byte
	f := fields{message: message}
	for f.next() {
		switch f.tag {
		case 1<<3 | delimited:
			name = f.bytes()
		case 2<<3 | delimited:
			h.Value = f.bytes()
		case 3<<3 | delimited:
			rawName = f.bytes()
		}
	}
	if rawName != nil {
		name = rawName
	}
	h.Name = text(name, h.Name)
	return f.err
}

func (o *Origin) decode(message []byte) error {
	f := fields{message: message}
	for f.next() {
		switch f.tag {
		case 1<<3 | delimited:
			o.Topic = string(f.bytes())
		case 2<<3 | varint:
			o.Partition = int32(f.number)
		case 3<<3 | varint:
			o.Offset = int64(f.number)
		}
	}
	return f.err
}

// text allocates only if encoded differs from likely.
func text(encoded []byte, likely string) string {
	if string(encoded) == likely {
		return likely
	}
	return string(encoded)
}

var errMalformed = errors.New("malformed protobuf")

// fields walks over a message. It moves indexes and not slices, since storing a pointer is slow while the garbage
// collector runs.
type fields struct {
	message    []byte
	tag        uint64
	number     uint64 // Of a varint.
	start, end int    // Of the field's content.
	err        error
}

func (f *fields) next() bool {
	if f.end == len(f.message) {
		return false
	}
	f.tag = f.varint()
	switch number, kind := protowire.DecodeTag(f.tag); kind {
	case protowire.VarintType:
		f.number = f.varint()
	case protowire.BytesType:
		f.advance(int(min(f.varint(), math.MaxInt32)))
	default:
		f.advance(protowire.ConsumeFieldValue(number, kind, f.message[f.end:]))
	}
	return f.err == nil
}

// bytes gives a delimited field. It has no spare capacity, so an append cannot reach the next record.
func (f *fields) bytes() []byte {
	return f.message[f.start:f.end:f.end]
}

func (f *fields) varint() uint64 {
	if f.end < len(f.message) && f.message[f.end] < 0x80 {
		f.end++
		return uint64(f.message[f.end-1])
	}
	number, size := protowire.ConsumeVarint(f.message[f.end:])
	f.advance(size)
	return number
}

// advance takes a negative size as protowire's sign of an error.
func (f *fields) advance(size int) {
	if size < 0 || size > len(f.message)-f.end {
		f.err = errMalformed
		return
	}
	f.start, f.end = f.end, f.end+size
}
