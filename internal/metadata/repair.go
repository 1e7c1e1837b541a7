package metadata

import (
	"cmp"
	"errors"

	"github.com/cordwood/cordwood/internal/vfs"
)

// keptGenerations is how many snapshots the store keeps, each with its journal.
const keptGenerations = 2

// Repair replaces every file of the store in dir, whose lock the caller holds. It works where Verify
// finds problems but still returns an image, and changes nothing that the image says.
func Repair(fsys vfs.FS, dir string) (err error) {
	s, err := Open(Options{Dirs: []string{dir}, FS: fsys})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	for range keptGenerations {
		// A generation is named after a commit, so each needs one of its own.
		unchanged := SetBrokerSettings{Node: ClusterDefault, Settings: s.Image().BrokerSettings(ClusterDefault)}
		image, err := s.Commit(unchanged)
		if err = cmp.Or(err, s.Err()); err != nil {
			return err
		}
		err = s.keep(func(m *mirror) error {
			if m.snapshotBase == image.sequence {
				return nil
			}
			return m.startGeneration(image)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
