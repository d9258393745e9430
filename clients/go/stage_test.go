package outrigger

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	pb "outrigger.example/outrigger/outriggerv1"
)

// A stage plays the sidecar to a session, within a synctest bubble.
type stage struct {
	*session
	t      *testing.T
	logged strings.Builder

	notesMu sync.Mutex
	notes   []string
}

// attach starts a consumer with a batch handler.
func (s *stage) attach(inForce Subscription, options Options, handler BatchHandler) {
	ctx, cancel := context.WithCancelCause(s.t.Context())
	log := slog.New(slog.NewTextHandler(&s.logged, nil))
	s.session = newSession(&consumer{
		client:       &Client{},
		subscription: &pb.Subscription{},
		options:      options,
		batched:      true,
		handler:      handler,
		values:       s.t.Context(),
		stopping:     func() bool { return ctx.Err() != nil },
		stop:         func(err error) { s.note(err); cancel(err) },
		log:          log,
		lanes:        newLanes(1),
		failures:     newFailureLog(log),
		hooks:        newHooks(s.t.Context(), options),
	})
	s.session.attach(inForce.proto())
	s.outbox.take()
}

func onStage(t *testing.T, story func(*stage)) {
	synctest.Test(t, func(t *testing.T) { story(&stage{t: t}) })
}

func (s *stage) note(words ...any) {
	s.notesMu.Lock()
	defer s.notesMu.Unlock()
	s.notes = append(s.notes, strings.TrimSpace(fmt.Sprintln(words...)))
}

// deliver sends one response. Each text is the batch of a partition, with a letter for each record's key.
func (s *stage) deliver(keys ...string) {
	var response response
	for partition, keys := range keys {
		d := delivery{id: fmt.Sprint("p", partition), partition: TopicPartition{"t", int32(partition)}}
		for offset := range len(keys) {
			d.records = append(d.records, &Record{Topic: "t", Partition: int32(partition), Offset: int64(offset), Key: []byte{keys[offset]}})
		}
		if keys != "" {
			response.batches = append(response.batches, d)
		}
	}
	s.receive(response)
	synctest.Wait()
}

func (s *stage) announce(event string, numbers ...int32) {
	partitions, withdrawn := &pb.Partitions{}, &pb.Withdrawn{}
	for _, number := range numbers {
		partitions.Partitions = append(partitions.Partitions, &pb.TopicPartition{Topic: "t", Partition: &number})
		withdrawn.Batches = append(withdrawn.Batches, fmt.Sprint("p", number))
	}
	s.receive(response{events: []*pb.Event{map[string]*pb.Event{
		"assigned":  {Event: &pb.Event_Assigned{Assigned: partitions}},
		"revoking":  {Event: &pb.Event_Revoking{Revoking: partitions}},
		"revoked":   {Event: &pb.Event_Revoked{Revoked: partitions}},
		"withdrawn": {Event: &pb.Event_Withdrawn{Withdrawn: withdrawn}},
	}[event]}})
	synctest.Wait()
}

// expect takes the notes since its last call, and then the requests.
func (s *stage) expect(want ...string) {
	s.t.Helper()
	synctest.Wait()
	for s.outbox.hasRequests() {
		request := s.outbox.take()
		for _, each := range request.GetHandOver().GetPartitions() {
			s.note("HAND_OVER", each.GetPartition())
		}
		for _, each := range request.GetSettle().GetSettlements() {
			words := []any{each.Outcome.String()[8:], each.Batch, map[bool]any{true: "all", false: each.Offsets}[each.All]}
			for _, output := range each.Outputs {
				words = append(words, output.Topic)
			}
			s.note(words...)
		}
	}
	if !slices.Equal(s.notes, want) {
		s.t.Errorf("got %q, and not %q", s.notes, want)
	}
	s.notes = nil
}
