package layout

import (
	"fmt"
	"strconv"
	"strings"
)

// Kafka's suffixes for a segment's files, and the extension of a producer snapshot.
const (
	CleanedSuffix     = ".cleaned"
	SwapSuffix        = ".swap"
	DeletedSuffix     = ".deleted"
	SnapshotExtension = ".snapshot"
)

// A marker is an empty file in a partition's directory that says all it has to say in its name. So it
// changes atomically, is durable with one sync of the directory, and needs no room on a full disk.
const (
	startPrefix       = "cordwood-start-"
	detachedPrefix    = "cordwood-detached-"
	incarnationPrefix = "cordwood-incarnation-"
	suspectPrefix     = "cordwood-suspect-"
	damagedPrefix     = "cordwood-damaged-"
	lostPrefix        = "cordwood-lost-"
)

// StartMarker returns the name of the marker that holds a log's start offset.
func StartMarker(offset int64) string { return join(startPrefix, offset) }

// ParseStartMarker is the inverse of StartMarker.
func ParseStartMarker(name string) (offset int64, ok bool) {
	ok = split(name, startPrefix, &offset)
	return offset, ok
}

// DetachedMarker returns the name of the marker that hides a log's records before an offset.
func DetachedMarker(offset int64) string { return join(detachedPrefix, offset) }

// ParseDetachedMarker is the inverse of DetachedMarker.
func ParseDetachedMarker(name string) (offset int64, ok bool) {
	ok = split(name, detachedPrefix, &offset)
	return offset, ok
}

// SuspectMarker returns the name of the marker of a segment that waits to be repaired.
func SuspectMarker(baseOffset int64) string { return join(suspectPrefix, baseOffset) }

// ParseSuspectMarker is the inverse of SuspectMarker.
func ParseSuspectMarker(name string) (baseOffset int64, ok bool) {
	ok = split(name, suspectPrefix, &baseOffset)
	return baseOffset, ok
}

// Incarnation is the marker of a log that the snapshot does not describe yet: a new one, or one that
// was truncated or moved. It voids the frames and the entry of lower numbers.
type Incarnation struct {
	Number int64
	// BaseOffset names the first segment that recovery has to scan. All before SyncedOffset is durable.
	BaseOffset, SyncedOffset int64
}

// Name returns the marker's name.
func (i Incarnation) Name() string {
	return join(incarnationPrefix, i.Number, i.BaseOffset, i.SyncedOffset)
}

// ParseIncarnation is the inverse of Incarnation.Name.
func ParseIncarnation(name string) (i Incarnation, ok bool) {
	ok = split(name, incarnationPrefix, &i.Number, &i.BaseOffset, &i.SyncedOffset)
	return i, ok
}

// Damaged names a file that holds the bytes that were found where some batches should have been. It is
// empty if they were missing altogether.
type Damaged struct {
	// The offsets from FirstOffset up to NextOffset are lost. There may be none.
	FirstOffset, NextOffset int64
	// Checksum is the CRC-32C of the bytes. It keeps later damage at the same offsets from replacing them.
	Checksum int64
	// Final says that the other replicas have been asked, and none had the records.
	Final bool
}

// Name returns the file's name.
func (d Damaged) Name() string {
	if d.Final {
		return join(lostPrefix, d.FirstOffset, d.NextOffset, d.Checksum)
	}
	return join(damagedPrefix, d.FirstOffset, d.NextOffset, d.Checksum)
}

// ParseDamaged is the inverse of Damaged.Name.
func ParseDamaged(name string) (d Damaged, ok bool) {
	d.Final = split(name, lostPrefix, &d.FirstOffset, &d.NextOffset, &d.Checksum)
	ok = d.Final || split(name, damagedPrefix, &d.FirstOffset, &d.NextOffset, &d.Checksum)
	return d, ok
}

// TornName returns the name under which recovery keeps a segment that followed a torn tail.
func TornName(baseOffset int64) string { return fmt.Sprintf("cordwood-torn-%d", baseOffset) }

func join(prefix string, numbers ...int64) string {
	texts := make([]string, len(numbers))
	for i, number := range numbers {
		texts[i] = strconv.FormatInt(number, 10)
	}
	return prefix + strings.Join(texts, "-")
}

func split(name, prefix string, numbers ...*int64) bool {
	rest, ok := strings.CutPrefix(name, prefix)
	if !ok || strings.Count(rest, "-") != len(numbers)-1 {
		return false
	}
	for i, text := range strings.Split(rest, "-") {
		number, err := strconv.ParseInt(text, 10, 64)
		if err != nil || strconv.FormatInt(number, 10) != text {
			return false
		}
		*numbers[i] = number
	}
	return true
}
