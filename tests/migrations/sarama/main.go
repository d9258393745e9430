// A service on Sarama. Takes BROKERS GROUP TOPIC [cooperative-sticky], and prints each record's partition and offset.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/IBM/sarama"
)

type printer struct{}

func (printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		fmt.Println(message.Partition, message.Offset)
		session.MarkMessage(message, "")
	}
	return nil
}

func main() {
	brokers, groupID, topic := os.Args[1], os.Args[2], os.Args[3]
	sarama.Logger = log.Default()
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Group.Heartbeat.Interval = 200 * time.Millisecond
	if len(os.Args) > 4 {
		config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{
			sarama.NewBalanceStrategyCooperativeSticky(),
		}
	}
	group, err := sarama.NewConsumerGroup([]string{brokers}, groupID, config)
	if err != nil {
		log.Fatal(err)
	}
	running, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	for running.Err() == nil {
		if err := group.Consume(running, []string{topic}, printer{}); err != nil {
			log.Print(err)
		}
	}
	if err := group.Close(); err != nil {
		log.Print(err)
	}
}
