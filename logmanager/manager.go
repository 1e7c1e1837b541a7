// Package logmanager runs the logs of a broker, in one or more log directories.
//
// It locks the directories, recovers their logs in parallel, and gives each directory a journal, so that
// commits to any number of logs share one sync. It applies retention, runs the cleaner, looks for damage
// and repairs it. A directory whose disk fails goes offline, and the others go on.
//
// Which partitions should exist, and with what settings, is the caller's to remember: see Catalog.
//
// What is marked "for this module only" may change in any release. The rest is kept.
package logmanager

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/cleaner"
	"github.com/cordwood/cordwood/internal/task"
	"github.com/cordwood/cordwood/internal/volume"
	"github.com/cordwood/cordwood/log"
)

// syncWorkers is how many logs of a directory are created or closed at once. They mostly wait for syncs.
const syncWorkers = 16

// Partition names one partition of a topic.
type Partition = checkpoint.Partition

var (
	// ErrUnknownPartition says that no online directory has the partition.
	ErrUnknownPartition = errors.New("no online log directory holds the partition")

	errNotLoaded = errors.New("the log manager is not loaded, or has been closed")
)

// Manager owns log directories and their logs. It is safe for concurrent use.
type Manager struct {
	// cleaner is set by Load, unless it is disabled.
	cleaner *cleaner.Cleaner

	options   Options
	tasks     *task.Runner
	cache     *volume.Cache
	metrics   *metrics
	dirs      []*directory
	clusterID string
	nodeID    int32

	failedDirs atomic.Int64
	failed     chan struct{}
	changes    atomic.Uint64

	repairDue, moveDue, retentionDue, cleaned task.Signal
	// sweeps counts the runs of the sweep job, which alone uses it.
	sweeps int

	// changing is held while partitions are loaded, created, deleted, reconfigured, or change directory.
	changing sync.Mutex
	phase    phase // Guarded by changing.

	// mu guards the map and the fields of its values. Changing them needs changing as well.
	mu         sync.RWMutex
	partitions map[Partition]*partition
	// sorted holds the map's values in order of name, or nil until list next needs them.
	sorted atomic.Pointer[[]*partition]
}

type phase int

const (
	opened phase = iota
	loadFailed
	loaded
	closed
)

type partition struct {
	id   Partition
	dir  *directory
	log  *log.Log
	move *move // Nil unless the partition is on its way to another directory.
}

