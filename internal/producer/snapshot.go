package producer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
)

// A snapshot is a version, a CRC-32C of all that follows it, a count, and entries of a fixed size.
const (
	snapshotVersion     = 1
	snapshotChecksumAt  = 2
	snapshotCountAt     = 6
	snapshotHeaderBytes = 10
	snapshotEntryBytes  = 46
)

// ErrCorruptSnapshot is wrapped by every error of DecodeSnapshot.
var ErrCorruptSnapshot = errors.New("corrupt producer snapshot")

// AppendSnapshot appends the state to dst in the format of Kafka's .snapshot files, in order of id.
//
// Kafka writes one entry for each producer, so after a restart it recognises a retry of the last
// batch only. This writes one for each cached batch, oldest first. Kafka loads such a file as its
// own, since each entry replaces any earlier one with the same id.
func (s *State) AppendSnapshot(dst []byte) []byte {
	start := len(dst)
	dst = append(dst, make([]byte, snapshotHeaderBytes)...)
	for _, id := range slices.Sorted(maps.Keys(s.producers)) {
		e := s.producers[id]
		for _, w := range e.recent[:max(e.recentCount-1, 0)] {
			// Kafka skips expired entries, so an earlier one must not outlive the last.
			dst = e.appendSnapshotEntry(dst, id, w, min(w.timestamp, e.lastTimestamp))
		}
		dst = e.appendSnapshotEntry(dst, id, e.last(), e.lastTimestamp)
	}
	snapshot := dst[start:]
	binary.BigEndian.PutUint16(snapshot, snapshotVersion)
	binary.BigEndian.PutUint32(snapshot[snapshotCountAt:], uint32((len(snapshot)-snapshotHeaderBytes)/snapshotEntryBytes))
	binary.BigEndian.PutUint32(snapshot[snapshotChecksumAt:], snapshotChecksum(snapshot))
	return dst
}

func (e *entry) appendSnapshotEntry(dst []byte, id int64, w written, timestamp int64) []byte {
	dst = kbin.AppendInt64(dst, id)
	dst = kbin.AppendInt16(dst, e.epoch)
	dst = kbin.AppendInt32(dst, w.lastSequence)
	dst = kbin.AppendInt64(dst, w.lastOffset)
	dst = kbin.AppendInt32(dst, w.offsetDelta)
	dst = kbin.AppendInt64(dst, timestamp)
	dst = kbin.AppendInt32(dst, e.coordinatorEpoch)
	return kbin.AppendInt64(dst, e.txnFirstOffset)
}

// DecodeSnapshot rebuilds the state from a snapshot that Kafka or AppendSnapshot wrote.
func DecodeSnapshot(data []byte) (*State, error) {
	if len(data) < snapshotHeaderBytes {
		return nil, fmt.Errorf("%w: %d bytes are less than a header", ErrCorruptSnapshot, len(data))
	}
	r := kbin.Reader{Src: data}
	version, checksum, count := r.Int16(), r.Uint32(), r.Int32()
	switch {
	case version != snapshotVersion:
		return nil, fmt.Errorf("%w: version %d is not %d", ErrCorruptSnapshot, version, snapshotVersion)
	case checksum != snapshotChecksum(data):
		return nil, fmt.Errorf("%w: the CRC does not match", ErrCorruptSnapshot)
	case int64(count)*snapshotEntryBytes != int64(len(r.Src)):
		return nil, fmt.Errorf("%w: %d bytes cannot be %d entries", ErrCorruptSnapshot, len(r.Src), count)
	}

	s := NewState()
	for range count {
		id, epoch := r.Int64(), r.Int16()
		w := written{lastSequence: r.Int32(), lastOffset: r.Int64(), offsetDelta: r.Int32(), timestamp: r.Int64()}
		if id < 0 {
			return nil, fmt.Errorf("%w: producer id %d is negative", ErrCorruptSnapshot, id)
		}
		e := s.entryAt(id, epoch)
		e.lastTimestamp, e.coordinatorEpoch, e.txnFirstOffset = w.timestamp, r.Int32(), max(r.Int64(), absent)
		if w.lastOffset >= 0 {
			e.remember(w)
		}
	}
	for id, e := range s.producers {
		if e.txnFirstOffset != absent {
			s.transactions.begin(e.txnFirstOffset, id)
		}
	}
	return s, nil
}

func snapshotChecksum(snapshot []byte) uint32 {
	return crc32.Checksum(snapshot[snapshotCountAt:], crc32.MakeTable(crc32.Castagnoli))
}
