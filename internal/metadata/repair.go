package metadata

import (
	"errors"

	"github.com/cordwood/cordwood/internal/vfs"
)

// Repair replaces a damaged generation of the copy in dir, whose lock the caller holds. It is for when
// Verify finds problems but still returns an image.
//
// It adds no commit, since that could set this copy apart from the other directories'. A generation is
// named after a commit, so the older one stays damaged if there has been none since the newer began.
func Repair(fsys vfs.FS, dir string) error {
	s, err := Open(Options{Dirs: []string{dir}, FS: fsys}) // This replaces the newer snapshot.
	if err != nil {
		return err
	}
	image := s.Image()
	return errors.Join(s.keep(func(c *storeCopy) error { return c.renew(image) }), s.Close())
}

// renew starts a generation if it can, and durably leaves only the newest two.
func (c *storeCopy) renew(image *Image) error {
	if c.snapshotBase != image.sequence {
		if err := c.startGeneration(image); err != nil {
			return err
		}
	}
	dir, err := listDirectory(c.dir.fs, c.dir.path)
	if err != nil || len(dir.snapshots) < 2 {
		return err
	}
	if err := c.removeBefore(dir.snapshots[len(dir.snapshots)-2]); err != nil {
		return err
	}
	return dir.fs.SyncDir(dir.path)
}
