package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"

	"github.com/cordwood/cordwood/internal/vfs"
)

const (
	maxFileBytes = 8 << 20
	minFiles     = 4
	maxDiskShare = 8 // One part in this many.
	// A sync of blocks that were never written has metadata to write too, and takes several times as long.
	// A commit below smallCommitBytes spares the next ones that, by writing zeros ahead of itself.
	smallCommitBytes, zeroStepBytes = 32 << 10, 1 << 20
)

// zeros is small, because Linux sizes its cached pages by the write, and large ones slow every later sync.
var zeros [4 * blockBytes]byte

// file is a journal file. Its length is fixed and its space is reserved.
type file struct {
	vfs.File
	number         int
	size, position int64
	// written is how far this process has ever written to it.
	written int64
}

func (f *file) room() int64 { return f.size - f.position }

// write adds a commit, durably. After an error the next commit takes its place.
func (f *file) write(data []byte) error {
	if _, err := f.WriteAt(data, f.position); err != nil {
		return err
	}
	end := f.position + int64(len(data))
	if end > f.written && len(data) < smallCommitBytes {
		for f.written = end; f.written < min(end+zeroStepBytes, f.size); {
			n, err := f.WriteAt(zeros[:min(int64(len(zeros)), f.size-f.written)], f.written)
			if err != nil {
				return err
			}
			f.written += int64(n)
		}
	}
	if err := f.Sync(); err != nil {
		return err
	}
	f.position, f.written = end, max(f.written, end)
	return nil
}

// files is the pool of journal files.
type files struct {
	// fileBytes is set before the first commit.
	fileBytes int64

	growth sync.WaitGroup

	mu       sync.Mutex
	maxFiles int
	// inherited numbers the files of the last process, until the first checkpoint has made them void.
	inherited []int
	// used holds commits that the snapshot does not cover, oldest first. current is its last file, or nil.
	used, free []*file
	current    *file
	// wanted says that the last commit found no file, or is using the last one.
	wanted, growing bool
	// refused is set from a failure to grow until the next run of the settle job.
	refused bool
	// taken counts the files that have come into use since the last rotation.
	taken int
}

// withRoom returns the file for a commit, or nil if none is free.
func (p *files) withRoom(sizeBytes int64) *file {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current == nil || p.current.room() < sizeBytes {
		if p.current = nil; len(p.free) > 0 {
			p.current, p.free = p.free[0], p.free[1:]
			p.current.position = 0
			p.used = append(p.used, p.current)
			p.taken++
		}
	}
	p.wanted = len(p.free) == 0 && (p.current == nil || p.current.room()-sizeBytes < p.fileBytes/2)
	return p.current
}

// halfUsed reports whether it is time for a checkpoint, if the other half is to last until its end.
func (p *files) halfUsed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.taken > p.maxFiles/2
}

// rotate sends the next commit to another file, and returns the number of files before that one.
func (p *files) rotate() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.current, p.taken = nil, 0
	return len(p.used)
}

// release lets the oldest files be reused.
func (p *files) release(count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	count = min(count, len(p.used))
	p.free = append(p.free, p.used[:count]...)
	p.used = slices.Delete(p.used, 0, count)
}

func (p *files) allowGrowth() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refused = false
}

// stopGrowing returns once no file can appear any more.
func (p *files) stopGrowing() {
	p.mu.Lock()
	p.maxFiles = 0
	p.mu.Unlock()
	p.growth.Wait()
}

func (p *files) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range slices.Concat(p.used, p.free) {
		_ = f.Close() // Every write was synced.
	}
	p.used, p.free, p.current = nil, nil, nil
}

func (j *Journal) filePath(number int) string {
	return filepath.Join(j.volume.Root(), FileName(number))
}

func (j *Journal) sizeFiles() error {
	usage, err := j.volume.Usage(j.volume.Root())
	if err != nil {
		return err
	}
	p := &j.files
	budget := min(j.options.MaxBytes, usage.TotalBytes/maxDiskShare)
	p.fileBytes = max(min(maxFileBytes, budget/minFiles)/blockBytes, 1) * blockBytes
	p.maxFiles = int(budget / p.fileBytes)
	return nil
}

