package outrigger

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "outrigger.example/outrigger/outriggerv1"
)

// A Subscription is a Group with Topics or a TopicPattern; or only the Name of a subscription in the sidecar's
// settings. The fields are those of Subscription and RetryPolicy in consumer.proto, and zero means the default there.
type Subscription struct {
	Name         string
	Group        string
	Topics       []string
	TopicPattern string
	Start        Start
	Ordering     Ordering
	// MaxPerKey is how many records of one key a batch may hold, with OrderingKey.
	MaxPerKey   int
	KeyFormat   Format
	ValueFormat Format
	// KeySchema and ValueSchema go with FormatAvro, FormatAvroSingleObject and FormatProtobuf.
	KeySchema, ValueSchema *Schema
	// MaxAttempts is the number of failed attempts at which a record is rejected. Default: no limit.
	MaxAttempts    int
	InitialBackoff time.Duration
	MaxBackoff     time.Duration
	// RetryDelays takes the place of InitialBackoff and MaxBackoff: the wait after the first failed attempt, after the
	// second, and so on. The last one repeats, and zero is no wait. It has at most 100, each of up to 30 days.
	RetryDelays []time.Duration
	// DeadLetterTopic takes rejected records. Without it they are parked, and hold up their lane.
	DeadLetterTopic string
	// DrainTimeout is how long a partition that is moving away waits for running handlers.
	DrainTimeout time.Duration
	// MaxRate is the most records that the sidecar sends in a second, to all clients together. Default: no limit.
	MaxRate float64
	// MaxRatePerKey is the same for each key, with OrderingKey.
	MaxRatePerKey float64
	RateScope     RateScope
	// Filters must all pass a record for it to be delivered. The other records count as done.
	Filters []Filter
	// ExactlyOnce writes what handlers emit in one Kafka transaction with the offsets. A handler may still run more than
	// once.
	ExactlyOnce bool
}

// RateScope says whom MaxRate is for.
type RateScope int32

const (
	RateScopeSidecar = RateScope(pb.RateScope_RATE_SCOPE_SIDECAR) // Each sidecar by itself. The default.
	RateScopeGroup   = RateScope(pb.RateScope_RATE_SCOPE_GROUP)   // The group, divided by its shares of the partitions.
)

// Start is where a partition with no committed offset starts.
type Start int32

const (
	StartEarliest = Start(pb.Start_START_EARLIEST) // The default.
	StartLatest   = Start(pb.Start_START_LATEST)
)

// Ordering says which records form a lane, and so are handled one after another.
type Ordering int32

const (
	OrderingPartition = Ordering(pb.Ordering_ORDERING_PARTITION) // A partition. The default.
	OrderingKey       = Ordering(pb.Ordering_ORDERING_KEY)       // One key in one partition.
	OrderingNone      = Ordering(pb.Ordering_ORDERING_NONE)      // Each record by itself.
)

// Format says what a key or value holds. The sidecar rejects a record that cannot be given in it.
type Format int32

const (
	FormatBytes    = Format(pb.Format_FORMAT_BYTES)    // Anything. The default.
	FormatText     = Format(pb.Format_FORMAT_TEXT)     // UTF-8.
	FormatJSON     = Format(pb.Format_FORMAT_JSON)     // JSON.
	FormatRegistry = Format(pb.Format_FORMAT_REGISTRY) // Schema Registry framing, which arrives as JSON.

	// These arrive as JSON too, and need a Schema.
	FormatAvro             = Format(pb.Format_FORMAT_AVRO)
	FormatAvroSingleObject = Format(pb.Format_FORMAT_AVRO_SINGLE_OBJECT)
	FormatProtobuf         = Format(pb.Format_FORMAT_PROTOBUF)
)

// A Schema describes records that have no registry.
type Schema struct {
	// Files has the schema first, and then those that it refers to.
	Files []SchemaFile
	// Message is for a Protobuf file that has several.
	Message string
}

// A SchemaFile is an .avsc file, a .proto file or a descriptor set.
type SchemaFile struct {
	Name    string
	Content []byte
}

func (s *Schema) proto() *pb.Schema {
	if s == nil {
		return nil
	}
	schema := &pb.Schema{Message: s.Message}
	for _, file := range s.Files {
		schema.Files = append(schema.Files, &pb.SchemaFile{Name: file.Name, Content: file.Content})
	}
	return schema
}

func (s Subscription) proto() *pb.Subscription {
	retry := &pb.RetryPolicy{
		MaxAttempts:     uint32(s.MaxAttempts),
		InitialBackoff:  optionalDuration(s.InitialBackoff),
		MaxBackoff:      optionalDuration(s.MaxBackoff),
		DeadLetterTopic: s.DeadLetterTopic,
	}
	for _, delay := range s.RetryDelays {
		retry.Delays = append(retry.Delays, durationpb.New(delay))
	}
	if proto.Size(retry) == 0 {
		retry = nil
	}
	var filters []*pb.Filter
	for _, filter := range s.Filters {
		filters = append(filters, filter.proto())
	}
	return &pb.Subscription{
		Name:          s.Name,
		Group:         s.Group,
		Topics:        s.Topics,
		TopicPattern:  s.TopicPattern,
		Start:         pb.Start(s.Start),
		Ordering:      pb.Ordering(s.Ordering),
		MaxPerKey:     uint32(s.MaxPerKey),
		KeyFormat:     pb.Format(s.KeyFormat),
		ValueFormat:   pb.Format(s.ValueFormat),
		KeySchema:     s.KeySchema.proto(),
		ValueSchema:   s.ValueSchema.proto(),
		Retry:         retry,
		DrainTimeout:  optionalDuration(s.DrainTimeout),
		MaxRate:       s.MaxRate,
		MaxRatePerKey: s.MaxRatePerKey,
		RateScope:     pb.RateScope(s.RateScope),
		Filters:       filters,
		ExactlyOnce:   s.ExactlyOnce,
	}
}

func optionalDuration(d time.Duration) *durationpb.Duration {
	if d == 0 {
		return nil
	}
	return durationpb.New(d)
}
