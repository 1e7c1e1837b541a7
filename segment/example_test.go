package segment_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"log"
	"math"
	"os"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/segment"
)

// encodeBatch returns a batch of one short record, as a Kafka client would encode it.
func encodeBatch(offset int64, value string) []byte {
	record := kmsg.Record{Length: int32(6 + len(value)), Value: []byte(value)}
	batch := kmsg.RecordBatch{FirstOffset: offset, Magic: 2, ProducerID: -1, NumRecords: 1, Records: record.AppendTo(nil)}
	data := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

func Example() {
	dir, err := os.MkdirTemp("", "segment")
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	active, err := segment.Create(dir, 100, segment.Options{})
	if err != nil {
		log.Panic(err)
	}
	err = errors.Join(active.Append(encodeBatch(100, "oak")), active.Append(encodeBatch(101, "ash")), active.Seal(), active.Sync())
	if active.Close(); err != nil {
		log.Panic(err)
	}

	sealed := segment.Open(dir, 100, segment.Options{})
	defer sealed.Close()
	slice, _, err := sealed.Read(segment.Range{From: 101, Until: math.MaxInt64, MaxBytes: 1 << 20})
	if err != nil {
		log.Panic(err)
	}
	defer slice.Release()
	data, err := slice.AppendTo(nil)
	var batch kmsg.RecordBatch
	var record kmsg.Record
	if err := errors.Join(err, batch.ReadFrom(data), record.ReadFrom(batch.Records)); err != nil {
		log.Panic(err)
	}
	fmt.Printf("offset %d: %s\n", batch.FirstOffset, record.Value)
	// Output: offset 101: ash
}
