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
	err = s.keep(func(m *mirror) error {
		if m.snapshotBase == image.sequence {
			return nil
		}
		return m.startGeneration(image)
	})
	return errors.Join(err, s.Close())
}
