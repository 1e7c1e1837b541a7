package loopdisk

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	shutdownIoctl      = 0x8004587d // EXT4_IOC_SHUTDOWN and XFS_IOC_GOINGDOWN.
	shutdownNoLogFlush = 2
)

// Kinds lists the file systems that New can make.
var Kinds = []string{"ext4", "xfs"}

var formatArguments = map[string][]string{
	"ext4": {"-q", "-m", "0", "-b", "4096", "-T", "default", "-E", "lazy_itable_init=0,lazy_journal_init=0"},
	"xfs":  {"-q"},
}

// Disk is a mounted image. The image has no name and its loop device detaches itself, so both vanish
// with the mount however the program ends.
type Disk struct {
	kind    string
	dir     string
	image   *os.File
	device  *os.File
	mounted bool
}

// New makes a file system of the given kind and mounts it on a new directory in parent, which also
// holds the image. XFS needs at least 300 MiB.
func New(parent, kind string, sizeBytes int64) (*Disk, error) {
	arguments, known := formatArguments[kind]
	if !known {
		return nil, fmt.Errorf("unknown file system %q", kind)
	}
	d := &Disk{kind: kind}
	if err := d.create(parent, sizeBytes, arguments); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Disk) create(parent string, sizeBytes int64, arguments []string) (err error) {
	if d.dir, err = os.MkdirTemp(parent, d.kind+"-"); err != nil {
		return err
	}
	if d.image, err = os.CreateTemp(parent, "image-"); err != nil {
		return err
	}
	if err := errors.Join(os.Remove(d.image.Name()), d.image.Truncate(sizeBytes)); err != nil {
		return err
	}
	if d.device, err = attach(d.image); err != nil {
		return fmt.Errorf("attach a loop device (this needs root): %w", err)
	}
	format := exec.Command("mkfs."+d.kind, arguments...)
	format.Args = append(format.Args, d.device.Name())
	if output, err := format.CombinedOutput(); err != nil {
		return fmt.Errorf("mkfs.%s: %w\n%s", d.kind, err, output)
	}
	return d.mount()
}

func attach(image *os.File) (*os.File, error) {
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close() //nolint:errcheck // Nothing is written to it.
	config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	for attempt := 0; ; attempt++ {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
			return device, nil
		}
		_ = device.Close()
		// Another program can take the device between the two calls.
		if !errors.Is(err, unix.EBUSY) || attempt == 10 {
			return nil, err
		}
	}
}

// Dir returns the mount point.
func (d *Disk) Dir() string { return d.dir }

func (d *Disk) mount() error {
	err := whileBusy(func() error { return unix.Mount(d.device.Name(), d.dir, d.kind, 0, "") })
	d.mounted = err == nil
	return os.NewSyscallError("mount", err)
}

func (d *Disk) unmount() error {
	err := whileBusy(func() error { return unix.Unmount(d.dir, 0) })
	d.mounted = err != nil
	return os.NewSyscallError("umount", err)
}

// whileBusy allows for the kernel closing the files of a dead process a little late.
func whileBusy(call func() error) error {
	for began := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		if err := call(); !errors.Is(err, unix.EBUSY) || time.Since(began) > 10*time.Second {
			return err
		}
	}
}

// ErrNotOurs is what Cut answers when the mount point does not lead to the disk's own image.
var ErrNotOurs = errors.New("refusing to shut down a file system that is not on this disk's image")

// Cut drops whatever has not reached the device. Every operation on the file system then fails, until
// Remount.
func (d *Disk) Cut() error {
	root, err := os.Open(d.dir)
	if err != nil {
		return err
	}
	defer root.Close() //nolint:errcheck // It is only read.
	if err := d.owns(root); err != nil {
		return err
	}
	return os.NewSyscallError("shutdown ioctl", unix.IoctlSetPointerInt(int(root.Fd()), shutdownIoctl, shutdownNoLogFlush))
}

// owns checks the very descriptor that the ioctl will go to. If the image were not mounted, the same
// path would lead to the machine's own file system.
func (d *Disk) owns(root *os.File) error {
	var dir, device, image unix.Stat_t
	loop, err := unix.IoctlLoopGetStatus64(int(d.device.Fd()))
	err = errors.Join(err, unix.Fstat(int(root.Fd()), &dir), unix.Fstat(int(d.device.Fd()), &device), unix.Fstat(int(d.image.Fd()), &image))
	if err != nil {
		return err
	}
	if dir.Dev != device.Rdev || loop.Device != image.Dev || loop.Inode != image.Ino {
		return fmt.Errorf("%s: %w", d.dir, ErrNotOurs)
	}
	return nil
}

// Remount mounts the image afresh, which empties its page cache and lets the file system recover. No
// process may have files open on it.
func (d *Disk) Remount() error {
	if err := d.unmount(); err != nil {
		return err
	}
	return d.mount()
}

// WriteBackSome does what the kernel may do at any moment: it writes a random part of some files to
// the device and commits the file system's own journal. A cut right after it leaves holes and torn
// tails where a plain cut would leave nothing at all.
func (d *Disk) WriteBackSome() error {
	err := filepath.WalkDir(d.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && rand.IntN(2) == 0 {
			err = writeBackPart(path)
		}
		if errors.Is(err, fs.ErrNotExist) { // A rename or an unlink was still under way.
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	scratch, err := os.CreateTemp(d.dir, "commit-")
	if err != nil {
		return err
	}
	return errors.Join(scratch.Sync(), scratch.Close(), os.Remove(scratch.Name()))
}

func writeBackPart(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err == nil && info.Size() > 0 {
		offset := rand.Int64N(info.Size())
		err = unix.SyncFileRange(int(file.Fd()), offset, 1+rand.Int64N(info.Size()-offset), unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
	}
	return errors.Join(err, file.Close())
}

// Usage returns the file system's size and the space that is left.
func (d *Disk) Usage() (totalBytes, freeBytes int64, err error) {
	var stat unix.Statfs_t
	err = unix.Statfs(d.dir, &stat)
	return int64(stat.Blocks) * stat.Bsize, int64(stat.Bavail) * stat.Bsize, err
}

// Close unmounts the file system and frees the device and the image.
func (d *Disk) Close() (err error) {
	if d.mounted {
		if err = d.unmount(); err != nil {
			err = errors.Join(err, unix.Unmount(d.dir, unix.MNT_DETACH))
		}
	}
	for _, file := range []*os.File{d.device, d.image} {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	if d.dir != "" {
		err = errors.Join(err, os.Remove(d.dir))
	}
	return err
}
