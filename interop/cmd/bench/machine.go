//go:build linux

package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordwood/cordwood/internal/e2e/server"
)

const (
	pageBytes    = 4096
	syncedWrites = 500
	quietWindow  = 200 * time.Millisecond
	maxQuietWait = 5 * time.Second
)

var fileSystems = map[int64]string{unix.EXT4_SUPER_MAGIC: "ext4", unix.XFS_SUPER_MAGIC: "XFS", unix.BTRFS_SUPER_MAGIC: "Btrfs"}

func fileSystem(stat unix.Statfs_t) string {
	return cmp.Or(fileSystems[stat.Type], fmt.Sprintf("file system type %#x", stat.Type))
}

func (b *bench) checkDisk() error {
	var stat unix.Statfs_t
	if err := unix.Statfs(b.work, &stat); err != nil {
		return err
	}
	neededGiB := b.roundGiB
	if b.wants("restart") {
		neededGiB = max(neededGiB, b.restartGiB)
	}
	neededGiB = neededGiB*1.5 + 1
	switch freeGiB := float64(stat.Bavail) * float64(stat.Bsize) / gibibyte; {
	case stat.Type == unix.TMPFS_MAGIC:
		return fmt.Errorf("%s is in memory, where a sync costs nothing; name a real disk with -dir", b.dir)
	case freeGiB < neededGiB:
		return fmt.Errorf("%s has %.1f GiB free and the run needs %.1f; change -dir, -round-gib or -restart-gib", b.dir, freeGiB, neededGiB)
	}
	return nil
}

// awaitQuiet lets the brokers finish compiling and tidying up, so that neither is timed on the other's
// work. It gives up on one that is never idle.
func awaitQuiet(brokers ...*server.Server) error {
	previous := -quietWindow
	for began := time.Now(); time.Since(began) < maxQuietWait; time.Sleep(quietWindow) {
		var total time.Duration
		for _, broker := range brokers {
			used, err := broker.CPU()
			if err != nil {
				return err
			}
			total += used
		}
		if total-previous < quietWindow/10 {
			break
		}
		previous = total
	}
	return nil
}

// settle gives each round the same start: nothing dirty, and touchBytes of memory freshly used, up to a
// quarter of the machine's.
func (b *bench) settle(touchBytes int64) error {
	dir, err := os.Open(b.work)
	if err != nil {
		return err
	}
	var system unix.Sysinfo_t
	if err := errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close(), unix.Sysinfo(&system), b.ctx.Err()); err != nil {
		return err
	}
	runtime.GC()
	sizeBytes := min(touchBytes, memoryBytes(system)/4)
	memory, err := unix.Mmap(-1, 0, int(sizeBytes), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return os.NewSyscallError("mmap", err)
	}
	// The page cache takes large blocks for large writes, and small pages would not warm those.
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // A kernel without them has only small ones to warm.
	for at := 0; at < len(memory); at += pageBytes {
		memory[at] = 1
	}
	return unix.Munmap(memory)
}

func memoryBytes(system unix.Sysinfo_t) int64 { return int64(system.Totalram) * int64(system.Unit) }

// describeMachine names the hardware and measures the limits that it sets for any broker.
func (b *bench) describeMachine() (string, error) {
	var (
		system unix.Sysinfo_t
		name   unix.Utsname
		stat   unix.Statfs_t
	)
	cpuInfo, err := os.ReadFile("/proc/cpuinfo")
	if err := errors.Join(err, unix.Sysinfo(&system), unix.Uname(&name), unix.Statfs(b.work, &stat), b.settle(b.lightBytes())); err != nil {
		return "", err
	}
	processor := runtime.GOARCH
	if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(cpuInfo); model != nil {
		processor = string(model[1])
	}
	sizeBytes := b.lightBytes()
	diskRate, syncedWrite, diskErr := measureDisk(filepath.Join(b.work, "probe"), sizeBytes)
	loopbackRate, loopbackErr := measureLoopback(sizeBytes)
	return fmt.Sprintf("%d cores of %s, %.0f GiB, Linux %s, %s, %s.\n"+
		"Limits: %.0f MiB/s written and synced, %v for one synced 4 KiB overwrite, %.0f MiB/s over one loopback connection.",
		runtime.NumCPU(), processor, float64(memoryBytes(system))/gibibyte, unix.ByteSliceToString(name.Release[:]), fileSystem(stat),
		runtime.Version(), diskRate, syncedWrite.Round(time.Microsecond), loopbackRate), errors.Join(diskErr, loopbackErr)
}

// pour writes random bytes, and returns the rate in MiB/s up to the return of finish.
func pour(w io.Writer, sizeBytes int64, finish func() error) (float64, error) {
	chunk := make([]byte, mebibyte)
	rand.Read(chunk)
	began := time.Now()
	for range sizeBytes / mebibyte {
		if _, err := w.Write(chunk); err != nil {
			return 0, err
		}
	}
	err := finish()
	return float64(sizeBytes/mebibyte) / time.Since(began).Seconds(), err
}

func measureDisk(path string, sizeBytes int64) (rate float64, syncedWrite time.Duration, err error) {
	file, err := os.Create(path)
	if err != nil {
		return 0, 0, err
	}
	defer func() { err = errors.Join(err, file.Close(), os.Remove(path)) }()
	sync := func() error { return unix.Fdatasync(int(file.Fd())) }
	if rate, err = pour(file, sizeBytes, sync); err != nil {
		return 0, 0, err
	}
	// Large writes leave large pages in the cache, all of which a small write would make dirty.
	if err := unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED); err != nil {
		return 0, 0, err
	}
	var samples []float64
	page := make([]byte, pageBytes)
	for i := range int64(syncedWrites) {
		began := time.Now()
		_, err := file.WriteAt(page, i*pageBytes)
		if err := errors.Join(err, sync()); err != nil {
			return 0, 0, err
		}
		samples = append(samples, float64(time.Since(began)))
	}
	return rate, time.Duration(median(samples)), nil
}

func measureLoopback(sizeBytes int64) (rate float64, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, listener.Close()) }()
	sender, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, sender.Close()) }()
	receiver, err := listener.Accept()
	if err != nil {
		return 0, err
	}
	received := make(chan error, 1)
	go func() {
		var err error
		chunk := make([]byte, mebibyte)
		for left := sizeBytes / mebibyte; left > 0 && err == nil; left-- {
			_, err = io.ReadFull(receiver, chunk)
		}
		received <- errors.Join(err, receiver.Close())
	}()
	return pour(sender, sizeBytes, func() error { return <-received })
}
