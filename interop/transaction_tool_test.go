package interop

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

// hang writes an hour-old record to the topic "orders", in a transaction that no coordinator knows of.
// Only a broker that does not verify partitions takes it.
func hang(t *testing.T, broker *server.Server) (producerID int64) {
	producerID, epoch, err := newClient(t, broker, kgo.TransactionalID("careless")).ProducerID(t.Context())
	rig.Check(t, err)
	var batch kmsg.RecordBatch
	rig.Check(t, batch.ReadFrom(client.Batch{Records: make([]kmsg.Record, 1), Idempotent: true, ProducerID: producerID}.Encode()))
	const transactional = 1 << 4
	batch.Attributes, batch.ProducerEpoch = transactional, epoch
	batch.FirstTimestamp, batch.MaxTimestamp = firstOrderTime.UnixMilli(), firstOrderTime.UnixMilli()

	request, response := client.ProduceRequest(client.Part{Topic: "orders", Batch: client.Seal(batch)}), kmsg.NewPtrProduceResponse()
	request.TransactionID = kmsg.StringPtr("careless")
	rig.Check(t, dial(t, broker).Call(request, response))
	rig.Check(t, kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode))
	return producerID
}

func TestTransactionsCommand(t *testing.T) {
	t.Parallel()
	broker := rig.StartBroker(t, "transaction.partition.verification.enable=false")
	transactions := remote(t, broker, "TransactionsCommand")
	rig.Check(t, broker.CreateTopic("orders", 1, nil))
	hanging := hang(t, broker)
	producer := newClient(t, broker, kgo.TransactionalID("careful"), kgo.TransactionTimeout(10*time.Minute))
	rig.Check(t, producer.BeginTransaction())
	produceOrders(t, producer, 1)
	open, epoch, err := producer.ProducerID(t.Context())
	rig.Check(t, err)

	listed := transactions("list")
	requireRow(t, listed, fmt.Sprint("careful 1 ", open, " Ongoing"))
	requireRow(t, listed, fmt.Sprint("careless 1 ", hanging, " Empty"))
	requireRow(t, transactions("describe --transactional-id careful"), fmt.Sprintf("1 careful %d %d Ongoing 600000 * * orders-0", open, epoch))
	producers := transactions("describe-producers --topic orders --partition 0")
	requireRow(t, producers, fmt.Sprintf("%d 0 -1 0 %d 0", hanging, firstOrderTime.UnixMilli()))
	requireRow(t, producers, fmt.Sprintf("%d %d -1 0 %d 1", open, epoch, firstOrderTime.UnixMilli()))

	// Both transactions look old, but the coordinator vouches for one.
	found := transactions("find-hanging --broker-id 1")
	requireRow(t, found, fmt.Sprintf("orders 0 %d 0 -1 0", hanging))
	if strings.Count(found, "orders") != 1 {
		t.Errorf("more than one transaction hangs:\n%s", found)
	}
	rig.Check(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	transactions("abort --topic orders --partition 0 --start-offset 0")

	consumer := newClient(t, broker, kgo.ConsumeTopics("orders"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	ctx, cancel := context.WithTimeout(t.Context(), clientTimeout)
	defer cancel()
	fetches := consumer.PollFetches(ctx)
	rig.Check(t, fetches.Err())
	if records := fetches.Records(); len(records) != 1 || records[0].ProducerID != open {
		t.Errorf("read %d records from offset %d, not the committed one alone", len(records), records[0].Offset)
	}
}
