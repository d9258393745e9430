package main

import (
	"encoding/binary"
	"fmt"
	"log"
	"time"
)

// A tally checks that every record arrives once and in order, and keeps the time. It ends the process at a fault, since
// an error from a handler would only be retried.
type tally struct {
	expected    []uint32 // The sequence number that each lane is to have next.
	remaining   int
	headers     int // How many each record must have.
	headersSeen int // Since the last record.
	started     time.Time
	elapsed     time.Duration
}

func newTally(lanes, records, headers int) *tally {
	return &tally{expected: make([]uint32, lanes), remaining: records, headers: headers}
}

// header counts a header of the record that comes next.
func (t *tally) header(name string, value []byte) {
	if name == "" || len(value) == 0 {
		log.Fatalf("the header %q has lost its name or its value", name)
	}
	t.headersSeen++
}

// record counts a value, which starts as bench/payload.rs lays it out.
func (t *tally) record(value []byte) {
	if t.started.IsZero() {
		t.started = time.Now()
		fmt.Println("first")
	}
	if len(value) < 8 {
		log.Fatal("a record has lost its value")
	}
	lane, sequence := binary.BigEndian.Uint32(value), binary.BigEndian.Uint32(value[4:])
	if int(lane) >= len(t.expected) {
		log.Fatal("a record names a lane that was never written")
	}
	if sequence != t.expected[lane] {
		log.Fatalf("lane %d gave its record %d when %d was due", lane, sequence, t.expected[lane])
	}
	if t.headersSeen != t.headers {
		log.Fatalf("a record has %d headers, not %d", t.headersSeen, t.headers)
	}
	t.headersSeen = 0
	t.expected[lane]++
	if t.remaining--; t.remaining == 0 {
		t.elapsed = time.Since(t.started)
		fmt.Println("last")
	}
}

func (t *tally) report() {
	fmt.Printf("figures {\"seconds\": %f}\n", t.elapsed.Seconds())
}
