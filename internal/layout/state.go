package layout

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/cordwood/cordwood/checkpoint"
)

// LogState is what a log keeps in its entry of the snapshot, whose version and checksum cover it.
type LogState struct {
	// BaseOffset is the active segment's. The segments before it are synced, indexes and all.
	BaseOffset       int64
	StartOffset      int64
	FirstDirtyOffset int64
	Epochs           []checkpoint.Epoch
	// Segment is from segment.Segment.AppendState, and Producers is a producer snapshot.
	Segment, Producers []byte
}

// Encode returns the state's bytes.
func (s LogState) Encode() []byte {
	data := make([]byte, 0, 48+12*len(s.Epochs)+len(s.Segment)+len(s.Producers))
	for _, field := range [...]int64{s.BaseOffset, s.StartOffset, s.FirstDirtyOffset, int64(len(s.Epochs))} {
		data = kbin.AppendVarlong(data, field)
	}
	for _, epoch := range s.Epochs {
		data = kbin.AppendVarlong(kbin.AppendVarint(data, epoch.Epoch), epoch.StartOffset)
	}
	return kbin.AppendVarintBytes(kbin.AppendVarintBytes(data, s.Segment), s.Producers)
}

// ParseLogState is the inverse of Encode. The result points into data.
func ParseLogState(data []byte) (LogState, error) {
	r := kbin.Reader{Src: data}
	s := LogState{BaseOffset: r.Varlong(), StartOffset: r.Varlong(), FirstDirtyOffset: r.Varlong()}
	for count := r.Varlong(); count > 0 && r.Ok(); count-- {
		s.Epochs = append(s.Epochs, checkpoint.Epoch{Epoch: r.Varint(), StartOffset: r.Varlong()})
	}
	s.Segment, s.Producers = r.VarintBytes(), r.VarintBytes()
	if !r.Ok() || len(r.Src) > 0 {
		return LogState{}, errors.New("a partition's state in the snapshot is malformed")
	}
	return s, nil
}
