package logmanager

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/segment"
)

// surveyWorkers is how many topic ids are read at once. Those files are never touched while the broker
// runs, so they are seldom cached, and each read waits behind what the last process left to write.
const surveyWorkers = 64

// Fate is what becomes of a partition that Load finds.
type Fate int

const (
	// Keep opens its log.
	Keep Fate = iota
	// Discard deletes it. Say so only on the strength of a durable record that its topic was deleted.
	Discard
	// Stray renames its directory to -stray, which is never served and never deleted.
	Stray
	// Shelve keeps its directory for Unshelve. Say so, with its config, of a deleted partition that may be wanted back.
	// For this module only.
	Shelve
)

// Catalog tells Load about a partition that it has found, with the config for one to keep. The topic's
// name is empty for a partition that only the journal knows. An error stops the load before it has
// changed anything. A -delete directory is asked about too: if its partition is one to keep but is
// nowhere else, it stays shelved if it was, and otherwise is kept as a stray.
type Catalog func(id Partition, topicID [16]byte) (Fate, log.Config, error)

// survey is what a directory holds at the start. Making one changes nothing.
type survey struct {
	dir                          *directory
	past                         *journal.Past
	marked, guarded, interrupted bool
	found, deleted               []*found
	// unclaimed lists the journal's partitions that have no directory here and were not deleted.
	unclaimed []journal.Key
	// orphans says that some have none, deleted or not.
	orphans bool
}

// found is the directory of a partition.
type found struct {
	dir     *directory
	name    string
	id      Partition
	role    layout.Role
	topicID [16]byte // Zero if partition.metadata is missing or damaged.
	// journaled says that the journal or the snapshot knows of it.
	journaled bool
	fate      Fate
	config    log.Config
}

// clean reports whether the last stop was clean, and no start has begun since.
func (s *survey) clean() bool { return s.marked && !s.guarded }

