package outrigger

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pb "outrigger.example/outrigger/outriggerv1"
)

// logOf runs story on a fake clock, and returns the lines that its failures leave.
func logOf(t *testing.T, story func(fail func(offset int64, reason string))) []string {
	var written strings.Builder
	synctest.Test(t, func(*testing.T) {
		failures := newFailureLog(slog.New(slog.NewTextHandler(&written, nil)))
		story(func(offset int64, reason string) {
			settlement, err := &pb.Settlement{Offsets: []int64{offset}}, errors.New(reason)
			setBack(settlement, err)
			failures.add(TopicPartition{"orders", 0}, settlement, err)
		})
		failures.summarize()
	})
	return slices.Collect(strings.Lines(written.String()))
}

func TestLongOutageIsLoggedAtABoundedRateAndALaterFailureInFull(t *testing.T) {
	lines := logOf(t, func(fail func(int64, string)) {
		for offset := range int64(5900) {
			fail(offset, fmt.Sprintf("request %x0 timed out", offset))
			time.Sleep(101 * time.Millisecond)
		}
		time.Sleep(time.Minute)
		fail(0, "alone")
	})

	whole, counted := 0, 0
	for _, line := range lines {
		var count int
		_, message, _ := strings.Cut(line, "outrigger: ")
		if _, err := fmt.Sscanf(message, "%d more failed", &count); err != nil {
			whole++
		}
		counted += count
	}
	if whole != 5+9+1 || counted != 5900-5-9 || len(lines)-whole > 60 {
		t.Errorf("%d lines have %d failures in full, and count %d", len(lines), whole, counted)
	}
	if !strings.Contains(lines[5], "100 more failed in the last 10 s: 100 like [retrying orders/0@5: request 50 timed out]") {
		t.Errorf("the first summary is %s", lines[5])
	}
	if last := lines[len(lines)-1]; !strings.Contains(last, "error=alone") {
		t.Errorf("the last line is %s", last)
	}
}

func TestSummaryIsShortHoweverManyKindsThereAre(t *testing.T) {
	lines := logOf(t, func(fail func(int64, string)) {
		for i, reason := range []string{"rare", strings.Repeat("long", 100), "common\ndetails", "first"} {
			for range 5 - i {
				fail(0, reason)
			}
		}
		for length := range 150 {
			fail(0, strings.Repeat("x", length))
		}
	})

	want := "159 more failed in the last 10 s: 4 like [retrying orders/0@0: " + strings.Repeat("long", 50) +
		"], 3 like [retrying orders/0@0: common], 2 like [retrying orders/0@0: first], 150 of other kinds"
	if len(lines) != 6 || !strings.Contains(lines[5], want) {
		t.Errorf("the log is %q", lines)
	}
}
