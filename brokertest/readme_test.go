package brokertest_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/brokertest"
)

func TestOrderSurvivesACrash(t *testing.T) {
	broker := brokertest.Start(t, brokertest.Options{Topics: []brokertest.Topic{{Name: "orders"}}})
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr()), kgo.DefaultProduceTopic("orders"))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if err := client.ProduceSync(t.Context(), kgo.StringRecord("one pizza")).FirstErr(); err != nil {
		t.Fatal(err)
	}

	broker.Crash()
	broker.Restart()

	client.AddConsumeTopics("orders")
	fetches := client.PollFetches(t.Context())
	if records := fetches.Records(); len(records) != 1 || string(records[0].Value) != "one pizza" {
		t.Fatalf("got %v, with error %v", records, fetches.Err())
	}
}
