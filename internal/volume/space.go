package volume

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cordwood/cordwood/internal/vfs"
)

// ReserveFile holds disk space and no data.
const ReserveFile = "cordwood-reserve"

// The margin is the room that everything but new records may need: checkpoints, index entries, rolls,
// replay, and the small files that a clean stop writes for each partition. It is kept twice over: as
// free space that producers cannot take, and as the reserve file, which other programs cannot take.
const (
	marginBaseBytes         = 8 << 20
	marginPerPartitionBytes = 16 << 10
	marginMaxShare          = 16 // One part in this many of the disk.
)

// A disk is short of room with less than a tenth of it free, and less than this.
const (
	pressureMaxBytes = 1 << 30
	pressureShare    = 10
)

type space struct {
	keepReserve   bool
	partitions    atomic.Int64
	full, pressed atomic.Bool

	mu           sync.Mutex
	reserveBytes int64
}

// Full reports whether Admit has found no room, and has not found plenty since.
func (v *Volume) Full() bool { return v.space.full.Load() }

// Pressed reports whether the disk was short of room at the last Admit, or is Full. What is kept only
// in case somebody wants it back should then go.
func (v *Volume) Pressed() bool { return v.space.pressed.Load() || v.Full() }

// CheckPressure is Pressed, after a look at the disk.
func (v *Volume) CheckPressure() bool {
	if v.InUse() {
		_ = v.Admit(0) // It also notices that a full disk has room again.
	} else if usage, err := v.Usage(v.root); err == nil {
		v.notePressure(usage)
	}
	return v.Pressed()
}

func (v *Volume) notePressure(usage vfs.Usage) {
	v.space.pressed.Store(usage.FreeBytes < min(usage.TotalBytes/pressureShare, pressureMaxBytes))
}

// InUse reports whether the volume has partitions, or is full. An empty one needs no reserve.
func (v *Volume) InUse() bool { return v.space.partitions.Load() > 0 || v.Full() }

// Admit decides whether new records may take sizeBytes more. It fails with ENOSPC if that would eat
// into the margin, or while the reserve is spent and cannot be set aside again.
func (v *Volume) Admit(sizeBytes int64) error {
	if err := v.Err(); err != nil {
		return err
	}
	usage, err := v.Usage(v.root)
	if err != nil {
		return v.Fence(err) // If the root is gone, writes to open files would still seem to work.
	}
	v.notePressure(usage)
	margin := v.margin(usage)
	free, err := v.replenish(usage.FreeBytes, margin)
	if err != nil {
		return err
	}
	// A request that is refused only for its own great size does not make the disk full.
	// Near the margin large requests fail while small ones pass, so the all-clear waits for real room.
	if free < margin+min(sizeBytes, margin) && !v.space.full.Swap(true) {
		v.logger.Warn("log directory is full: producers are refused until there is room", "dir", v.root, "free_bytes", usage.FreeBytes)
	} else if free >= 2*margin && v.space.full.Swap(false) {
		v.logger.Info("log directory has room again", "dir", v.root, "free_bytes", usage.FreeBytes)
	}
	if free-sizeBytes < margin {
		return v.errFull(usage)
	}
	return nil
}

// AdmitEssential is Admit for offset commits and the outcomes of transactions, which let consumers go
// on while producers are refused. They may take the reserve, and all but half of the margin.
func (v *Volume) AdmitEssential(sizeBytes int64) error {
	err := v.admitToMargin(sizeBytes)
	if vfs.IsFull(err) && v.ReleaseReserve() {
		err = v.admitToMargin(sizeBytes)
	}
	return err
}

func (v *Volume) admitToMargin(sizeBytes int64) error {
	if err := v.Err(); err != nil {
		return err
	}
	usage, err := v.Usage(v.root)
	if err != nil {
		return v.Fence(err)
	}
	if usage.FreeBytes-sizeBytes < v.margin(usage)/2 {
		return v.errFull(usage)
	}
	return nil
}

func (v *Volume) margin(usage vfs.Usage) int64 {
	return min(usage.TotalBytes/marginMaxShare, marginBaseBytes+marginPerPartitionBytes*v.space.partitions.Load())
}

func (v *Volume) errFull(usage vfs.Usage) error {
	return fmt.Errorf("%s is full (%d bytes free); delete topics, lower retention or add space: %w", v.root, usage.FreeBytes, syscall.ENOSPC)
}

// replenish grows the reserve file to margin if there is room. It returns the free space that is left
// once the reserve has its due.
func (v *Volume) replenish(freeBytes, margin int64) (int64, error) {
	if !v.space.keepReserve {
		return freeBytes, nil
	}
	v.space.mu.Lock()
	defer v.space.mu.Unlock()
	if v.space.reserveBytes >= margin {
		return freeBytes, nil
	}
	path := filepath.Join(v.root, ReserveFile)
	if info, err := v.Stat(path); err == nil {
		v.space.reserveBytes = info.Size
	}
	missing := max(0, margin-v.space.reserveBytes)
	if missing == 0 || freeBytes-missing < margin {
		return freeBytes - missing, nil
	}
	file, err := v.FS.Open(path, vfs.Create)
	if err == nil {
		v.space.reserveBytes = 0
		if err = file.Allocate(0, margin); err == nil {
			err = v.sync(file.Sync) // The next process goes by the length, which must not outlast the blocks.
		}
		if err == nil {
			err = file.Truncate(margin)
		}
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return 0, v.judge(err)
	}
	v.space.reserveBytes = margin
	return freeBytes - missing, nil
}

// ReleaseReserve gives up the reserve file, and reports whether a write that found the disk full is
// worth another try.
func (v *Volume) ReleaseReserve() bool {
	if !v.space.keepReserve || v.Err() != nil {
		return false
	}
	v.space.mu.Lock()
	defer v.space.mu.Unlock()
	v.space.reserveBytes = 0
	v.space.full.Store(true)
	// Even if the file is gone, another goroutine may have released it since the caller's write failed.
	if err := v.FS.Remove(filepath.Join(v.root, ReserveFile)); err == nil {
		v.logger.Warn("log directory has no space left: using its reserve", "dir", v.root)
	}
	return true
}
