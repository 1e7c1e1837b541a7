package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/uuid"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/segment"
)

const maxTextFileBytes = 16 << 20

// overflowError says that a segment has offsets too far from its base offset, and must be split.
type overflowError struct{ segment *segment.Segment }

func (e *overflowError) Error() string {
	return fmt.Sprintf("segment %d: %v", e.segment.BaseOffset(), segment.ErrOffsetOverflow)
}

// loader is one attempt to open a log. docs/recovery.md sets out its cases.
type loader struct {
	*Log
	options Options
	found   listing

	// entry is the log's state in the snapshot, if that applies.
	entry   *layout.LogState
	history journal.History
	// Recovery scans from the segment that holds scanFrom. All before syncedOffset was durable.
	scanFrom, syncedOffset int64
	// exact says that syncedOffset is from this program's own records, and not Kafka's estimate.
	exact bool
	// clean says that there is nothing to scan.
	clean    bool
	replayer *replayer
}

// load fills in a new Log.
func (l *Log) load(options Options) error {
	for lastSplit := int64(-1); ; {
		attempt := &loader{Log: l, options: options}
		err := attempt.run()
		overflow, ok := errors.AsType[*overflowError](err)
		if !ok || overflow.segment.BaseOffset() == lastSplit {
			return err
		}
		lastSplit = overflow.segment.BaseOffset()
		l.logger.Warn("splitting a segment whose offsets overflow", "partition", l.name, "base_offset", lastSplit)
		// Opened afresh, because the scan has left it thinking that it ends before the overflow.
		whole := segment.Open(l.dir.Path(""), lastSplit, l.segmentOptions())
		overflow.segment.Close()
		l.segments = l.segments.with(nil, whole)
		rewrite := &Rewrite{log: l, ctx: context.Background()}
		if err := rewrite.mend(whole, false); err != nil {
			rewrite.discardDrafts()
			return err
		}
		l.closeFiles()
		l.state = state{}
	}
}

