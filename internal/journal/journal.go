// Package journal makes appends to many logs durable with one sync, and bounds the work of recovering them.
//
// A log joins as a Member. After an append it tells its Slot, and whoever then waits calls Drive. A
// commit copies what each member has appended into one frame, writes the frames to a journal file, and
// syncs once. A member with a large backlog syncs its own files instead.
//
// A checkpoint has every member sync its files and describe them, stores the descriptions in the
// snapshot, and only then lets the older journal files be reused. So at any moment, everything that was
// reported durable is covered by the snapshot, by a frame, or by a member's own sync.
//
// The journal never looks inside a frame or a member's state. docs/file-formats.md has the layouts.
//
// Locks are taken in this order: checkpointMu, commitMu, any of a member's, mu.
package journal

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordwood/cordwood/internal/task"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/volume"
)

// The names of the journal's jobs.
const (
	CheckpointJob = "checkpoint"
	SettleJob     = "settle"
)

const (
	defaultMaxBytes           = 256 << 20
	defaultCheckpointBytes    = 128 << 20
	defaultCheckpointInterval = time.Minute
	settleInterval            = time.Second
	// checkpointFiles is the number of new files that weighs as much as CheckpointBytes.
	checkpointFiles = 512
	// unsyncedDiscount divides the weight of appends that nobody waits to see synced. They take no room in
	// the journal, and their owner has chosen speed: a burst may run that much further ahead of the disk.
	unsyncedDiscount = 4
	// syncWorkers is how many members sync at once, for commits and again for a checkpoint. A file
	// system shares the cost of its own journal among the syncs that overlap.
	syncWorkers = 32
)

// Key names a partition. It has no topic name, because names are reused.
type Key struct {
	TopicID   [16]byte
	Partition int32
}

// Frame says that a member is durable up to NextOffset, once the frame's bytes are at Position in the
// segment at BaseOffset. A frame without bytes is a note: it only keeps that knowledge.
type Frame struct {
	Key
	// Incarnation changes when a member's positions lose their meaning. Older frames are then void.
	Incarnation                      uint64
	BaseOffset, Position, NextOffset int64
	Length                           int64
}

// Entry is a member's part of the snapshot.
type Entry struct {
	Key
	Incarnation uint64
	// NextOffset is where State leaves off. Frames that end at or before it are not replayed.
	NextOffset int64
	State      []byte
}

// Backlog says what a member needs from a commit.
type Backlog int

const (
	// Nothing has to be made durable.
	Nothing Backlog = iota
	// Framed means that one frame can hold all that is not durable.
	Framed
	// Unframed means that the member has to sync its own files.
	Unframed
)

// Member is a log, as the journal sees it. Its methods may be called at the same time, and after Leave.
type Member interface {
	Backlog() (Frame, Backlog)
	// ReadFrame fills data with the bytes of a frame from Backlog.
	ReadFrame(frame Frame, data []byte) error
	// Journaled says that a frame is durable.
	Journaled(Frame)
	// SyncDirectly makes all appends so far durable without the journal, and returns a note of that.
	SyncDirectly() (Frame, error)
	// Flush writes out the appends that are held in memory.
	Flush()
	// Recovered makes durable whatever recovery has found or changed that replaying again would not restore.
	Recovered() error
	// Checkpoint syncs the member's files, and describes them as they were before the sync. It reports
	// false if the member has left.
	Checkpoint() (Entry, bool, error)
	// Checkpointed says that an entry is durable, and that no older one will be used again.
	Checkpointed(Entry)
}

// Options configures a Journal. Volume and Tasks are required.
type Options struct {
	// Volume's root holds the journal's files.
	Volume *volume.Volume
	Tasks  *task.Runner
	Logger *slog.Logger
	// MaxBytes bounds the journal files together. They never take more than an eighth of the disk.
	MaxBytes int64
	// A checkpoint follows CheckpointBytes of appends, or CheckpointInterval if there were any.
	CheckpointBytes    int64
	CheckpointInterval time.Duration
	// Stage may stage other files in the root during a checkpoint. They share its directory sync.
	Stage func() error
}

