package inspect

import (
	"bytes"
	"errors"
	"io"
	"io/fs"

	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/vfs"
)

// replayed is a .log file as it will be once the journal is replayed. The journal's part is in memory.
type replayed struct {
	file    vfs.File // Nil if only the journal knows the segment.
	size    int64
	patches []patch
}

func openReplayed(fsys vfs.FS, path string, history journal.History, base int64) (*replayed, error) {
	r := new(replayed)
	if err := history.Replay(base, r); err != nil {
		return nil, err
	}
	file, err := fsys.Open(path, vfs.ReadOnly)
	if errors.Is(err, fs.ErrNotExist) && len(history.Frames) > 0 && base >= history.Frames[0].BaseOffset {
		return r, nil
	} else if err != nil {
		return nil, err
	}
	size, err := file.Size()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	r.file, r.size = file, max(r.size, size)
	return r, nil
}

func (r *replayed) close() {
	if r.file != nil {
		_ = r.file.Close() // It was only read.
	}
}

// WriteAt takes the journal's bytes.
func (r *replayed) WriteAt(data []byte, position int64) (int, error) {
	r.patches = append(r.patches, patch{position: position, data: bytes.Clone(data)})
	r.size = max(r.size, position+int64(len(data)))
	return len(data), nil
}

// ReadAt gives zeros where neither the file nor the journal has bytes.
func (r *replayed) ReadAt(data []byte, position int64) (int, error) {
	read := 0
	if r.file != nil {
		var err error
		if read, err = r.file.ReadAt(data, position); err != nil && !errors.Is(err, io.EOF) {
			return read, err
		}
	}
	clear(data[read:])
	for _, p := range r.patches {
		if from := max(position, p.position); from < min(position+int64(len(data)), p.position+int64(len(p.data))) {
			copy(data[from-position:], p.data[from-p.position:])
		}
	}
	return len(data), nil
}
