package journal

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/cordwood/cordwood/internal/vfs"
)

const (
	// Appends are slowed once the snapshot is this many times CheckpointBytes behind, by at most
	// maxThrottle each. That keeps recovery short when the disk is slower than the producers.
	throttleFactor = 4
	maxThrottle    = 100 * time.Millisecond
	// backgroundShare is how many members one worker syncs in a checkpoint that nobody waits for. Commits
	// queue behind whatever the workers have sent to the disk, so there are only enough to keep up.
	backgroundShare = 32
)

// Checkpoint returns once the snapshot covers all that happened to the members before the call.
// Appends and commits go on meanwhile. The caller must hold none of a member's locks.
func (j *Journal) Checkpoint() error { return j.shareCheckpoint(1) }

func (j *Journal) shareCheckpoint(membersPerWorker int) error {
	begun := j.checkpointsBegun.Load()
	j.checkpointMu.Lock()
	defer j.checkpointMu.Unlock()
	if j.lastCheckpoint > begun {
		return nil
	}
	return j.checkpoint(membersPerWorker)
}

// RequestCheckpoint has a checkpoint begin soon.
func (j *Journal) RequestCheckpoint() {
	j.changed.Store(true)
	j.checkpointDue.Raise()
}

func (j *Journal) ensureSnapshot() error {
	if j.Stats.Checkpoints.Load() > 0 {
		return nil
	}
	return j.Checkpoint()
}

func (j *Journal) checkpointIfChanged() {
	if j.volume.Err() != nil {
		return
	}
	if !j.changed.Load() {
		j.shrink()
	} else if err := j.shareCheckpoint(backgroundShare); err != nil {
		j.options.Logger.Error("checkpoint failed", "dir", j.volume.Root(), "error", err)
	}
}

// checkpoint is called with checkpointMu held.
func (j *Journal) checkpoint(membersPerWorker int) (err error) {
	began, number := time.Now(), j.checkpointsBegun.Add(1)
	j.changed.Store(false)
	appended := j.appendedBytes.Load()
	j.capturedBytes.Store(appended)
	defer func() { j.endCheckpoint(err) }()

	j.commitMu.Lock()
	snapshot := Snapshot{Generation: j.generation, FirstCommit: j.nextCommit}
	retired := j.files.rotate()
	j.commitMu.Unlock()

	// After the rotation: every member with a frame in a retired file is in this list, and what it
	// captures includes that frame.
	j.mu.Lock()
	slots := slices.Clone(j.slots)
	j.mu.Unlock()
	entries, present := make([]Entry, len(slots)), make([]bool, len(slots))
	err = j.options.Tasks.Each(len(slots), min(syncWorkers, 1+len(slots)/membersPerWorker), func(i int) (err error) {
		entries[i], present[i], err = slots[i].member.Checkpoint()
		return err
	})
	if err != nil {
		return err
	}
	for i, entry := range entries {
		if present[i] {
			snapshot.Entries = append(snapshot.Entries, entry)
		}
	}
	if err := j.store(snapshot); err != nil {
		return err
	}

	j.files.release(retired)
	for i, entry := range entries {
		if present[i] {
			slots[i].member.Checkpointed(entry)
		}
	}
	j.lastCheckpoint = number
	j.coveredBytes.Store(appended)
	j.Stats.Checkpoints.Add(1)
	j.Stats.CheckpointNanoseconds.Add(int64(time.Since(began)))
	return j.adoptFiles()
}

func (j *Journal) store(snapshot Snapshot) error {
	data := snapshot.encode()
	for _, name := range SnapshotFiles {
		if err := vfs.StageFile(j.volume, filepath.Join(j.volume.Root(), name), data); err != nil {
			return err
		}
	}
	if j.options.Stage != nil {
		if err := j.options.Stage(); err != nil {
			return err
		}
	}
	return j.volume.SyncDir(j.volume.Root())
}

func (j *Journal) endCheckpoint(err error) {
	if err != nil {
		j.changed.Store(true)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	close(j.checkpointEnded)
	j.checkpointEnded = make(chan struct{})
}

// Throttle delays the caller while the checkpoints are far behind. Call it before taking any lock.
func (j *Journal) Throttle() {
	covered := j.coveredBytes.Load()
	underWay := j.capturedBytes.Load() > covered
	if !underWay || (j.appendedBytes.Load()-covered)/throttleFactor < j.options.CheckpointBytes {
		return
	}
	j.mu.Lock()
	ended := j.checkpointEnded
	j.mu.Unlock()
	timer := time.NewTimer(maxThrottle)
	defer timer.Stop()
	select {
	case <-ended:
	case <-timer.C:
	}
}
