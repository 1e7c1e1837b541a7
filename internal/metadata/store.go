package metadata

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/vfs"
)

var (
	// ErrFenced is returned by every commit once a write or sync has failed in every directory. Opening
	// the store again settles what is on the disks.
	ErrFenced = errors.New("metadata cannot be changed until the broker is restarted")
	// ErrClosed is returned by a commit after Close.
	ErrClosed = errors.New("the metadata store is closed")
)

// Options configures a Store. Only Dirs is required.
type Options struct {
	// Dirs are the log directories, which the caller has created and locked. Each gets a copy.
	Dirs []string
	// Offline returns why one of Dirs must not be touched, or nil.
	Offline func(dir string) error
	// ReleaseReserve is called with a directory that is full, and reports whether it made room.
	ReleaseReserve func(dir string) bool
	// SnapshotAfterBytes is the journal length that prompts a snapshot, 1 MiB by default. The journal
	// may also grow to the size of the last snapshot, which keeps the cost per commit constant.
	SnapshotAfterBytes int64
	Logger             *slog.Logger
	FS                 vfs.FS
}

// Store keeps an Image on disk, with a copy in every log directory so that any one disk is enough to go
// on with. A copy that fails is left behind until the next Open. It is safe for concurrent use.
type Store struct {
	options Options
	image   atomic.Pointer[Image]
	failure atomic.Pointer[error]
	behind  atomic.Pointer[[]error]
	unread  error

	// mu serialises commits and guards copies, which all hold every commit.
	mu     sync.Mutex
	copies []*storeCopy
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

// Behind returns the reason for each copy that is no longer kept up to date.
func (s *Store) Behind() []error {
	if behind := s.behind.Load(); behind != nil {
		return *behind
	}
	return nil
}

// Unread returns why Open could not read some copy, or nil. That copy may have commits that Image lacks.
func (s *Store) Unread() error { return s.unread }

// Commit applies the edits, all or none, and returns the resulting image once they are durable in every
// copy that is not behind. An edit that is refused gives the error of Image.Apply. After any other error
// the image is unchanged, but the edits may turn up after a restart. If every disk is full (vfs.IsFull)
// only this commit fails; any other error fences the store.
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
	payload, err := EncodeEdits(edits)
	if err != nil {
		return nil, err
	}
	if len(payload) > maxPayloadBytes {
		return nil, fmt.Errorf("%w: the change takes %d bytes, and the limit is %d",
			kerr.PolicyViolation, len(payload), maxPayloadBytes)
	}
	if err := s.append(payload); err != nil {
		return nil, err
	}
	s.image.Store(next)
	_ = s.keep(func(c *storeCopy) error { return c.finishCommit(next) }) // The commit stands in any case.
	return next, nil
}

func (s *Store) append(payload []byte) error {
	if err := s.keep(func(c *storeCopy) error { return s.options.Offline(c.dir.path) }); err != nil {
		return err
	}
	results, allFull := map[*storeCopy]error{}, true
	for _, c := range s.copies {
		results[c] = c.append(payload)
		allFull = allFull && isRetriable(results[c])
	}
	// Only if no copy can have this commit may a different one take its sequence number.
	if allFull {
		return fmt.Errorf("no room to record the change: %w", results[s.copies[0]])
	}
	return s.keep(func(c *storeCopy) error { return results[c] })
}

// keep leaves behind the copies for which step fails, and fences the store if that is all of them.
func (s *Store) keep(step func(*storeCopy) error) error {
	var cause error
	s.copies = slices.DeleteFunc(s.copies, func(c *storeCopy) bool {
		if cause = step(c); cause != nil {
			_ = c.close() // It has nothing to add to cause.
			s.leaveBehind(c.dir.path, cause)
		}
		return cause != nil
	})
	if len(s.copies) > 0 {
		return nil
	}
	s.options.Logger.Error("no copy of the metadata is left: topics and settings cannot be changed until a restart")
	err := fmt.Errorf("%w: %w", ErrFenced, cause)
	s.failure.Store(&err)
	return err
}

func (s *Store) leaveBehind(dir string, cause error) {
	s.options.Logger.Error("a copy of the metadata is not kept up to date until the next start", "dir", dir, "error", cause)
	s.behind.Store(new(append(slices.Clip(s.Behind()), fmt.Errorf("the metadata in %s is not kept up to date: %w", dir, cause))))
}

// Close releases the journals. Every commit is durable already. Image keeps working.
func (s *Store) Close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure.Store(new(ErrClosed))
	for _, c := range s.copies {
		err = errors.Join(err, c.close())
	}
	s.copies = nil
	return err
}
