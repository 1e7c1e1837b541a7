package logmanager

import (
	"errors"
	"io/fs"
	"slices"
	"sync"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/log"
)

const maxOffsetFileBytes = 256 << 20

// offsetFiles is the state of Kafka's four checkpoint files in a directory. We keep them for Kafka and
// its tools, and read them only where there is no snapshot.
type offsetFiles struct {
	mu      sync.Mutex
	written map[string][]offsetLine
}

type offsetLine struct {
	id     Partition
	offset int64
}

var allOffsetFiles = []string{checkpoint.RecoveryPointFile, checkpoint.LogStartFile, checkpoint.HighWatermarkFile, checkpoint.CleanerFile}

// offsetIn returns a log's line in a file, if it has one.
func offsetIn(file string, l *log.Log) (offset int64, listed bool) {
	offsets := l.Offsets()
	switch file {
	case checkpoint.RecoveryPointFile:
		return offsets.RecoveryPoint, true
	case checkpoint.LogStartFile:
		return offsets.Kept(), true // Even 0, which Kafka leaves out, shows that a first segment has gone missing.
	case checkpoint.HighWatermarkFile:
		return offsets.HighWatermark, true
	}
	offset = l.FirstDirtyOffset()
	return offset, offset > offsets.Start
}

// stageOffsets replaces the files that are out of date. They are durable with the next checkpoint.
func (d *directory) stageOffsets(files ...string) error {
	d.offsets.mu.Lock()
	defer d.offsets.mu.Unlock()
	partitions := d.manager.list(d)
	for _, file := range files {
		lines := make([]offsetLine, 0, len(partitions))
		for _, p := range partitions {
			if offset, listed := offsetIn(file, p.log); listed {
				lines = append(lines, offsetLine{id: p.id, offset: offset})
			}
		}
		if written, ok := d.offsets.written[file]; ok && slices.Equal(lines, written) {
			continue
		}
		offsets := make(map[Partition]int64, len(lines))
		for _, line := range lines {
			offsets[line.id] = line.offset
		}
		if err := vfs.StageFile(d.volume, d.file(file), checkpoint.EncodeOffsets(offsets)); err != nil {
			return err
		}
		d.offsets.written[file] = lines
	}
	return nil
}

// readOffsets returns nothing for a file that is missing or damaged. That costs time, and no records.
func (d *directory) readOffsets(file string) map[Partition]int64 {
	data, err := vfs.ReadFile(d.volume, d.file(file), maxOffsetFileBytes)
	var offsets map[Partition]int64
	if err == nil {
		offsets, err = checkpoint.ParseOffsets(data)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		d.manager.options.Logger.Warn("ignoring a damaged checkpoint file; the start may take longer", "file", d.file(file), "error", err)
	}
	return offsets
}