func (d *directory) survey() (_ *survey, err error) {
	s := &survey{dir: d}
	entries, err := d.volume.List(d.path)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		s.add(entry)
	}
	if err := d.loadScrub(); err != nil {
		return nil, err
	}
	m, all := d.manager, slices.Concat(s.found, s.deleted)
	// The journal's checksums keep a core busy while the ids wait for the disk.
	err = m.tasks.Each(1+len(all), surveyWorkers, func(i int) error {
		if i == 0 {
			return s.readJournal()
		}
		return all[i-1].readTopicID()
	})
	if err != nil && s.past != nil {
		s.past.Close()
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (s *survey) readJournal() (err error) {
	s.past, err = journal.Read(s.dir.volume, s.dir.path)
	switch {
	case errors.Is(err, journal.ErrNoSnapshot):
		return fmt.Errorf("%w; restore %s, or run `broker repair` to go on without the journal", err, journal.SnapshotFiles[0])
	case err == nil && s.past.Found && !s.guarded:
		return fmt.Errorf("the journal is there but %s is not, so Kafka may have changed the logs since; "+
			"if it has not, create that directory again, and if it has, move cordwood-journal-* and cordwood-snapshot* away", layout.GuardDir)
	}
	return err
}

func (s *survey) add(entry vfs.Entry) {
	switch id, role, isPartition := layout.ParseDirName(entry.Name); {
	case entry.Name == layout.GuardDir:
		s.guarded = true
	case entry.Name == checkpoint.CleanShutdownFile:
		s.marked = true
	case entry.Name == layout.RecoveringFile:
		s.interrupted = true
	case entry.Name == layout.DoubtfulFile:
		s.dir.doubtsAll.Store(true)
	case entry.Name == layout.DoubtfulCacheFile:
		s.dir.doubtsCached.Store(true)
	case !entry.IsDir || layout.IsForeignDir(entry.Name):
	case !isPartition:
		s.dir.manager.options.Logger.Warn("ignoring a directory that is not a partition's", "dir", s.dir.path, "name", entry.Name)
	case role == layout.Deleted:
		s.deleted = append(s.deleted, &found{dir: s.dir, name: entry.Name, id: id, role: role})
	case role != layout.Stray:
		s.found = append(s.found, &found{dir: s.dir, name: entry.Name, id: id, role: role})
	}
}

func (f *found) path() string { return f.dir.file(f.name) }

func (f *found) key() journal.Key { return journal.Key{TopicID: f.topicID, Partition: f.id.Index} }

func (f *found) readTopicID() error {
	path := filepath.Join(f.path(), checkpoint.PartitionMetadataFile)
	data, err := vfs.ReadFile(f.dir.volume, path, maxSmallFileBytes)
	if err == nil {
		f.topicID, err = checkpoint.ParsePartitionMetadata(data)
	}
	if errors.Is(err, checkpoint.ErrMalformed) || errors.Is(err, vfs.ErrTooLarge) {
		f.dir.manager.options.Logger.Error("a partition's topic id is unreadable", "file", path, "error", err)
		return nil
	} else if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// neverUsed reports whether the directory may be what Create left when its disk failed. If so, the partition
// has since been created in another.
func (f *found) neverUsed() bool { return !f.journaled && f.isUnfinished() }

// isUnfinished reports whether the directory has no more than Create makes: no record, and no name that tells
// of an offset. Only after the topic id is in place can that include a preallocated segment.
func (f *found) isUnfinished() bool {
	identified := f.topicID != [16]byte{}
	entries, err := f.dir.volume.List(f.path())
	return err == nil && !slices.ContainsFunc(entries, func(entry vfs.Entry) bool {
		if entry.Name == checkpoint.PartitionMetadataFile+vfs.TempSuffix || identified && entry.Name == checkpoint.PartitionMetadataFile {
			return false
		}
		if marker, isMarker := layout.ParseIncarnation(entry.Name); isMarker {
			return marker.SyncedOffset != 0
		}
		if identified && entry.Name == segment.FileName(0, segment.LogExtension) {
			return !f.isAllZeros(entry.Name)
		}
		base, _, isSegment := segment.ParseFileName(entry.Name)
		info, err := f.dir.volume.Stat(filepath.Join(f.path(), entry.Name))
		return !isSegment || base != 0 || err != nil || info.Size > 0
	})
}

// isAllZeros reads the whole file, since damage may have zeroed the first of its batches.
func (f *found) isAllZeros(name string) bool {
	file, err := f.dir.volume.Open(filepath.Join(f.path(), name), vfs.ReadOnly)
	if err != nil {
		return false
	}
	defer file.Close() //nolint:errcheck // It is only read.
	chunk := make([]byte, 64<<10)
	for position := int64(0); err == nil; position += int64(len(chunk)) {
		var n int
		if n, err = file.ReadAt(chunk, position); bytes.Count(chunk[:n], []byte{0}) != n {
			return false
		}
	}
	return errors.Is(err, io.EOF)
}

// consult asks the catalog about everything in the survey.
func (s *survey) consult(catalog Catalog) (err error) {
	settled := map[journal.Key]bool{}
	for _, f := range s.found {
		if f.fate, f.config, err = catalog(f.id, f.topicID); err != nil {
			return err
		}
		history := s.past.History(f.key())
		if f.journaled = history.Entry != nil || len(history.Frames) > 0; f.topicID == [16]byte{} {
			f.fate = Stray
			if f.role == layout.Live && f.isUnfinished() {
				f.fate = Discard
			}
		}
		if f.role == layout.Future && f.fate == Shelve {
			f.fate = Discard
		}
		if f.role == layout.Live && f.fate != Stray {
			settled[f.key()] = true
		}
	}
	for _, f := range s.deleted {
		settled[f.key()], f.fate = true, Discard
		switch fate, _, err := catalog(f.id, f.topicID); {
		case err != nil || f.topicID == [16]byte{}:
		case fate == Keep: // It has been moved, or undeleted.
			f.fate = Keep
		case fate == Shelve && f.name == layout.ShelvedDirName(f.id, f.topicID):
			f.fate = Shelve
		}
	}
	for _, key := range s.past.Keys() {
		if settled[key] {
			continue
		}
		fate, _, err := catalog(Partition{Index: key.Partition}, key.TopicID)
		if err != nil {
			return err
		}
		if s.orphans = true; fate != Discard && fate != Shelve {
			s.unclaimed = append(s.unclaimed, key)
		}
	}
	return nil
}

// resume is a move that a stop or a crash interrupted.
type resume struct {
	id Partition
	to *directory
}

// reconcile refuses duplicates, and decides about the future directories. One that is whole takes the
// place of a partition that is gone. Any other is discarded, and its move begins again.
func reconcile(surveys []*survey, allOnline bool) (moves []resume, _ error) {
	live := map[Partition]*found{}
	var futures []*found
	for _, s := range surveys {
		for _, f := range s.found {
			switch other := live[f.id]; {
			case f.role == layout.Future:
				futures = append(futures, f)
			case f.fate != Keep:
			case other != nil && f.neverUsed():
				f.fate = Stray
			case other != nil && other.neverUsed():
				other.fate, live[f.id] = Stray, f
			case other != nil:
				return nil, fmt.Errorf("partition %s is in both %s and %s; move the wrong one out of its log directory", f.id, other.dir.path, f.dir.path)
			default:
				live[f.id] = f
			}
		}
	}
	for _, f := range futures {
		switch source := live[f.id]; {
		case source != nil && (f.topicID == source.topicID || f.topicID == [16]byte{}):
			if f.fate = Discard; source.dir != f.dir {
				moves = append(moves, resume{id: f.id, to: f.dir})
			}
		case source == nil && f.fate != Discard && !allOnline:
			f.fate = leave // Its source may be in the offline directory.
		case source == nil && f.fate == Keep:
			live[f.id] = f
		case f.fate == Keep:
			f.fate = Stray
		}
	}
	for _, s := range surveys {
		for _, f := range s.deleted {
			if f.fate == Keep && live[f.id] == nil && f.name == layout.ShelvedDirName(f.id, f.topicID) {
				f.fate, live[f.id] = Shelve, f // It has been undeleted, and waits for Unshelve.
			}
		}
	}
	for _, s := range surveys {
		s.spareOriginals(live, allOnline)
	}
	return moves, nil
}

// spareOriginals keeps what a move has marked -delete for as long as its copy is nowhere to be seen.
func (s *survey) spareOriginals(live map[Partition]*found, allOnline bool) {
	for _, f := range s.deleted {
		switch successor := live[f.id]; {
		case f.fate == Shelve:
		case f.fate != Keep || successor != nil:
			f.fate = Discard
		case allOnline:
			f.fate = Stray
		default:
			f.fate = leave
		}
	}
}

// leave is the fate of a directory that nothing is done with.
const leave Fate = -1

// AnyPartition looks for a partition's directory, and can be called before Load. For this module only.
func (m *Manager) AnyPartition() (_ Partition, found bool) {
	for _, d := range m.dirs {
		entries, _ := d.volume.List(d.path) // Load reports a directory that cannot be read.
		for _, entry := range entries {
			if id, role, ok := layout.ParseDirName(entry.Name); ok && entry.IsDir && role == layout.Live && !layout.IsForeignDir(entry.Name) {
				return id, true
			}
		}
	}
	return Partition{}, false
}
