// Package segment is one .log file with its indexes, in Kafka's formats.
//
// A segment is active (it takes appends) or sealed. Create gives an active one. Open gives a sealed one
// and does no I/O: its files are opened and its indexes checked when they are first needed. One
// goroutine at a time may change a segment, while any number read it or sync it.
//
// Batches are passed as bytes in Kafka's wire format, with their offsets already set.
//
// What is marked "for this module only" may change in any release. The rest is kept.
package segment

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/volume"
)

const (
	defaultIndexIntervalBytes = 4096
	noTimestamp               = -1
	unknown                   = -2 // A size or timestamp that has not been read yet.
)

// ErrOffsetOverflow says that a batch's offsets are too far from the base offset to be indexed.
var ErrOffsetOverflow = errors.New("offset is too far from the segment's base offset")

// CorruptError reports bytes in a .log file that are not the batch that should be there.
type CorruptError struct {
	Path     string
	Position index.Position
	Reason   string
}

func (e *CorruptError) Error() string {
	return fmt.Sprintf("%s is damaged at position %d: %s", e.Path, e.Position, e.Reason)
}

// Options configures a segment. Every field is optional.
type Options struct {
	// IndexIntervalBytes is how many bytes of batches may lie between index entries. The default is
	// 4096; a negative value indexes every batch but the first.
	IndexIntervalBytes int64
	// PreallocateBytes makes Create give the .log file this length at once, if the disk has room.
	// Otherwise space is reserved in steps as the segment grows.
	PreallocateBytes int64

	// The rest are for this module only.

	// Suffix follows each file's extension, as in .log.cleaned.
	Suffix string
	// NoTxnIndex tells Open that there is no .txnindex file, which saves looking for one.
	NoTxnIndex bool
	// Essential lets appends go on for a while on a disk that is too full for other segments.
	// Transaction markers always may.
	Essential bool
	// OnSuspect is called when the segment becomes Suspect. It must not block.
	OnSuspect func()
	Dir       *volume.Dir
}

// Segment is a .log file and its indexes.
type Segment struct {
	baseOffset int64
	dir        *volume.Dir
	options    Options
	data       *volume.File
	// writebackPhase keeps partitions that grow in step from all being written back at once.
	writebackPhase int64
	stamp          uint64

	indexMu sync.Mutex // Held while indexes are loaded, replaced or renamed. Guards options.Suffix.
	indexes atomic.Pointer[indexes]

	suspect        atomic.Bool
	firstTimestamp atomic.Int64

	mu sync.RWMutex // Held only to copy or set what follows, never during I/O.
	extent
	tail       *volume.Buffer // Holds the last tailBytes of size, which the file does not have yet.
	tailBytes  int64
	writeState // Only the writer uses this, so it needs no lock.
}

// extent sums up the batches of a segment.
type extent struct {
	size       int64
	nextOffset int64
	largest    index.TimeEntry
}

type writeState struct {
	active          bool
	bytesSinceEntry int64
	allocated       int64 // Space is reserved up to here.
	spare           bool  // An earlier process may have reserved more.
	writtenBack     int64
}

func newSegment(dir string, baseOffset int64, options Options) *Segment {
	if options.Dir == nil {
		options.Dir = volume.New(dir, volume.Options{}).Dir(dir)
	}
	if options.IndexIntervalBytes == 0 {
		options.IndexIntervalBytes = defaultIndexIntervalBytes
	}
	s := &Segment{baseOffset: baseOffset, dir: options.Dir, options: options, stamp: rand.Uint64(), extent: emptyExtent(baseOffset)}
	s.writebackPhase = int64(crc32.ChecksumIEEE([]byte(dir)) % writebackStepBytes)
	s.firstTimestamp.Store(unknown)
	return s
}

func emptyExtent(baseOffset int64) extent {
	return extent{nextOffset: baseOffset, largest: index.TimeEntry{Timestamp: noTimestamp, Offset: baseOffset}}
}

