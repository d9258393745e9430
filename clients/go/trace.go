package outrigger

import "context"

// A Tracer makes spans, so that this module need not depend on a tracing library. Each method starts a span, and
// returns a context that has it and a function that ends it.
type Tracer interface {
	// Process comes before a call of a handler. The error for end is nil unless the call has failed, timed out, or
	// failed a record. A not-now is no failure.
	Process(ctx context.Context, call Call) (_ context.Context, end func(error))
	// Send comes before a publish. It returns the records to write, and must not change those that it was given.
	Send(ctx context.Context, topic string, records []NewRecord) (_ context.Context, _ []NewRecord, end func(error))
}

// A Propagator is a [Tracer] that also passes a handler's trace on to its outputs.
type Propagator interface {
	// Inject returns the records with the trace's context in their headers, and must not change those that it was given.
	Inject(ctx context.Context, records []NewRecord) []NewRecord
}

// A Call describes a call of a handler to a [Tracer].
type Call struct {
	// Group is that of the subscription in force, so it is known for a named one too.
	Group string
	// Batch says whether the handler is a BatchHandler.
	Batch bool
	// Records has at least one. A Tracer must not change or keep the slice.
	Records []*Record
}