// adoptFiles takes over the files of the last process, after a checkpoint.
func (j *Journal) adoptFiles() error {
	p := &j.files
	p.mu.Lock()
	defer p.mu.Unlock()
	for ; len(p.inherited) > 0; p.inherited = p.inherited[1:] {
		number := p.inherited[0]
		path := j.filePath(number)
		info, err := j.volume.Stat(path)
		if err != nil {
			return err
		}
		if info.Size != p.fileBytes || len(p.used)+len(p.free) >= p.maxFiles {
			if err := j.volume.Remove(path); err != nil {
				return err
			}
			continue
		}
		opened, err := j.volume.Open(path, vfs.ReadWrite)
		if err != nil {
			return err
		}
		p.free = append(p.free, &file{File: opened, number: number, size: info.Size})
		j.Stats.FileBytes.Add(info.Size)
	}
	return nil
}

// growIfWanted adds a file in the background, if the commits are about to need one.
func (j *Journal) growIfWanted() {
	p := &j.files
	p.mu.Lock()
	grow := p.wanted && !p.growing && len(p.used)+len(p.free) < p.maxFiles && !p.refused && len(p.inherited) == 0
	number := 0
	if grow {
		p.growing = true
		p.growth.Add(1)
		all := slices.Concat(p.used, p.free)
		for slices.ContainsFunc(all, func(f *file) bool { return f.number == number }) {
			number++
		}
	}
	p.mu.Unlock()
	if !grow {
		return
	}
	j.Go(func() {
		defer p.growth.Done()
		f, err := j.createFile(number)
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.growing = false; err != nil {
			p.refused = true
			j.options.Logger.Debug("the journal cannot grow; logs are synced directly", "dir", j.volume.Root(), "error", err)
			return
		}
		p.free, p.wanted = append(p.free, f), false
		j.Stats.FileBytes.Add(f.size)
	})
}

func (j *Journal) createFile(number int) (*file, error) {
	if err := j.volume.Admit(j.files.fileBytes); err != nil {
		return nil, err
	}
	// Without a snapshot that names this generation, recovery could not tell that the commits are live.
	if err := j.ensureSnapshot(); err != nil {
		return nil, err
	}
	opened, err := j.volume.Open(j.filePath(number), vfs.Create)
	if err != nil {
		return nil, err
	}
	f := &file{File: opened, number: number, size: j.files.fileBytes}
	if err = f.Allocate(0, f.size); err == nil {
		err = f.Truncate(f.size)
	}
	if err == nil {
		err = j.volume.SyncDir(j.volume.Root())
	}
	if err != nil {
		return nil, errors.Join(err, f.Close(), j.volume.Remove(j.filePath(number)))
	}
	return f, nil
}

// shrink removes the free files but one.
func (j *Journal) shrink() {
	p := &j.files
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.free) > 1 && !p.growing {
		last := len(p.free) - 1
		f := p.free[last]
		if err := j.volume.Remove(j.filePath(f.number)); err != nil {
			return
		}
		_ = f.Close() // Its commits are obsolete.
		p.free = p.free[:last]
		j.Stats.FileBytes.Add(-f.size)
	}
}

// Remove durably deletes the journal and the snapshot in dir. The members must need neither.
func Remove(fsys vfs.FS, dir string) error {
	numbers, err := listFiles(fsys, dir)
	if err != nil {
		return err
	}
	names := make([]string, len(numbers))
	for i, number := range numbers {
		names[i] = FileName(number)
	}
	// In this order, because journal files without a snapshot look like a loss.
	for _, step := range [][]string{names, SnapshotFiles[:]} {
		removed := false
		for _, name := range step {
			err := fsys.Remove(filepath.Join(dir, name))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("remove the journal: %w", err)
			}
			removed = removed || err == nil
		}
		if removed {
			if err := fsys.SyncDir(dir); err != nil {
				return err
			}
		}
	}
	return nil
}
