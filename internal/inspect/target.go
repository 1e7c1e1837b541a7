package inspect

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/volume"
	"github.com/cordwood/cordwood/segment"
)

// kind is what a file holds, going by its name.
type kind int

const (
	unknownFile kind = iota

	// In a partition's directory.
	logFile
	offsetIndexFile
	timeIndexFile
	txnIndexFile
	producerSnapshotFile
	epochsFile
	topicIDFile
	markerFile
	damagedFile

	// In a log directory.
	offsetsFile
	metaFile
	cleanShutdownFile
	scrubFile
	journalFile
	snapshotFile
	metadataFile
	// flagFile says all it has to say by being there.
	flagFile
	unclaimedFile
)

// anyJournalFile stands for the journal as a whole, in a finding whose text names the file.
const anyJournalFile = "cordwood-journal-*"

var (
	offsetFiles = [...]string{checkpoint.RecoveryPointFile, checkpoint.HighWatermarkFile, checkpoint.LogStartFile, checkpoint.CleanerFile}

	kindsByName = map[string]kind{
		checkpoint.LeaderEpochFile: epochsFile, checkpoint.PartitionMetadataFile: topicIDFile,
		checkpoint.MetaPropertiesFile: metaFile, checkpoint.CleanShutdownFile: cleanShutdownFile, layout.ScrubFile: scrubFile,
		layout.LockFile: flagFile, layout.RecoveringFile: flagFile, layout.DoubtfulFile: flagFile, layout.DoubtfulCacheFile: flagFile,
		layout.RestoringFile: flagFile, volume.ReserveFile: flagFile, anyJournalFile: journalFile,
	}
	kindsByExtension = map[string]kind{
		segment.LogExtension: logFile, segment.OffsetIndexExtension: offsetIndexFile, segment.TimeIndexExtension: timeIndexFile,
		segment.TxnIndexExtension: txnIndexFile, layout.SnapshotExtension: producerSnapshotFile,
	}
)

// kindOf also returns the offset in the name of a segment's file or a producer snapshot.
func kindOf(name string) (_ kind, offset int64) {
	if offset, extension, ok := segment.ParseFileName(name); ok {
		return kindsByExtension[extension], offset
	}
	_, isJournal := journal.ParseFileName(name)
	_, isStart := layout.ParseStartMarker(name)
	_, isDetached := layout.ParseDetachedMarker(name)
	_, isSuspect := layout.ParseSuspectMarker(name)
	_, isIncarnation := layout.ParseIncarnation(name)
	_, isDamaged := layout.ParseDamaged(name)
	switch {
	case slices.Contains(offsetFiles[:], name):
		return offsetsFile, 0
	case slices.Contains(journal.SnapshotFiles[:], name):
		return snapshotFile, 0
	case isJournal:
		return journalFile, 0
	case metadata.IsFile(name):
		return metadataFile, 0
	case isStart || isDetached || isSuspect || isIncarnation:
		return markerFile, 0
	case isDamaged:
		return damagedFile, 0
	case strings.HasPrefix(name, layout.UnclaimedPrefix):
		return unclaimedFile, 0
	}
	return kindsByName[name], 0
}

func (k kind) isPartitions() bool { return k >= logFile && k <= damagedFile }
func (k kind) isIndex() bool      { return k >= offsetIndexFile && k <= txnIndexFile }
func (k kind) isJournals() bool   { return k == journalFile || k == snapshotFile }

// target is what a path asks for: a directory of partitions, one partition, or one file of either.
type target struct {
	// root holds the partitions. Unless isLogDir is set, it says nothing about them.
	root     string
	isLogDir bool
	// partition and file are names, or empty.
	partition, file string
}

func resolve(fsys vfs.FS, path string) (target, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return target{}, err
	}
	info, err := fsys.Stat(path)
	if err != nil {
		return target{}, err
	}
	if !info.IsDir {
		dir, name := filepath.Dir(path), filepath.Base(path)
		switch k, _ := kindOf(name); {
		case k == unknownFile:
			return target{}, fmt.Errorf("%q is not named like a file that a broker reads; give a data directory, a partition, or a file in one", path)
		case k.isPartitions():
			return partitionTarget(fsys, dir, name), nil
		}
		return target{root: dir, isLogDir: true, file: name}, nil
	}

	entries, err := fsys.List(path)
	switch {
	case err != nil:
		return target{}, err
	case slices.ContainsFunc(entries, marksLogDir):
		return target{root: path, isLogDir: true}, nil
	case slices.ContainsFunc(entries, marksPartition):
		return partitionTarget(fsys, path, ""), nil
	case slices.ContainsFunc(entries, isPartitionDir):
		return target{root: path}, nil
	}
	if t := partitionTarget(fsys, path, ""); t.isLogDir && isPartitionDir(vfs.Entry{Name: t.partition, IsDir: true}) {
		return t, nil
	}
	return target{}, fmt.Errorf("%q holds neither partitions nor segments; give a data directory, a partition, or a file in one", path)
}

func partitionTarget(fsys vfs.FS, dir, file string) target {
	entries, _ := fsys.List(filepath.Dir(dir)) // One that cannot be listed is no help.
	return target{root: filepath.Dir(dir), isLogDir: slices.ContainsFunc(entries, marksLogDir), partition: filepath.Base(dir), file: file}
}

func marksLogDir(e vfs.Entry) bool {
	k, _ := kindOf(e.Name)
	return e.Name == layout.GuardDir || e.Name == layout.RestoringFile || k > damagedFile && k != flagFile
}

func marksPartition(e vfs.Entry) bool {
	k, _ := kindOf(e.Name)
	return !e.IsDir && k.isPartitions()
}

func isPartitionDir(e vfs.Entry) bool {
	_, _, ok := layout.ParseDirName(e.Name)
	return e.IsDir && ok && !layout.IsForeignDir(e.Name)
}

// livePartition parses the name of a directory that a broker would serve.
func livePartition(e vfs.Entry) (checkpoint.Partition, bool) {
	id, role, _ := layout.ParseDirName(e.Name)
	return id, isPartitionDir(e) && role == layout.Live
}

// concerns reports whether a finding is about what was asked for. The journal concerns every partition.
func (t target) concerns(f Finding) bool {
	found, foundOffset := kindOf(filepath.Base(f.Path))
	if t.file == "" {
		return t.partition == "" || f.partition != nil || found.isJournals()
	}
	switch asked, offset := kindOf(t.file); {
	case f.Path == filepath.Join(t.root, t.partition, t.file):
		return true
	case asked.isIndex():
		return f.Path == indexesPath(filepath.Join(t.root, t.partition), offset) || found == logFile && foundOffset == offset && f.Remedy == mendSegment
	case asked == metadataFile:
		return found == metadataFile
	default:
		return found.isJournals() && (asked.isJournals() || asked == logFile)
	}
}
