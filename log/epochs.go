package log

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sort"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/vfs"
)

const noEpoch = -1

// epochs lists where each leader epoch starts. Both fields rise. A value is never changed in place.
type epochs []checkpoint.Epoch

func (e epochs) latest() int32 {
	if len(e) == 0 {
		return noEpoch
	}
	return e[len(e)-1].Epoch
}

// before returns the epochs that start below offset.
func (e epochs) before(offset int64) epochs {
	return e[:sort.Search(len(e), func(i int) bool { return e[i].StartOffset >= offset })]
}

// with adds an epoch if it is above the latest, in place of any that have no records.
func (e epochs) with(epoch int32, startOffset int64) epochs {
	if epoch <= e.latest() {
		return e
	}
	return append(slices.Clip(e.before(startOffset)), checkpoint.Epoch{Epoch: epoch, StartOffset: startOffset})
}

// from drops what lies below a start offset.
func (e epochs) from(startOffset int64) epochs {
	first := len(e.before(startOffset+1)) - 1
	if first < 0 || first == 0 && e[0].StartOffset == startOffset {
		return e
	}
	kept := slices.Clone(e[first:])
	kept[0].StartOffset = startOffset
	return kept
}

func (e epochs) at(offset int64) int32 { return e.before(offset + 1).latest() }

// readEpochs fills in stored.epochs the first time, and reports false if the file was then damaged.
func (l *Log) readEpochs() (intact bool, _ error) {
	if !l.stored.epochsUnread {
		return true, nil
	}
	path := l.dir.Path(checkpoint.LeaderEpochFile)
	data, err := vfs.ReadFile(l.volume, path, maxTextFileBytes)
	if err == nil {
		l.stored.epochs, err = checkpoint.ParseEpochs(data)
	} else if !errors.Is(err, vfs.ErrTooLarge) && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	if l.stored.epochsUnread = false; err != nil {
		l.logger.Warn("rebuilding the leader epochs", "file", path, "error", err)
		l.stored.epochs = []checkpoint.Epoch{{Epoch: noEpoch}} // Unlike any that will be stored.
	}
	return err == nil, nil
}

// BeginEpoch makes Append stamp batches with a leader epoch, which must not be below the latest. Those
// who wait in Commit for batches of an earlier epoch fail. The epoch is durable with its first batch.
// For this module only.
func (l *Log) BeginEpoch(epoch int32) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.usable(); err != nil || epoch == l.epochs.latest() && !l.following {
		return err
	}
	if epoch < l.epochs.latest() {
		return fmt.Errorf("%w: %s has had epoch %d, so it cannot begin %d", kerr.FencedLeaderEpoch, l.name, l.epochs.latest(), epoch)
	}
	if l.noteChange(); l.slot != nil {
		l.slot.AddedFile()
	}
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	l.epochs = l.epochs.with(epoch, l.end.offset)
	if l.following {
		l.following, l.ledSince = false, epoch
	}
	l.era++
	l.wake()
	return nil
}

// LatestEpoch returns the highest leader epoch, or -1. For this module only.
func (l *Log) LatestEpoch() int32 {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	return l.epochs.latest()
}

// EpochAt returns the leader epoch that an offset belongs to, or -1. For this module only.
func (l *Log) EpochAt(offset int64) int32 {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	return l.epochs.at(offset)
}

// EpochEnd answers OffsetForLeaderEpoch: the highest known epoch that is not above the given one, and
// the offset that follows it. Both are -1 for an epoch that is negative or above the latest. For this module only.
func (l *Log) EpochEnd(epoch int32) (found int32, endOffset int64) {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	next := sort.Search(len(l.epochs), func(i int) bool { return l.epochs[i].Epoch > epoch })
	switch {
	case epoch < 0 || epoch > l.epochs.latest():
		return noEpoch, -1
	case next == len(l.epochs):
		return epoch, l.end.offset
	case next == 0:
		return epoch, l.epochs[0].StartOffset
	}
	return l.epochs[next-1].Epoch, l.epochs[next].StartOffset
}