// Create makes an empty active segment in dir, in place of any that has the same base offset. Its
// names are durable once the directory is synced.
func Create(dir string, baseOffset int64, options Options) (*Segment, error) {
	s := newSegment(dir, baseOffset, options)
	// The .log file comes last: it alone makes a segment, and a failure must not leave half of one.
	err := s.reset()
	if err == nil {
		s.data, err = s.dir.Create(s.fileName(LogExtension))
	}
	if err == nil {
		err = s.preallocate()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Open returns the sealed segment in dir that has the given base offset.
func Open(dir string, baseOffset int64, options Options) *Segment {
	s := newSegment(dir, baseOffset, options)
	s.size = unknown
	s.data = s.dir.File(s.fileName(LogExtension))
	return s
}

func (s *Segment) fileName(extension string) string {
	return FileName(s.baseOffset, extension) + s.options.Suffix
}

// BaseOffset returns the offset in the segment's name. No record in it has a lower one.
func (s *Segment) BaseOffset() int64 { return s.baseOffset }

// Size returns the number of bytes of batches.
func (s *Segment) Size() (int64, error) {
	if size := s.currentExtent().size; size != unknown {
		return size, nil
	}
	info, err := s.data.Stat()
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.size == unknown {
		s.size = info.Size
	}
	return s.size, nil
}

func (s *Segment) currentExtent() extent {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.extent
}

func (s *Segment) setExtent(e extent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.extent = e
}

// Info describes a segment.
type Info struct {
	Bytes, OffsetIndexBytes, TimeIndexBytes int64
	// NextOffset follows the last batch, or is the base offset if there is none.
	NextOffset int64
	// MaxTimestamp is -1 if no batch has a timestamp.
	MaxTimestamp int64
	ModTime      time.Time
}

// Info describes the segment. It loads the indexes.
func (s *Segment) Info() (Info, error) {
	x, err := s.load()
	if err != nil {
		return Info{}, err
	}
	file, err := s.data.Stat()
	if err != nil {
		return Info{}, err
	}
	e := s.currentExtent()
	return Info{
		Bytes: e.size, OffsetIndexBytes: x.offsets.Size(), TimeIndexBytes: x.times.Size(),
		NextOffset: e.nextOffset, MaxTimestamp: e.largest.Timestamp, ModTime: file.ModTime,
	}, nil
}

// Suspect reports whether the segment has met damage in its batches or its indexes. Reads of a suspect
// segment check every batch and leave out the bad ones.
func (s *Segment) Suspect() bool { return s.suspect.Load() }

// MarkSuspect is for a caller that knows of damage which the segment cannot see, such as a missing end.
// For this module only.
func (s *Segment) MarkSuspect() {
	if !s.suspect.Swap(true) && s.options.OnSuspect != nil {
		s.options.OnSuspect()
	}
}

// Sync makes durable what has been written to the segment's files. That leaves out whatever Flush or
// Seal has yet to write.
func (s *Segment) Sync() error {
	for _, file := range s.files() {
		if err := file.Sync(); err != nil {
			return err
		}
	}
	return nil
}

// SyncBatches is Sync without the indexes, which Recover can rebuild. For this module only.
func (s *Segment) SyncBatches() error { return s.data.Sync() }

func (s *Segment) files() []*volume.File {
	files := make([]*volume.File, 0, 4)
	if s.data != nil {
		files = append(files, s.data)
	}
	if x := s.indexes.Load(); x != nil {
		files = x.appendFiles(files)
	}
	return files
}

// SetModTime sets the time that retention goes by when no batch has a timestamp. For this module only.
func (s *Segment) SetModTime(t time.Time) error { return s.data.SetModTime(t) }

// Rename gives the segment's files another suffix, the .log file first. For this module only.
func (s *Segment) Rename(suffix string) error {
	s.indexMu.Lock()
	defer s.indexMu.Unlock()
	if err := s.data.Rename(FileName(s.baseOffset, LogExtension) + suffix); err != nil {
		return err
	}
	x := s.indexes.Load()
	for i, extension := range indexExtensions {
		var err error
		newName := FileName(s.baseOffset, extension) + suffix
		if i == txnFile && suffix == "" && s.mayHaveAborts() {
			// Beside a .log.swap file it would pass for the old segment's, and nothing would miss it.
			if err := s.dir.Sync(); err != nil {
				return err
			}
		}
		if file := x.file(i); file != nil {
			err = file.Rename(newName)
		} else if extension != TxnIndexExtension || s.mayHaveAborts() {
			err = s.dir.Rename(s.fileName(extension), newName)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	s.options.Suffix = suffix
	return nil
}

// Close releases the segment's descriptors and memory, and writes nothing: Seal and Sync it first to
// keep what was appended. Slices that are not released yet stay readable.
func (s *Segment) Close() {
	s.indexMu.Lock()
	defer s.indexMu.Unlock()
	for _, file := range s.files() {
		file.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.active && s.tail != nil {
		// A slice may still refer to these batches, so they move out of the shared buffer.
		kept := slices.Clone(s.tail.Bytes[:s.tailBytes])
		s.tail.Return()
		s.tail = &volume.Buffer{Bytes: kept}
	}
	s.active = false
}

// Remove closes the segment and unlinks its files.
func (s *Segment) Remove() error {
	s.Close()
	err := s.dir.Remove(s.fileName(LogExtension))
	for _, extension := range indexExtensions {
		err = errors.Join(err, s.dir.Remove(s.fileName(extension)))
	}
	return err
}
