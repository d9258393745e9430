package outrigger

import (
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	pb "outrigger.example/outrigger/outriggerv1"
)

const (
	// This many failures in a row are logged in full. After them, one more is for each minute that passes.
	inFull, timeForOneMore = 5, time.Minute
	summaryInterval        = 10 * time.Second
	// A summary tells this many kinds of failure apart, and shows the commonest few, each with the start of a reason.
	kindsCounted, kindsShown, reasonLength = 100, 3, 200
)

// Failures are of one kind if they differ only in words with a digit, such as offsets and ids.
var idPattern = regexp.MustCompile(`[\w-]*\d[\w-]*`)

// A failureLog logs a consumer's failed calls: a few in full and the rest in summaries, so that an outage cannot flood
// the log.
type failureLog struct {
	log *slog.Logger

	mu        sync.Mutex
	allowance float64
	failedAt  time.Time
	unlogged  int
	kinds     map[string]failureKind
	timer     *time.Timer // Runs while there are unlogged failures.
}

type failureKind struct {
	example string
	count   int
}

func newFailureLog(log *slog.Logger) *failureLog {
	return &failureLog{log: log, allowance: inFull, failedAt: time.Now(), kinds: map[string]failureKind{}}
}

// add takes the retry or reject that err has led to.
func (l *failureLog) add(p TopicPartition, settlement *pb.Settlement, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	l.allowance = min(l.allowance+float64(now.Sub(l.failedAt))/float64(timeForOneMore), inFull)
	l.failedAt = now
	if l.allowance >= 1 {
		l.allowance--
		l.log.Warn("outrigger: the handler failed", "topic", p.Topic, "partition", p.Partition,
			"offset", settlement.Offsets[0], "outcome", settlement.Outcome.String(), "error", err)
		return
	}
	if l.unlogged++; l.unlogged == 1 {
		l.timer = time.AfterFunc(summaryInterval, l.summarize)
	}
	verb := "retrying"
	if settlement.Outcome == pb.Outcome_OUTCOME_REJECT {
		verb = "rejecting"
	}
	firstLine, _, _ := strings.Cut(settlement.Reason, "\n")
	example := fmt.Sprintf("%s %s/%d@%d: %.*s", verb, p.Topic, p.Partition, settlement.Offsets[0], reasonLength, firstLine)
	name := idPattern.ReplaceAllString(example, "#")
	if kind, known := l.kinds[name]; known {
		l.kinds[name] = failureKind{kind.example, kind.count + 1}
	} else if len(l.kinds) < kindsCounted {
		l.kinds[name] = failureKind{example, 1}
	}
}

// summarize logs the failures that have only been counted, if there are any.
func (l *failureLog) summarize() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unlogged == 0 {
		return
	}
	l.timer.Stop()
	kinds := slices.SortedFunc(maps.Values(l.kinds), func(a, b failureKind) int { return b.count - a.count })
	var parts []string
	others := l.unlogged
	for _, kind := range kinds[:min(len(kinds), kindsShown)] {
		parts = append(parts, fmt.Sprintf("%d like [%s]", kind.count, kind.example))
		others -= kind.count
	}
	if others > 0 {
		parts = append(parts, fmt.Sprintf("%d of other kinds", others))
	}
	l.log.Warn(fmt.Sprintf("outrigger: %d more failed in the last %.0f s: %s",
		l.unlogged, summaryInterval.Seconds(), strings.Join(parts, ", ")))
	l.unlogged = 0
	clear(l.kinds)
}
