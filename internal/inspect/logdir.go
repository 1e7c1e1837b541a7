package inspect

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/vfs"
)

// stop is how the last broker left a directory.
type stop int

const (
	// unknownStop is that of partitions outside a log directory.
	unknownStop stop = iota
	cleanStop
	// uncleanStop includes a broker that is still running.
	uncleanStop
)

// logDir is what a log directory's own files say about its partitions, and what is wrong with them.
type logDir struct {
	fs      vfs.FS
	path    string
	entries []vfs.Entry
	stop    stop
	// guarded says that Cordwood runs or crashed here, so the logs may lack what the journal holds.
	guarded bool
	// offsets holds the checkpoint files by name. A missing one is empty, and a damaged one nil.
	offsets map[string]map[checkpoint.Partition]int64
	// image is empty if the directory has no metadata, or none that can be read.
	image *metadata.Image
	// past is nil if the journal cannot be read. snapshot is the file as it was just before.
	past     *journal.Past
	snapshot vfs.Info
	findings findings
}

func readLogDir(fsys vfs.FS, t target) (_ *logDir, err error) {
	d := &logDir{fs: fsys, path: t.root, offsets: map[string]map[checkpoint.Partition]int64{}, image: metadata.NewImage()}
	if !t.isLogDir && t.partition != "" {
		return d, nil
	}
	if d.entries, err = fsys.List(d.path); err != nil || !t.isLogDir {
		return d, err
	}
	d.stop, d.guarded = uncleanStop, d.has(layout.GuardDir)
	if d.has(checkpoint.CleanShutdownFile) && !d.guarded {
		d.stop = cleanStop
	}
	d.readOffsets()
	d.readMetadata()
	d.readJournal()
	for _, entry := range d.entries {
		d.checkEntry(entry)
	}
	return d, nil
}

func (d *logDir) close() {
	if d.past != nil {
		d.past.Close()
	}
}

func (d *logDir) file(name string) string { return filepath.Join(d.path, name) }

func (d *logDir) has(name string) bool {
	return slices.ContainsFunc(d.entries, func(e vfs.Entry) bool { return e.Name == name })
}

// parseFile reads a small file and parses it.
func parseFile[T any](fsys vfs.FS, path string, parse func([]byte) (T, error)) (parsed T, _ error) {
	data, err := vfs.ReadFile(fsys, path, maxSmallFileBytes)
	if err != nil {
		return parsed, err
	}
	return parse(data)
}

// unlessUnreadable returns remedy, unless err shows that Repair could not read the file to keep it.
func unlessUnreadable(remedy Remedy, err error) Remedy {
	if _, failed := errors.AsType[*fs.PathError](err); failed && !errors.Is(err, fs.ErrNotExist) {
		return ByHand
	}
	return remedy
}

func (d *logDir) readOffsets() {
	for _, name := range offsetFiles {
		offsets, err := parseFile(d.fs, d.file(name), checkpoint.ParseOffsets)
		if errors.Is(err, fs.ErrNotExist) {
			offsets = map[checkpoint.Partition]int64{}
		} else if err != nil {
			d.findings.add(d.file(name), unlessUnreadable(rewriteCheckpoint, err), err.Error())
		}
		d.offsets[name] = offsets
	}
}

func (d *logDir) readMetadata() {
	image, problems := metadata.Verify(d.fs, d.path)
	remedy, advice := ByHand, "; start the broker if another log directory has a good copy, or else restore the cordwood-metadata files from a backup"
	if image != nil {
		d.image, remedy, advice = image, rewriteMetadata, "; the other generation has all that it held"
	}
	for _, problem := range problems {
		if corrupt, ok := errors.AsType[*metadata.CorruptError](problem); ok {
			d.findings.add(corrupt.Path, remedy, fmt.Sprintf("at position %d: %s%s", corrupt.Position, corrupt.Reason, advice))
		} else {
			d.findings.add(d.path, ByHand, problem.Error())
		}
	}
}

