package logmanager

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/volume"
	"github.com/cordwood/cordwood/log"
)

// directory is one log directory.
type directory struct {
	manager *Manager
	path    string
	volume  *volume.Volume
	lock    io.Closer
	// identified says that meta.properties has a cluster id.
	identified bool
	// journal is set by Load, under the manager's mu, unless the directory is offline by then.
	journal *journal.Journal
	offsets offsetFiles
	// These say that layout.DoubtfulFile and layout.DoubtfulCacheFile are there.
	doubtsAll, doubtsCached atomic.Bool
	// recovering says that layout.RecoveringFile is there. After Load, it belongs to the checkpoint.
	recovering bool
	// scrub belongs to the scrub job.
	scrub layout.Scrub

	trashMu sync.Mutex
	trash   []trash
}

// trash is a -delete directory.
type trash struct {
	name string
	due  time.Time
}

func (m *Manager) newDirectory(path string) *directory {
	d := &directory{manager: m, path: path}
	d.offsets.written = map[string][]offsetLine{}
	syncSeconds := m.metrics.syncSeconds.WithLabelValues(label(path))
	d.volume = volume.New(path, volume.Options{
		FS: m.options.FS, Cache: m.cache, Reserve: true, Logger: m.options.Logger,
		OnSync: func(took time.Duration) { syncSeconds.Observe(took.Seconds()) },
		OnFence: func(cause error) {
			m.options.Logger.Error("a log directory has failed, and is offline until the next start", "dir", path, "error", cause)
			if m.changes.Add(1); m.failedDirs.Add(1) == int64(len(m.dirs)) {
				close(m.failed)
			}
		},
	})
	return d
}

func (d *directory) file(name string) string { return filepath.Join(d.path, name) }

// logOptions returns what every log of the directory is opened with.
func (d *directory) logOptions(topicID [16]byte, config log.Config) log.Options {
	m := d.manager
	return log.Options{
		Config: config, TopicID: topicID, Logger: m.options.Logger, Now: m.options.Now, OnSuspect: m.noteDamage,
		Volume: d.volume, Journal: d.journal,
	}
}

// stage is the directory's part in a checkpoint, which has synced every log by then.
func (d *directory) stage() error {
	if d.recovering {
		if err := vfs.RemoveIfExists(d.volume, d.file(layout.RecoveringFile)); err != nil {
			return err
		}
		d.recovering = false
	}
	return d.stageOffsets(allOffsetFiles...)
}

// retire gives a partition's directory the role Deleted or Stray, durably after the next SyncDir.
func (d *directory) retire(name string, id Partition, role layout.Role) (newName string, _ error) {
	newName = layout.DirName(id, role)
	return newName, d.volume.Rename(d.file(name), d.file(newName))
}

// discard has -delete directories removed in due course. Their names must be durable: half a directory
// under its old name would look like a damaged partition.
func (d *directory) discard(names ...string) {
	d.trashMu.Lock()
	defer d.trashMu.Unlock()
	due := d.manager.options.Now().Add(d.manager.options.DeleteDelay)
	for _, name := range names {
		d.trash = append(d.trash, trash{name: name, due: due})
	}
}

// nextTrash takes a directory that is due for removal, which on a disk that is short of room any is.
func (d *directory) nextTrash() (name string, ok bool) {
	d.trashMu.Lock()
	defer d.trashMu.Unlock()
	if len(d.trash) == 0 || !d.volume.Pressed() && d.manager.options.Now().Before(d.trash[0].due) {
		return "", false
	}
	name = d.trash[0].name
	d.trash = d.trash[1:]
	return name, true
}

// emptyTrash removes the directories that are due. One that cannot be removed waits another DeleteDelay.
func (d *directory) emptyTrash(ctx context.Context) {
	for ctx.Err() == nil {
		name, due := d.nextTrash()
		if !due {
			return
		}
		if err := d.remove(name); err != nil {
			d.report(sweepJob, Partition{}, err)
			d.discard(name)
			return
		}
	}
}

// hasRoomToSpare is asked before a write that can wait, which must not be the one that spends the reserve.
func (d *directory) hasRoomToSpare() bool {
	return d.volume.Err() == nil && (!d.volume.InUse() || d.volume.Admit(0) == nil)
}

// remove is the only place where a partition's directory is destroyed with records in it.
func (d *directory) remove(name string) error {
	if _, role, ok := layout.ParseDirName(name); !ok || role != layout.Deleted {
		panic("logmanager: asked to remove " + d.file(name) + ", which is not marked for deletion")
	}
	return vfs.RemoveAll(d.volume, d.file(name))
}

// stop leaves the directory fit for Kafka: whole logs, its checkpoint files, no journal, and its marker.
func (d *directory) stop() error {
	d.journal.Close() // Any commit from here on syncs directly.
	if err := d.journal.Checkpoint(); err != nil {
		return err
	}
	partitions := d.manager.list(d)
	if err := d.manager.tasks.Each(len(partitions), syncWorkers, func(i int) error { return partitions[i].log.Close() }); err != nil {
		return err
	}
	if err := journal.Remove(d.volume, d.path); err != nil {
		return err
	}
	if err := d.volume.Remove(d.file(layout.GuardDir)); err != nil {
		return err
	}
	return vfs.ReplaceFile(d.volume, d.file(checkpoint.CleanShutdownFile), layout.CleanShutdownMarker())
}

// abandon frees the descriptors and memory of whatever is still open, and writes nothing.
func (d *directory) abandon() {
	for _, p := range d.manager.list(d) {
		p.log.Abandon()
	}
	if d.journal != nil {
		d.journal.Close()
	}
}

func (d *directory) release() error {
	if d.abandon(); d.lock == nil {
		return nil
	}
	return d.lock.Close()
}

// report logs the failure of background work, unless that has been or need not be.
func (d *directory) report(what string, id Partition, err error) {
	if err == nil || errors.Is(err, log.ErrClosed) || errors.Is(err, volume.ErrFenced) || isCanceled(err) {
		return
	}
	logger := d.manager.options.Logger.With("dir", d.path)
	if id != (Partition{}) {
		logger = logger.With("partition", id.String())
	}
	d.manager.metrics.jobFailures.WithLabelValues(what).Inc()
	logger.Error("background work failed, and will be tried again", "job", what, "error", err)
}
