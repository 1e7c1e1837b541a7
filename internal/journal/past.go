package journal

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/cordwood/cordwood/internal/vfs"
)

const replayStepBytes = 256 << 10

// ErrNoSnapshot says that there are journal files, but nothing to tell their live commits from old ones.
var ErrNoSnapshot = errors.New("the journal may hold acknowledged records, but both copies of its snapshot are missing or damaged")

var replayBuffers = sync.Pool{New: func() any { return new([replayStepBytes]byte) }}

// Past is what the last process left in a directory's journal and snapshot. It is safe for concurrent use.
type Past struct {
	// Found says that there is a snapshot, so the last process did not stop cleanly.
	Found bool
	// Problems lists the damage that was passed over. A torn last commit is none.
	Problems []error
	// FrameBytes is the size of the live frames.
	FrameBytes int64

	fileNumbers []int
	last        rawCommit
	files       map[int]vfs.File
	members     map[Key]*History
}

// History is one member's part of a Past.
type History struct {
	// Entry is nil if the member is not in the snapshot.
	Entry *Entry
	// Frames holds the live frames of every incarnation, oldest first.
	Frames []StoredFrame
	past   *Past
}

// liveCommit is a commit that the snapshot may not cover.
type liveCommit struct {
	number uint64
	path   string
	frames []StoredFrame
	whole  bool
}

// rawCommit is a live commit's bytes and their place.
type rawCommit struct {
	number   uint64
	path     string
	position int64
	data     []byte
}

// Read reads the journal and the snapshot in dir, if there are any. It never writes. Close the result.
func Read(fsys vfs.FS, dir string) (*Past, error) {
	p := &Past{files: map[int]vfs.File{}, members: map[Key]*History{}}
	if err := p.read(fsys, dir); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Past) read(fsys vfs.FS, dir string) (err error) {
	if p.fileNumbers, err = listFiles(fsys, dir); err != nil {
		return err
	}
	snapshot, err := p.readSnapshot(fsys, dir)
	if err != nil {
		return err
	}
	if !p.Found && len(p.fileNumbers) > 0 {
		return fmt.Errorf("%s: %w", dir, ErrNoSnapshot)
	}
	for i, entry := range snapshot.Entries {
		p.member(entry.Key).Entry = &snapshot.Entries[i]
	}
	var commits []liveCommit
	var buffer []byte
	for _, number := range p.fileNumbers {
		path := filepath.Join(dir, FileName(number))
		file, err := fsys.Open(path, vfs.ReadOnly)
		if err != nil {
			return err
		}
		p.files[number] = file
		if buffer, err = readLive(file, buffer, snapshot); err != nil {
			return err
		}
		var last *Commit
		for c, err := range Commits(buffer) {
			if err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
			if snapshot.isLive(c) {
				frames, whole := c.Frames()
				for i := range frames {
					frames[i].FileNumber = number
				}
				commits = append(commits, liveCommit{number: c.Number, path: path, frames: frames, whole: whole})
				last = &c
			}
		}
		if last != nil && (p.last.data == nil || last.Number >= p.last.number) {
			data := buffer[last.Position:][:commitHeaderBytes+len(last.frames)]
			p.last = rawCommit{number: last.Number, path: path, position: last.Position, data: append(p.last.data[:0], data...)}
		}
	}
	p.distribute(commits, snapshot.FirstCommit)
	return nil
}

func (s Snapshot) isLive(c Commit) bool {
	return c.Generation == s.Generation && c.Number >= s.FirstCommit
}

func listFiles(fsys vfs.FS, dir string) ([]int, error) {
	entries, err := fsys.List(dir)
	var numbers []int
	for _, entry := range entries {
		if number, ok := ParseFileName(entry.Name); ok {
			numbers = append(numbers, number)
		}
	}
	return numbers, err
}

func (p *Past) readSnapshot(fsys vfs.FS, dir string) (snapshot Snapshot, _ error) {
	for _, name := range SnapshotFiles {
		path := filepath.Join(dir, name)
		data, err := vfs.ReadFile(fsys, path, MaxSnapshotBytes)
		if err == nil {
			snapshot, err = ParseSnapshot(data)
		}
		switch {
		case err == nil:
			p.Found = true
			return snapshot, nil
		case errors.Is(err, ErrNewerFormat), errors.Is(err, fs.ErrPermission):
			return snapshot, fmt.Errorf("%s: %w", path, err)
		case !errors.Is(err, fs.ErrNotExist):
			p.Problems = append(p.Problems, fmt.Errorf("%s: %w", path, err))
		}
	}
	return snapshot, nil
}