func (d *logDir) readJournal() {
	path := d.file(journal.SnapshotFiles[0])
	d.snapshot, _ = d.fs.Stat(path) // There may be none.
	past, err := journal.Read(d.fs, d.path)
	switch d.past = past; {
	case errors.Is(err, journal.ErrNoSnapshot) && d.guarded:
		d.findings.add(path, salvageJournal, journal.ErrNoSnapshot.Error())
		return
	case err != nil:
		d.findings.add(path, ByHand, err.Error())
		return
	case past.Found && !d.guarded:
		d.findings.add(path, ByHand, "the journal is there but "+layout.GuardDir+" is not, so Kafka may have changed the logs since; "+
			"if it has not, create that directory again, and if it has, move cordwood-journal-* and cordwood-snapshot* away")
	}
	for _, name := range journal.SnapshotFiles {
		if _, err := readSnapshot(d.fs, d.file(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			d.findings.add(d.file(name), unlessUnreadable(replayJournal, err), err.Error())
		}
	}
	for _, problem := range past.Problems {
		if !errors.Is(problem, journal.ErrDamagedSnapshot) {
			d.findings.add(d.file(anyJournalFile), replayJournal, problem.Error())
		}
	}
}

func readSnapshot(fsys vfs.FS, path string) (journal.Snapshot, error) {
	data, err := vfs.ReadFile(fsys, path, journal.MaxSnapshotBytes)
	if err != nil {
		return journal.Snapshot{}, err
	}
	return journal.ParseSnapshot(data)
}

// isStale reports whether a running broker has made a checkpoint, which lets it reuse the journal's files.
func (d *logDir) isStale() bool {
	if d.stop == unknownStop {
		return false
	}
	snapshot, _ := d.fs.Stat(d.file(journal.SnapshotFiles[0])) // There may be none.
	return !snapshot.ModTime.Equal(d.snapshot.ModTime)
}

func (d *logDir) checkEntry(entry vfs.Entry) {
	path := d.file(entry.Name)
	_, live := livePartition(entry)
	switch k, _ := kindOf(entry.Name); {
	case entry.Name == layout.GuardDir:
		d.findings.add(path, NotNeeded, "a broker is running, or did not stop cleanly; logs are checked with the journal laid over them")
	case entry.Name == layout.RestoringFile:
		d.findings.add(path, ByHand, `a restore into this directory did not finish; run "broker restore" again`)
	case layout.IsForeignDir(entry.Name):
	case isPartitionDir(entry) && !live:
		d.findings.add(path, NotNeeded, d.describeUnserved(entry.Name)+"; give its path to check it")
	case entry.IsDir && !isPartitionDir(entry):
		d.findings.add(path, NotNeeded, "it is not a partition; Cordwood ignores it, and Kafka refuses to start")
	case k == unclaimedFile:
		d.findings.add(path, NotNeeded, "it keeps journaled batches of a partition whose directory was gone")
	case k == metaFile:
		if _, err := parseFile(d.fs, path, checkpoint.ParseMeta); err != nil {
			d.findings.add(path, unlessUnreadable(setAside, err), err.Error())
		}
	case k == scrubFile:
		if _, err := parseFile(d.fs, path, layout.ParseScrub); errors.Is(err, layout.ErrNewerScrub) {
			d.findings.add(path, ByHand, err.Error())
		} else if err != nil {
			d.findings.add(path, unlessUnreadable(setAside, err), err.Error())
		}
	}
}

func (d *logDir) describeUnserved(name string) string {
	id, _, _ := layout.ParseDirName(name)
	for tombstone := range d.image.Tombstones() {
		if tombstone.Window != nil && name == layout.ShelvedDirName(id, tombstone.ID) {
			return describeWindow(tombstone)
		}
	}
	return "it is not served, and so not checked"
}

func describeWindow(tombstone metadata.Tombstone) string {
	return "its topic has been deleted, and can be undeleted until " + time.UnixMilli(tombstone.Window.UntilMs).Format(time.RFC3339)
}

// isElsewhere reports whether the directory is that of a cluster's node which is no replica of a partition.
func (d *logDir) isElsewhere(state metadata.Partition) bool {
	return slices.ContainsFunc(d.image.Members(), func(member metadata.Member) bool {
		return member.ID == d.image.Consensus().MemberID && !state.IsPlacedOn(member.Node)
	})
}

// missingPartitions finds the partitions that the directory had, of topics that still exist.
func (d *logDir) missingPartitions() (missing findings) {
	present := make(map[string]bool, len(d.entries))
	for _, entry := range d.entries {
		present[entry.Name] = true
	}
	// After a crash the checkpoint may be from before a move to another directory.
	remedy := NotNeeded
	if d.stop == cleanStop {
		remedy = ByHand
	}
	for topic := range d.image.Topics() {
		for index := range topic.PartitionCount {
			id := checkpoint.Partition{Topic: topic.Name, Index: index}
			end, listed := d.offsets[checkpoint.RecoveryPointFile][id]
			switch state, _ := d.image.Partition(topic.ID, index); {
			case !listed || present[id.String()] || d.isElsewhere(state):
			case state.IsReplicated():
				missing.add(d.file(id.String()), NotNeeded, "the partition is gone; unless it is in another log directory, the broker will copy it from another replica")
			default:
				missing.add(d.file(id.String()), remedy, fmt.Sprintf("the partition is gone; unless it is in another log directory, "+
					"restore it, or create it empty and run repair to go on from offset %d", end))
			}
		}
	}
	return missing
}
