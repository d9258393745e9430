// Package outrigger consumes and publishes Kafka records through the Outrigger sidecar.
//
//	client, err := outrigger.NewClient(outrigger.Config{})
//	...
//	orders := outrigger.Subscription{Group: "billing", Topics: []string{"orders"}, Ordering: outrigger.OrderingKey}
//	err = client.Consume(ctx, orders, outrigger.Options{Concurrency: 32}, handle)
//
// Delivery is at least once, so a handler must be safe to repeat. Package outriggertest helps to test one, and
// package outriggerv1 has the generated stubs.
package outrigger