// readLive reads a file into buffer, or leaves that empty if the file starts with an obsolete commit:
// files are filled from the start, one synced commit at a time.
func readLive(file vfs.File, buffer []byte, snapshot Snapshot) ([]byte, error) {
	header := make([]byte, commitHeaderBytes)
	if _, err := file.ReadAt(header, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if c, ok, _ := parseCommit(header, 0); ok && !snapshot.isLive(c) {
		return buffer[:0], nil
	}
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	size = min(size, maxFileBytes)
	buffer = slices.Grow(buffer[:0], int(size))[:size]
	_, err = file.ReadAt(buffer, 0)
	return buffer, err
}

// distribute hands the frames to their members. The intact frames of a torn commit count too: each
// starts where its member was durable.
func (p *Past) distribute(commits []liveCommit, expected uint64) {
	slices.SortStableFunc(commits, func(a, b liveCommit) int { return cmp.Compare(a.number, b.number) })
	for i, c := range commits {
		if c.number > expected {
			p.Problems = append(p.Problems, fmt.Errorf("commits %d to %d are missing before the one in %s", expected, c.number-1, c.path))
		}
		if !c.whole && i < len(commits)-1 && commits[i+1].number > c.number {
			p.Problems = append(p.Problems, fmt.Errorf("commit %d in %s is damaged", c.number, c.path))
		}
		expected = c.number + 1
		for _, frame := range c.frames {
			history := p.member(frame.Key)
			history.Frames = append(history.Frames, frame)
			p.FrameBytes += frame.Length
		}
	}
}

func (p *Past) member(key Key) *History {
	if p.members[key] == nil {
		p.members[key] = &History{past: p}
	}
	return p.members[key]
}

// History returns what is known about a member, which may be nothing.
func (p *Past) History(key Key) History {
	if history := p.members[key]; history != nil {
		return *history
	}
	return History{}
}

// Keys lists the members, in order.
func (p *Past) Keys() []Key {
	return slices.SortedFunc(maps.Keys(p.members), func(a, b Key) int {
		return cmp.Or(bytes.Compare(a.TopicID[:], b.TopicID[:]), cmp.Compare(a.Partition, b.Partition))
	})
}

// Close ends the use of the frames' bytes.
func (p *Past) Close() {
	for _, file := range p.files {
		_ = file.Close() // It was only read.
	}
}

// Since returns the history without the frames of other incarnations, and those that end by offset.
func (h History) Since(incarnation uint64, offset int64) History {
	h.Frames = slices.DeleteFunc(slices.Clone(h.Frames), func(f StoredFrame) bool {
		return f.Incarnation != incarnation || f.NextOffset <= offset
	})
	return h
}

// Replay writes the frames of one segment to its file, even where that seems to hold them already:
// after a failed sync the page cache can have bytes that the device will never get.
func (h History) Replay(baseOffset int64, file io.WriterAt) error {
	pooled, _ := replayBuffers.Get().(*[replayStepBytes]byte)
	defer replayBuffers.Put(pooled)
	gathered, position := pooled[:0], int64(0)
	flush := func() (err error) {
		if len(gathered) > 0 {
			_, err = file.WriteAt(gathered, position)
		}
		gathered = pooled[:0]
		return err
	}
	for _, f := range h.Frames {
		if f.BaseOffset != baseOffset || f.Length == 0 {
			continue
		}
		if f.Position != position+int64(len(gathered)) || int64(len(gathered))+f.Length > replayStepBytes {
			if err := flush(); err != nil {
				return err
			}
			position = f.Position
		}
		var err error
		if gathered, err = h.AppendBytes(gathered, f); err != nil {
			return err
		}
	}
	return flush()
}

// AppendBytes appends the bytes of one of the history's frames to dst.
func (h History) AppendBytes(dst []byte, f StoredFrame) ([]byte, error) {
	grown := slices.Grow(dst, int(f.Length))[:len(dst)+int(f.Length)]
	_, err := h.past.files[f.FileNumber].ReadAt(grown[len(dst):], f.FilePosition)
	return grown, err
}
