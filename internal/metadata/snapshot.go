package metadata

import (
	"path/filepath"

	"github.com/cordwood/cordwood/internal/vfs"
)

// snapshot starts a new generation. On a full disk it is put off, since the journal still holds
// everything; any error that it returns must fence the store. The caller holds s.mu.
func (s *Store) snapshot() error {
	err := s.startGeneration()
	if isRetriable(err) {
		s.options.Logger.Warn("no room for a metadata snapshot; trying again later", "error", err)
		s.snapshotAt = s.journal.end + s.options.SnapshotAfterBytes
		return nil
	}
	return err
}

// startGeneration makes the journal durable before the snapshot, so that a snapshot without its
// journal always means a lost file, and the snapshot before anything is removed, so that there are
// always two generations.
func (s *Store) startGeneration() error {
	image := s.Image()
	if s.journal.base != image.sequence {
		next, err := createJournal(s.dir, image.sequence)
		if err != nil {
			return err
		}
		previous := s.journal
		s.journal = next
		if err := previous.file.Close(); err != nil {
			return err
		}
	}
	payload, err := encodeImage(image)
	if err != nil {
		return err
	}
	if len(payload) > maxPayloadBytes {
		return vfs.ErrTooLarge
	}
	data := append(encodeFileHeader(image.sequence), frame{sequence: image.sequence, payload: payload}.encode()...)
	if err := publish(s.dir.fs, s.dir.file(image.sequence, snapshotSuffix), data); err != nil {
		return err
	}
	fallback := s.snapshotBase
	s.snapshotBase = image.sequence
	s.snapshotAt = max(s.options.SnapshotAfterBytes, int64(len(data)))
	return s.removeBefore(fallback)
}

// removeBefore removes older generations and unfinished files. It need not be durable: whatever
// comes back is never read, and goes with the next snapshot.
func (s *Store) removeBefore(base uint64) error {
	dir, err := listDirectory(s.dir.fs, s.dir.path)
	if err != nil {
		return err
	}
	paths := dir.paths(base)
	for _, name := range dir.partial {
		paths = append(paths, filepath.Join(dir.path, name))
	}
	for _, path := range paths {
		if err := dir.fs.Remove(path); err != nil {
			return err
		}
	}
	return nil
}
