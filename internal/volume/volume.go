// Package volume is a log directory's view of its disk. It adds four things to a vfs.FS: a fence that
// closes after the first failed write or sync, a reserve for the day the disk fills, files that stay
// usable while their descriptors come and go, and a budget for write-behind buffers.
package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"
	"syscall"
	"time"

	"github.com/cordwood/cordwood/internal/vfs"
)

// ErrFenced wraps the failure that took a volume out of service.
var ErrFenced = errors.New("log directory is offline")

// Options configures a Volume. Every field is optional.
type Options struct {
	FS vfs.FS
	// Cache bounds open descriptors and buffers, and may be shared by several volumes.
	Cache *Cache
	// Reserve keeps a reserve file in the root directory.
	Reserve bool
	Logger  *slog.Logger
	// OnSync is told how long each sync of a file or directory took.
	OnSync func(time.Duration)
	// OnFence is told of the failure that fences the volume. It must not use the volume to write.
	OnFence func(error)
}

// Volume is a vfs.FS that refuses every change once one has failed. Reads are never refused.
type Volume struct {
	vfs.FS
	root    string
	cache   *Cache
	logger  *slog.Logger
	onSync  func(time.Duration)
	onFence func(error)
	space   space

	fence   sync.Once
	fenced  chan struct{}
	failure error // Set before fenced is closed.
}

// New returns the volume that holds the directory root. It does no I/O.
func New(root string, options Options) *Volume {
	v := &Volume{
		FS: vfs.OrOS(options.FS), root: root, cache: options.Cache,
		logger: options.Logger, onSync: options.OnSync, onFence: options.OnFence, fenced: make(chan struct{}),
	}
	if v.cache == nil {
		v.cache = NewCache(0, nil)
	}
	if v.logger == nil {
		v.logger = slog.New(slog.DiscardHandler)
	}
	v.space.keepReserve = options.Reserve
	return v
}

// Root returns the directory given to New.
func (v *Volume) Root() string { return v.root }

// Fenced is closed when the volume fails.
func (v *Volume) Fenced() <-chan struct{} { return v.fenced }

// Err returns the failure that fenced the volume, or nil.
func (v *Volume) Err() error {
	select {
	case <-v.fenced:
		return v.failure
	default:
		return nil
	}
}

// Fence takes the volume out of service for good, and returns the first cause that did so.
func (v *Volume) Fence(cause error) error {
	v.fence.Do(func() {
		// The cause is kept as text: a sync that failed with ENOSPC must not pass for a full disk.
		v.failure = fmt.Errorf("%w: %s: %s", ErrFenced, v.root, cause.Error())
		close(v.fenced)
		if v.onFence != nil {
			v.onFence(v.failure)
		}
	})
	return v.failure
}

// change runs an operation that alters the disk and may safely run twice.
func (v *Volume) change(operation func() error) error {
	if err := v.Err(); err != nil {
		return err
	}
	err := operation()
	if vfs.IsFull(err) && v.ReleaseReserve() {
		err = operation()
	}
	return v.judge(err)
}

// judge fences the volume unless err is one that leaves the disk in a known state.
func (v *Volume) judge(err error) error {
	if err == nil || vfs.IsFull(err) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist) || vfs.IsOutOfDescriptors(err) {
		return err
	}
	return v.Fence(err)
}

// sync runs a sync, which is never retried: the kernel reports a lost write only once.
func (v *Volume) sync(operation func() error) error {
	if err := v.Err(); err != nil {
		return err
	}
	began := time.Now()
	err := operation()
	if v.onSync != nil {
		v.onSync(time.Since(began))
	}
	if err == nil || vfs.IsOutOfDescriptors(err) { // A directory has to be opened before it is synced.
		return err
	}
	return v.Fence(err)
}

// Open implements vfs.FS.
func (v *Volume) Open(path string, mode vfs.Mode) (vfs.File, error) {
	var file vfs.File
	open := func() (err error) {
		file, err = v.FS.Open(path, mode)
		return err
	}
	var err error
	if mode.Creates() {
		err = v.change(open)
	} else if err = open(); errors.Is(err, syscall.EROFS) {
		err = v.Fence(err) // The kernel has met an error, and remounted the disk.
	}
	if err != nil {
		return nil, err
	}
	return &fencedFile{File: file, volume: v}, nil
}

// Mkdir implements vfs.FS.
func (v *Volume) Mkdir(path string) error {
	return v.change(func() error { return v.FS.Mkdir(path) })
}

// Remove implements vfs.FS.
func (v *Volume) Remove(path string) error {
	return v.change(func() error { return v.FS.Remove(path) })
}

// Rename implements vfs.FS.
func (v *Volume) Rename(oldPath, newPath string) error {
	return v.change(func() error { return v.FS.Rename(oldPath, newPath) })
}

// SetModTime implements vfs.FS.
func (v *Volume) SetModTime(path string, t time.Time) error {
	return v.change(func() error { return v.FS.SetModTime(path, t) })
}

// SyncDir implements vfs.FS.
func (v *Volume) SyncDir(dir string) error {
	return v.sync(func() error { return v.FS.SyncDir(dir) })
}

type fencedFile struct {
	vfs.File
	volume *Volume
	// syncMu orders syncs, so that one which starts after a failure meets the fence.
	syncMu sync.Mutex
}

func (f *fencedFile) WriteAt(data []byte, offset int64) (n int, err error) {
	err = f.volume.change(func() (err error) {
		n, err = f.File.WriteAt(data, offset)
		return err
	})
	return n, err
}

func (f *fencedFile) Truncate(size int64) error {
	return f.volume.change(func() error { return f.File.Truncate(size) })
}

// Allocate makes room for new records, so it never draws on the reserve.
func (f *fencedFile) Allocate(offset, length int64) error {
	if err := f.volume.Admit(length); err != nil {
		return err
	}
	return f.volume.judge(f.File.Allocate(offset, length))
}

func (f *fencedFile) Sync() error {
	f.syncMu.Lock()
	defer f.syncMu.Unlock()
	return f.volume.sync(f.File.Sync)
}
