// Package log is one partition: a directory of segments in Kafka's formats.
//
// Append puts a batch in the log, and Commit waits until it is below the high watermark, which is where
// reads end. With DurabilityDisk the high watermark never passes what is on the device. Commits that
// wait at the same time share a sync; under package logmanager, so do those of different logs.
//
// After a failed write or sync every call fails, until the log is opened again. A full disk is the
// exception: appends fail with ENOSPC, and work again once there is room.
//
// Errors that Kafka has a code for wrap the *kerr.Error. A Log is safe for concurrent use.
//
// What replication, transactions and the broker's other parts need of a log is marked "for this module
// only", and may change in any release. The rest is kept.
package log

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/producer"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/volume"
)

// ErrClosed is the error of a log that has been closed. Clients retry it, since a move closes a log too.
var ErrClosed = fmt.Errorf("%w: the log is closed", kerr.NotLeaderForPartition)

// Options configures a log. Every field is optional.
type Options struct {
	// Config is DefaultConfig if it is zero.
	Config Config
	// TopicID is stored in a directory that has none, and must match in one that has.
	TopicID [16]byte
	Logger  *slog.Logger
	// Now is the clock that ages and append times go by.
	Now func() time.Time
	// OnSuspect is called when a segment turns out to need Repair. It must not block.
	OnSuspect func()

	// CleanShutdown promises that the log was closed without an error, which saves reading it. The
	// offsets are those of Kafka's checkpoint files. Without any of these, Open reads every segment
	// of a log that it has no record of itself.
	CleanShutdown                                bool
	RecoveryPoint, StartOffset, FirstDirtyOffset int64

	// The rest are for this module only.

	// HighWatermark is one that the log has had. With Config.Replicated it starts from there.
	HighWatermark int64
	// HasStartOffset says, after a clean shutdown, that StartOffset is exact: any records that are
	// missing above it are lost.
	HasStartOffset bool
	FS             vfs.FS
	Volume         *volume.Volume
	Journal        *journal.Journal
	Past           *journal.Past
	// Interrupted says that the last recovery did not finish, so nothing can be taken to be synced.
	Interrupted bool
}

// Log is an open partition.
type Log struct {
	// The locks are taken in this order: turn, the journal's checkpoint and commit locks, syncMu, mu,
	// truncation, stateMu.

	name      string
	key       journal.Key
	dir       *volume.Dir
	volume    *volume.Volume
	journal   *journal.Journal // Nil for a log that syncs by itself.
	slot      *journal.Slot
	logger    *slog.Logger
	now       func() time.Time
	onSuspect func()
	config    atomic.Pointer[Config]
	// hasSuspects may be set without cause, but is never clear while a segment is suspect.
	// Repair clears it early, and counts itself in repairing first.
	hasSuspects atomic.Bool
	repairing   atomic.Int32

	// turn is held by whoever replaces or removes segments.
	turn turn
	// marked holds the base offsets that have a suspect marker. It is guarded by turn.
	marked map[int64]bool

	// syncMu is held through each sync, and guards what follows.
	syncMu sync.Mutex
	stored stored

	// mu is the append lock. Readers never take it.
	mu sync.Mutex
	writer

	// truncation is held for writing while bytes that readers may be looking at go away.
	truncation sync.RWMutex
	// truncations counts those times, under that lock.
	truncations uint64

	// stateMu is held for moments only, and never during I/O.
	stateMu sync.Mutex
	state
}

// stored is what the log's small files say.
type stored struct {
	epochs       []checkpoint.Epoch
	epochsUnread bool
	// The markers' names, or "" for none.
	startMarker, detachedMarker, incarnationMarker string
	// syncedBase is the first segment that may have anything unsynced, in any of its files.
	syncedBase int64
	// entry describes the log as of the last full sync.
	entry     journal.Entry
	recovered outcome
}

// outcome says how the log, as it was opened, stands to the journal's record of it.
type outcome int

const (
	// unrecorded means that the same record would not lead recovery to the same end again.
	unrecorded outcome = iota
	// extended means that it would, once the log is synced.
	extended
	// replayed means that the record holds everything.
	replayed
)

// writer is the state that appends need and readers do not.
type writer struct {
	// changed says that stored.entry is out of date.
	changed     bool
	activeSince time.Time
	jitter      time.Duration
	// unsynced holds producer snapshots.
	unsynced []*volume.File
	// lastSnapshot is the offset of the newest producer snapshot, or -1.
	lastSnapshot int64
}

// state is what readers see. The fields down to closed change only while mu is held as well, so either
// lock is enough to read them.
type state struct {
	segments  segments
	end       mark
	start     int64
	epochs    epochs
	producers *producer.State
	// detachedUntil hides the records from start up to it, if it is the greater.
	detachedUntil int64
	// syncNeeded is the offset up to which records must be durable before they are committed.
	syncNeeded int64
	// incarnation changes with each truncation, and era also with each leader epoch.
	incarnation, era uint64
	firstDirty       int64
	// following keeps all but copies out. ledSince is the epoch that last ended it.
	following bool
	ledSince  int32
	closed    bool

	// replicated is how far other replicas let the high watermark go.
	replicated             int64
	durable, highWatermark mark
	lastStable             int64
	recoveryPoint          int64
	// pinnedBase is the first segment that recovery would scan. Only those before it may be changed.
	pinnedBase int64
	lastSync   time.Time
	// advanced is closed when the high watermark or the durable mark moves. It is nil while nobody waits.
	advanced                 chan struct{}
	watchers, appendWatchers []Watcher
	doomed                   []doomed
	// losses is never changed in place.
	losses           []layout.Damaged
	restored         map[string]int64
	cleanedElsewhere int64
}

