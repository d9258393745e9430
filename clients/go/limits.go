package outrigger

import "time"

// What the sidecar takes in one request, as the proto files state it.
const (
	maxTopics      = 1000
	maxSettlements = 10_000
	maxOffsets     = 200_000
	maxHandOver    = 10_000
	maxRecords     = 10_000
	maxHeaders     = 100_000
	maxNameBytes   = 255
	maxOutputBytes = 4<<20 - 1024 // A request may have 4 MiB. This leaves room for the rest of an ack.
	maxWait        = 30 * 24 * time.Hour
)
