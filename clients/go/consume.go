package outrigger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	pb "outrigger.example/outrigger/outriggerv1"
)

const (
	firstDelay, maxDelay = 100 * time.Millisecond, 5 * time.Second // Between streams.
	cancelGrace          = time.Second                             // For cancelled handlers to return.
	commitTimeout        = 15 * time.Second                        // For the sidecar to confirm the last commit.
)

// ErrUnconfirmed means that a consumer has stopped, but the sidecar did not confirm that its last acks are committed.
// Nothing is lost; those records may come again. The error that wraps it says why.
var ErrUnconfirmed = errors.New("outrigger: the last commit was not confirmed")

var errLeftOpen = errors.New("a handler is still running, so its stream stays open")

// NoTimeout turns off [Options.HandlerTimeout].
const NoTimeout time.Duration = math.MaxInt64

// Options says how a consumer runs its handler. The zero value is ready to use.
type Options struct {
	// Concurrency is how many calls of the handler may run at once. Default 1.
	Concurrency int
	// BatchSize is the most records that a BatchHandler gets. Default 500.
	BatchSize int
	// BatchWait is how long the sidecar may hold back a batch that is not full. Default: no wait.
	BatchWait time.Duration
	// AcrossPartitions lets one call of a BatchHandler have records of several partitions.
	AcrossPartitions bool
	// AckDeadline bounds how long a frozen process keeps its records. Work is extended for as long as it runs, so this
	// is no timeout for the handler. Default 5 min.
	AckDeadline time.Duration
	// HandlerTimeout is how long a call of the handler may run. Then its context is cancelled, and it is a failed
	// attempt. Default 10 min; [NoTimeout] turns it off.
	HandlerTimeout time.Duration
	// ShutdownTimeout is how long running handlers get once the consumer's context is done. Default 60 s.
	ShutdownTimeout time.Duration
	// ClientName shows in the sidecar's logs and status.
	ClientName string

	// OnAssigned is told of partitions that the sidecar has gained. No handler gets their records until it has returned.
	//
	// The two hooks run one at a time, in the order of the events, and take none of Concurrency. An error or a panic in
	// either stops the consumer, as [Fatal] does. Their context is cancelled if they outlast ShutdownTimeout.
	OnAssigned func(ctx context.Context, partitions []TopicPartition) error
	// OnRevoked is told of partitions that move away, once their handlers have returned, and of all partitions when the
	// consumer stops. Their next owner waits for it, for up to DrainTimeout. If lost is true, as after a broken stream,
	// nobody waits, and another consumer may have them already.
	OnRevoked func(ctx context.Context, partitions []TopicPartition, lost bool) error
}

// Consume calls handler for each record, in order within a lane, until ctx is done. Then it drains: running handlers,
// whose context has the values of ctx but not its end, get ShutdownTimeout to finish. It returns nil if the sidecar
// confirmed the last commit, and else [ErrUnconfirmed].
//
// It waits for a sidecar that is not up, and reconnects. It returns early only for a handler's [Fatal], a hook's error,
// or an error that needs a change to the request or to the sidecar, whose code [status.Code] gives.
func (c *Client) Consume(ctx context.Context, subscription Subscription, options Options, handler Handler) error {
	return c.consume(ctx, subscription, options, false, func(ctx context.Context, records []*Record) error {
		return handler(ctx, records[0])
	})
}

// ConsumeBatches is like [Client.Consume], with a handler that takes many records at once.
func (c *Client) ConsumeBatches(ctx context.Context, subscription Subscription, options Options, handler BatchHandler) error {
	return c.consume(ctx, subscription, options, true, handler)
}

// A consumer is what the streams of one Consume call share.
type consumer struct {
	client       *Client
	subscription *pb.Subscription
	options      Options
	batched      bool
	handler      BatchHandler
	values       context.Context // The caller's, without its end.
	stopping     func() bool
	stop         func(fatal error)
	log          *slog.Logger
	lanes        *lanes
	failures     *failureLog
	hooks        *hooks // Nil if Options has none.
}

