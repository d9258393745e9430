// The benchmark's Go consumers. bench/run.rs describes the arguments after the first, and what is printed.
//
//	consumer franz-go|outrigger ADDRESS GROUP TOPIC LANES RECORDS [KEY=VALUE]...
//
// Both take headers=N, the number of headers that each record must have.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"outrigger.example/outrigger"
)

type job struct {
	address, group, topic string
	settings              map[string]int
}

// take removes a setting, so that any left over can be refused. An absent one is 0.
func (j job) take(name string) int {
	defer delete(j.settings, name)
	return j.settings[name]
}

func (j job) refuseUnknown() {
	for name := range j.settings {
		log.Fatalf("there is no setting %q", name)
	}
}

func main() {
	consumers := map[string]func(job, *tally) error{"franz-go": viaFranzGo, "outrigger": viaOutrigger}
	if len(os.Args) < 7 || consumers[os.Args[1]] == nil {
		log.Fatal("usage: consumer franz-go|outrigger ADDRESS GROUP TOPIC LANES RECORDS [KEY=VALUE]...")
	}
	j := job{address: os.Args[2], group: os.Args[3], topic: os.Args[4], settings: map[string]int{}}
	for _, setting := range os.Args[7:] {
		name, value, _ := strings.Cut(setting, "=")
		j.settings[name] = number(value)
	}
	t := newTally(number(os.Args[5]), number(os.Args[6]), j.take("headers"))
	if err := consumers[os.Args[1]](j, t); err != nil {
		log.Fatal(err)
	}
	for {
		time.Sleep(time.Hour)
	}
}

func number(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		log.Fatal(err)
	}
	return n
}

// viaFranzGo takes the setting max.partition.fetch.bytes.
func viaFranzGo(j job, t *tally) error {
	options := []kgo.Opt{
		kgo.SeedBrokers(j.address),
		kgo.ConsumerGroup(j.group),
		kgo.ConsumeTopics(j.topic),
		// In the background, and as often as the sidecar.
		kgo.AutoCommitInterval(time.Second),
		// The sidecar does not check them either.
		kgo.DisableFetchCRCValidation(),
	}
	if bytes := j.take("max.partition.fetch.bytes"); bytes != 0 {
		options = append(options, kgo.FetchMaxPartitionBytes(int32(bytes)))
	}
	j.refuseUnknown()
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	for t.remaining > 0 {
		fetches := client.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
			for _, record := range fetched.Records {
				for _, header := range record.Headers {
					t.header(header.Key, header.Value)
				}
				t.record(record.Value)
			}
		})
	}
	if err := client.CommitUncommittedOffsets(context.Background()); err != nil {
		return fmt.Errorf("committing: %w", err)
	}
	t.report()
	return nil
}

// viaOutrigger takes the setting batch_size. It stays attached, and leaves its last acks to the periodic commit.
func viaOutrigger(j job, t *tally) error {
	options := outrigger.Options{BatchSize: j.take("batch_size")}
	j.refuseUnknown()
	client, err := outrigger.NewClient(outrigger.Config{Address: j.address})
	if err != nil {
		return err
	}
	subscription := outrigger.Subscription{Group: j.group, Topics: []string{j.topic}}
	return client.ConsumeBatches(context.Background(), subscription, options, func(_ context.Context, records []*outrigger.Record) error {
		for _, record := range records {
			for _, header := range record.Headers {
				t.header(header.Name, header.Value)
			}
			t.record(record.Value)
		}
		if t.remaining == 0 {
			t.report()
		}
		return nil
	})
}
