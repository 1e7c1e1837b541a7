package logmanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/log"
)

// A move copies the log into a -future directory, and closes it for the last of the copying. Then the
// original becomes -delete, and only after that does the copy take its name. So a crash leaves either
// the original, which is used, or a whole copy and no original.

// move is a partition's way to another directory.
type move struct {
	to *directory
	// future is the name of the copy, or "" while there is none, and cancel ends the copying. The
	// manager's changing guards both.
	future string
	cancel context.CancelFunc
	// offset and bytes say how far the copy has come.
	offset, bytes atomic.Int64
}

// Move starts moving a partition to another log directory, in place of any move that is under way.
// Naming the directory that it is in only cancels that. The partition is served meanwhile, except for a
// moment at the end. A move that has begun to copy goes on after a restart.
func (m *Manager) Move(id Partition, dir string) error {
	m.changing.Lock()
	defer m.changing.Unlock()
	if m.phase != loaded {
		return errNotLoaded
	}
	to, p := m.directory(filepath.Clean(dir)), m.partitions[id]
	switch named, _, _ := layout.ParseDirName(layout.DirName(id, layout.Future)); {
	case to == nil:
		return fmt.Errorf("%w: %q is not the absolute path of one of log.dirs", kerr.LogDirNotFound, dir)
	case p == nil:
		return ErrUnknownPartition
	case named != id:
		return fmt.Errorf("%w: the topic's name is too long for a -future directory", kerr.InvalidTopicException)
	}
	if err := errors.Join(p.dir.volume.Err(), to.volume.Err()); err != nil {
		return err
	}
	if p.move != nil && p.move.to == to {
		return nil
	}
	if p.move != nil && p.move.cancel != nil {
		p.move.cancel() // The job cleans up, since it may have closed the log by now.
	}
	m.setMove(p, to)
	return nil
}

func (m *Manager) setMove(p *partition, to *directory) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p.move = nil; to != p.dir {
		p.move = &move{to: to}
		m.moveDue.Raise()
	}
}

// cancelMove is for a partition whose log has been abandoned, so that nothing is being copied.
func (m *Manager) cancelMove(p *partition) error {
	if p.move == nil {
		return nil
	}
	return p.move.discardFuture(p.id)
}

func (v *move) discardFuture(id Partition) error {
	if v.future == "" {
		return nil
	}
	name, err := v.to.retire(v.future, id, layout.Deleted)
	if err == nil {
		v.future, err = "", v.to.volume.SyncDir(v.to.path)
	}
	if err == nil {
		v.to.discard(name)
	}
	return err
}

// runMoves carries out the waiting moves, one at a time.
func (m *Manager) runMoves(ctx context.Context) {
	for _, p := range m.list(nil) {
		if p.move == nil || ctx.Err() != nil {
			continue
		}
		if err := m.runMove(ctx, p); err != nil && !isCanceled(err) && !errors.Is(err, log.ErrClosed) {
			m.metrics.jobFailures.WithLabelValues(moveJob).Inc()
			m.options.Logger.Error("a move has failed; ask for it again once the cause is gone",
				"partition", p.id.String(), "from", p.dir.path, "to", p.move.to.path, "error", err)
		}
	}
}

// runMove takes a copy of the partition from when the move was found.
func (m *Manager) runMove(jobs context.Context, was partition) error {
	ctx, cancel := context.WithCancel(jobs)
	defer cancel()
	v := was.move
	path, err := m.beginMove(was, cancel)
	closed := false
	if err == nil {
		closed, err = was.log.HandOver(ctx, log.Handover{Dir: path, FS: v.to.volume, Progress: func(offset, bytes int64) {
			v.offset.Store(offset)
			v.bytes.Store(bytes)
		}})
	}

	m.changing.Lock()
	defer m.changing.Unlock()
	p, err := m.partitions[was.id], cmp.Or(err, v.to.volume.Err())
	switch {
	case p == nil || p.log != was.log:
		return v.discardFuture(was.id)
	case p.move == v && err == nil:
		return m.finishMove(p)
	case p.move == v && isCanceled(err) && jobs.Err() != nil:
		return nil // The future directory stays, and tells the next start to begin again.
	case p.move == v && isCanceled(err):
		defer m.setMove(p, v.to) // It had to give way.
	case p.move == v:
		m.setMove(p, p.dir)
	}
	// First, so that a whole copy is not around once the original has moved on.
	err = errors.Join(err, v.discardFuture(p.id))
	if closed {
		err = errors.Join(err, m.reopen(p, p.dir))
	}
	return err
}

func (m *Manager) beginMove(was partition, cancel context.CancelFunc) (path string, _ error) {
	m.changing.Lock()
	defer m.changing.Unlock()
	v := was.move
	if p := m.partitions[was.id]; p == nil || p.move != v {
		return "", context.Canceled
	}
	// The directory may have held the partition before, and its snapshot must not still describe that.
	if err := v.to.journal.Checkpoint(); err != nil {
		return "", err
	}
	name := layout.DirName(was.id, layout.Future)
	if err := v.to.volume.Mkdir(v.to.file(name)); err != nil {
		return "", err
	}
	v.future, v.cancel = name, cancel
	return v.to.file(name), v.to.volume.SyncDir(v.to.path)
}

// finishMove follows a whole copy. After an error one of the two directories is offline, with the partition.
func (m *Manager) finishMove(p *partition) error {
	from, v := p.dir, p.move
	m.setMove(p, from)
	retired, err := from.retire(p.id.String(), p.id, layout.Deleted)
	if err == nil {
		err = from.volume.SyncDir(from.path)
	}
	if err != nil {
		return from.volume.Fence(err)
	}
	if err = v.to.volume.Rename(v.to.file(v.future), v.to.file(p.id.String())); err == nil {
		err = v.to.volume.SyncDir(v.to.path)
	}
	if err != nil {
		_ = v.to.volume.Fence(err)
	}
	if err := m.reopen(p, v.to); err != nil {
		return err
	}
	// Until then, the -delete directory is what tells recovery that the journal's frames are obsolete.
	from.report(moveJob, p.id, from.journal.Checkpoint())
	from.discard(retired)
	m.options.Logger.Info("moved a partition", "partition", p.id.String(), "from", from.path, "to", v.to.path)
	return nil
}

// reopen gives a partition whose log is closed a log in d, or else takes d offline.
func (m *Manager) reopen(p *partition, d *directory) error {
	offsets, options := p.log.Offsets(), d.logOptions(p.log.TopicID(), p.log.Config())
	options.CleanShutdown, options.RecoveryPoint, options.HighWatermark = true, offsets.End, offsets.HighWatermark
	options.StartOffset, options.FirstDirtyOffset = offsets.Kept(), p.log.FirstDirtyOffset()
	l, err := p.log, d.volume.Err()
	if err == nil {
		if l, err = log.Open(d.file(p.id.String()), options); err != nil {
			l, err = p.log, d.volume.Fence(err)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	p.dir, p.log = d, l
	m.changes.Add(1)
	return err
}

func isCanceled(err error) bool { return errors.Is(err, context.Canceled) }