// Stats counts what a journal has done since it was opened.
type Stats struct {
	Commits, JournaledBytes, DirectSyncs atomic.Int64
	Checkpoints, CheckpointNanoseconds   atomic.Int64
	FileBytes                            atomic.Int64
}

// Journal is the journal of one log directory. It is safe for concurrent use.
type Journal struct {
	Stats Stats

	options    Options
	volume     *volume.Volume
	generation uint64
	files      files
	// lastCommit is the last process's, until Start.
	lastCommit rawCommit
	// directSyncs has room for the direct syncs that may run at once.
	directSyncs chan struct{}

	checkpointMu  sync.Mutex
	checkpointDue task.Signal
	// checkpointsBegun and lastCheckpoint, which checkpointMu guards, let callers share a checkpoint.
	checkpointsBegun atomic.Uint64
	lastCheckpoint   uint64
	// changed says that the next timed checkpoint has something to record.
	changed atomic.Bool
	// appendedBytes only grows. The other two are its values at the start of the last checkpoint that
	// began, and of the last that ended.
	appendedBytes, capturedBytes, coveredBytes atomic.Int64

	commitMu   sync.Mutex // Held through each commit.
	nextCommit uint64
	commit     commit

	mu          sync.Mutex
	slots       []*Slot
	incarnation uint64 // The highest in use.
	started     bool
	committing  bool
	// queue waits for a commit, noted for its notes to be written, and touched for the settle job.
	queue, noted, touched []*Slot
	// checkpointEnded is closed and replaced at the end of each checkpoint.
	checkpointEnded chan struct{}
}

// New returns a journal that will take over the files that Read found. It does no I/O until Start.
func New(past *Past, options Options) *Journal {
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	options.MaxBytes = cmp.Or(options.MaxBytes, defaultMaxBytes)
	options.CheckpointBytes = cmp.Or(options.CheckpointBytes, defaultCheckpointBytes)
	options.CheckpointInterval = cmp.Or(options.CheckpointInterval, defaultCheckpointInterval)
	// A producer who could guess the generation could send a record that looks like a commit.
	var random [8]byte
	_, _ = rand.Read(random[:]) // It cannot fail.
	j := &Journal{
		options: options, volume: options.Volume, generation: binary.BigEndian.Uint64(random[:]),
		directSyncs: make(chan struct{}, syncWorkers), checkpointDue: task.NewSignal(), checkpointEnded: make(chan struct{}),
	}
	j.files.inherited, j.lastCommit = past.fileNumbers, past.last
	return j
}

// Start follows the recovery of the members, and makes what they found durable. The journal's jobs then
// run until Tasks is stopped.
//
// With checkpoint it does so by a checkpoint. Without, the members sync only what no frame covers, and
// the first checkpoint follows in the background. Until that ends, the last process's snapshot and frames
// stay in force, and commits are direct syncs.
func (j *Journal) Start(checkpoint bool) error {
	err := j.sizeFiles()
	if err == nil && checkpoint {
		err = j.Checkpoint()
	} else if err == nil {
		err = j.carryOn()
	}
	if err != nil {
		return err
	}
	j.mu.Lock()
	j.started, j.lastCommit = true, rawCommit{}
	j.mu.Unlock()
	j.options.Tasks.Repeat(task.Job{
		Name: CheckpointJob, Delay: j.options.CheckpointInterval, Interval: j.options.CheckpointInterval,
		Signal: j.checkpointDue, Run: func(context.Context) { j.checkpointIfChanged() },
	})
	j.options.Tasks.Repeat(task.Job{
		Name: SettleJob, Delay: settleInterval, Interval: settleInterval, Run: func(context.Context) { j.settle() },
	})
	return nil
}

func (j *Journal) carryOn() error {
	// No commit came after the last one to say that it was synced. If its sync failed, it is in the page
	// cache and marked clean, so it is written again.
	if last := j.lastCommit; last.data != nil {
		file, err := j.volume.Open(last.path, vfs.ReadWrite)
		if err != nil {
			return err
		}
		if _, err = file.WriteAt(last.data, last.position); err == nil {
			err = file.Sync()
		}
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	j.mu.Lock()
	slots := slices.Clone(j.slots)
	j.mu.Unlock()
	if len(slots) > 0 {
		j.RequestCheckpoint()
	}
	return j.options.Tasks.Each(len(slots), syncWorkers, func(i int) error { return slots[i].member.Recovered() })
}

// Started reports whether Start has succeeded. A member that joins later is in no snapshot until the
// next checkpoint, so it has to keep a record of its incarnation itself.
func (j *Journal) Started() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.started
}