// Open opens the log in dir, creating it if need be, and recovers it. All that it then holds is durable.
func Open(dir string, options Options) (*Log, error) {
	if options.Volume == nil {
		options.Volume = volume.New(dir, volume.Options{FS: options.FS, Logger: options.Logger})
		if err := vfs.MkdirAll(options.Volume.FS, dir); err != nil {
			return nil, err
		}
	}
	l := &Log{
		name: filepath.Base(dir), dir: options.Volume.Dir(dir), volume: options.Volume, journal: options.Journal,
		now: options.Now, onSuspect: options.OnSuspect, turn: newTurn(), marked: map[int64]bool{},
	}
	l.logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	if l.now == nil {
		l.now = time.Now
	}
	config := cmp.Or(options.Config, DefaultConfig())
	l.config.Store(&config)
	if partition, _, ok := layout.ParseDirName(l.name); ok {
		l.key.Partition = partition.Index
	}
	if err := l.load(options); err != nil {
		l.release()
		return nil, fmt.Errorf("open %s: %w", dir, err)
	}
	return l, nil
}

// Name returns the name of the log's directory, such as "orders-3".
func (l *Log) Name() string { return l.name }

// TopicID returns the id in the log's partition.metadata file, or zero if there is none.
func (l *Log) TopicID() [16]byte { return l.key.TopicID }

// usable is called with mu or stateMu held.
func (l *Log) usable() error {
	if err := l.volume.Err(); err != nil {
		return err
	}
	if l.closed {
		return ErrClosed
	}
	return nil
}

// Close makes everything durable and leaves the files as Kafka does at a clean stop. The log is closed
// even after an error, but that was then no clean shutdown.
func (l *Log) Close() error {
	l.turn.seize()
	defer l.turn.release()
	return l.close(false)
}

// close is called with the turn held. With handOver, markers keep what the journal is about to forget.
func (l *Log) close(handOver bool) error {
	defer l.lockAll()()
	if l.closed {
		return nil
	}
	defer l.release()
	if err := l.usable(); err != nil {
		return err
	}
	if err := l.segments.active.Seal(); err != nil {
		return err
	}
	// After a clean stop Kafka takes the lack of a snapshot to mean that there are no producers.
	if err := l.snapshotProducers(l.end.offset); err != nil {
		return err
	}
	if handOver && l.journal != nil {
		return errors.Join(l.unlinkDoomed(true), l.reincarnate(l.end))
	}
	if err := errors.Join(l.unlinkDoomed(true), l.syncLocked()); err != nil || l.journal != nil {
		return err
	}
	// Whoever has the directory next may compact it, and the marker would then mislead.
	if err := l.setMarker(&l.stored.incarnationMarker, ""); err != nil {
		return err
	}
	return l.dir.Sync()
}

// Abandon closes a log that is to be deleted, or whose disk has failed. It writes nothing, and gives up
// the promise that committed records survive. For this module only.
func (l *Log) Abandon() {
	l.turn.seize()
	defer l.turn.release()
	defer l.lockAll()()
	if !l.closed {
		l.release()
	}
}

// lockAll keeps out syncs and appends, and returns the function that lets them in again.
func (l *Log) lockAll() (unlock func()) {
	l.syncMu.Lock()
	l.mu.Lock()
	return func() {
		l.mu.Unlock()
		l.syncMu.Unlock()
	}
}

// release frees what the log holds, and fails those who wait. It is called under lockAll.
func (l *Log) release() {
	l.stateMu.Lock()
	l.closed = true
	l.wake()
	l.stateMu.Unlock()
	if l.slot != nil {
		l.slot.Leave()
	}
	l.closeFiles()
	l.dir.Close()
}

func (l *Log) closeFiles() {
	for s := range l.segments.from(0) {
		s.Close()
	}
	for _, file := range l.unsynced {
		file.Close()
	}
	l.unsynced = nil
}

// setMarker replaces one of the marker files by the one with the given name, or with "" by none. The
// change is atomic, and durable once the directory is synced. syncMu is held.
func (l *Log) setMarker(current *string, name string) (err error) {
	switch {
	case *current == name:
	case name == "":
		err = l.dir.Remove(*current)
	case *current == "":
		err = l.createEmpty(name)
	default:
		err = l.dir.Rename(*current, name)
	}
	if err == nil {
		*current = name
	}
	return err
}

func (l *Log) createEmpty(name string) error {
	file, err := l.dir.Create(name)
	if err == nil {
		file.Close()
	}
	return err
}
