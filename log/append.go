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

func (l *Log) appendAsLeader(b batch.Batch, verified *Verified) (Appended, error) {
	if err := l.usable(); err != nil {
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

// AppendReplicated appends batches from another log as they are, with their offsets and leader epochs.
// It checks only their checksums and that the offsets rise. After an error, the batches before the
// one at fault are in the log.
func (l *Log) AppendReplicated(batches []byte) error {
	l.throttle()
	unlock := l.lockAll() // A long gap in the offsets needs a sync.
	err := l.appendAsFollower(batches)
	writeback := l.segments.active.Writeback()
	unlock()
	l.startWriteback(writeback)
	return err
}

func (l *Log) appendAsFollower(batches []byte) error {
	if err := l.usable(); err != nil {
		return err
	}
	for len(batches) > 0 {
		size, ok := batch.Peek(batches)
		if !ok || !batch.Batch(batches).ChecksumOK() {
			return fmt.Errorf("%w: no intact batch follows offset %d", kerr.CorruptMessage, l.end.offset-1)
		}
		b := batch.Batch(batches[:size])
		if b.BaseOffset() < l.end.offset || b.LastOffset() < b.BaseOffset() || b.LastOffset() == math.MaxInt64 {
			return fmt.Errorf("%w: a batch at offset %d cannot follow offset %d", kerr.OffsetOutOfRange, b.BaseOffset(), l.end.offset-1)
		}
		if b.LeaderEpoch() >= 0 && b.LeaderEpoch() < l.epochs.latest() {
			return fmt.Errorf("%w: a batch of epoch %d cannot follow epoch %d", kerr.FencedLeaderEpoch, b.LeaderEpoch(), l.epochs.latest())
		}
		if err := l.rollAcrossGap(b); err != nil {
			return err
		}
		if err := l.write(b); err != nil {
			return err
		}
		batches = batches[size:]
	}
	return nil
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