// Open locks the directories and checks that they belong together. Call Load next, and Close in any case.
func Open(options Options) (*Manager, error) {
	options = options.withDefaults()
	m := &Manager{
		options: options, tasks: options.Tasks, cache: volume.NewCache(options.MaxOpenFiles, options.Tasks), failed: make(chan struct{}),
		repairDue: task.NewSignal(), moveDue: task.NewSignal(), retentionDue: task.NewSignal(), cleaned: task.NewSignal(),
		partitions: map[Partition]*partition{},
	}
	m.metrics = newMetrics(m)
	if len(options.Dirs) == 0 {
		return nil, errors.New("no log directory is given")
	}
	for _, path := range options.Dirs {
		absolute, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		if m.directory(absolute) != nil {
			return nil, fmt.Errorf("log directory %s is listed twice; take one out", absolute)
		}
		m.dirs = append(m.dirs, m.newDirectory(absolute))
	}
	err := m.claimDirectories()
	if err == nil && options.Metrics != nil {
		err = options.Metrics.Register(m.metrics)
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func (m *Manager) directory(path string) *directory {
	for _, d := range m.dirs {
		if d.path == path {
			return d
		}
	}
	return nil
}

// Changes counts the times that Log has come to answer differently by itself: after a move, or because a
// directory has failed. It also rises when a log is found damaged, and when it has been repaired. For this module only.
func (m *Manager) Changes() uint64 { return m.changes.Load() }

// ClusterID returns the id that the directories share. The first start makes it up, unless
// Options.AwaitClusterID leaves it empty.
func (m *Manager) ClusterID() string { return m.clusterID }

// NodeID returns the id of the broker that the directories belong to.
func (m *Manager) NodeID() int32 { return m.nodeID }

// Log returns a partition's log, which stays the manager's. Ask again for each use, because a move
// replaces it.
func (m *Manager) Log(id Partition) (*log.Log, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	p := m.partitions[id]
	if p == nil {
		return nil, ErrUnknownPartition
	}
	if err := p.dir.volume.Err(); err != nil {
		return nil, err
	}
	return p.log, nil
}

// Has reports whether a directory, online or not, has a partition of the topic with that id. For this module only.
func (m *Manager) Has(id Partition, topicID [16]byte) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	p := m.partitions[id]
	return p != nil && p.log.TopicID() == topicID
}

// StartCommits has every directory begin, in the background, to commit what has been appended. A caller
// about to call Commit on logs of several directories then waits for the slowest, not for each in turn.
// Call it only after Load. For this module only.
func (m *Manager) StartCommits() {
	if len(m.dirs) == 1 {
		return // Commit is sooner done on the caller's goroutine.
	}
	for _, d := range m.dirs {
		if d.journal != nil && d.volume.Err() == nil {
			d.journal.Go(d.journal.Drive)
		}
	}
}

// list returns copies of the partitions of one directory, or with nil of all, in order of name.
func (m *Manager) list(d *directory) []partition {
	m.mu.RLock()
	defer m.mu.RUnlock()
	sorted := m.sorted.Load()
	if sorted == nil {
		sorted = new(slices.SortedFunc(maps.Values(m.partitions), func(a, b *partition) int { return compare(a.id, b.id) }))
		m.sorted.Store(sorted)
	}
	found := make([]partition, 0, len(*sorted))
	for _, p := range *sorted {
		if d == nil || p.dir == d {
			found = append(found, *p)
		}
	}
	return found
}

func (m *Manager) add(p *partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.partitions[p.id] = p
	m.sorted.Store(nil)
}

func (m *Manager) drop(id Partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.partitions, id)
	m.sorted.Store(nil)
}

func compare(a, b Partition) int {
	return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
}

// Offline returns the cause of each offline directory's failure, by path.
func (m *Manager) Offline() map[string]error {
	causes := map[string]error{}
	for _, d := range m.dirs {
		if err := d.volume.Err(); err != nil {
			causes[d.path] = err
		}
	}
	return causes
}

// Failed is closed when every directory is offline.
func (m *Manager) Failed() <-chan struct{} { return m.failed }

// allOffline returns the directories' failures if none is online.
func (m *Manager) allOffline() error {
	causes := m.Offline()
	if len(causes) < len(m.dirs) {
		return nil
	}
	var texts []string
	for _, path := range slices.Sorted(maps.Keys(causes)) {
		texts = append(texts, causes[path].Error())
	}
	return errors.New(strings.Join(texts, "; "))
}

// ReleaseReserve lets a small write of the caller's own use a full directory's reserve. It reports
// whether that write is worth another try. For this module only.
func (m *Manager) ReleaseReserve(dir string) bool {
	absolute, err := filepath.Abs(dir)
	d := m.directory(absolute)
	return err == nil && d != nil && d.volume.ReleaseReserve()
}

// Close stops the jobs, closes the logs and unlocks the directories. Each directory that was loaded and
// closes without an error is left as Kafka leaves it after a clean stop. One that was already offline
// is left as it is, and is no error.
func (m *Manager) Close() error {
	m.tasks.Stop()
	m.changing.Lock()
	defer m.changing.Unlock()
	if m.phase == closed {
		return nil
	}
	errs := make([]error, len(m.dirs))
	_ = m.tasks.Each(len(m.dirs), len(m.dirs), func(i int) error {
		d := m.dirs[i]
		if m.phase == loaded && d.volume.Err() == nil {
			if err := d.stop(); err != nil {
				errs[i] = fmt.Errorf("%s was not stopped cleanly, and will be recovered at the next start: %w", d.path, err)
			}
		}
		errs[i] = errors.Join(errs[i], d.release())
		return nil
	})
	m.phase = closed
	return errors.Join(errs...)
}
