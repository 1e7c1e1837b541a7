package broker_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/broker"
)

func Example() {
	if err := writeAndRead(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: offset 0: hello
}

func writeAndRead(ctx context.Context) (err error) {
	dir, err := os.MkdirTemp("", "cordwood")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	running, err := broker.Start(ctx, broker.Options{DataDir: dir, Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, running.Close()) }()

	client, err := kgo.NewClient(kgo.SeedBrokers(running.Addr()), kgo.AllowAutoTopicCreation(),
		kgo.DefaultProduceTopic("greetings"), kgo.ConsumeTopics("greetings"))
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.ProduceSync(ctx, kgo.StringRecord("hello")).FirstErr(); err != nil {
		return err
	}
	fetches := client.PollFetches(ctx)
	for record := range fetches.RecordsAll() {
		fmt.Printf("offset %d: %s\n", record.Offset, record.Value)
	}
	return fetches.Err()
}
