package batch

import "encoding/binary"

// A marker's key is a version and a type, its value a version and the coordinator's epoch.
const (
	markerKeyBytes   = 4
	markerValueBytes = 6

	abortType  = 0
	commitType = 1
)

// Marker is the control record that ends a transaction in a partition.
type Marker struct {
	Commit           bool
	CoordinatorEpoch int32
}

// NewMarker returns the batch that ends a producer's transaction, at offset 0.
func NewMarker(producerID int64, producerEpoch int16, m Marker, timestamp int64) Batch {
	var key [markerKeyBytes]byte
	if m.Commit {
		binary.BigEndian.PutUint16(key[2:], commitType)
	}
	var value [markerValueBytes]byte
	binary.BigEndian.PutUint32(value[2:], uint32(m.CoordinatorEpoch))

	f := Plain()
	f.ProducerID, f.ProducerEpoch, f.Transactional = producerID, producerEpoch, true
	builder := NewBuilder(f)
	builder.header.setAttributes(builder.header.attributes() | controlBit)
	builder.Add(timestamp, key[:], value[:])
	b, err := builder.Build()
	if err != nil {
		panic(err) // One small record, uncompressed, always builds.
	}
	return b
}

// Marker decodes the marker in the whole batch b. It reports false for data, for other kinds of
// control record, and for a control batch that compaction has emptied.
func (b Batch) Marker() (m Marker, ok bool) {
	if !b.IsControl() {
		return Marker{}, false
	}
	err := b.visitRecords(nil, func(r Record) bool {
		if len(r.Key) < markerKeyBytes || len(r.Value) < markerValueBytes {
			return false
		}
		if kind := binary.BigEndian.Uint16(r.Key[2:]); kind == abortType || kind == commitType {
			m = Marker{Commit: kind == commitType, CoordinatorEpoch: int32(binary.BigEndian.Uint32(r.Value[2:]))}
			ok = true
		}
		return false
	})
	return m, ok && err == nil
}
