package log

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/segment"
)

const (
	copyStepBytes = 1 << 20
	// The log is closed once a round of copying has had less than copyStepBytes to do, or after this many.
	maxCopyRounds = 16
)

// Handover says where HandOver copies a log. For this module only.
type Handover struct {
	// Dir is an empty directory.
	Dir string
	// Progress, if set, is told the offset below which the batches have been copied, and their bytes.
	Progress func(offset, bytes int64)
	FS       vfs.FS
}

// HandOver copies the log while appends and reads go on, closes it, and copies the rest. The copy is
// then durable, and as after a clean shutdown. Its partition.metadata file comes last, and so tells a
// whole copy. Compaction and the removal of segments wait meanwhile. After an error, closed says whether
// the log has to be opened again. For this module only.
func (l *Log) HandOver(ctx context.Context, to Handover) (closed bool, err error) {
	r, err := l.beginRewrite(ctx)
	if err != nil {
		return false, err
	}
	defer r.Close()
	to.FS = vfs.OrOS(to.FS)
	c := &copier{Handover: to, log: l, ctx: r.ctx, copied: map[string]int64{}, buffer: make([]byte, copyStepBytes)}
	for _, s := range r.segments {
		for _, extension := range [...]string{segment.OffsetIndexExtension, segment.TimeIndexExtension, layout.SnapshotExtension} {
			if err := c.copyFile(segment.FileName(s.BaseOffset(), extension)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return false, err
			}
		}
	}
	for range maxCopyRounds {
		before := c.batchBytes
		if err := c.copyBatches(); err != nil {
			return false, err
		}
		if c.batchBytes-before < copyStepBytes {
			break
		}
	}
	if err := l.close(true); err != nil {
		// It has left the journal, and the next checkpoint would drop records that only the journal has.
		return true, l.volume.Fence(err)
	}
	c.ctx = context.WithoutCancel(ctx)
	return true, c.copyRest()
}

// Shelve is Close for a log whose directory may be renamed: the next Open, of the directory wherever it then
// is, needs nothing from the journal. After an error the log's volume is fenced. For this module only.
func (l *Log) Shelve() error {
	l.turn.seize()
	defer l.turn.release()
	if err := l.close(true); err != nil {
		return l.volume.Fence(err) // As in HandOver.
	}
	return nil
}

// copier copies files that change only by growing.
type copier struct {
	Handover
	log        *Log
	ctx        context.Context
	copied     map[string]int64
	batchBytes int64
	buffer     []byte
}

func (c *copier) copyBatches() error {
	v, err := c.log.view()
	if err != nil {
		return err
	}
	for s := range v.segments.from(0) {
		name := segment.FileName(s.BaseOffset(), segment.LogExtension)
		size, err := s.Size()
		if err != nil {
			return err
		}
		c.batchBytes += size - c.copied[name]
		if err := c.extend(name, s, size); err != nil {
			return err
		}
		if c.Progress != nil {
			c.Progress(min(v.segments.limit(s), v.End), c.batchBytes)
		}
	}
	return nil
}

func (c *copier) copyRest() error {
	entries, err := c.log.volume.List(c.log.dir.Path(""))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir || entry.Name == checkpoint.PartitionMetadataFile {
			continue
		}
		if err := c.copyFile(entry.Name); err != nil {
			return err
		}
	}
	if err := c.FS.SyncDir(c.Dir); err != nil || c.log.key.TopicID == [16]byte{} {
		return err
	}
	return vfs.ReplaceFile(c.FS, filepath.Join(c.Dir, checkpoint.PartitionMetadataFile), checkpoint.EncodePartitionMetadata(c.log.key.TopicID))
}

func (c *copier) copyFile(name string) error {
	info, err := c.log.volume.Stat(c.log.dir.Path(name))
	if err != nil {
		return err
	}
	if copied, ok := c.copied[name]; ok && copied == info.Size {
		return nil
	}
	source, err := c.log.volume.Open(c.log.dir.Path(name), vfs.ReadOnly)
	if err != nil {
		return err
	}
	return errors.Join(c.extend(name, source, info.Size), source.Close())
}

// extend makes the copy of a file durable up to size, with the original's modification time.
func (c *copier) extend(name string, source io.ReaderAt, size int64) (err error) {
	position, exists := c.copied[name]
	if exists && position == size {
		return nil
	}
	path, mode := filepath.Join(c.Dir, name), vfs.Create
	if exists {
		mode = vfs.ReadWrite
	}
	target, err := c.FS.Open(path, mode)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, target.Close()) }()
	for position < size {
		data := c.buffer[:min(size-position, copyStepBytes)]
		if _, err := source.ReadAt(data, position); err != nil {
			return err
		}
		if err := cmp.Or(c.ctx.Err(), target.Allocate(position, int64(len(data)))); err != nil {
			return err
		}
		if _, err := target.WriteAt(data, position); err != nil {
			return err
		}
		target.StartWriteback(position, int64(len(data)))
		position += int64(len(data))
	}
	c.copied[name] = size
	original, err := c.log.volume.Stat(c.log.dir.Path(name))
	if err != nil {
		return err
	}
	return errors.Join(c.FS.SetModTime(path, original.ModTime), target.Sync())
}
