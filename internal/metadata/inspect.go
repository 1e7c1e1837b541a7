package metadata

import (
	"encoding/json"
	"math"
	"slices"
	"strings"

	"github.com/cordwood/cordwood/internal/vfs"
)

// File is one of the store's files, in a form to print.
type File struct {
	Snapshot bool `json:"snapshot"`
	// Base is the last commit that a snapshot covers, or the one before a journal's first.
	Base    uint64  `json:"base"`
	Entries []Entry `json:"entries"`
	// TornBytes counts the bytes of an unfinished commit, which the next start cuts off.
	TornBytes int64 `json:"torn_bytes"`
}

// Entry is a commit in a journal, or the whole of a snapshot.
type Entry struct {
	Position int64  `json:"position"`
	Sequence uint64 `json:"sequence"`
	// Content is the list of edits, or the state, as JSON, without the keys and salts of SCRAM credentials.
	Content json.RawMessage `json:"content"`
}

// IsFile reports whether name, without a directory, is that of a journal or snapshot of the store.
func IsFile(name string) bool {
	_, journal := parseFileName(name, journalSuffix)
	_, snapshot := parseFileName(name, snapshotSuffix)
	return journal || snapshot
}

// ReadFile decodes one journal or snapshot. With a *CorruptError it returns the entries before the
// damage. It never writes.
func ReadFile(fsys vfs.FS, path string) (File, error) {
	found, err := readContents(fsys, path)
	file := File{Snapshot: isSnapshot(path), Base: found.base, TornBytes: int64(found.tornBytes)}
	for _, frame := range found.frames {
		if !json.Valid(frame.payload) {
			return file, &CorruptError{Path: path, Position: int64(frame.position), Reason: "the entry is not JSON"}
		}
		file.Entries = append(file.Entries,
			Entry{Position: int64(frame.position), Sequence: frame.sequence, Content: hideCredentials(frame.payload)})
	}
	return file, err
}

// Verify checks the store's files in dir, and returns every problem with the image that they
// give, which is nil if Open would need another directory's copy. A directory without such files has an
// empty image and no problems; nor is a torn tail one. Verify never writes.
func Verify(fsys vfs.FS, dir string) (*Image, []error) {
	files, err := listDirectory(fsys, dir)
	if err != nil {
		return nil, []error{err}
	}
	var problems []error
	report := func(err error) {
		// One piece of damage is met by several checks, which word it differently.
		isSame := func(known error) bool { return strings.HasPrefix(err.Error(), known.Error()) }
		if err != nil && !slices.ContainsFunc(problems, isSame) {
			problems = append(problems, err)
		}
	}
	for _, path := range files.paths(math.MaxUint64) {
		_, err := readContents(fsys, path)
		report(err)
	}
	state, err := files.load()
	for _, damage := range state.skipped {
		report(damage)
	}
	if err != nil {
		report(err)
		return nil, problems
	}
	if len(files.snapshots) > 0 && len(state.skipped) == 0 {
		report(files.checkFallback(state.image))
	}
	return state.image, problems
}

// checkFallback checks that the directory would give the same image without its newest snapshot.
func (d directory) checkFallback(image *Image) error {
	newest := d.file(d.snapshots[len(d.snapshots)-1], snapshotSuffix)
	d.snapshots = d.snapshots[:len(d.snapshots)-1]
	older, err := d.load()
	if err != nil || older.image.equal(image) {
		return err
	}
	return &CorruptError{Path: newest, Position: sectorBytes, Reason: "it disagrees with the generation before it"}
}
