package history

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// transactionVersion is the feature level whose protocol a client speaks: 2 is KIP-890's.
type transactionVersion int

var transactionVersions = []transactionVersion{1, 2}

// transactionTimeout is how long an abandoned transaction holds up every consumer.
const transactionTimeout = 400 * time.Millisecond

func (a *actor) transactionOptions(v transactionVersion, id string) []kgo.Opt {
	versions := kversion.Stable()
	if v == 1 {
		versions.SetMaxKeyVersion(kmsg.Produce.Int16(), 11)
		versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 4)
		versions.SetMaxKeyVersion(kmsg.EndTxn.Int16(), firstNewEndTxn-1)
	}
	return []kgo.Opt{kgo.TransactionalID(id), kgo.TransactionTimeout(a.stretched(transactionTimeout)), kgo.MaxVersions(versions)}
}

// send writes the records, of which the partition, transaction and origin are set, and reports whether
// all were acknowledged. The key names the send, so compaction may remove nothing that is committed.
func (a *actor) send(client *kgo.Client, sends []*Send) bool {
	var answers sync.WaitGroup
	var acknowledged atomic.Int64
	for _, send := range sends {
		send.Call = a.begin(a.name)
		answers.Add(1)
		client.Produce(a.ctx, &kgo.Record{
			Topic: send.Partition.Topic, Partition: send.Partition.Index,
			Key: strconv.AppendInt(nil, int64(send.ID), 10), Value: make([]byte, a.random.IntN(200)),
		}, func(written *kgo.Record, err error) {
			defer answers.Done()
			a.end(&send.Call, err)
			if err == nil {
				send.Offset = written.Offset
				acknowledged.Add(1)
			}
			record(&a.recorder, &a.history.Sends, send)
		})
	}
	// A record that was in flight when the broker went is not given up until the client is closed.
	stop := context.AfterFunc(a.ctx, client.Close)
	answers.Wait()
	stop()
	a.count(acknowledgedSends, int(acknowledged.Load()))
	return int(acknowledged.Load()) == len(sends)
}

// someSends makes a few sends to random partitions.
func (a *actor) someSends(transaction ID, partitions []Partition) []*Send {
	sends := make([]*Send, 1+a.random.IntN(4))
	for i := range sends {
		sends[i] = &Send{Partition: pick(a.random, partitions...), Transaction: transaction}
	}
	return sends
}

// produce is an idempotent producer.
func (a *actor) produce() error {
	client, err := kgo.NewClient(a.options()...)
	if err != nil {
		return err
	}
	defer client.Close()
	for a.pause(30*time.Millisecond) && !a.oneIn(200) {
		if !a.send(client, a.someSends(0, partitionsOf(diskTopic))) {
			break
		}
	}
	return nil
}

// litter writes records without keys, which the history leaves out and a power cut may take.
func (a *actor) litter() error {
	client, err := kgo.NewClient(a.options(kgo.DisableIdempotentWrite())...)
	if err != nil {
		return err
	}
	defer client.Close()
	for a.pause(20 * time.Millisecond) {
		client.TryProduce(a.ctx, &kgo.Record{Topic: litteredTopic.name, Value: make([]byte, 300)}, nil)
	}
	return nil
}

// transact runs transactions until one is abandoned or fenced, or meets an error.
func (a *actor) transact(version transactionVersion) error {
	// Nobody takes over a transactional id that is used once, so only the timeout ends what it leaves open.
	id := a.role
	if a.oneIn(6) {
		id = a.name
	}
	client, err := kgo.NewClient(a.options(a.transactionOptions(version, id)...)...)
	if err != nil {
		return err
	}
	defer client.Close()
	partitions := partitionsOf(diskTopic, compactedTopic, litteredTopic)
	for alive := true; alive && client.BeginTransaction() == nil; {
		number := a.newID()
		ending := a.chooseEnding()
		sent := a.send(client, a.someSends(number, partitions)) && a.pause(10*time.Millisecond)
		if sent && ending == Fencing && !a.takeOver(id, version) {
			ending = Abandoning
		}
		// What a fenced producer sends is refused. Whether it is or not, its commit must be.
		if sent && a.oneIn(2) {
			sent = a.send(client, a.someSends(number, partitions)) || ending == Fencing
		}
		if !sent {
			ending = Abandoning
		}
		transaction := &Transaction{Call: a.begin(a.name), Ending: ending}
		transaction.ID = number
		err := errAbandoned
		if ending != Abandoning {
			err = client.EndTransaction(a.ctx, ending != Aborting)
		}
		a.endTransaction(transaction, version, err)
		alive = err == nil && ending != Fencing && a.pause(20*time.Millisecond)
	}
	return nil
}

var errAbandoned = errors.New("abandoned")

func (a *actor) chooseEnding() Ending {
	switch draw := a.random.IntN(100); {
	case draw < 3:
		return Abandoning
	case draw < 6:
		return Fencing
	case draw < 25:
		return Aborting
	}
	return Committing
}

// takeOver starts another producer with the transactional id, and reports whether the broker confirmed it.
func (a *actor) takeOver(id string, version transactionVersion) bool {
	rival, err := kgo.NewClient(a.options(a.transactionOptions(version, id)...)...)
	if err == nil {
		defer rival.Close()
		_, _, err = rival.ProducerID(a.ctx)
	}
	a.event(a.name, fmt.Sprintf("a rival asked for %s: error %v", id, err))
	return err == nil
}

func (a *actor) endTransaction(transaction *Transaction, version transactionVersion, err error) {
	a.end(&transaction.Call, err)
	// A repeated commit that has taken effect is confirmed or fenced, but never called invalid.
	if errors.Is(err, kerr.OperationNotAttempted) || errors.Is(err, kerr.InvalidTxnState) {
		transaction.Outcome = Failed
	}
	record(&a.recorder, &a.history.Transactions, transaction)
	switch {
	case err == nil || transaction.Ending == Abandoning || transaction.Ending == Fencing:
		a.count(endedBy(transaction.Ending, version), 1)
	default:
		a.count(endedBy(transaction.Ending, version)+", "+string(transaction.Outcome), 1)
	}
}
