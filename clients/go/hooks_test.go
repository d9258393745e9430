package outrigger

import (
	"context"
	"testing"
	"time"
)

// withHooks starts a consumer whose hooks and handler each make a note, and then wait for their result.
func (s *stage) withHooks() (hook, handler chan error) {
	hook, handler = make(chan error), make(chan error)
	options := Options{
		OnAssigned: func(_ context.Context, partitions []TopicPartition) error {
			s.note("assigned", partitions)
			return <-hook
		},
		OnRevoked: func(_ context.Context, partitions []TopicPartition, lost bool) error {
			s.note(map[bool]string{false: "revoked", true: "lost"}[lost], partitions)
			return <-hook
		},
	}
	s.attach(byPartition, options, func(_ context.Context, records []*Record) error {
		s.note("call", records[0].Partition)
		return <-handler
	})
	return hook, handler
}

func TestPartitionThatWaitsForItsHookTakesNoSlot(t *testing.T) {
	onStage(t, func(s *stage) {
		hook, handler := s.withHooks()
		s.announce("assigned", 1)
		hook <- nil
		s.announce("assigned", 0)

		s.deliver("a", "a")
		handler <- nil
		s.expect("assigned [{t 1}]", "assigned [{t 0}]", "call 1", "ACK p1 all")
		hook <- nil
		handler <- nil

		s.expect("call 0", "ACK p0 all")
	})
}

func TestHandOverFollowsTheCallsAndTheHookUnlessThePartitionIsLost(t *testing.T) {
	onStage(t, func(s *stage) {
		hook, handler := s.withHooks()
		s.announce("assigned", 0, 1, 2)
		hook <- nil
		s.deliver("a")
		s.announce("revoking", 0, 1, 2)
		s.announce("revoked", 1)
		s.expect("assigned [{t 0} {t 1} {t 2}]", "call 0")

		handler <- nil
		s.expect("revoked [{t 0} {t 2}]", "ACK p0 all")
		s.announce("revoked", 2)
		hook <- nil
		hook <- nil
		s.expect("lost [{t 1}]", "HAND_OVER 0")

		s.announce("revoked", 0)
		s.end()
		s.expect()
	})
}

func TestFailedHookStopsTheConsumerAndIsNotUndone(t *testing.T) {
	onStage(t, func(s *stage) {
		hook, _ := s.withHooks()
		s.announce("assigned", 0)
		hook <- nil
		s.announce("assigned", 1)
		s.announce("assigned", 2)
		s.deliver("", "a")
		s.expect("assigned [{t 0}]", "assigned [{t 1}]")

		hook <- errDown
		s.expect("OnAssigned stopped the consumer: down", "RELEASE p1 [0]")
		go s.finishHooks(time.Minute)
		hook <- nil

		s.expect("revoked [{t 0}]")
	})
}

func TestPartitionThatComesAndGoesDuringADrainIsHandedOverWithNoHook(t *testing.T) {
	onStage(t, func(s *stage) {
		s.withHooks()
		s.drain()

		s.announce("assigned", 0)
		s.announce("revoking", 0)

		s.expect("HAND_OVER 0")
	})
}

func TestHookThatOutlastsTheShutdownIsCancelled(t *testing.T) {
	onStage(t, func(s *stage) {
		s.attach(byPartition, Options{OnRevoked: func(ctx context.Context, _ []TopicPartition, _ bool) error {
			<-ctx.Done()
			s.note("cancelled")
			return nil
		}}, nil)
		s.announce("assigned", 0)

		s.finishHooks(time.Minute)

		s.expect("cancelled")
	})
}

func TestHandlerThatOutlastsTheShutdownHoldsUpNoOtherPartitionsHook(t *testing.T) {
	onStage(t, func(s *stage) {
		hook, handler := s.withHooks()
		s.announce("assigned", 0, 1)
		hook <- nil
		s.deliver("a")
		s.expect("assigned [{t 0} {t 1}]", "call 0")
		close(hook)
		call := &stream{session: s.session, abort: func() {}, ended: make(chan struct{})}

		ended := call.finish()

		s.expect("revoked [{t 1}]")
		if ended {
			t.Error("the stream was closed beside a running handler")
		}
		handler <- nil
		s.expect("RELEASE p0 [0]")
		s.end()
		close(call.ended)
		time.Sleep(lookInterval)
		s.expect()
	})
}
