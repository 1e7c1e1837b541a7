package txn

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	keyType      = 0
	valueVersion = 1
	// lastEpochTag is a field of Cordwood's own, which Kafka skips. Without it, an InitProducerId that is
	// sent again after a restart would fence its own sender.
	lastEpochTag = 10_000
)

var errTruncatedKey = errors.New("the key is cut short")

func encodeKey(id string) []byte {
	return (&kmsg.TxnMetadataKey{Version: keyType, TransactionalID: id}).AppendTo(nil)
}

// decodeKey reports false for a type of record that a later Kafka has added.
func decodeKey(data []byte) (id string, known bool, err error) {
	if len(data) < 2 {
		return "", false, errTruncatedKey
	}
	if binary.BigEndian.Uint16(data) != keyType {
		return "", false, nil
	}
	var key kmsg.TxnMetadataKey
	if key.ReadFrom(data) != nil {
		return "", false, errTruncatedKey
	}
	return key.TransactionalID, true, nil
}

func encodeValue(t *transaction) []byte {
	value := kmsg.TxnMetadataValue{
		Version: valueVersion, ProducerID: t.producer.ID, ProducerEpoch: t.producer.Epoch, TimeoutMillis: t.timeoutMs,
		State: t.state, LastUpdateTimestamp: t.updatedMs, StartTimestamp: t.startedMs,
		PreviousProducerID: t.previousID, NextProducerID: t.nextID, ClientTransactionVersion: int16(t.version), NextProducerEpoch: none,
	}
	if t.state != kmsg.TransactionStateEmpty {
		value.Topics = []kmsg.TxnMetadataValueTopic{} // Only Empty has a null list.
	}
	for topic, indexes := range ByTopic(t.partitions) {
		value.Topics = append(value.Topics, kmsg.TxnMetadataValueTopic{Topic: topic, Partitions: indexes})
	}
	if t.lastEpoch != none {
		value.UnknownTags.Set(lastEpochTag, binary.BigEndian.AppendUint16(nil, uint16(t.lastEpoch)))
	}
	return value.AppendTo(nil)
}

func decodeValue(data []byte) (transaction, error) {
	var value kmsg.TxnMetadataValue
	switch err := value.ReadFrom(data); {
	case value.Version < 0 || value.Version > valueVersion:
		return transaction{}, fmt.Errorf("its version is %d, and only 0 to %d are known", value.Version, valueVersion)
	case err != nil:
		return transaction{}, errors.New("its value is malformed")
	case value.State < kmsg.TransactionStateEmpty || value.State > kmsg.TransactionStateCompleteAbort:
		return transaction{}, fmt.Errorf("its state is %d, which is never stored", value.State)
	case value.ProducerID < 0 || value.ProducerEpoch < 0 || value.NextProducerID < none:
		return transaction{}, fmt.Errorf("it has producer id %d, epoch %d and next id %d", value.ProducerID, value.ProducerEpoch, value.NextProducerID)
	}
	t := transaction{
		state: value.State, producer: Producer{ID: value.ProducerID, Epoch: value.ProducerEpoch},
		lastEpoch: none, previousID: value.PreviousProducerID, nextID: value.NextProducerID,
		version: Version(value.ClientTransactionVersion), timeoutMs: value.TimeoutMillis,
		startedMs: value.StartTimestamp, updatedMs: value.LastUpdateTimestamp,
	}
	value.UnknownTags.Each(func(tag uint32, field []byte) {
		if tag == lastEpochTag && len(field) == 2 {
			t.lastEpoch = int16(binary.BigEndian.Uint16(field))
		}
	})
	if t.state == kmsg.TransactionStateEmpty {
		return t, nil
	}
	for _, topic := range value.Topics {
		for _, index := range topic.Partitions {
			t.partitions = append(t.partitions, Partition{Topic: topic.Topic, Index: index})
		}
	}
	t.partitions = ordered(t.partitions)
	return t, nil
}

// ordered sorts partitions in place, and drops repeats.
func ordered(partitions []Partition) []Partition {
	slices.SortFunc(partitions, Partition.compare)
	return slices.Compact(partitions)
}

// ByTopic yields each run of partitions that have the same topic.
func ByTopic(partitions []Partition) iter.Seq2[string, []int32] {
	return func(yield func(string, []int32) bool) {
		var indexes []int32
		for i, partition := range partitions {
			indexes = append(indexes, partition.Index)
			if i+1 < len(partitions) && partitions[i+1].Topic == partition.Topic {
				continue
			}
			if !yield(partition.Topic, indexes) {
				return
			}
			indexes = nil
		}
	}
}
