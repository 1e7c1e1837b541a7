package metadata

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"slices"

	"github.com/cordwood/cordwood/internal/vfs"
)

const (
	defaultSnapshotAfterBytes = 1 << 20
	// damagedSuffix is added to the files of a copy that was replaced because it could not be read.
	damagedSuffix = ".damaged"
)

// finding is what Open finds in one directory. With an error it has no state.
type finding struct {
	dir   directory
	state loaded
	err   error
}

// Open loads the copy that has the most commits, makes it durable, and replaces the copies that are
// missing, older or damaged. It changes nothing if no copy can be read, if one has a newer format
// (ErrNewerFormat), or if two have gone separate ways. A new store writes no file before its first
// commit.
func Open(options Options) (*Store, error) {
	s := &Store{options: options.withDefaults()}
	findings := make([]finding, len(options.Dirs))
	for i, path := range options.Dirs {
		findings[i] = s.examine(path)
	}
	newest, err := choose(findings)
	if err != nil {
		return nil, err
	}
	s.image.Store(newest.state.image)

	var outdated []finding
	for _, f := range findings {
		switch {
		case f.err == nil && f.state.image.sequence == s.Image().sequence:
			err = s.enlist(f.dir, func(c *storeCopy) error { return c.resume(f.state) })
		case f.err == nil || isCorrupt(f.err):
			outdated = append(outdated, f)
		default:
			s.unread = cmp.Or(s.unread, fmt.Errorf("the copy in %s cannot be read: %w", f.dir.path, f.err))
			s.leaveBehind(f.dir.path, f.err)
		}
	}
	if len(s.copies) == 0 {
		return nil, fmt.Errorf("recovering the metadata: %w", err)
	}
	// The others are overwritten only now that the newest is durable.
	for _, f := range outdated {
		_ = s.enlist(f.dir, func(c *storeCopy) error { return c.replace(f, s.copies[0].dir.path) })
	}
	return s, nil
}

func (o Options) withDefaults() Options {
	o.FS = vfs.OrOS(o.FS)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.SnapshotAfterBytes = cmp.Or(o.SnapshotAfterBytes, defaultSnapshotAfterBytes)
	if o.Offline == nil {
		o.Offline = func(string) error { return nil }
	}
	if o.ReleaseReserve == nil {
		o.ReleaseReserve = func(string) bool { return false }
	}
	return o
}

func (s *Store) examine(path string) finding {
	f := finding{dir: directory{fs: s.options.FS, path: path}, err: s.options.Offline(path)}
	if f.err == nil {
		f.dir, f.err = listDirectory(s.options.FS, path)
	}
	if f.err == nil {
		f.state, f.err = f.dir.load()
	}
	return f
}

// choose returns the finding that includes all the others.
func choose(findings []finding) (finding, error) {
	if len(findings) == 0 {
		return finding{}, errors.New("no directory was given for the metadata")
	}
	var readable []finding
	var failure error
	for _, f := range findings {
		switch {
		case errors.Is(f.err, ErrNewerFormat):
			return finding{}, f.err
		case isCorrupt(f.err):
			failure = fmt.Errorf("%w; restore the %s* files from a backup", f.err, FilePrefix)
		case f.err != nil:
			failure = cmp.Or(failure, fmt.Errorf("the metadata may be in a directory that cannot be read: %w", f.err))
		default:
			readable = append(readable, f)
		}
	}
	slices.SortStableFunc(readable, func(a, b finding) int { return cmp.Compare(b.state.image.sequence, a.state.image.sequence) })
	if failure != nil && (len(readable) == 0 || readable[0].state.image.sequence == 0) {
		return finding{}, failure
	}
	newest := readable[0]
	for _, f := range readable[1:] {
		if !newest.includes(f.state.image) {
			return finding{}, fmt.Errorf("the metadata in %s and in %s has gone separate ways, as each was used without the other; "+
				"move the %s* files out of the one whose changes you give up", newest.dir.path, f.dir.path, FilePrefix)
		}
	}
	return newest, nil
}

// includes reports whether the finding has passed through image. One that is older than both of its
// generations cannot be compared, and passes.
func (f finding) includes(image *Image) bool {
	then := f.state.image
	if then.sequence != image.sequence {
		then = f.dir.imageAt(image.sequence)
	}
	return then == nil || then.equal(image)
}

// enlist adds a copy that prepare has brought up to date, or else leaves it behind.
func (s *Store) enlist(dir directory, prepare func(*storeCopy) error) error {
	c := &storeCopy{options: &s.options, dir: directory{fs: dir.fs, path: dir.path}}
	if err := prepare(c); err != nil {
		_ = c.close() // It has nothing to add to err.
		s.leaveBehind(dir.path, err)
		return err
	}
	s.copies = append(s.copies, c)
	return nil
}

// replace puts the files of source in the place of what was found. A crash on the way leaves a copy that
// is older or damaged, which is replaced again.
func (c *storeCopy) replace(found finding, source string) error {
	fsys := c.dir.fs
	leftovers := found.dir.paths(math.MaxUint64)
	if found.err == nil {
		c.options.Logger.Info("bringing a copy of the metadata up to date", "dir", c.dir.path, "from", source)
	} else {
		c.options.Logger.Warn("replacing a damaged copy of the metadata", "from", source, "kept_as", "*"+damagedSuffix, "error", found.err)
		for _, path := range leftovers {
			if err := fsys.Rename(path, path+damagedSuffix); err != nil {
				return err
			}
		}
		leftovers = nil
	}
	original, err := listDirectory(fsys, source)
	if err != nil {
		return err
	}
	for _, from := range original.paths(math.MaxUint64) {
		to := filepath.Join(c.dir.path, filepath.Base(from))
		data, err := vfs.ReadFile(fsys, from, maxFileBytes)
		if err == nil {
			err = c.retryIfFull(func() error { return vfs.StagePrivateFile(fsys, to, data) })
		}
		if err != nil {
			return err
		}
		leftovers = slices.DeleteFunc(leftovers, func(path string) bool { return path == to })
	}
	for _, path := range leftovers {
		if err := fsys.Remove(path); err != nil {
			return err
		}
	}
	copied, err := listDirectory(fsys, c.dir.path)
	if err != nil {
		return err
	}
	state, err := copied.load()
	if err != nil {
		return err
	}
	return c.resume(state)
}

// SetAside renames the files of a store that Open has refused as damaged, and makes a new one with first as
// its only commit. It is for a node that can get the metadata from others. Any other refusal is returned.
func SetAside(options Options, refusal error, first Edit) (*Store, error) {
	if !isCorrupt(refusal) {
		return nil, refusal
	}
	options = options.withDefaults()
	options.Logger.Warn("the metadata is damaged, and will be copied from the other nodes", "kept_as", "*"+damagedSuffix, "error", refusal)
	for _, path := range options.Dirs {
		if options.Offline(path) != nil {
			continue
		}
		dir, err := listDirectory(options.FS, path)
		for _, file := range dir.paths(math.MaxUint64) {
			err = errors.Join(err, options.FS.Rename(file, file+damagedSuffix))
		}
		if err != nil {
			return nil, err
		}
	}
	s, err := Open(options)
	if err != nil {
		return nil, err
	}
	if _, err := s.Commit(first); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}
