package outrigger

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"

	"google.golang.org/grpc"

	"outrigger.example/outrigger/internal/kit"
	pb "outrigger.example/outrigger/outriggerv1"
)

func init() {
	kit.Rehearse, kit.ReadTopic, kit.OutputOf = rehearse, readTopic, outputOf
}

// rehearse makes one pass over records, with the plans that a consumer would make. The handler gets copies of them, and
// runs on this goroutine. The error is that of a Fatal.
func rehearse(ctx context.Context, handler BatchHandler, records []*Record, with kit.Terms) ([]kit.Result, error) {
	terms := termsOf(with.Subscription, with.Batched, slog.Default())
	results := make([]kit.Result, len(records))
	stopped := map[lane]bool{}
	for next := 0; next < len(records); {
		p, strands := &plan{terms: terms}, map[lane]*strand{}
		var batch []*Record
		for ; next < len(records) && len(batch) < with.BatchSize; next++ {
			record := *records[next]
			lane := laneOf(&record, terms.ordering)
			if stopped[lane] {
				continue
			}
			if strands[lane] == nil {
				strands[lane] = &strand{lane: lane, plan: p}
			}
			// With no sidecar to tell, a record is known by its index.
			record.place = place{strands[lane], int64(next)}
			batch = append(batch, &record)
		}
		p.cut(batch, true)
		for part := p.next(); part != nil; part = p.next() {
			var e ending
			guarded(func() error { return handler(ctx, part) }, func(err error) { e = p.ended(err) })
			putOff := false
			for _, r := range p.finish(nil, e) {
				result := resultOf(r)
				putOff = putOff || result.Settlement.GetWholeSubscription()
				for _, record := range r.records {
					results[record.place.offset] = result
					if r.fate == acked {
						results[record.place.offset].Outputs = e.outputsOf(record)
					} else {
						stopped[record.place.strand.lane] = true
					}
				}
			}
			if e.fatal != nil || putOff {
				return results, e.fatal
			}
		}
	}
	return results, nil
}

func resultOf(r ruling) kit.Result {
	switch r.fate {
	case acked:
		return kit.Result{Settlement: &pb.Settlement{Outcome: pb.Outcome_OUTCOME_ACK}}
	case failed:
		settlement := &pb.Settlement{}
		setBack(settlement, r.err)
		return kit.Result{Settlement: settlement, Err: r.err}
	default:
		return kit.Result{}
	}
}

// readTopic returns all records of a topic, partition by partition.
func readTopic(ctx context.Context, c *Client, topic string) (records []*Record, err error) {
	if ctx, err = c.authorize(ctx); err != nil {
		return nil, err
	}
	request := &pb.TailRequest{
		Topic:           topic,
		Position:        &pb.TailRequest_Beginning{Beginning: true},
		MaxMessageBytes: uint32(c.config.MaxMessageBytes),
	}
	call, err := pb.NewConsumerServiceClient(c.conn).Tail(ctx, request, grpc.ForceCodecV2(newCodec()))
	for err == nil {
		// A TailResponse has the fields of a ConsumeResponse.
		var response response
		err = call.RecvMsg(&response)
		for _, d := range response.batches {
			records = append(records, d.records...)
		}
	}
	if !errors.Is(err, io.EOF) {
		return nil, err
	}
	slices.SortStableFunc(records, func(a, b *Record) int { return int(a.Partition - b.Partition) })
	return records, nil
}
