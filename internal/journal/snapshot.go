package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kbin"
)

const (
	snapshotMagic = "CWSN"
	// MaxSnapshotBytes bounds a snapshot that is read.
	MaxSnapshotBytes = 1 << 30
)

// SnapshotFiles names the snapshot and its copy. It is kept twice because nothing else says which
// commits are live. Each is replaced atomically, and after a crash either one is right.
var SnapshotFiles = [...]string{"cordwood-snapshot", "cordwood-snapshot-copy"}

// ErrDamagedSnapshot is wrapped by the errors of ParseSnapshot, except for ErrNewerFormat.
var ErrDamagedSnapshot = errors.New("damaged snapshot")

// Snapshot is where recovery starts from.
type Snapshot struct {
	// Generation is random for each process. FirstCommit is the first that Entries may not cover.
	Generation, FirstCommit uint64
	Entries                 []Entry
}

func (s Snapshot) encode() []byte {
	size := 64
	for _, e := range s.Entries {
		size += 64 + len(e.State)
	}
	data := kbin.AppendUint32(append(make([]byte, 0, size), snapshotMagic...), formatVersion)
	data = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(data, s.Generation), s.FirstCommit)
	for _, e := range s.Entries {
		data = kbin.AppendInt32(append(data, e.TopicID[:]...), e.Partition)
		data = kbin.AppendInt64(binary.BigEndian.AppendUint64(data, e.Incarnation), e.NextOffset)
		data = kbin.AppendBytes(data, e.State)
	}
	return kbin.AppendUint32(data, crc32.Checksum(data, castagnoli))
}

// ParseSnapshot decodes a snapshot file. The entries' states point into data.
func ParseSnapshot(data []byte) (Snapshot, error) {
	end := len(data) - 4
	if end < 8 || string(data[:4]) != snapshotMagic || binary.BigEndian.Uint32(data[end:]) != crc32.Checksum(data[:end], castagnoli) {
		return Snapshot{}, fmt.Errorf("%w: its checksum is wrong", ErrDamagedSnapshot)
	}
	r := kbin.Reader{Src: data[4:end]}
	if version := r.Uint32(); version != formatVersion {
		return Snapshot{}, fmt.Errorf("version %d: %w", version, ErrNewerFormat)
	}
	s := Snapshot{Generation: uint64(r.Int64()), FirstCommit: uint64(r.Int64())}
	for len(r.Src) > 0 && r.Ok() {
		s.Entries = append(s.Entries, Entry{
			Key: Key{TopicID: r.Uuid(), Partition: r.Int32()}, Incarnation: uint64(r.Int64()), NextOffset: r.Int64(), State: r.Bytes(),
		})
	}
	if !r.Ok() {
		return Snapshot{}, fmt.Errorf("%w: it ends inside an entry", ErrDamagedSnapshot)
	}
	return s, nil
}
