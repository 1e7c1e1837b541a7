package logmanager

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/uuid"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/log"
)

const progressInterval = 5 * time.Second

// Load recovers the logs and starts the background jobs. On return, all that the logs hold is durable.
// A directory that cannot be loaded goes offline; that is an error only if none is left. Call it once.
func (m *Manager) Load(ctx context.Context, catalog Catalog) error {
	m.changing.Lock()
	defer m.changing.Unlock()
	if m.phase != opened {
		return errors.New("the log manager cannot be loaded twice")
	}
	m.phase = loadFailed
	began := time.Now()
	surveys, err := m.surveyAll(catalog)
	for _, s := range surveys {
		defer s.past.Close()
	}
	if err != nil {
		return err
	}
	moves, err := reconcile(surveys, len(surveys) == len(m.dirs))
	if err != nil {
		return err
	}
	err = m.tasks.Each(len(surveys), len(surveys), func(i int) error {
		err := surveys[i].load(ctx)
		if err != nil && ctx.Err() == nil && len(m.dirs) > 1 {
			_ = surveys[i].dir.volume.Fence(err)
			return nil
		}
		return err
	})
	if err = errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	if err := m.allOffline(); err != nil {
		return err
	}
	for _, r := range moves {
		if p := m.partitions[r.id]; p != nil {
			m.setMove(p, r.to)
		}
	}
	m.phase = loaded
	m.metrics.recoverySeconds.Set(time.Since(began).Seconds())
	m.startJobs()
	return nil
}

// surveyAll returns the surveys of the online directories, even with an error.
func (m *Manager) surveyAll(catalog Catalog) (surveys []*survey, _ error) {
	all := make([]*survey, len(m.dirs))
	err := m.tasks.Each(len(m.dirs), len(m.dirs), func(i int) (err error) {
		d := m.dirs[i]
		if d.volume.Err() == nil {
			all[i], err = d.survey()
		}
		if err == nil {
			return nil
		}
		if len(m.dirs) == 1 || errors.Is(err, journal.ErrNewerFormat) || errors.Is(err, layout.ErrNewerScrub) {
			return fmt.Errorf("cannot load log directory %s: %w", d.path, err)
		}
		_ = d.volume.Fence(err)
		return nil
	})
	for _, s := range all {
		if s != nil {
			if surveys = append(surveys, s); err == nil {
				err = s.consult(catalog)
			}
		}
	}
	return surveys, err
}

func (s *survey) load(ctx context.Context) error {
	d, m, began := s.dir, s.dir.manager, time.Now()
	recovering := !s.clean() && (len(s.found) > 0 || s.past.Found)
	if recovering {
		m.options.Logger.Info("recovering after an unclean stop", "dir", d.path, "partitions", len(s.found), "journal_bytes", s.past.FrameBytes)
	}
	for _, problem := range s.past.Problems {
		m.metrics.journalProblems.Inc()
		m.options.Logger.Error("damage in the journal or its snapshot; any records that it cost are reported by partition", "error", problem)
	}
	if err := s.recordDoubts(recovering); err != nil {
		return err
	}
	kept, err := s.prepare(recovering)
	if err != nil {
		return err
	}
	j := journal.New(s.past, journal.Options{
		Volume: d.volume, Tasks: m.tasks, Logger: m.options.Logger, MaxBytes: m.options.JournalBytes,
		CheckpointBytes: m.options.CheckpointBytes, CheckpointInterval: m.options.CheckpointInterval,
		Stage: d.stage,
	})
	m.mu.Lock()
	d.journal = j
	m.mu.Unlock()
	unwanted, err := s.openLogs(ctx, kept)
	defer func() {
		for _, p := range unwanted {
			p.log.Abandon() // Unless it has been shelved.
		}
	}()
	if err != nil {
		return err
	}
	// A new directory needs no checkpoint, and one whose snapshot lists just the partitions that are
	// kept need not wait for one. In any other, frames or Kafka's files would outlive what explains them.
	settled := s.past.Found && len(kept) == len(s.found) && len(s.deleted) == 0 && !s.orphans &&
		!slices.ContainsFunc(kept, func(f *found) bool { return f.role == layout.Future })
	isNew := !s.past.Found && len(s.found) == 0
	if err := j.Start(!isNew && !settled); err != nil {
		return err
	}
	if err := m.putAway(unwanted); err != nil && !vfs.IsFull(err) || !recovering {
		return err
	}
	m.options.Logger.Info("recovered", "dir", d.path, "partitions", len(kept), "took", time.Since(began).Round(time.Millisecond))
	return nil
}

// prepare marks the directory as in use, carries out the fates, and returns the partitions to open.
func (s *survey) prepare(recovering bool) (kept []*found, err error) {
	d := s.dir
	if err := s.markRunning(recovering); err != nil {
		return nil, err
	}
	// Futures come last, since one may need the name of a live directory that has to go.
	all := slices.Concat(s.deleted, s.found)
	for _, role := range [...]layout.Role{layout.Deleted, layout.Live, layout.Future} {
		for _, f := range all {
			if f.role != role {
				continue
			}
			if err := s.carryOut(f); err != nil {
				return nil, err
			}
			if f.fate == Keep || f.fate == Shelve && f.role == layout.Live { // That one may need the journal.
				kept = append(kept, f)
			}
		}
	}
	for _, key := range s.unclaimed {
		if err := s.setAside(key); err != nil {
			return nil, err
		}
	}
	// Before any log changes: a crash from here on must not look like a clean stop.
	if err := d.volume.SyncDir(d.path); err != nil {
		return nil, err
	}
	for _, f := range all {
		if f.fate == Discard {
			d.discard(f.name)
		}
	}
	if len(all) > len(kept) && vfs.IsFull(d.volume.Admit(0)) {
		d.emptyTrash(context.Background()) // Recovery may need the room.
	}
	return kept, nil
}

