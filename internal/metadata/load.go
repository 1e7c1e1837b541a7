package metadata

import (
	"errors"
	"fmt"
	"io/fs"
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

// findDirectory picks the log directory that holds the store, or the first if none does. One that
// cannot be listed matters only if the store might be in it.
func findDirectory(fsys vfs.FS, paths []string) (directory, error) {
	if len(paths) == 0 {
		return directory{}, errors.New("no directory was given for the metadata")
	}
	var found []directory
	var listErr error
	for _, path := range paths {
		dir, err := listDirectory(fsys, path)
		if err != nil {
			listErr = err
		} else if !dir.isEmpty() {
			found = append(found, dir)
		}
	}
	switch {
	case len(found) > 1:
		return directory{}, fmt.Errorf("both %s and %s hold %s* files: take the directory of the other broker out of log.dirs",
			found[0].path, found[1].path, filePrefix)
	case len(found) == 1:
		return found[0], nil
	case listErr != nil:
		return directory{}, fmt.Errorf("the metadata may be in a directory that cannot be read: %w", listErr)
	}
	return directory{fs: fsys, path: paths[0]}, nil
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
		corrupt, isCorrupt := errors.AsType[*CorruptError](err)
		if !isCorrupt {
			return state, err
		}
		state.skipped = append(state.skipped, corrupt)
	}
	if len(state.skipped) > 0 && !slices.Contains(d.journals, state.snapshot.base) {
		return state, fmt.Errorf("%w, and no older generation is left", state.skipped[0])
	}
	var err error
	state.image, state.journal, err = d.replay(state.image)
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

// replay applies every journal from the image's own on, and returns the last of them.
func (d directory) replay(image *Image) (*Image, contents, error) {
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
			edits, err := decodeEdits(commit.payload)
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