// NextIncarnation returns a number that no frame or entry has, once the recovered members have joined.
func (j *Journal) NextIncarnation() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.incarnation++
	return j.incarnation
}

// Slot is a member's place in the journal.
type Slot struct {
	journal *Journal
	member  Member

	// Guarded by the journal's mu.
	index                    int // In slots, or -1 after Leave.
	queued, touched, hasNote bool
	// syncing is set during a direct sync, and again if a commit has passed the slot over meanwhile.
	syncing, again bool
	note           Frame
}

// Join adds a member.
func (j *Journal) Join(member Member, incarnation uint64) *Slot {
	j.mu.Lock()
	defer j.mu.Unlock()
	s := &Slot{journal: j, member: member, index: len(j.slots)}
	j.slots = append(j.slots, s)
	j.incarnation = max(j.incarnation, incarnation)
	j.changed.Store(true)
	return s
}

// Leave removes the member, whose frames the next checkpoint drops. Call it once.
func (s *Slot) Leave() {
	j := s.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	last := len(j.slots) - 1
	j.slots[s.index], j.slots[last].index = j.slots[last], s.index
	j.slots, s.index = slices.Delete(j.slots, last, last+1), -1
	j.changed.Store(true)
}

// Changed says that the member's state differs from its entry, for a reason other than an append.
func (s *Slot) Changed() { s.journal.changed.Store(true) }

// AddedFile counts a new segment or leader epoch toward the next checkpoint, which has to sync its file.
// So the cost of many new partitions is paid while they are empty, and not under their first load.
func (s *Slot) AddedFile() { s.journal.count(s.journal.options.CheckpointBytes / checkpointFiles) }

func (j *Journal) count(weightBytes int64) {
	if !j.changed.Load() {
		j.changed.Store(true)
	}
	if j.appendedBytes.Add(weightBytes)-j.capturedBytes.Load() >= j.options.CheckpointBytes {
		j.checkpointDue.Raise()
	}
}

// Appended counts an append toward the next checkpoint and, if it is to be durable, puts the member in
// line for the next commit.
func (s *Slot) Appended(sizeBytes int, durable bool) {
	j := s.journal
	if !durable {
		j.count(int64(sizeBytes / unsyncedDiscount))
		return
	}
	j.count(int64(sizeBytes))
	j.mu.Lock()
	defer j.mu.Unlock()
	j.enqueue(s)
	j.touch(s)
}

// enqueue, touch and addNote are called with mu held.
func (j *Journal) enqueue(s *Slot) {
	if !s.queued {
		s.queued, j.queue = true, append(j.queue, s)
	}
}

func (j *Journal) touch(s *Slot) {
	if !s.touched {
		s.touched, j.touched = true, append(j.touched, s)
	}
}

func (j *Journal) addNote(s *Slot, frame Frame) {
	frame.Position, frame.Length = frame.Position+frame.Length, 0
	s.note = frame
	if !s.hasNote {
		s.hasNote, j.noted = true, append(j.noted, s)
	}
}

// Go runs slow work for a member in the background.
func (j *Journal) Go(work func()) { j.options.Tasks.Go(work) }

// settle finishes what a pause in the traffic leaves over: it frees the members' buffers, commits what
// nobody waits for, tries failed syncs again, and writes the notes that had no commit to go with.
func (j *Journal) settle() {
	j.mu.Lock()
	touched := j.touched
	j.touched = nil
	for _, s := range touched {
		s.touched = false
		j.enqueue(s)
	}
	j.mu.Unlock()
	for _, s := range touched {
		s.member.Flush()
	}
	j.files.allowGrowth()
	j.drive(true)
}

// Close releases the journal's descriptors and leaves its files. Stop Tasks first. Commits and
// checkpoints still work afterwards, by direct syncs.
func (j *Journal) Close() {
	j.files.stopGrowing()
	j.commitMu.Lock()
	defer j.commitMu.Unlock()
	j.files.close()
}
