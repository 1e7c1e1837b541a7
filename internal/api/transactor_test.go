package api_test

import (
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/txn"
)

// The last versions before KIP-890.
var classicVersions = map[kmsg.Key]int16{kmsg.Produce: 11, kmsg.AddPartitionsToTxn: 3, kmsg.EndTxn: 4, kmsg.TxnOffsetCommit: 4}

// transactor is a transactional producer that sends only the requests that it is told to.
type transactor struct {
	*conn
	txn.Producer
	name      string
	timeoutMs int32
	// sequences has the next of each partition.
	sequences map[txn.Partition]int32
}

// newTransactor returns an initialised producer that follows KIP-890.
func (c *conn) newTransactor() *transactor {
	c.t.Helper()
	p := c.transactor("txn-" + rand.Text())
	expectCode(c.t, "InitProducerId", p.initialise(), nil)
	return p
}

// transactor returns a producer that has yet to be initialised.
func (c *conn) transactor(name string) *transactor {
	c.t.Helper()
	settled(c.t, "the coordinator was found", func() bool {
		request := &kmsg.FindCoordinatorRequest{CoordinatorType: 1, CoordinatorKeys: []string{name}}
		return ask(c.at(kmsg.FindCoordinator, 4), request).Coordinators[0].ErrorCode == 0
	})
	view := c.at(kmsg.AddPartitionsToTxn, 3)
	for key, version := range c.chosen {
		view.chosen[key] = version
	}
	return &transactor{conn: view, Producer: txn.NoProducer, name: name, timeoutMs: 2 * timeoutMillis}
}

// classic has the producer keep to the protocol before KIP-890, where no version has been chosen.
func (p *transactor) classic() *transactor {
	for key, version := range classicVersions {
		if _, chosen := p.chosen[key]; !chosen {
			p.chosen[key] = version
		}
	}
	return p
}

// bothProtocols runs a subtest with a producer of each kind.
func (c *conn) bothProtocols(test func(t *testing.T, p *transactor, kip890 bool)) {
	t := c.t.(*testing.T)
	t.Run("classic", func(t *testing.T) { test(t, dial(t, c.addr).newTransactor().classic(), false) })
	t.Run("KIP-890", func(t *testing.T) { test(t, dial(t, c.addr).newTransactor(), true) })
}

// twin returns the producer as it is now, to send what the original will have left behind.
func (p *transactor) twin() *transactor {
	twin := *p
	twin.sequences = maps.Clone(p.sequences)
	return &twin
}

// reconnect moves the producer to another connection.
func (p *transactor) reconnect(c *conn) {
	view := *c
	view.chosen = p.chosen
	p.conn = &view
}

// patiently sends a request again for as long as Kafka is busy. Cordwood waits instead.
func (p *transactor) patiently(request func() int16) (code int16) {
	p.t.Helper()
	if *kafkaAddr == "" {
		return request()
	}
	busy := []*kerr.Error{
		kerr.ConcurrentTransactions, kerr.NotCoordinator, kerr.CoordinatorLoadInProgress, kerr.CoordinatorNotAvailable, kerr.NotEnoughReplicas,
	}
	eventually(p.t, "the coordinator is ready", func() bool {
		code = request()
		return !slices.Contains(busy, kerr.TypedErrorForCode(code))
	})
	return code
}

func (p *transactor) become(code int16, id int64, epoch int16) int16 {
	if next := (txn.Producer{ID: id, Epoch: epoch}); code == 0 && next != p.Producer && next != txn.NoProducer {
		p.Producer, p.sequences = next, map[txn.Partition]int32{}
	}
	return code
}

func (p *transactor) initialise() int16 {
	p.t.Helper()
	return p.patiently(func() int16 {
		answer := ask(p.conn, &kmsg.InitProducerIDRequest{
			TransactionalID: &p.name, TransactionTimeoutMillis: p.timeoutMs, ProducerID: p.ID, ProducerEpoch: p.Epoch,
		})
		return p.become(answer.ErrorCode, answer.ProducerID, answer.ProducerEpoch)
	})
}

