package main

import (
	"context"
	"testing"
	"time"

	"outrigger.example/outrigger"
	"outrigger.example/outrigger/outriggertest"
)

// This needs no sidecar.
func TestNegativeTotalIsRejected(t *testing.T) {
	clear(latestOrders)

	results, err := outriggertest.Run(t.Context(), outrigger.JSON(handle), outriggertest.Options{},
		outriggertest.Record(order{ID: 1, Customer: "ada", TotalCents: 1250}),
		outriggertest.Record(order{ID: 2, Customer: "ada", TotalCents: -1}),
	)

	if err != nil || results[0].Outcome != outriggertest.Ack || results[1].Outcome != outriggertest.Reject {
		t.Errorf("the results are %v, with the error %v", results, err)
	}
	if stored := latestOrders["ada"]; stored.id != 1 {
		t.Errorf("the latest order is %d", stored.id)
	}
}

// This needs the program outrigger, on the PATH or in OUTRIGGER_BINARY.
func TestBadOrderBecomesADeadLetterAndTheNextIsStored(t *testing.T) {
	clear(latestOrders)
	sandbox := outriggertest.StartSandbox(t, outriggertest.SandboxConfig{ConfigFile: "outrigger.toml"})
	const bad, good = `{"id": "three", "customer": "bo"}`, `{"id": 4, "customer": "bo", "total_cents": 900}`
	sandbox.Publish("orders",
		outrigger.NewRecord{Key: []byte("bo"), Value: []byte(bad)},
		outrigger.NewRecord{Key: []byte("bo"), Value: []byte(good)},
	)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() {
		ended <- sandbox.Client.Consume(ctx, outrigger.Subscription{Name: "billing"}, outrigger.Options{}, outrigger.JSON(handle))
	}()
	sandbox.WaitUntilDone("billing", 30*time.Second)
	stop()

	if err := <-ended; err != nil {
		t.Fatal(err)
	}
	if letters := sandbox.Read("orders-dead"); len(letters) != 1 || string(letters[0].Value) != bad {
		t.Errorf("the dead letters are %v", letters)
	}
	if stored := latestOrders["bo"]; stored.id != 4 {
		t.Errorf("the latest order is %d", stored.id)
	}
}
