package replica

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/log"
)

// foreignProducer is set in the producer ids of mirrored batches. No id that is given out here has it,
// so a local producer never inherits the sequence or the transaction of one at the source.
const foreignProducer = 1 << 62

// ErrMirror refuses a client's write, which would take an offset that belongs to the source.
var ErrMirror = fmt.Errorf(`%w: the topic mirrors another cluster; write there, or end that with "broker mirror promote"`,
	kerr.PolicyViolation)

func isMirror(settings map[string]string) bool {
	return len(settings) > 0 && settings[extension.MirrorSetting] != ""
}

// IsMirror reports whether the topic takes records from AppendMirrored only.
func (t *Topic) IsMirror() bool { return isMirror(t.Settings) }

// MirrorMarker stands in for AppendMarker in a mirror, where a marker would take one of the source's
// offsets. A local transaction can name a mirror but has no records there, so its marker is left out.
// One of the source's transactions is the source's to end.
func (p Partition) MirrorMarker(producerID int64) (Write, error) {
	if producerID&foreignProducer != 0 {
		return Write{}, ErrMirror
	}
	return Write{to: p}, nil
}

// checkMirrorKept refuses to turn a topic into a mirror or back by its settings.
func checkMirrorKept(old, next map[string]string) error {
	if old[extension.MirrorSetting] != next[extension.MirrorSetting] {
		return fmt.Errorf(`%w: %s cannot be changed or left out: "broker mirror" sets it, and "broker mirror promote" removes it`,
			kerr.InvalidConfig, extension.MirrorSetting)
	}
	return nil
}

// MirroredWrite is what AppendMirrored stored. It may not be acknowledged until Commit returns.
type MirroredWrite struct {
	write Write
	// start is where a log that was new begins, or 0.
	start int64
}

// AppendMirrored stores another cluster's batches at their own offsets, under this partition's leader
// epoch and with foreignProducer in their producer ids. It modifies the batches but does not keep them.
// After an error the partition may hold some of them.
func (m *Manager) AppendMirrored(ctx context.Context, in extension.MirrorBatches) (MirroredWrite, error) {
	if err := m.mirroring.take(ctx); err != nil {
		return MirroredWrite{}, err
	}
	defer m.mirroring.release()
	topic := m.TopicByID(metadata.TopicID(in.TopicID))
	p, err := topic.Partition(in.Partition, NoEpoch)
	if err != nil {
		return MirroredWrite{}, err
	}
	switch end := p.Log.Offsets().End; {
	case !topic.IsMirror():
		return MirroredWrite{}, fmt.Errorf("%w: topic %q is not a mirror, or has been promoted", kerr.PolicyViolation, topic.Name)
	case in.End != end:
		return MirroredWrite{}, fmt.Errorf("%w: %s ends at offset %d, not %d", kerr.OffsetNotAvailable, p.Log.Name(), end, in.End)
	case in.From < end:
		return MirroredWrite{}, fmt.Errorf("%w: offset %d lies before the end of %s", kerr.InvalidRequest, in.From, p.Log.Name())
	}
	if err := p.CheckInSync(); err != nil {
		return MirroredWrite{}, err
	}
	if len(in.Batches) == 0 && in.From > in.End {
		in.Batches = batch.Empty(in.From-1, in.From-1, p.LeaderEpoch)
	}
	if err := adoptBatches(in, p.LeaderEpoch); err != nil {
		return MirroredWrite{}, err
	}
	written := MirroredWrite{write: Write{to: p}}
	if in.End == 0 {
		written.start = in.From
	} else if in.From > in.End {
		// Their markers may be among what is lost, and a later one of the same producer would decide them.
		aborted, err := abortOpen(p, math.MaxInt64, batch.Batch(in.Batches).BaseOffset())
		if err != nil {
			return MirroredWrite{}, err
		}
		m.logger.Warn("a mirror skips records that its source no longer has",
			"partition", p.Log.Name(), "from", in.End, "to", in.From, "aborted_transactions", aborted)
	}
	err = p.Leader().AppendReplicated(in.Batches)
	written.write.NextOffset = p.Log.Offsets().End
	return written, err
}

// adoptBatches checks every batch, before a new checksum could hide damage, and stamps it as this broker's.
func adoptBatches(in extension.MirrorBatches, leaderEpoch int32) error {
	for rest, next := in.Batches, in.End; len(rest) > 0; {
		size, ok := batch.Peek(rest)
		if !ok || !batch.Batch(rest).ChecksumOK() {
			return fmt.Errorf("%w: the batch that follows offset %d is damaged", kerr.InvalidRecord, next-1)
		}
		b := batch.Batch(rest[:size])
		if b.BaseOffset() < next || b.LastOffset() < in.From-1 {
			return fmt.Errorf("%w: a batch of offsets %d to %d cannot follow offset %d",
				kerr.InvalidRecord, b.BaseOffset(), b.LastOffset(), max(next, in.From)-1)
		}
		b.SetLeaderEpoch(leaderEpoch)
		if id := b.ProducerID(); id >= 0 {
			b.SetProducerID(id | foreignProducer)
		}
		rest, next = rest[size:], b.LastOffset()+1
	}
	return nil
}

// NextOffset follows the last of the batches.
func (w MirroredWrite) NextOffset() int64 { return w.write.NextOffset }

// Commit waits until the batches are below the high watermark, and returns the partition's offsets.
func (w MirroredWrite) Commit(ctx context.Context) (log.Offsets, error) {
	err := w.write.Commit(ctx)
	if err == nil && w.start > 0 {
		// A log that is only compacted keeps its start, and has a gap there like any other.
		if _, err = w.write.to.Log.DeleteRecords(w.start); errors.Is(err, kerr.PolicyViolation) {
			err = nil
		} else if err == nil {
			err = w.write.to.AwaitStart(ctx)
		}
	}
	return w.write.to.Log.Offsets(), err
}

func openTransactions(p Partition) []log.Producer {
	return slices.DeleteFunc(p.Log.Producers(), func(producer log.Producer) bool { return producer.TxnFirstOffset < 0 })
}

// abortOpen appends an abort marker for each open transaction that began before one offset, as far as they fit
// below another.
func abortOpen(p Partition, begunBefore, below int64) (aborted int, _ error) {
	for _, producer := range openTransactions(p) {
		if producer.TxnFirstOffset >= begunBefore {
			continue
		}
		end := p.Log.Offsets().End
		if end >= below {
			break
		}
		marker := batch.NewMarker(producer.ID, producer.Epoch, batch.Marker{CoordinatorEpoch: max(producer.CoordinatorEpoch, 0)}, time.Now().UnixMilli())
		marker.SetBaseOffset(end)
		marker.SetLeaderEpoch(p.LeaderEpoch)
		if err := p.Leader().AppendReplicated(marker); err != nil {
			return aborted, err
		}
		aborted++
	}
	return aborted, nil
}
