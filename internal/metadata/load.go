package metadata

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/cordwood/cordwood/internal/vfs"
)

// directory lists the store's files in one directory. Nothing in this file writes.
type directory struct {
	fs   vfs.FS
	path string
	// journals and snapshots hold bases, ascending.
	journals, snapshots []uint64
	// partial names the files that were never finished.
	partial []string
}

func listDirectory(fsys vfs.FS, path string) (directory, error) {
	dir := directory{fs: fsys, path: path}
	entries, err := fsys.List(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return dir, err
	}
	for _, entry := range entries {
		if base, ok := parseFileName(entry.Name, journalSuffix); ok {
			dir.journals = append(dir.journals, base)
		} else if base, ok := parseFileName(entry.Name, snapshotSuffix); ok {
			dir.snapshots = append(dir.snapshots, base)
		} else if name, ok := strings.CutSuffix(entry.Name, vfs.TempSuffix); ok && IsFile(name) {
			dir.partial = append(dir.partial, entry.Name)
		}
	}
	return dir, nil
}

func (d directory) isEmpty() bool { return len(d.journals)+len(d.snapshots) == 0 }

func (d directory) file(base uint64, suffix string) string {
	return filepath.Join(d.path, fileName(base, suffix))
}

// paths returns the finished files whose base is below limit, snapshots first.
func (d directory) paths(limit uint64) []string {
	var paths []string
	add := func(bases []uint64, suffix string) {
		for _, base := range bases {
			if base < limit {
				paths = append(paths, d.file(base, suffix))
			}
		}
	}
	add(d.snapshots, snapshotSuffix)
	add(d.journals, journalSuffix)
	return paths
}

// loaded is what a directory's files add up to.
type loaded struct {
	image *Image
	// snapshot is the one that the image was built on; its zero value stands for the empty image.
	snapshot contents
	// journal is the newest one.
	journal contents
	// skipped holds the newer snapshots that were damaged.
	skipped []*CorruptError
}

// isNew reports whether there were no files.
func (l loaded) isNew() bool { return l.journal.path == "" }

// load builds the image from the newest intact snapshot and the journals that follow it.
func (d directory) load() (loaded, error) {
	state := loaded{image: NewImage()}
	if d.isEmpty() {
		return state, nil
	}
	for _, base := range slices.Backward(d.snapshots) {
		snapshot, image, err := d.readSnapshot(base)
		if err == nil {
			state.snapshot, state.image = snapshot, image
			break
		}
		corrupt, ok := errors.AsType[*CorruptError](err)
		if !ok {
			return state, err
		}
		state.skipped = append(state.skipped, corrupt)
	}
	if len(state.skipped) > 0 && !slices.Contains(d.journals, state.snapshot.base) {
		return state, fmt.Errorf("%w, and no older generation is left", state.skipped[0])
	}
	var err error
	state.image, state.journal, err = d.replay(state.image, math.MaxUint64)
	if err != nil {
		return state, err
	}
	// A journal is durable before the snapshot of the same base is begun.
	if n := len(d.snapshots); n > 0 && d.snapshots[n-1] > state.journal.base {
		return state, d.missingJournal(d.snapshots[n-1])
	}
	return state, nil
}

func (d directory) missingJournal(base uint64) error {
	return &CorruptError{Path: d.file(base, journalSuffix), Reason: "the file is missing"}
}

func (d directory) readSnapshot(base uint64) (contents, *Image, error) {
	snapshot, err := d.read(base, snapshotSuffix)
	if errors.Is(err, syscall.EIO) || errors.Is(err, vfs.ErrTooLarge) {
		err = &CorruptError{Path: snapshot.path, Reason: err.Error()}
	}
	if err != nil {
		return snapshot, nil, err
	}
	image, err := decodeImage(base, snapshot.frames[0].payload)
	if err != nil {
		return snapshot, nil, &CorruptError{Path: snapshot.path, Position: sectorBytes, Reason: err.Error()}
	}
	return snapshot, image, nil
}

// imageAt returns the image as it was after an earlier commit, or nil if the files do not tell.
func (d directory) imageAt(sequence uint64) *Image {
	image := NewImage()
	for _, base := range d.snapshots {
		if base > sequence {
			break
		}
		if _, snapshot, err := d.readSnapshot(base); err == nil {
			image = snapshot
		}
	}
	if image, _, err := d.replay(image, sequence); err == nil {
		return image
	}
	return nil
}

// replay applies the journals from the image's own on, up to commit last, and returns the final one.
func (d directory) replay(image *Image, last uint64) (*Image, contents, error) {
	var journal contents
	first, found := slices.BinarySearch(d.journals, image.sequence)
	if !found {
		return nil, journal, d.missingJournal(image.sequence)
	}
	for _, base := range d.journals[first:] {
		if base != image.sequence {
			return nil, journal, &CorruptError{Path: journal.path, Position: int64(journal.end), Reason: fmt.Sprintf(
				"it ends with commit %d, but the next journal follows commit %d", image.sequence, base)}
		}
		var err error
		if journal, err = d.read(base, journalSuffix); err != nil {
			return nil, journal, err
		}
		for _, commit := range journal.frames {
			if commit.sequence > last {
				return image, journal, nil
			}
			edits, err := DecodeEdits(commit.payload)
			if err == nil {
				image, err = image.Apply(edits...)
			}
			if err != nil {
				return nil, journal, &CorruptError{Path: journal.path, Position: int64(commit.position),
					Reason: fmt.Sprintf("commit %d cannot be applied: %v", commit.sequence, err)}
			}
		}
	}
	return image, journal, nil
}

func (d directory) read(base uint64, suffix string) (contents, error) {
	file, err := readContents(d.fs, d.file(base, suffix))
	if err == nil && file.base != base {
		err = &CorruptError{Path: file.path, Reason: fmt.Sprintf("its header says that it follows commit %d", file.base)}
	}
	return file, err
}

func readContents(fsys vfs.FS, path string) (contents, error) {
	data, err := vfs.ReadFile(fsys, path, maxFileBytes)
	switch {
	case err != nil:
		return contents{path: path}, err
	case isSnapshot(path):
		return parseSnapshot(path, data)
	}
	return parseJournal(path, data)
}

func isSnapshot(path string) bool { return strings.HasSuffix(path, snapshotSuffix) }