// add returns each partition's code.
func (p *transactor) add(of topic, partitions ...int32) []int16 {
	p.t.Helper()
	request := &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: p.name, ProducerID: p.ID, ProducerEpoch: p.Epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: of.name, Partitions: partitions}},
	}
	codes := make([]int16, len(partitions))
	p.patiently(func() int16 {
		for _, answer := range ask(p.conn, request).Topics[0].Partitions {
			codes[slices.Index(partitions, answer.Partition)] = answer.ErrorCode
		}
		return codes[0]
	})
	return codes
}

// keyed returns a batch of one record, whose key is the first byte of its value.
func keyed(fields batch.Fields, value string) batch.Batch {
	builder := batch.NewBuilder(fields)
	builder.Add(time.Now().UnixMilli(), []byte(value[:1]), []byte(value))
	built, err := builder.Build()
	if err != nil {
		panic(err)
	}
	return built
}

// production returns a request with the next batch for a partition.
func (p *transactor) production(to topic, partition int32, value string) *kmsg.ProduceRequest {
	request := production(to, keyed(batch.Fields{
		LeaderEpoch: -1, ProducerID: p.ID, ProducerEpoch: p.Epoch, Transactional: true,
		BaseSequence: p.sequences[txn.Partition{Topic: to.name, Index: partition}],
	}, value))
	request.TransactionID, request.Topics[0].Partitions[0].Partition = &p.name, partition
	return request
}

func (p *transactor) try(to topic, partition int32, value string) int16 {
	p.t.Helper()
	code := p.patiently(func() int16 { return ask(p.conn, p.production(to, partition, value)).Topics[0].Partitions[0].ErrorCode })
	if code == 0 {
		p.sequences[txn.Partition{Topic: to.name, Index: partition}]++
	}
	return code
}

func (p *transactor) addsItself(key kmsg.Key) bool {
	version, chosen := p.chosen[key]
	return chosen && version <= classicVersions[key]
}

// put produces a record that must be accepted, after adding its partition if the protocol needs that.
func (p *transactor) put(to topic, partition int32, value string) {
	p.t.Helper()
	if p.addsItself(kmsg.Produce) {
		expectCode(p.t, "AddPartitionsToTxn", p.add(to, partition)[0], nil)
	}
	expectCode(p.t, "producing "+value, p.try(to, partition, value), nil)
}

func (p *transactor) ending(commit bool) *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{TransactionalID: p.name, ProducerID: p.ID, ProducerEpoch: p.Epoch, Commit: commit}
}

func (p *transactor) end(commit bool) int16 {
	p.t.Helper()
	return p.patiently(func() int16 {
		answer := ask(p.conn, p.ending(commit))
		return p.become(answer.ErrorCode, answer.ProducerID, answer.ProducerEpoch)
	})
}

// finish ends a transaction, and waits until it is complete.
func (p *transactor) finish(commit bool) {
	p.t.Helper()
	expectCode(p.t, "EndTxn", p.end(commit), nil)
	p.awaitCompletion()
}

func (p *transactor) awaitCompletion() {
	p.t.Helper()
	eventually(p.t, "the transaction is complete", func() bool { return strings.HasPrefix(p.status().State, "Complete") })
}

func (p *transactor) status() kmsg.DescribeTransactionsResponseTransactionState {
	p.t.Helper()
	return ask(p.conn, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.name}}).TransactionStates[0]
}

// stableOffset is where read_committed ends.
func (c *conn) stableOffset(of topic, partition int32) int64 {
	c.t.Helper()
	request := listing(of, partition, latest)
	request.IsolationLevel = 1
	return ask(c, request).Topics[0].Partitions[0].Offset
}

// committedValues returns what franz-go gives a read_committed consumer that starts at an offset.
func (c *conn) committedValues(from topic, partition int32, offset int64) (values []string) {
	c.t.Helper()
	for {
		request := fetching(from, offset)
		request.IsolationLevel, request.Topics[0].Partitions[0].Partition = 1, partition
		answer := ask(c, request).Topics[0].Partitions[0]
		options := kgo.ProcessFetchPartitionOpts{Offset: offset, IsolationLevel: kgo.ReadCommitted(), Topic: from.name, Partition: partition}
		fetched, next := kgo.ProcessFetchPartition(options, &answer, kgo.DefaultDecompressor(), nil)
		must(c.t, fetched.Err)
		for _, record := range fetched.Records {
			values = append(values, string(record.Value))
		}
		if next == offset {
			return values
		}
		offset = next
	}
}