func (c *Client) consume(ctx context.Context, sub Subscription, options Options, batched bool, handler BatchHandler) error {
	if min(options.Concurrency, options.BatchSize, sub.MaxPerKey, sub.MaxAttempts) < 0 ||
		min(options.BatchWait, options.AckDeadline, options.ShutdownTimeout) < 0 {
		return errors.New("outrigger: no number in Subscription or Options may be negative")
	}
	if options.HandlerTimeout < 0 {
		return errors.New("outrigger: HandlerTimeout must be positive, or NoTimeout for none")
	}
	if len(sub.Topics) > maxTopics {
		return status.Errorf(codes.InvalidArgument, "outrigger: give at most %d Topics, or a TopicPattern", maxTopics)
	}
	for i, filter := range sub.Filters {
		if err := filter.check(); err != nil {
			return status.Errorf(codes.InvalidArgument, "outrigger: Filters[%d]: %v", i, err)
		}
	}
	options.Concurrency = cmp.Or(options.Concurrency, 1)
	options.BatchSize = cmp.Or(options.BatchSize, 500)
	options.AckDeadline = cmp.Or(options.AckDeadline, 5*time.Minute)
	options.HandlerTimeout = cmp.Or(options.HandlerTimeout, 10*time.Minute)
	options.ShutdownTimeout = cmp.Or(options.ShutdownTimeout, time.Minute)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var firstFatal atomic.Pointer[error]
	stop := func(fatal error) {
		firstFatal.CompareAndSwap(nil, &fatal)
		cancel()
	}
	consumer := &consumer{
		client:       c,
		subscription: sub.proto(),
		options:      options,
		batched:      batched,
		handler:      handler,
		values:       context.WithoutCancel(ctx),
		stopping:     func() bool { return ctx.Err() != nil },
		stop:         stop,
		log:          c.config.Logger,
		lanes:        newLanes(options.Concurrency),
		failures:     newFailureLog(c.config.Logger),
	}
	consumer.hooks = newHooks(consumer.values, options)
	defer consumer.failures.summarize()
	err := consumer.loop(ctx)
	if fatal := firstFatal.Load(); fatal != nil {
		// It is not wrapped too, since a caller may take ErrUnconfirmed for an ordinary stop.
		if err != nil {
			consumer.log.Warn(err.Error())
		}
		return fmt.Errorf("outrigger: %w", *fatal)
	}
	return err
}

func (c *consumer) loop(ctx context.Context) error {
	acks := confirmation{inDoubt: map[TopicPartition]doubt{}}
	for delay := firstDelay; ; {
		s := c.open()
		select {
		case <-ctx.Done():
		case <-s.ended:
			if !c.passing(s.err) {
				s.finish()
				return fmt.Errorf("outrigger: consuming: %w", s.err)
			}
			if delay = min(2*delay, maxDelay); s.attached() {
				delay = firstDelay
			}
			c.log.Warn("outrigger: waiting for the sidecar", "error", s.err)
			await(ctx.Done(), delay/2+rand.N(delay/2))
		}
		stopping := ctx.Err() != nil
		if stopping && !s.finish() {
			return fmt.Errorf("%w: %w", ErrUnconfirmed, errLeftOpen)
		}
		acks.streamEnded(s)
		if stopping {
			return acks.err()
		}
	}
}

// A confirmation says whether a consumer's acks are known to be stored. A stream's status covers only its own acks. Those
// of a stream that did not end well stay in doubt until one that does has acked as far in the same partition.
type confirmation struct {
	lastStream error
	inDoubt    map[TopicPartition]doubt
}

type doubt struct {
	highestAck int64
	cause      error
}

