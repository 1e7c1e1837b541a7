package txn

import (
	"encoding/hex"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/fuzzing"
)

func kafkasRecords(t testing.TB) (records []coordinator.Record) {
	text, err := os.ReadFile("testdata/kafka-4.4.0.txt")
	expectErr(t, "reading", err, nil)
	for line := range strings.Lines(string(text)) {
		if record := (coordinator.Record{}); line[0] != '#' {
			_, err := fmt.Sscanf(line, "%x %x", &record.Key, &record.Value)
			expectErr(t, "parsing", err, nil)
			records = append(records, record)
		}
	}
	return records
}

func TestRecordsAreKafkas(t *testing.T) {
	r := newRig(t)
	r.idsUsed = 42 - firstID
	p := r.init(NoProducer)
	transact := func(caller Caller, commit bool, partitions ...Partition) {
		if len(partitions) > 0 {
			expectErr(t, "adding", r.add(caller, partitions...), nil)
		}
		p, _ = r.tryEnd(caller, commit)
		r.finish(testID)
	}
	transact(classic(p), true, orders1)
	transact(kip890(r.init(NoProducer)), false, Partition{"orders", 2})
	transact(kip890(p), false)
	expectErr(t, "adding", r.add(kip890(p), orders0), nil)
	r.init(NoProducer)
	skipped := len(r.log)
	p = r.initAt(lastUsableEpoch)
	r.log = append(r.log[:skipped], r.log[skipped+1:]...)
	transact(kip890(p), true, orders0)

	theirs := kafkasRecords(t)
	if len(r.log) != len(theirs) {
		t.Fatalf("wrote %d records, and Kafka %d", len(r.log), len(theirs))
	}
	expect(t, "key", encodeKey("golden"), theirs[0].Key)
	for i, record := range theirs {
		kafkas, err := decodeValue(record.Value)
		expectErr(t, "Kafka's record", err, nil)
		ours, err := decodeValue(r.log[i].Value)
		expectErr(t, "our record", err, nil)
		if ours.lastEpoch, ours.updatedMs = none, kafkas.updatedMs; ours.startedMs != none {
			ours.startedMs = kafkas.startedMs
		}
		expect(t, fmt.Sprint("record ", i, ", apart from its times and last epoch"), hex.EncodeToString(encodeValue(&ours)), hex.EncodeToString(record.Value))
	}
}

func TestATransactionThatKafkaDecidedIsFinished(t *testing.T) {
	r := newRig(t)
	records := kafkasRecords(t)
	r.log = records[:len(records)-1]
	r.restart()
	expect(t, "outcomes", r.outcomes, []outcome{resumed})
	expect(t, "commit", r.finish("golden").Commit, true)
	expect(t, "producer", r.transactions["golden"].producer, Producer{43, 0})
}

func TestReplaySkipsUnknownKeysAndRefusesUnknownValues(t *testing.T) {
	valid := kmsg.TxnMetadataValue{ProducerID: 3, State: kmsg.TransactionStateOngoing, Topics: []kmsg.TxnMetadataValueTopic{{Topic: "orders", Partitions: []int32{1, 0}}}}
	m := newRig(t).replayed([]coordinator.Record{{Key: encodeKey(testID), Value: valid.AppendTo(nil)}, {Key: []byte{0, 9}, Value: []byte("?")}})
	expect(t, "partitions of version 0", m.transactions[testID].partitions, []Partition{orders0, orders1})

	newer, dead := valid, valid
	newer.Version, dead.State = 2, kmsg.TransactionStateDead
	for want, record := range map[string]coordinator.Record{
		"cut short":    {Key: encodeKey(testID)[:5]},
		"version is 2": {Key: encodeKey(testID), Value: newer.AppendTo(nil)},
		"state is 6":   {Key: encodeKey(testID), Value: dead.AppendTo(nil)},
		"malformed":    {Key: encodeKey(testID), Value: valid.AppendTo(nil)[:20]},
	} {
		if err := m.Replay(record); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func FuzzReplay(f *testing.F) {
	for _, record := range kafkasRecords(f) {
		f.Add(record.Key, record.Value)
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, key, value)
		r := newRig(t)
		if r.Replay(coordinator.Record{Key: key, Value: value}) != nil {
			return
		}
		for id, decoded := range r.transactions {
			again, err := decodeValue(encodeValue(&decoded))
			expectErr(t, "decoding it again", err, nil)
			expect(t, "the transaction", again, decoded)
			if r.wait(0); r.transactions[id].state == kmsg.TransactionStatePrepareAbort {
				r.finish(id)
			}
			r.replayed(r.log)
		}
	})
}
