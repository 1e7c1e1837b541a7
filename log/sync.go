package log

import (
	"errors"
	"slices"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/volume"
	"github.com/cordwood/cordwood/segment"
)

// Sync makes all that was appended durable in the log's own files, with indexes, producer snapshots and
// leader epochs, and moves the recovery point there. Appends go on meanwhile.
func (l *Log) Sync() error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	return l.syncFiles()
}

// SyncIfDue makes the records durable if some are not, and Config.FlushAge has passed since they last were.
func (l *Log) SyncIfDue() error {
	maxAge := l.config.Load().FlushAge
	if maxAge == Forever {
		return nil
	}
	l.stateMu.Lock()
	due := l.durable.offset < l.end.offset && l.now().Sub(l.lastSync) >= maxAge
	l.stateMu.Unlock()
	if !due {
		return nil
	}
	_, err := l.syncBatches()
	return err
}

// commitAlone is the group commit of a log without a journal: those who queue behind a sync mostly
// find that it, or the next one, has covered them.
func (l *Log) commitAlone(nextOffset int64) error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.stateMu.Lock()
	committed, rolled := l.durable.offset >= min(nextOffset, l.syncNeeded), l.pinnedBase < l.end.base
	l.stateMu.Unlock()
	switch {
	case committed:
		return nil
	case rolled:
		return l.syncFiles() // So that recovery has at most one segment to scan.
	}
	_, err := l.syncBatchesLocked()
	return err
}

// syncBatches makes the records durable, and nothing that recovery can rebuild. It returns a note of that.
func (l *Log) syncBatches() (journal.Frame, error) {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	return l.syncBatchesLocked()
}

func (l *Log) syncBatchesLocked() (journal.Frame, error) {
	l.mu.Lock()
	err := l.flush()
	set, end, incarnation := l.segments, l.end, l.incarnation
	l.mu.Unlock()
	if err != nil {
		return journal.Frame{}, err
	}
	l.stateMu.Lock()
	from := l.durable.base
	l.lastSync = l.now()
	l.stateMu.Unlock()
	for s := range set.from(from) {
		if err := s.SyncBatches(); err != nil {
			return journal.Frame{}, err
		}
	}
	if from != end.base {
		if err := l.dir.Sync(); err != nil {
			return journal.Frame{}, err
		}
	}
	l.advanceDurable(incarnation, end)
	return journal.Frame{Key: l.key, Incarnation: incarnation, BaseOffset: end.base, Position: end.position, NextOffset: end.offset}, nil
}

// flush writes the batches that wait in memory. mu is held.
func (l *Log) flush() error {
	if err := l.usable(); err != nil {
		return err
	}
	return l.segments.active.Flush()
}

// capture is the log at one moment, taken before a sync so that it claims nothing that the sync missed.
type capture struct {
	entry     journal.Entry
	end       mark
	segments  []*segment.Segment
	snapshots []*volume.File
	epochs    epochs
}

// syncFiles is Sync with syncMu held.
func (l *Log) syncFiles() error {
	l.mu.Lock()
	c, err := l.capture()
	l.mu.Unlock()
	if err != nil {
		return err
	}
	err = l.syncCaptured(c)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.endSync(c, err)
}

// syncLocked is Sync under lockAll.
func (l *Log) syncLocked() error {
	c, err := l.capture()
	if err != nil {
		return err
	}
	return l.endSync(c, l.syncCaptured(c))
}

func (l *Log) capture() (capture, error) {
	if err := l.flush(); err != nil {
		return capture{}, err
	}
	c := capture{
		entry: l.stored.entry, end: l.end, epochs: l.epochs,
		segments: slices.Collect(l.segments.from(l.stored.syncedBase)), snapshots: l.unsynced,
	}
	if l.changed && l.journal != nil {
		state := layout.LogState{
			BaseOffset: l.end.base, StartOffset: l.start, FirstDirtyOffset: l.firstDirty, Epochs: l.epochs,
			Segment: l.segments.active.AppendState(nil), Producers: l.producers.AppendSnapshot(nil),
		}
		c.entry = journal.Entry{Key: l.key, NextOffset: l.end.offset, State: state.Encode()}
	}
	c.entry.Incarnation, l.changed = l.incarnation, false
	return c, nil
}

func (l *Log) syncCaptured(c capture) error {
	for _, s := range c.segments {
		if err := s.Sync(); err != nil {
			return err
		}
	}
	for _, file := range c.snapshots {
		if err := file.Sync(); err != nil {
			return err
		}
	}
	if _, err := l.readEpochs(); err != nil {
		return err
	}
	if !slices.Equal(c.epochs, l.stored.epochs) {
		if err := l.dir.Stage(checkpoint.LeaderEpochFile, checkpoint.EncodeEpochs(c.epochs)); err != nil {
			return err
		}
		l.stored.epochs = c.epochs
	}
	return l.dir.Sync()
}

// endSync takes the outcome of syncCaptured, under lockAll.
func (l *Log) endSync(c capture, err error) error {
	if err != nil {
		l.changed = true
		return err
	}
	for _, file := range c.snapshots {
		file.Close()
	}
	l.unsynced = l.unsynced[len(c.snapshots):]
	l.stored.entry, l.stored.syncedBase = c.entry, c.end.base
	l.advanceDurable(l.incarnation, c.end)
	l.stateMu.Lock()
	l.recoveryPoint, l.lastSync = c.end.offset, l.now()
	l.stateMu.Unlock()
	if l.journal != nil || l.stored.incarnationMarker == "" {
		return nil
	}
	// The marker is the only checkpoint that this log has.
	if err := errors.Join(l.markSynced(c.end), l.dir.Sync()); err != nil {
		return err
	}
	l.pin(c.end.base)
	return nil
}

func (l *Log) markSynced(synced mark) error {
	marker := layout.Incarnation{Number: int64(l.incarnation), BaseOffset: synced.base, SyncedOffset: synced.offset}
	return l.setMarker(&l.stored.incarnationMarker, marker.Name())
}

func (l *Log) pin(baseOffset int64) {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	l.pinnedBase = baseOffset
}

// reincarnate syncs the log, and then durably voids all that the journal knows of it: recovery will
// scan from the segment of the mark, and may cut what follows the mark. It is called under lockAll.
func (l *Log) reincarnate(synced mark) error {
	if l.start > 0 {
		if err := l.setMarker(&l.stored.startMarker, layout.StartMarker(l.start)); err != nil {
			return err
		}
	}
	if err := l.syncLocked(); err != nil {
		return err
	}
	return l.beginIncarnation(synced)
}

// beginIncarnation is reincarnate for a log that has nothing to sync.
func (l *Log) beginIncarnation(synced mark) error {
	incarnation := l.incarnation + 1
	if l.journal != nil {
		incarnation = l.journal.NextIncarnation()
	}
	l.stateMu.Lock()
	l.incarnation, l.pinnedBase = incarnation, synced.base
	l.stateMu.Unlock()
	l.noteChange()
	if err := l.markSynced(synced); err != nil {
		return err
	}
	return l.dir.Sync()
}

// unpin returns once the segments before baseOffset are no longer needed by recovery.
func (l *Log) unpin(baseOffset int64) error {
	l.stateMu.Lock()
	pinned := l.pinnedBase < baseOffset
	l.stateMu.Unlock()
	switch {
	case !pinned:
		return nil
	case l.journal != nil:
		return l.journal.Checkpoint()
	}
	return l.Sync()
}