func (c *confirmation) streamEnded(s *stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inForce == nil {
		return
	}
	c.lastStream = errors.Join(s.staleAck, s.err)
	for p, offset := range s.acked {
		if earlier := c.inDoubt[p].highestAck; c.lastStream != nil {
			c.inDoubt[p] = doubt{max(offset, earlier), c.lastStream}
		} else if offset >= earlier {
			delete(c.inDoubt, p)
		}
	}
}

func (c *confirmation) err() error {
	if c.lastStream != nil {
		return fmt.Errorf("%w: %w", ErrUnconfirmed, c.lastStream)
	}
	for _, d := range c.inDoubt {
		return fmt.Errorf("%w: %w", ErrUnconfirmed, d.cause)
	}
	return nil
}

// passing reports whether to call again after err. The first two codes are the sidecar's, and gRPC itself gives any of
// them for a connection that broke.
func (c *consumer) passing(err error) bool {
	s, ok := status.FromError(err)
	switch s.Code() {
	case codes.Unavailable, codes.Aborted, codes.Canceled, codes.Internal, codes.Unknown, codes.OK:
		return ok && c.client.conn.GetState() != connectivity.Shutdown
	default:
		return false
	}
}

// A stream is one Consume call.
type stream struct {
	*session
	abort context.CancelFunc
	ended chan struct{}
	err   error // Set before ended is closed.
}

func (c *consumer) open() *stream {
	ctx, abort := context.WithCancel(c.values)
	s := &stream{session: newSession(c), abort: abort, ended: make(chan struct{})}
	go func() {
		s.err = s.read(ctx)
		s.end()
		s.outbox.close()
		abort()
		close(s.ended)
	}()
	return s
}

func (s *stream) read(ctx context.Context) error {
	ctx, err := s.client.authorize(ctx)
	if err != nil {
		return err
	}
	call, err := pb.NewConsumerServiceClient(s.client.conn).Consume(ctx, grpc.ForceCodecV2(newCodec()))
	if err != nil {
		return err
	}
	go s.write(call)
	go s.tick()
	for {
		var response response
		if err := call.RecvMsg(&response); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		s.receive(response)
	}
}

// write leaves errors to read, to which gRPC gives the stream's status.
func (s *stream) write(call pb.ConsumerService_ConsumeClient) {
	for request := s.outbox.take(); request != nil; request = s.outbox.take() {
		if call.Send(request) != nil {
			return
		}
	}
	_ = call.CloseSend()
}

func (s *stream) tick() {
	extensions, looks := time.NewTicker(max(s.options.AckDeadline/3, 1)), time.NewTicker(lookInterval)
	defer extensions.Stop()
	defer looks.Stop()
	for {
		select {
		case <-s.ended:
			return
		case <-extensions.C:
			s.extend()
		case <-looks.C:
			s.look()
		}
	}
}

// finish drains the stream, and reports whether it has ended. It stays open for a handler that will not return, since
// closing it would give that record to another.
func (s *stream) finish() bool {
	s.drain()
	deadline := time.Now().Add(s.options.ShutdownTimeout)
	if !await(s.lanes.done(), s.options.ShutdownTimeout) {
		s.log.Warn("outrigger: cancelling the handlers that outlasted ShutdownTimeout")
		s.cancelCalls()
		await(s.lanes.done(), cancelGrace)
	}
	// The hooks get a moment even if the handlers have used up the time.
	s.finishHooks(max(time.Until(deadline), cancelGrace))
	if !s.holdsWork() {
		s.close()
		return true
	}
	s.client.keepOpenFor(func() {
		for s.holdsWork() {
			time.Sleep(lookInterval)
		}
		s.close()
	})
	return false
}

// close returns once the stream has ended.
func (s *stream) close() {
	s.outbox.close()
	if !await(s.ended, cancelGrace) && s.attached() {
		await(s.ended, commitTimeout)
	}
	s.abort()
	<-s.ended
}

// await reports whether done was closed within timeout.
func await(done <-chan struct{}, timeout time.Duration) bool {
	select {
	case <-done:
		return true
	case <-time.After(timeout):
		return false
	}
}
