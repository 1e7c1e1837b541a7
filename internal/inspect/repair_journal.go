package inspect

import (
	"cmp"
	"errors"
	"io"
	"path/filepath"
	"slices"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/task"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
	"github.com/cordwood/cordwood/segment"
)

// recoverDirectory brings a crashed directory to a clean stop, so that its logs can be opened one by one.
// What any start would change is not kept, since that is every active segment and the whole journal.
func (r *repairer) recoverDirectory(v *verifier) error {
	d := v.dir
	for _, f := range v.problems {
		for _, path := range affectedFiles(d, f) {
			if err := r.keeper.keepCopy(path); err != nil {
				return err
			}
		}
	}
	if slices.ContainsFunc(d.findings, func(f Finding) bool { return f.Remedy == salvageJournal }) {
		r.only = nil
		if err := r.salvage(d); err != nil {
			return err
		}
	}
	r.say(d.path, "replaying the journal, as a start would")
	return r.startAndStop(v)
}

// affectedFiles lists what recovery may change because of a problem.
func affectedFiles(d *logDir, f Finding) (paths []string) {
	switch f.Remedy {
	case replayJournal:
		for _, entry := range d.entries {
			if k, _ := kindOf(entry.Name); k.isJournals() {
				paths = append(paths, d.file(entry.Name))
			}
		}
	case mendSegment, fillGap:
		paths = append(paths, f.Path)
		fallthrough
	case rebuildIndexes:
		for _, extension := range indexExtensions {
			paths = append(paths, f.partition.segmentFile(f.baseOffset, extension))
		}
	case reopenLog:
		paths = append(paths, f.Path)
	default:
	}
	return paths
}

func (r *repairer) startAndStop(v *verifier) (err error) {
	// A runner that is never stepped runs none of the manager's jobs.
	m, err := logmanager.Open(logmanager.Options{Dirs: []string{v.dir.path}, NodeID: -1, FS: lockedDir{r.options.FS}, Tasks: task.NewStepped()})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	err = m.Load(r.ctx, func(logmanager.Partition, [16]byte) (logmanager.Fate, log.Config, error) {
		return logmanager.Keep, inertConfig(), nil
	})
	if err != nil {
		return err
	}
	for _, p := range v.partitions {
		if l, err := m.Log(p.id); err == nil {
			if err := l.Repair(r.ctx); err != nil {
				return err
			}
			r.sayLosses(p, l)
		}
	}
	return nil
}

// lockedDir shows the log manager a directory whose lock Repair holds, and keeps it from the decisions
// that depend on the broker's other log directories.
type lockedDir struct{ vfs.FS }

func (lockedDir) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// Rename drops the identity that the manager makes up for a directory that has none.
func (l lockedDir) Rename(oldPath, newPath string) error {
	if filepath.Base(newPath) == checkpoint.MetaPropertiesFile {
		return l.Remove(oldPath)
	}
	return l.FS.Rename(oldPath, newPath)
}

// List hides the copies of unfinished moves.
func (l lockedDir) List(dir string) ([]vfs.Entry, error) {
	entries, err := l.FS.List(dir)
	return slices.DeleteFunc(entries, func(e vfs.Entry) bool {
		_, role, _ := layout.ParseDirName(e.Name)
		return e.IsDir && role == layout.Future
	}), err
}

// salvaged is a frame from a journal that has no snapshot.
type salvaged struct {
	journal.Frame
	data []byte
}

// salvage does the work of a replay without the snapshot that tells live commits from old ones. Kafka's
// recovery point stands in for it: each checkpoint raises that past every frame that it makes obsolete.
func (r *repairer) salvage(d *logDir) error {
	frames, err := readAllFrames(d)
	if err != nil {
		return err
	}
	points := map[checkpoint.Partition]int64{}
	for _, entry := range d.entries {
		if _, live := livePartition(entry); !live {
			continue
		}
		p := listPartition(d, d.file(entry.Name))
		if p.identify(); p.err != nil {
			return p.err
		}
		if points[p.id], err = r.salvagePartition(p, frames[journal.Key{TopicID: p.topicID, Partition: p.id.Index}]); err != nil {
			return err
		}
	}
	// What the frames reach was acknowledged, so recovery must not cut below it, even where some are lost.
	if err := vfs.ReplaceFile(r.keeper, d.file(checkpoint.RecoveryPointFile), checkpoint.EncodeOffsets(points)); err != nil {
		return err
	}
	if err := vfs.ReplaceFile(r.keeper, d.file(layout.DoubtfulFile), nil); err != nil {
		return err
	}
	return journal.Remove(r.keeper, d.path)
}

func readAllFrames(d *logDir) (map[journal.Key][]salvaged, error) {
	frames := map[journal.Key][]salvaged{}
	for _, entry := range d.entries {
		if k, _ := kindOf(entry.Name); k != journalFile {
			continue
		}
		file, err := vfs.ReadFile(d.fs, d.file(entry.Name), maxSmallFileBytes)
		if err != nil {
			return nil, err
		}
		for commit, err := range journal.Commits(file) {
			if err != nil {
				return nil, err
			}
			stored, _ := commit.Frames()
			for _, f := range stored {
				frames[f.Key] = append(frames[f.Key], salvaged{Frame: f.Frame, data: file[f.FilePosition : f.FilePosition+f.Length]})
			}
		}
	}
	return frames, nil
}

// salvagePartition writes the frames that the segments may lack, and returns the offset that was durable.
func (r *repairer) salvagePartition(p *partition, frames []salvaged) (synced int64, _ error) {
	recoveryPoint, listed := p.dir.offsets[checkpoint.RecoveryPointFile][p.id]
	var incarnation uint64
	if p.incarnation != nil {
		incarnation, recoveryPoint, listed = uint64(p.incarnation.Number), p.incarnation.SyncedOffset, true
	}
	for _, f := range frames {
		incarnation = max(incarnation, f.Incarnation)
	}
	slices.SortFunc(frames, func(a, b salvaged) int { return cmp.Compare(a.NextOffset, b.NextOffset) })
	patches := map[int64][]patch{}
	synced = recoveryPoint
	for _, f := range frames {
		if f.Incarnation != incarnation || f.NextOffset <= recoveryPoint {
			continue
		}
		synced = f.NextOffset
		// With no recovery point, any segment but the last may have been compacted since the frame.
		if f.Length > 0 && p.has(f.BaseOffset, segment.LogExtension) && (listed || f.BaseOffset == p.bases[len(p.bases)-1]) {
			patches[f.BaseOffset] = append(patches[f.BaseOffset], patch{position: f.Position, data: f.data})
		}
	}
	for base, list := range patches {
		if err := writePatches(r.keeper, p.segmentFile(base, segment.LogExtension), list...); err != nil {
			return 0, err
		}
	}
	return synced, nil
}
