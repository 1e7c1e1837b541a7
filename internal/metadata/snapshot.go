package metadata

import (
	"path/filepath"

	"github.com/cordwood/cordwood/internal/vfs"
)

// snapshot starts a new generation. On a full disk it is put off, since the journal still holds
// everything.
func (c *storeCopy) snapshot(image *Image) error {
	err := c.startGeneration(image)
	if isRetriable(err) {
		c.options.Logger.Warn("no room for a metadata snapshot; trying again later", "error", err)
		c.snapshotAt = c.journal.end + c.options.SnapshotAfterBytes
		return nil
	}
	return err
}

// startGeneration makes the journal durable before the snapshot, so that a snapshot without its
// journal always means a lost file, and the snapshot before anything is removed, so that there are
// always two generations.
func (c *storeCopy) startGeneration(image *Image) error {
	if c.journal.base != image.sequence {
		next, err := createJournal(c.dir, image.sequence)
		if err != nil {
			return err
		}
		previous := c.journal
		c.journal = next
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
	if err := publish(c.dir.fs, c.dir.file(image.sequence, snapshotSuffix), data); err != nil {
		return err
	}
	fallback := c.snapshotBase
	c.snapshotBase = image.sequence
	c.snapshotAt = max(c.options.SnapshotAfterBytes, int64(len(data)))
	return c.removeBefore(fallback)
}

// removeBefore removes older generations and unfinished files. It need not be durable: whatever
// comes back is never read, and goes with the next snapshot.
func (c *storeCopy) removeBefore(base uint64) error {
	dir, err := listDirectory(c.dir.fs, c.dir.path)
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
