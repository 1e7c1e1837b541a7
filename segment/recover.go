package segment

import (
	"errors"
	"io"
	"math"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/scan"
)

const rewriteStepBytes = 256 << 10

// Recovery tells Recover what is known about a segment. Every field is optional.
type Recovery struct {
	// SyncedOffset follows the last batch known to have been durable. Bad bytes before it are damage,
	// which stays in the file. Bad bytes after it are a torn tail, which is cut off with all that follows.
	// With 0 nothing is known, and only bytes that no good batch follows are cut.
	SyncedOffset int64
	// LimitOffset is the next segment's base offset, or 0 for the last segment.
	LimitOffset int64
	// Visit is shown each good batch that is found.
	Visit AbortFinder

	// The rest are for this module only.

	// Exact says that SyncedOffset is a true record even if it is 0, and that a batch ends right there.
	Exact bool
	// LeaderEpoch is the latest before the scan. Unsynced batches must not fall below it, since their
	// checksum does not cover that field.
	LeaderEpoch int32
	// Replay may write durable copies of batches to the file before it is scanned.
	Replay func(file io.WriterAt) error
	// Rewrite writes the unsynced batches again. After a failed sync they can be readable from the page
	// cache, yet marked clean and missing from the device.
	Rewrite bool
	// Unsynced says that an earlier recovery may have cut the files, and died before it synced them.
	Unsynced bool
}

// Recovered is what Recover found.
type Recovered struct {
	NextOffset int64
	// CutBytes is the length of the torn tail or padding that was cut off.
	CutBytes int64
}

// reset makes the segment active and empty, with new index files. It leaves the .log file alone.
func (s *Segment) reset() error {
	s.indexes.Load().close()
	x := emptyIndexes(s.baseOffset)
	s.indexes.Store(x)
	for _, kind := range [...]int{offsetFile, timeFile} {
		file, err := s.dir.Create(s.fileName(indexExtensions[kind]))
		if err != nil {
			return err
		}
		x.files[kind].Store(file)
	}
	s.activate(emptyExtent(s.baseOffset))
	s.suspect.Store(false)
	s.firstTimestamp.Store(unknown)
	if s.options.NoTxnIndex {
		return nil
	}
	return s.dir.Remove(s.fileName(TxnIndexExtension))
}

// Recover scans the .log file after a crash, from where Resume left off or else from the start, and
// indexes what it finds. The segment is active afterwards, and Suspect if it holds damage. What was found
// may be in the page cache only: Sync it before relying on it.
func (s *Segment) Recover(r Recovery) (Recovered, error) {
	if !s.active {
		if err := s.reset(); err != nil {
			return Recovered{}, err
		}
		s.spare, r.Unsynced = true, true
	}
	if r.Unsynced {
		for _, file := range s.files() {
			file.MarkDirty()
		}
	}
	if r.Replay != nil {
		if err := r.Replay(s.data); err != nil {
			return Recovered{}, err
		}
	}
	file, err := s.data.Stat()
	if err != nil {
		return Recovered{}, err
	}
	if file.Size == s.size {
		return Recovered{NextOffset: s.nextOffset}, nil
	}
	s.data.MarkDirty()
	unsynced, err := s.scanTail(r, file.Size)
	if err == nil && s.size < file.Size {
		err = s.data.Truncate(s.size)
	}
	if err == nil && r.Rewrite {
		err = s.rewrite(unsynced)
	}
	s.allocated, s.spare = s.size, true
	s.writtenBack = s.size / pageBytes * pageBytes
	return Recovered{NextOffset: s.nextOffset, CutBytes: file.Size - s.size}, err
}

// scanTail extends the segment over the file's good batches and its damage. It returns the position of
// the first batch that is not known to be synced.
func (s *Segment) scanTail(r Recovery, fileSize int64) (unsynced int64, err error) {
	x, e := s.indexes.Load(), s.extent
	defer func() { s.setExtent(e) }()
	if r.LimitOffset == 0 {
		r.LimitOffset = math.MaxInt64
	}
	scanner := scan.New(s.data, e.size, fileSize, e.nextOffset)
	defer scanner.Close()
	unsynced = e.size
	for {
		synced := e.nextOffset < r.SyncedOffset
		scanner.LimitOffset = r.LimitOffset
		if synced && r.Exact && scanner.Position == e.size {
			scanner.LimitOffset = min(r.LimitOffset, r.SyncedOffset)
		}
		b, err := scanner.Next()
		if _, damaged := errors.AsType[*scan.DamageError](err); damaged {
			scanner.LimitOffset = r.LimitOffset
			if kept, err := s.passDamage(scanner, r, &e, fileSize); err != nil || !kept {
				return unsynced, err
			}
			continue
		}
		switch {
		case errors.Is(err, io.EOF):
			return unsynced, nil
		case err != nil:
			return unsynced, err
		case b.LastOffset()-s.baseOffset > index.MaxRelativeOffset:
			return unsynced, ErrOffsetOverflow
		case r.Exact && !synced && b.LeaderEpoch() >= 0 && b.LeaderEpoch() < r.LeaderEpoch:
			return unsynced, nil
		}
		e.size = scanner.Position - int64(len(b))
		if err := s.adopt(x, &e, b, r.Visit); err != nil {
			return unsynced, err
		}
		if e.nextOffset <= r.SyncedOffset {
			unsynced = e.size
		} else {
			r.LeaderEpoch = max(r.LeaderEpoch, b.LeaderEpoch())
		}
	}
}

func (s *Segment) adopt(x *indexes, e *extent, b batch.Batch, visit AbortFinder) error {
	if err := x.note(e, &s.bytesSinceEntry, s.options.IndexIntervalBytes, b); err != nil {
		return err
	}
	return visit.show(x, b)
}

// passDamage decides whether the bad bytes at the scanner are damage to keep, and if so moves past them.
func (s *Segment) passDamage(scanner *scan.Scanner, r Recovery, e *extent, fileSize int64) (kept bool, err error) {
	synced := e.nextOffset < r.SyncedOffset
	recorded := r.Exact || r.SyncedOffset > 0
	if e.nextOffset >= r.LimitOffset || recorded && !synced {
		return false, nil // Padding after the last batch, or a torn tail.
	}
	if err := scanner.Skip(); err != nil {
		return false, err
	}
	if scanner.Position == fileSize {
		if !synced && r.LimitOffset == math.MaxInt64 {
			return false, nil
		}
		e.size = fileSize
	}
	s.MarkSuspect()
	return true, nil
}

func (s *Segment) rewrite(from int64) error {
	buffer := make([]byte, min(s.size-from, rewriteStepBytes))
	for ; from < s.size; from += int64(len(buffer)) {
		buffer = buffer[:min(s.size-from, int64(len(buffer)))]
		if _, err := s.data.ReadAt(buffer, from); err != nil {
			return err
		}
		if _, err := s.data.WriteAt(buffer, from); err != nil {
			return err
		}
	}
	return nil
}
