package workload

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	identityHeader = "identity"
	identityBytes  = 12

	hotKeys        = 64
	coldKeys       = 4096
	coldKeyShare   = 8  // One record in this many.
	tombstoneShare = 16 // Likewise.
)

// identity names a record within its partition and determines all its bytes, so the ledger need not
// keep them.
type identity struct {
	producer   uint32 // Counts the producers of a workload; it is not the broker's producer id.
	sequence   uint32
	valueBytes uint32
}

func (id identity) String() string {
	return fmt.Sprintf("record %d of producer %d", id.sequence, id.producer)
}

func (id identity) random(salt uint64) *rand.PCG {
	return rand.NewPCG(uint64(id.producer)<<32|uint64(id.sequence), salt)
}

// key is mostly one of a few, so the cleaner has work, and sometimes one of many, so old records
// have to survive it.
func (id identity) key() uint64 {
	random := id.random(0)
	if random.Uint64()%coldKeyShare == 0 {
		return hotKeys + random.Uint64()%coldKeys
	}
	return random.Uint64() % hotKeys
}

func (id identity) tombstone() bool { return id.random(1).Uint64()%tombstoneShare == 0 }

// record builds the record. The salt is the partition's, so a record in the wrong one is noticed.
func (id identity) record(salt uint64) kmsg.Record {
	header := binary.BigEndian.AppendUint32(make([]byte, 0, identityBytes), id.producer)
	header = binary.BigEndian.AppendUint32(header, id.sequence)
	header = binary.BigEndian.AppendUint32(header, id.valueBytes)
	record := kmsg.Record{
		Key:     strconv.AppendUint(nil, id.key(), 10),
		Headers: []kmsg.Header{{Key: identityHeader, Value: header}},
	}
	if !id.tombstone() {
		value := make([]byte, 0, id.valueBytes+8)
		for random := id.random(salt); len(value) < int(id.valueBytes); {
			value = binary.LittleEndian.AppendUint64(value, random.Uint64())
		}
		record.Value = value[:id.valueBytes]
	}
	return record
}

// identify reads a record's identity and checks every byte against it.
func identify(record *kgo.Record, salt uint64) (identity, error) {
	if len(record.Headers) != 1 || record.Headers[0].Key != identityHeader || len(record.Headers[0].Value) != identityBytes {
		return identity{}, errors.New("a record that no producer sent")
	}
	header := record.Headers[0].Value
	id := identity{binary.BigEndian.Uint32(header), binary.BigEndian.Uint32(header[4:]), binary.BigEndian.Uint32(header[8:])}
	if id.valueBytes <= maxValueBytes {
		want := id.record(salt)
		if bytes.Equal(record.Key, want.Key) && bytes.Equal(record.Value, want.Value) && (record.Value == nil) == (want.Value == nil) {
			return id, nil
		}
	}
	return id, fmt.Errorf("%v is not as it was sent", id)
}
