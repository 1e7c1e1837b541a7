package log

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/batch"
)

// Appended says where a batch is.
type Appended struct {
	FirstOffset, NextOffset int64
	// AppendTime is the timestamp that the log gave the records, in milliseconds, or -1.
	AppendTime int64
	// Duplicate says that an idempotent producer had sent the batch before, so nothing was written.
	Duplicate bool
}

// Append validates a client's batch and gives it the next offsets. It changes the batch's header in
// place, and does not keep it. The batch must not be acknowledged, even as a duplicate, until Commit
// has returned for its NextOffset.
func (l *Log) Append(data []byte) (Appended, error) { return l.append(data, nil) }

func (l *Log) append(data []byte, verified *Verified) (Appended, error) {
	config := l.config.Load()
	b, err := batch.Validate(data, config.rules(l.now()))
	if errors.Is(err, batch.ErrBusy) {
		l.Defer(data)
	}
	if err != nil {
		return Appended{}, err
	}
	if int64(len(b)) > config.SegmentBytes {
		return Appended{}, fmt.Errorf("%w: the batch has %d bytes and segment.bytes is %d; send smaller batches or raise that",
			kerr.RecordListTooLarge, len(b), config.SegmentBytes)
	}
	l.throttle()
	l.mu.Lock()
	appended, err := l.appendAsLeader(b, verified)
	writeback := l.segments.active.Writeback()
	l.mu.Unlock()
	l.startWriteback(writeback)
	if !config.LogAppendTime {
		appended.AppendTime = -1
	}
	return appended, err
}

// leadable is usable for an append that takes the next offsets.
func (l *Log) leadable() error {
	if l.following {
		return errFollowing
	}
	return l.usable()
}

func (l *Log) appendAsLeader(b batch.Batch, verified *Verified) (Appended, error) {
	if err := l.leadable(); err != nil {
		return Appended{}, err
	}
	if original, duplicate, err := l.producers.Check(b); err != nil {
		return Appended{}, err
	} else if duplicate {
		return Appended{FirstOffset: original.FirstOffset, NextOffset: original.LastOffset + 1, AppendTime: original.Timestamp, Duplicate: true}, nil
	}
	if verified != nil {
		if err := l.checkVerified(*verified); err != nil {
			return Appended{}, err
		}
	}
	if err := l.producers.CheckNewcomer(b, cmp.Or(l.config.Load().MaxProducers, math.MaxInt), verified != nil && verified.NewEpoch); err != nil {
		return Appended{}, err
	}
	appended, err := l.writeNext(b)
	if err != nil {
		l.producers.Defer(b) // On a disk that is nearly full, a smaller batch may fit.
	}
	return appended, err
}

// writeNext stores a batch at the next offsets. mu is held.
func (l *Log) writeNext(b batch.Batch) (Appended, error) {
	b.SetBaseOffset(l.end.offset)
	b.SetLeaderEpoch(l.epochs.latest())
	if err := l.write(b); err != nil {
		return Appended{}, err
	}
	return Appended{FirstOffset: b.BaseOffset(), NextOffset: b.LastOffset() + 1, AppendTime: b.MaxTimestamp()}, nil
}

// write stores a batch that has its offsets. After an error the log does not hold it. mu is held.
func (l *Log) write(b batch.Batch) error {
	config := l.config.Load()
	if err := l.rollFor(b, config); err != nil {
		return err
	}
	active := l.segments.active
	// A transaction's outcome is recorded elsewhere, and must never outlive its records or markers.
	durable := config.Durability == DurabilityDisk || b.IsTransactional()
	store := active.Append
	if durable && l.slot != nil {
		store = active.AppendBuffered
	}
	if err := store(b); err != nil {
		return err
	}
	l.changed = true
	durable, err := l.publish(b, durable, config)
	if l.slot != nil {
		l.slot.Appended(len(b), durable)
	}
	return err
}

// publish accounts for a batch that is in the active segment, and reports whether it has to be synced.
func (l *Log) publish(b batch.Batch, durable bool, config *Config) (bool, error) {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	l.end.offset, l.end.position = b.LastOffset()+1, l.end.position+int64(len(b))
	l.epochs = l.epochs.with(b.LeaderEpoch(), b.BaseOffset())
	if txn, aborted := l.producers.Apply(b); aborted {
		if err := l.segments.active.AppendAborted(txn); err != nil {
			// Without the entry, readers would be shown the aborted records.
			return false, l.volume.Fence(err)
		}
	}
	if durable = durable || l.end.offset-max(l.durable.offset, l.syncNeeded) >= config.FlushMessages; durable {
		l.syncNeeded = l.end.offset
	} else {
		l.raiseHighWatermark()
	}
	for _, watcher := range l.appendWatchers {
		watcher.Changed()
	}
	return durable, nil
}

func (l *Log) throttle() {
	if l.journal != nil {
		l.journal.Throttle()
	}
}

func (l *Log) startWriteback(writeback func()) {
	switch {
	case writeback == nil:
	case l.journal != nil:
		l.journal.Go(writeback)
	default:
		writeback()
	}
}
