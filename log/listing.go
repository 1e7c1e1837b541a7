package log

import (
	"strings"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/segment"
)

// presence says which of a segment's files exist.
type presence uint8

const (
	hasLog presence = 1 << iota
	hasOffsetIndex
	hasTimeIndex
	hasTxnIndex
)

var presences = map[string]presence{
	segment.LogExtension: hasLog, segment.OffsetIndexExtension: hasOffsetIndex,
	segment.TimeIndexExtension: hasTimeIndex, segment.TxnIndexExtension: hasTxnIndex,
}

// namedFile is a file that is named after an offset.
type namedFile struct {
	name   string
	offset int64
}

// listing is a partition's directory, sorted out. The lists are in order of name, and so of offset.
type listing struct {
	// plain, cleaned and swapped hold the files of segments, by suffix.
	plain, cleaned, swapped []namedFile
	files                   map[int64]presence
	bases, snapshots        []int64
	// litter names the files that are marked for deletion or were never finished.
	litter []string

	hasMetadata, hasEpochs bool
	// starts, detached and incarnations have more than one only if somebody has copied files together.
	starts       []int64
	detached     []int64
	incarnations []layout.Incarnation
	suspects     []int64
	damaged      []layout.Damaged
}

func (l *Log) list() (listing, error) {
	entries, err := l.volume.List(l.dir.Path(""))
	found := listing{files: make(map[int64]presence, len(entries)/4)}
	for _, entry := range entries {
		if offset, extension, ok := segment.ParseFileName(entry.Name); ok && !entry.IsDir {
			found.addNamed(namedFile{name: entry.Name, offset: offset}, extension)
		} else if !entry.IsDir {
			found.addOther(entry.Name)
		}
	}
	return found, err
}

func (f *listing) addNamed(file namedFile, extension string) {
	switch kind := presences[extension]; {
	case kind != 0:
		f.plain = append(f.plain, file)
		if f.files[file.offset] |= kind; kind == hasLog {
			f.bases = append(f.bases, file.offset)
		}
	case extension == layout.SnapshotExtension:
		f.snapshots = append(f.snapshots, file.offset)
	case strings.HasSuffix(extension, layout.CleanedSuffix):
		f.cleaned = append(f.cleaned, file)
	case strings.HasSuffix(extension, layout.SwapSuffix):
		f.swapped = append(f.swapped, file)
	case strings.HasSuffix(extension, layout.DeletedSuffix), strings.HasSuffix(extension, vfs.TempSuffix):
		f.litter = append(f.litter, file.name)
	}
}

func (f *listing) addOther(name string) {
	switch name {
	case checkpoint.PartitionMetadataFile:
		f.hasMetadata = true
	case checkpoint.LeaderEpochFile:
		f.hasEpochs = true
	case checkpoint.PartitionMetadataFile + vfs.TempSuffix, checkpoint.LeaderEpochFile + vfs.TempSuffix:
		f.litter = append(f.litter, name)
	}
	if offset, ok := layout.ParseStartMarker(name); ok {
		f.starts = append(f.starts, offset)
	} else if offset, ok := layout.ParseDetachedMarker(name); ok {
		f.detached = append(f.detached, offset)
	} else if incarnation, ok := layout.ParseIncarnation(name); ok {
		f.incarnations = append(f.incarnations, incarnation)
	} else if base, ok := layout.ParseSuspectMarker(name); ok {
		f.suspects = append(f.suspects, base)
	} else if damaged, ok := layout.ParseDamaged(name); ok {
		f.damaged = append(f.damaged, damaged)
	}
}

// tidy settles swaps, removes the files that belong to nothing, and lists the rest.
func (l *Log) tidy() (listing, error) {
	found, err := l.list()
	if err == nil && len(found.cleaned)+len(found.swapped) > 0 {
		if err = l.settleSwaps(found); err == nil {
			found, err = l.list()
		}
	}
	if err != nil {
		return found, err
	}
	for _, file := range found.plain {
		if found.files[file.offset]&hasLog == 0 {
			found.litter = append(found.litter, file.name)
		}
	}
	for _, base := range found.suspects {
		if found.files[base]&hasLog == 0 {
			found.litter = append(found.litter, layout.SuspectMarker(base))
		}
	}
	for _, name := range found.litter {
		if err := l.dir.Remove(name); err != nil {
			return found, err
		}
	}
	return found, nil
}
