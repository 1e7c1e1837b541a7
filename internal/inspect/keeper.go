package inspect

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/vfs"
)

// originalPrefix starts the name under which Repair keeps a file. A number ends it, so that neither
// Cordwood nor Kafka takes it for one of theirs.
const originalPrefix = "cordwood-original-"

// keeper is a file system that keeps every file that was there before it, ahead of the first change to it.
// So Repair can let the broker's own code loose, and need not know what that will touch.
type keeper struct {
	vfs.FS
	kept func(path, keptAs string)

	mu sync.Mutex
	// spent holds the paths whose contents are the keeper's own work, or have been kept already.
	spent map[string]bool
}

func newKeeper(fsys vfs.FS, kept func(path, keptAs string)) *keeper {
	return &keeper{FS: fsys, kept: kept, spent: map[string]bool{}}
}

func (k *keeper) Open(path string, mode vfs.Mode) (vfs.File, error) {
	if mode.Creates() {
		if err := k.keepCopy(path); err != nil {
			return nil, err
		}
	}
	file, err := k.FS.Open(path, mode)
	if err != nil || mode != vfs.ReadWrite {
		return file, err
	}
	return keptFile{File: file, keeper: k, path: path}, nil
}

// Remove keeps a file by renaming it, which takes no room.
func (k *keeper) Remove(path string) error {
	moved := false
	err := k.keep(path, func(keptAs string, _ int64) error {
		moved = true
		return k.FS.Rename(path, keptAs)
	})
	if err != nil || moved {
		return err
	}
	return k.FS.Remove(path)
}

func (k *keeper) Rename(oldPath, newPath string) error {
	if err := k.keepCopy(newPath); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.spent[newPath] = k.spent[oldPath] || isLitter(oldPath)
	return k.FS.Rename(oldPath, newPath)
}

// keepCopy durably copies a file, if it has to be kept.
func (k *keeper) keepCopy(path string) error {
	return k.keep(path, func(keptAs string, size int64) error {
		temp := keptAs + vfs.TempSuffix
		if err := k.copy(path, temp, size); err != nil {
			return errors.Join(err, vfs.RemoveIfExists(k.FS, temp))
		}
		if err := k.FS.Rename(temp, keptAs); err != nil {
			return err
		}
		return k.SyncDir(filepath.Dir(path))
	})
}

func (k *keeper) copy(from, to string, size int64) (err error) {
	source, err := k.FS.Open(from, vfs.ReadOnly)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, source.Close()) }()
	mode := vfs.Create
	if metadata.IsFile(filepath.Base(from)) {
		mode = vfs.CreatePrivate
	}
	copied, err := k.FS.Open(to, mode)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, copied.Close()) }()
	if _, err := vfs.CopyRange(io.NewOffsetWriter(copied, 0), source, 0, size); err != nil {
		return err
	}
	return copied.Sync()
}

// keep calls store with a free name, if path holds anything that would otherwise be lost.
func (k *keeper) keep(path string, store func(keptAs string, size int64) error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.spent[path] || isLitter(path) {
		return nil
	}
	info, err := k.Stat(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if info.Size > 0 && !info.IsDir {
		keptAs, err := k.freeName(path)
		if err == nil {
			err = store(keptAs, info.Size)
		}
		if err != nil {
			return fmt.Errorf("cannot keep the original of %s: %w", path, err)
		}
		k.kept(path, keptAs)
	}
	k.spent[path] = true
	return nil
}

// isLitter reports whether any start would remove the file.
func isLitter(path string) bool {
	extension := filepath.Ext(path)
	return extension == vfs.TempSuffix || extension == layout.DeletedSuffix || extension == layout.CleanedSuffix
}

func (k *keeper) freeName(path string) (string, error) {
	for number := 1; ; number++ {
		name := filepath.Join(filepath.Dir(path), fmt.Sprintf("%s%s.%d", originalPrefix, filepath.Base(path), number))
		if _, err := k.Stat(name); errors.Is(err, fs.ErrNotExist) {
			return name, nil
		} else if err != nil {
			return "", err
		}
	}
}

// originalName is the inverse of freeName, for a name without a directory. It leaves other names alone.
func originalName(name string) string {
	if rest, isKept := strings.CutPrefix(name, originalPrefix); isKept {
		return strings.TrimSuffix(rest, filepath.Ext(rest))
	}
	return name
}

// keptFile is a file that is kept before it is first changed in place.
type keptFile struct {
	vfs.File
	keeper *keeper
	path   string
}

func (f keptFile) WriteAt(data []byte, position int64) (int, error) {
	if err := f.keeper.keepCopy(f.path); err != nil {
		return 0, err
	}
	return f.File.WriteAt(data, position)
}

func (f keptFile) Truncate(size int64) error {
	// Truncating to the present length only gives back reserved space.
	if present, err := f.Size(); err != nil || present != size {
		if err := f.keeper.keepCopy(f.path); err != nil {
			return err
		}
	}
	return f.File.Truncate(size)
}
