// Prints the demo's orders, 32 customers at once and in order for each.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"outrigger.example/outrigger"
)

type order struct {
	ID         int    `json:"id"`
	Customer   string `json:"customer"`
	TotalCents int    `json:"total_cents"`
}

func handle(_ context.Context, _ *outrigger.Record, o order) error {
	if o.TotalCents < 0 {
		return outrigger.Reject(errors.New("the total is negative"))
	}
	fmt.Printf("order %d of %s\n", o.ID, o.Customer)
	return nil
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client, err := outrigger.NewClient(outrigger.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	orders := outrigger.Subscription{Group: "billing", Topics: []string{"orders"}, Ordering: outrigger.OrderingKey}
	if err := client.Consume(ctx, orders, outrigger.Options{Concurrency: 32}, outrigger.JSON(handle)); err != nil {
		log.Fatal(err)
	}
	fmt.Println("committed: true")
}
