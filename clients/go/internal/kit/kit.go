// Package kit lets outriggertest reach code of package outrigger that is no part of its API. Package outrigger sets the
// variables. They have no exact types, since those would need an import of that package.
package kit

import pb "outrigger.example/outrigger/outriggerv1"

var (
	// Rehearse is a func(context.Context, outrigger.BatchHandler, []*outrigger.Record, Terms) ([]Result, error).
	Rehearse any
	// ReadTopic is a func(context.Context, *outrigger.Client, string) ([]*outrigger.Record, error).
	ReadTopic any
	// OutputOf is a func(*pb.Output) outrigger.Output.
	OutputOf any
)

// Terms say how Rehearse runs a handler.
type Terms struct {
	Subscription *pb.Subscription
	Batched      bool
	BatchSize    int
}

// A Result is what a consumer would have told the sidecar about a record. Settlement is nil if the record would only
// have come again.
type Result struct {
	Settlement *pb.Settlement
	Err        error
	Outputs    []*pb.Output
}
