// Package crashfs is an in-memory vfs.FS that crashes and fails on demand.
//
// It keeps two copies of every file and directory, the page cache's and the device's, and moves
// changes from one to the other only as the contract of package vfs demands. Its choices come from a
// seed, so the same calls in the same order give the same result.
//
// The file system is rooted at "/", and relative paths start there. It is safe for concurrent use.
package crashfs

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const defaultCapacityBytes = 1 << 40

// ErrCrashed is the error of every call on an FS, or on its files, after Kill or PowerCut.
var ErrCrashed = errors.New("the process has crashed")

// FS is one process's view of a machine's disk.
type FS struct {
	machine *machine
	hook    atomic.Pointer[func(Op) error]

	// Guarded by machine.mu.
	killed bool
	files  map[*file]struct{}
}

// machine is what outlives a process: the page cache and the device.
type machine struct {
	mu            sync.Mutex
	random        *rand.Rand
	now           func() time.Time
	root          *node
	capacityBytes int64
	usedBlocks    int64
	off           bool
}

// New returns an empty file system of 1 TiB.
func New(seed uint64) *FS {
	m := &machine{
		random:        rand.New(rand.NewPCG(seed, 0)),
		now:           time.Now,
		root:          newDirectory(),
		capacityBytes: defaultCapacityBytes,
	}
	return m.startProcess()
}

func (m *machine) startProcess() *FS {
	return &FS{machine: m, files: map[*file]struct{}{}}
}

// SetHook makes hook run before each operation, with no lock held: it may block, or call Kill or
// PowerCut. An error from it fails the operation, which then changes nothing, with two exceptions.
// A failed Write stores a seeded prefix. A failed Sync acts as on Linux: a seeded share of the dirty
// sectors is marked clean without reaching the device, stays readable until a power cut or
// DropCaches, and is not written by the next Sync, which succeeds.
//
// A nil hook removes the current one. The FS that follows a crash has none.
func (f *FS) SetHook(hook func(Op) error) { f.hook.Store(&hook) }

// SetClock replaces time.Now as the source of modification times. It outlasts crashes.
func (f *FS) SetClock(now func() time.Time) {
	f.machine.mu.Lock()
	defer f.machine.mu.Unlock()
	f.machine.now = now
}

// Reseed replaces the seed that decides what power cuts lose.
func (f *FS) Reseed(seed uint64) {
	f.machine.mu.Lock()
	defer f.machine.mu.Unlock()
	f.machine.random = rand.New(rand.NewPCG(seed, 0))
}

// SetCapacity sets the size of the volume. Files take space in blocks of 4 KiB as they are written
// or allocated; names and holes take none. It outlasts crashes.
func (f *FS) SetCapacity(bytes int64) {
	f.machine.mu.Lock()
	defer f.machine.mu.Unlock()
	f.machine.capacityBytes = bytes
}

// OpenFiles returns the number of files and locks that have not been closed.
func (f *FS) OpenFiles() int {
	f.machine.mu.Lock()
	defer f.machine.mu.Unlock()
	return len(f.files)
}

// Kill ends the process: its files are closed, its locks dropped, and its later calls fail with
// ErrCrashed. The result is the next process on the same machine, with the same page cache, in
// which all that was unsynced is still unsynced.
func (f *FS) Kill() *FS {
	f.machine.mu.Lock()
	defer f.machine.mu.Unlock()
	f.killed = true
	for open := range f.files {
		open.release()
	}
	return f.machine.startProcess()
}

// PowerCut ends every process on the machine and returns the machine after a reboot. It holds all
// that was synced, and a seeded share (none, some or all) of the unsynced 512-byte sectors, file
// lengths and directory operations. A sector that is not kept reads as it did before, or as zeros.
//
// Directory operations survive in any combination that leaves a rename atomic. Syncing a file does
// not sync its name.
func (f *FS) PowerCut() *FS { return f.machine.reboot(drawLoss) }

// PowerCutLosingAll is a PowerCut that keeps nothing unsynced.
func (f *FS) PowerCutLosingAll() *FS {
	return f.machine.reboot(func(random *rand.Rand) loss { return loss{random: random} })
}

func (m *machine) reboot(draw func(*rand.Rand) loss) *FS {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.off = true
	next := &machine{
		random:        rand.New(rand.NewPCG(m.random.Uint64(), 0)),
		now:           m.now,
		root:          draw(m.random).survivor(m.root),
		capacityBytes: m.capacityBytes,
	}
	next.root.walkFiles(func(c *contents) { next.usedBlocks += c.blocks.count() })
	return next.startProcess()
}

// DropCaches forgets every clean sector, so that reads show what a failed Sync left on the device.
func (f *FS) DropCaches() {
	f.machine.mu.Lock()
	defer f.machine.mu.Unlock()
	f.machine.root.walkFiles((*contents).dropCleanSectors)
}

// Corrupt overwrites bytes within a file, in the cache and on the device, as failing media would.
// It runs no hook and leaves the modification time alone.
func (f *FS) Corrupt(path string, offset int64, data []byte) error {
	f.machine.mu.Lock()
	defer f.machine.mu.Unlock()
	n, err := f.machine.findFile(path)
	if err == nil && (offset < 0 || offset+int64(len(data)) > n.contents.size) {
		err = syscall.ERANGE
	}
	if err != nil {
		return &fs.PathError{Op: "corrupt", Path: path, Err: err}
	}
	n.contents.cache.write(data, offset)
	n.contents.device.write(data, offset)
	return nil
}

// do runs the hook and then, unless that fails, apply with the machine locked.
func (f *FS) do(op Op, apply func() error) error {
	return f.doDespite(op, func(injected error) error {
		if injected != nil {
			return injected
		}
		return apply()
	})
}

// doDespite is do for an operation that has an effect even when the hook fails it.
func (f *FS) doDespite(op Op, apply func(injected error) error) error {
	var injected error
	if hook := f.hook.Load(); hook != nil && *hook != nil && f.alive() {
		injected = (*hook)(op)
	}
	f.machine.mu.Lock()
	defer f.machine.mu.Unlock()
	if f.crashed() {
		return op.wrap(ErrCrashed)
	}
	return op.wrap(apply(injected))
}

func (f *FS) alive() bool {
	f.machine.mu.Lock()
	defer f.machine.mu.Unlock()
	return !f.crashed()
}

// crashed needs the machine locked.
func (f *FS) crashed() bool { return f.killed || f.machine.off }

func (m *machine) freeBlocks() int64 { return max(m.capacityBytes/blockBytes-m.usedBlocks, 0) }