func (s *survey) markRunning(recovering bool) error {
	d := s.dir
	if !s.guarded {
		if err := d.volume.Mkdir(d.file(layout.GuardDir)); err != nil {
			return err
		}
	}
	if s.marked {
		if err := d.volume.Remove(d.file(checkpoint.CleanShutdownFile)); err != nil {
			return err
		}
	}
	if d.recovering = recovering || s.interrupted; !recovering {
		return nil
	}
	file, err := d.volume.Open(d.file(layout.RecoveringFile), vfs.Create)
	if err != nil {
		return err
	}
	return file.Close()
}

func (s *survey) carryOut(f *found) (err error) {
	d, logger := s.dir, s.dir.manager.options.Logger
	switch {
	case f.fate == Discard && f.role != layout.Deleted:
		f.name, err = d.retire(f.name, f.id, layout.Deleted)
		return err
	case f.fate == Stray:
		name, err := d.retire(f.name, f.id, layout.Stray)
		if err == nil {
			logger.Warn("a partition's directory is not that of any known partition; it is kept, and not served", "was", f.path(), "kept_as", name)
		}
		return err
	case f.fate == Keep && f.role == layout.Future:
		logger.Info("finishing an interrupted move", "partition", f.id.String(), "dir", d.path)
		return d.volume.Rename(f.path(), d.file(f.id.String()))
	}
	return nil
}

// setAside keeps the journaled batches of a partition whose directory is gone.
func (s *survey) setAside(key journal.Key) (err error) {
	history := s.past.History(key)
	var data []byte
	var file vfs.File
	var out io.Writer
	for _, frame := range history.Frames {
		entry := history.Entry
		if frame.Length == 0 || entry != nil && frame.Incarnation <= entry.Incarnation && frame.NextOffset <= entry.NextOffset {
			continue
		}
		if file == nil {
			path := s.dir.file(fmt.Sprintf("%s%s-%d-%d", layout.UnclaimedPrefix, uuid.String(key.TopicID), key.Partition, frame.NextOffset))
			s.dir.manager.options.Logger.Error("the journal has records of a partition whose directory is gone", "kept_in", path)
			if file, err = s.dir.volume.Open(path, vfs.Create); err != nil {
				return err
			}
			out = io.NewOffsetWriter(file, 0)
		}
		if data, err = history.AppendBytes(data[:0], frame); err == nil {
			_, err = out.Write(data)
		}
		if err != nil {
			return errors.Join(err, file.Close())
		}
	}
	if file == nil {
		return nil
	}
	return errors.Join(file.Sync(), file.Close())
}

// openLogs returns, even with an error, the partitions that it has opened only to have them shelved.
func (s *survey) openLogs(ctx context.Context, kept []*found) (unwanted []*partition, _ error) {
	d, m := s.dir, s.dir.manager
	var recoveryPoints, starts, firstDirty, highWatermarks map[Partition]int64
	if slices.ContainsFunc(kept, func(f *found) bool { return f.config.Replicated }) {
		highWatermarks = d.readOffsets(checkpoint.HighWatermarkFile)
	}
	if !s.past.Found && len(kept) > 0 {
		recoveryPoints, starts = d.readOffsets(checkpoint.RecoveryPointFile), d.readOffsets(checkpoint.LogStartFile)
		firstDirty = d.readOffsets(checkpoint.CleanerFile)
	}
	remaining := m.metrics.remainingLogs.WithLabelValues(label(d.path))
	remaining.Set(float64(len(kept)))
	defer remaining.Set(0)
	var done, reports atomic.Int64
	began := time.Now()
	unwanted = make([]*partition, len(kept))
	err := m.tasks.Each(len(kept), m.options.RecoveryThreads, func(i int) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		f := kept[i]
		options := d.logOptions(f.topicID, f.config)
		if f.role == layout.Live {
			options.Past, options.Interrupted, options.CleanShutdown = s.past, s.interrupted, s.clean()
			options.RecoveryPoint, options.FirstDirtyOffset = recoveryPoints[f.id], firstDirty[f.id]
			options.StartOffset, options.HasStartOffset = starts[f.id]
			options.HighWatermark = highWatermarks[f.id]
		}
		l, err := log.Open(d.file(f.id.String()), options)
		if err != nil {
			return err
		}
		if p := (&partition{id: f.id, dir: d, log: l}); f.fate == Shelve {
			unwanted[i] = p
		} else {
			m.add(p)
		}
		remaining.Dec()
		count, due := done.Add(1), int64(time.Since(began)/progressInterval)
		if reports.Swap(due) < due {
			m.options.Logger.Info("loading logs", "dir", d.path, "done", count, "of", len(kept))
		}
		return nil
	})
	return slices.DeleteFunc(unwanted, func(p *partition) bool { return p == nil }), err
}
