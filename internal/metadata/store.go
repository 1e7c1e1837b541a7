package metadata

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/vfs"
)

const defaultSnapshotAfterBytes = 1 << 20

var (
	// ErrFenced is returned by every commit after a failed write or sync. Opening the store again
	// settles what is on the disk.
	ErrFenced = errors.New("metadata cannot be changed until the broker is restarted")
	// ErrClosed is returned by a commit after Close.
	ErrClosed = errors.New("the metadata store is closed")
)

// Options configures a Store. Only Dirs is required.
type Options struct {
	// Dirs are the log directories, which the caller has created and locked. The store lives in the
	// one that holds its files, or else in the first.
	Dirs []string
	// SnapshotAfterBytes is the journal length that prompts a snapshot, 1 MiB by default. The journal
	// may also grow to the size of the last snapshot, which keeps the cost per commit constant.
	SnapshotAfterBytes int64
	// ReleaseReserve is called with the store's directory when that is full, and reports whether it
	// made room.
	ReleaseReserve func(dir string) bool
	Logger         *slog.Logger
	FS             vfs.FS
}

// Store keeps an Image on disk. It is safe for concurrent use.
type Store struct {
	options Options
	dir     directory
	image   atomic.Pointer[Image]
	failure atomic.Pointer[error]

	// mu serialises commits and guards the fields below.
	mu sync.Mutex
	// journal is nil until the first commit of a new store.
	journal *journal
	// snapshotBase is the base of the newest snapshot that is known to be intact, or 0.
	snapshotBase uint64
	// snapshotAt is the journal length at which the next snapshot is due.
	snapshotAt int64
}

// Open loads the store and makes what it finds durable. It changes nothing if it fails with a
// *CorruptError or ErrNewerFormat. A new store writes no file before its first commit.
func Open(options Options) (*Store, error) {
	options.FS = vfs.OrOS(options.FS)
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	options.SnapshotAfterBytes = cmp.Or(options.SnapshotAfterBytes, defaultSnapshotAfterBytes)
	dir, err := findDirectory(options.FS, options.Dirs)
	if err != nil {
		return nil, err
	}
	state, err := dir.load()
	if _, corrupt := errors.AsType[*CorruptError](err); corrupt {
		return nil, fmt.Errorf("%w; restore the %s* files from a backup", err, filePrefix)
	} else if err != nil {
		return nil, err
	}
	s := &Store{
		options:      options,
		dir:          directory{fs: dir.fs, path: dir.path},
		snapshotBase: state.snapshot.base,
		snapshotAt:   max(options.SnapshotAfterBytes, int64(state.snapshot.end)),
	}
	s.image.Store(state.image)
	if !dir.isEmpty() {
		if err := s.resume(state); err != nil {
			return nil, errors.Join(fmt.Errorf("recovering the metadata: %w", err), s.Close())
		}
	}
	return s, nil
}

// resume takes over from a process that may have died anywhere, with its last commit and the names
// of its last files in the page cache only.
func (s *Store) resume(state loaded) error {
	if torn := state.journal.tornBytes; torn > 0 {
		s.options.Logger.Info("cutting off an unfinished metadata commit",
			"file", state.journal.path, "position", state.journal.end, "bytes", torn)
	}
	err := s.retryIfFull(func() (err error) {
		s.journal, err = resumeJournal(s.dir.fs, state.journal)
		return err
	})
	if err != nil {
		return err
	}
	if err := s.dir.fs.SyncDir(s.dir.path); err != nil {
		return err
	}
	if err := s.journal.seal(); err != nil || len(state.skipped) == 0 {
		return err
	}
	for _, damage := range state.skipped {
		s.options.Logger.Warn("replacing a damaged metadata snapshot from the generation before it; nothing is lost",
			"error", damage)
		if err := s.dir.fs.Remove(damage.Path); err != nil {
			return err
		}
	}
	return s.snapshot()
}

// Image returns the latest durable image, without a lock.
func (s *Store) Image() *Image { return s.image.Load() }

// Err returns why the store takes no more commits, or nil.
func (s *Store) Err() error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Commit applies the edits, all or none, and returns the resulting image once they are durable. An
// edit that is refused gives the error of Image.Apply. After any other error the image is unchanged,
// but the edits may turn up after a restart. A full disk (vfs.IsFull) fails this commit only; any
// other disk error fences the store.
func (s *Store) Commit(edits ...Edit) (*Image, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.Err(); err != nil {
		return nil, err
	}
	if len(edits) == 0 {
		return s.Image(), nil
	}
	next, err := s.Image().Apply(edits...)
	if err != nil {
		return nil, err
	}
	payload, err := encodeEdits(edits)
	if err != nil {
		return nil, err
	}
	if len(payload) > maxPayloadBytes {
		return nil, fmt.Errorf("%w: the change takes %d bytes, and the limit is %d",
			kerr.PolicyViolation, len(payload), maxPayloadBytes)
	}
	if err := s.retryIfFull(func() error { return s.append(payload) }); isRetriable(err) {
		return nil, fmt.Errorf("no room to record the change: %w", err)
	} else if err != nil {
		return nil, s.fence(err)
	}
	s.image.Store(next)

	// The commit stands whatever happens from here on.
	err = s.journal.seal()
	if err == nil && s.journal.end >= s.snapshotAt {
		err = s.snapshot()
	}
	if err != nil {
		_ = s.fence(err)
	}
	return next, nil
}

func (s *Store) append(payload []byte) (err error) {
	if s.journal == nil {
		if s.journal, err = createJournal(s.dir, 0); err != nil {
			return err
		}
	}
	return s.journal.append(payload)
}

func (s *Store) retryIfFull(write func() error) error {
	err := write()
	if isRetriable(err) && s.options.ReleaseReserve != nil && s.options.ReleaseReserve(s.dir.path) {
		return write()
	}
	return err
}

func (s *Store) fence(cause error) error {
	s.options.Logger.Error("the metadata store failed: topics and settings cannot be changed until a restart",
		"error", cause)
	err := fmt.Errorf("%w: %w", ErrFenced, cause)
	s.failure.Store(&err)
	return err
}

// Close releases the journal. Every commit is durable already. Image keeps working.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	closed := ErrClosed
	s.failure.Store(&closed)
	journal := s.journal
	if s.journal = nil; journal == nil {
		return nil
	}
	return journal.file.Close()
}