func (l *loader) run() (err error) {
	if l.found, err = l.tidy(); err != nil {
		return err
	}
	isNew := len(l.found.bases) == 0
	for _, step := range [...]func() error{
		l.identify, l.plan, l.openSegments, l.checkSealed, l.loadEpochs, l.recover, l.finish,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	if l.journal != nil {
		// Held so that no checkpoint describes the log before it has its incarnation.
		defer l.lockAll()()
		l.slot = l.journal.Join(member{l.Log}, l.incarnation)
		if !l.journal.Started() {
			return nil // The journal's Start makes the log durable.
		}
	}
	if isNew && l.end.offset == 0 {
		return l.beginIncarnation(l.end)
	}
	return l.reincarnate(l.end)
}

func (l *loader) identify() error {
	l.key.TopicID = l.options.TopicID
	if !l.found.hasMetadata {
		if l.key.TopicID == [16]byte{} {
			return nil
		}
		return l.dir.Stage(checkpoint.PartitionMetadataFile, checkpoint.EncodePartitionMetadata(l.key.TopicID))
	}
	data, err := vfs.ReadFile(l.volume, l.dir.Path(checkpoint.PartitionMetadataFile), maxTextFileBytes)
	if err != nil {
		return err
	}
	if l.key.TopicID, err = checkpoint.ParsePartitionMetadata(data); err != nil {
		return fmt.Errorf("%s: %w", checkpoint.PartitionMetadataFile, err)
	}
	if wanted := l.options.TopicID; wanted != [16]byte{} && wanted != l.key.TopicID {
		return fmt.Errorf("it belongs to the topic with id %s, not %s", uuid.String(l.key.TopicID), uuid.String(wanted))
	}
	return nil
}

// plan picks the best record of what was synced: the snapshot, the log's own marker, or the caller's word.
func (l *loader) plan() error {
	var marker *layout.Incarnation
	if len(l.found.incarnations) > 0 {
		marker = new(slices.MaxFunc(l.found.incarnations, func(a, b layout.Incarnation) int { return cmp.Compare(a.Number, b.Number) }))
		l.stored.incarnationMarker, l.incarnation = marker.Name(), uint64(marker.Number)
	}
	if l.options.Past != nil {
		l.history = l.options.Past.History(l.key)
	}
	switch entry := l.history.Entry; {
	case entry != nil && entry.Incarnation >= l.incarnation:
		state, err := layout.ParseLogState(entry.State)
		if err != nil {
			return err
		}
		l.entry, l.exact, l.incarnation = &state, true, entry.Incarnation
		l.scanFrom, l.syncedOffset = state.BaseOffset, entry.NextOffset
		l.start, l.firstDirty = state.StartOffset, state.FirstDirtyOffset
	case marker != nil && !l.options.CleanShutdown:
		l.exact, l.scanFrom, l.syncedOffset = true, marker.BaseOffset, marker.SyncedOffset
		if l.journal == nil {
			l.start, l.firstDirty = l.options.StartOffset, l.options.FirstDirtyOffset
		}
	default:
		l.clean, l.scanFrom, l.syncedOffset = l.options.CleanShutdown, l.options.RecoveryPoint, l.options.RecoveryPoint
		l.start, l.firstDirty = l.options.StartOffset, l.options.FirstDirtyOffset
		if l.clean {
			// A clean stop leaves a producer snapshot at the end, which outlasts a damaged checkpoint.
			l.scanFrom, l.syncedOffset = math.MaxInt64, slices.Max(append([]int64{l.syncedOffset}, l.found.snapshots...))
		}
	}
	l.history = l.history.Since(l.incarnation, l.syncedOffset)
	for _, frame := range l.history.Frames {
		l.syncedOffset = max(l.syncedOffset, frame.NextOffset)
	}
	if l.options.Interrupted || l.entry == nil && !l.clean {
		l.dir.MarkDirty()
	}
	if len(l.found.starts) > 0 {
		start := slices.Max(l.found.starts)
		if l.stored.startMarker = layout.StartMarker(start); start > l.start {
			l.start = start
			l.dir.MarkDirty()
		}
	}
	if len(l.found.detached) > 0 {
		l.detachedUntil = slices.Max(l.found.detached)
		l.stored.detachedMarker = layout.DetachedMarker(l.detachedUntil)
		l.dir.MarkDirty()
	}
	return nil
}

// openSegments puts an empty segment in the place of each that should be there and is not.
func (l *loader) openSegments() error {
	var all []*segment.Segment
	for _, base := range l.found.bases {
		options := l.segmentOptions()
		options.NoTxnIndex = l.found.files[base]&hasTxnIndex == 0
		all = append(all, segment.Open(l.dir.Path(""), base, options))
	}
	var needed []int64
	headless := (l.entry != nil || l.clean && l.options.HasStartOffset) && (len(all) == 0 || all[0].BaseOffset() > l.start)
	if headless || len(all) == 0 && !l.exact {
		needed = append(needed, l.start)
	}
	if l.exact {
		needed = append(needed, l.scanFrom)
	}
	for _, frame := range l.history.Frames {
		needed = append(needed, frame.BaseOffset)
	}
	l.segments = segments{}.with(nil, all...)
	for _, base := range needed {
		if l.found.files[base]&hasLog != 0 {
			continue
		}
		if err := l.createEmpty(segment.FileName(base, segment.LogExtension)); err != nil {
			return err
		}
		l.found.files[base] = hasLog
		l.segments = l.segments.with(nil, segment.Open(l.dir.Path(""), base, l.segmentOptions()))
	}
	if first := l.segments.holding(l.start); headless && first != l.segments.active {
		if err := l.markSuspect(first); err != nil {
			return err
		}
	}
	for _, base := range l.found.suspects {
		if s := l.segments.holding(base); s.BaseOffset() == base {
			l.marked[base] = true
			s.MarkSuspect()
		}
	}
	l.start, l.scanFrom = max(l.start, l.segments.firstBase()), l.segments.holding(l.scanFrom).BaseOffset()
	l.losses, l.replayer = l.found.damaged, l.newReplayer(l.segments, l.found.snapshots)
	return nil
}

// checkSealed looks into the segments that recovery will not scan, but only where the names give cause.
func (l *loader) checkSealed() error {
	for s := range l.segments.from(l.start) {
		base, limit := s.BaseOffset(), l.segments.limit(s)
		if base >= l.scanFrom {
			break
		}
		if !l.exact && limit-base-1 > index.MaxRelativeOffset {
			if err := checkOverflow(s, limit); err != nil {
				return err
			}
		}
		if both := hasOffsetIndex | hasTimeIndex; l.found.files[base]&both == both {
			continue
		}
		l.logger.Info("rebuilding missing indexes", "partition", l.name, "base_offset", base)
		if err := l.replayer.advance(base); err != nil {
			return err
		}
		wasSuspect := s.Suspect()
		if err := s.RebuildIndexes(l.replayer.findAbort); err != nil {
			return err
		}
		if wasSuspect || s.Suspect() {
			if err := l.markSuspect(s); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkOverflow(s *segment.Segment, limit int64) error {
	for piece, err := range s.Pieces(s.BaseOffset(), limit) {
		if err != nil {
			return err
		}
		if piece.Batch != nil && batch.Batch(piece.Batch).LastOffset()-s.BaseOffset() > index.MaxRelativeOffset {
			return &overflowError{segment: s}
		}
	}
	return nil
}

// loadEpochs falls back on the batches themselves if the file is damaged.
func (l *loader) loadEpochs() error {
	l.stored.epochs, l.stored.epochsUnread = nil, l.found.hasEpochs
	if l.entry != nil {
		l.epochs = l.entry.Epochs
		return nil // The file can wait for the next sync, which saves the start a read from the disk.
	}
	intact, err := l.readEpochs()
	if err != nil || intact {
		l.epochs = l.stored.epochs
		return err
	}
	for s := range l.segments.from(l.start) {
		if s.BaseOffset() >= l.scanFrom && !l.clean {
			break
		}
		for piece, err := range s.Pieces(s.BaseOffset(), math.MaxInt64) {
			if err != nil {
				return err
			}
			if b := batch.Batch(piece.Batch); b != nil {
				l.epochs = l.epochs.with(b.LeaderEpoch(), b.BaseOffset())
			}
		}
	}
	return nil
}
