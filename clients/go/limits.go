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
	maxWait        = 30 * 24 * time.Hour
)
