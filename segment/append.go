package segment

import (
	"errors"
	"fmt"
	"math"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/volume"
)

const (
	// MaxBytes is the largest .log file that the index format can address.
	MaxBytes = math.MaxInt32

	pageBytes = 4096
	// Space is reserved in steps of half the segment's size, within these bounds.
	minStepBytes = 16 << 10
	maxStepBytes = 8 << 20
	// maxPendingEntries is how many index entries gather before they are written. Until then they are
	// part of State, so that a checkpoint need not sync the index files of a quiet partition.
	maxPendingEntries = 64
	// maxBufferedBatchBytes is the size above which copying a batch costs more than a write saves.
	maxBufferedBatchBytes = volume.BufferBytes / 4
	writebackStepBytes    = 512 << 10
)

var errSealed = errors.New("the segment is sealed or closed")

// Append writes a batch to the end of the segment and indexes it. It keeps no reference to the batch.
// If the disk is full, the error wraps syscall.ENOSPC and the segment is unchanged.
func (s *Segment) Append(data []byte) error { return s.append(data, false) }

// AppendBuffered is Append, except that a small batch may wait in memory, where reads find it, until
// Flush. It is for a caller that makes the batch durable elsewhere. For this module only.
func (s *Segment) AppendBuffered(data []byte) error {
	return s.append(data, len(data) <= maxBufferedBatchBytes)
}

func (s *Segment) append(b batch.Batch, buffered bool) error {
	e := s.extent // Only this goroutine changes it.
	if size, ok := batch.Peek(b); !ok || size != len(b) {
		return errors.New("the bytes to append are not one whole batch")
	}
	switch {
	case !s.active:
		return errSealed
	case b.BaseOffset() < e.nextOffset:
		return fmt.Errorf("a batch at offset %d cannot follow offset %d", b.BaseOffset(), e.nextOffset-1)
	case b.LastOffset()-s.baseOffset > index.MaxRelativeOffset:
		return ErrOffsetOverflow
	case e.size+int64(len(b)) > MaxBytes:
		return fmt.Errorf("a segment cannot grow beyond %d bytes", MaxBytes)
	}
	x := s.indexes.Load()
	if addsEntry := s.bytesSinceEntry > s.options.IndexIntervalBytes || b.IsControl(); addsEntry {
		if err := s.flushIndexes(x, maxPendingEntries); err != nil {
			return err
		}
	}
	err := s.reserve(e.size + int64(len(b)))
	if vfs.IsFull(err) && (s.options.Essential || b.IsControl()) {
		// With no space reserved, only the write itself can tell whether the batch fits.
		buffered, err = false, s.dir.Volume().AdmitEssential(int64(len(b)))
	}
	if err != nil {
		return err
	}
	buffered, err = s.store(b, buffered)
	if err != nil {
		return err
	}
	if e.size == 0 {
		s.firstTimestamp.Store(b.MaxTimestamp())
	}
	// A reader may meet the new index entries before the new size; it ignores entries beyond its end.
	err = x.note(&e, &s.bytesSinceEntry, s.options.IndexIntervalBytes, b)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.extent = e
	if buffered {
		s.tailBytes += int64(len(b))
	}
	return err
}

// store puts a batch in the tail buffer if it may and can, and otherwise in the file.
func (s *Segment) store(b batch.Batch, mayBuffer bool) (buffered bool, err error) {
	if !mayBuffer || s.tail != nil && int(s.tailBytes)+len(b) > len(s.tail.Bytes) {
		if err := s.Flush(); err != nil {
			return false, err
		}
	}
	if mayBuffer && s.tail == nil {
		tail := s.dir.Volume().TakeBuffer(len(b))
		s.mu.Lock()
		s.tail = tail
		s.mu.Unlock()
	}
	if s.tail != nil {
		copy(s.tail.Bytes[s.tailBytes:], b)
		return true, nil
	}
	if _, err = s.data.WriteAt(b, s.size); vfs.IsFull(err) {
		s.allocated = s.size
		if cutErr := s.data.Truncate(s.size); cutErr != nil {
			return false, s.dir.Volume().Fence(cutErr)
		}
	}
	return false, err
}

// Flush writes the batches that AppendBuffered holds in memory. It does not sync. For this module only.
func (s *Segment) Flush() error {
	if s.tail == nil || !s.active {
		return nil
	}
	if _, err := s.data.WriteAt(s.tail.Bytes[:s.tailBytes], s.size-s.tailBytes); vfs.IsOutOfDescriptors(err) {
		return err
	} else if err != nil {
		// The space was reserved and the batches were accepted, so there is no way to take this back.
		return s.dir.Volume().Fence(err)
	}
	s.dropTail()
	return nil
}

func (s *Segment) dropTail() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tail != nil {
		s.tail.Return()
		s.tail, s.tailBytes = nil, 0
	}
}

// reserve allocates disk space up to end, and a step beyond if there is room for that.
func (s *Segment) reserve(end int64) error {
	if end <= s.allocated {
		return nil
	}
	var err error
	for _, step := range [...]int64{min(max(end/2, minStepBytes), maxStepBytes), 0} {
		target := (end + step + pageBytes - 1) / pageBytes * pageBytes
		if err = s.data.Allocate(s.allocated, target-s.allocated); err == nil {
			s.allocated = target
		}
		if !vfs.IsFull(err) {
			break
		}
	}
	return err
}

func (s *Segment) preallocate() error {
	size := s.options.PreallocateBytes
	if size <= 0 {
		return nil
	}
	if err := s.data.Allocate(0, size); vfs.IsFull(err) {
		return nil // Retention has to roll segments on a full disk too.
	} else if err != nil {
		return err
	}
	s.allocated = size
	return s.data.Truncate(size)
}

// AppendAborted adds an entry to the transaction index, in memory until the index is next written.
func (s *Segment) AppendAborted(txn index.AbortedTxn) error {
	if !s.active {
		return errSealed
	}
	return s.indexes.Load().aborts.Append(txn)
}

// flushIndexes writes the indexes that have at least atLeast entries pending.
func (s *Segment) flushIndexes(x *indexes, atLeast int) error {
	if x.file(offsetFile) == nil {
		return fmt.Errorf("the indexes of %s have no files and must be rebuilt", s.data.Path())
	}
	if len(x.offsets.Pending()) >= atLeast || len(x.times.Pending()) >= atLeast {
		if err := errors.Join(x.offsets.Flush(), x.times.Flush()); err != nil {
			return err
		}
	}
	if len(x.aborts.Pending()) < atLeast {
		return nil
	}
	if x.file(txnFile) == nil {
		file, err := s.dir.Create(s.fileName(TxnIndexExtension))
		if err != nil {
			return err
		}
		x.files[txnFile].Store(file)
	}
	return x.aborts.Flush()
}

// Writeback returns a function that starts writing the segment's newest whole pages to the device, or
// nil if they are few. Small, steady steps keep a later sync from holding up every other one. The
// function may block, and may run on any goroutine. For this module only.
func (s *Segment) Writeback() func() {
	from, to := s.writtenBack, (s.size-s.tailBytes)/pageBytes*pageBytes
	if (to+s.writebackPhase)/writebackStepBytes <= (from+s.writebackPhase)/writebackStepBytes {
		return nil
	}
	s.writtenBack = to
	return func() { s.data.StartWriteback(from, to-from) }
}

// Limits says when a segment is too full to take another batch.
type Limits struct {
	Bytes, IndexBytes int64
}

// Fits reports whether the active segment can take a batch of sizeBytes that ends at lastOffset.
func (s *Segment) Fits(sizeBytes, lastOffset int64, limits Limits) bool {
	const offsetEntryBytes, timeEntryBytes = 8, 12
	x := s.indexes.Load()
	return s.size+sizeBytes <= limits.Bytes &&
		lastOffset-s.baseOffset <= index.MaxRelativeOffset &&
		int64(x.offsets.Len()) < limits.IndexBytes/offsetEntryBytes &&
		int64(x.times.Len()) < limits.IndexBytes/timeEntryBytes-1 // One slot is kept for Seal.
}

// Seal writes everything out, with a last time entry, and gives back unused space. It does not sync.
// The segment can still be appended to, so a roll that fails half way does no harm.
func (s *Segment) Seal() error {
	if !s.active {
		return nil
	}
	x := s.indexes.Load()
	if err := s.Flush(); err != nil {
		return err
	}
	if err := s.trim(); err != nil {
		return err
	}
	if err := x.offerTime(s.largest); err != nil {
		return err
	}
	return s.flushIndexes(x, 1)
}

// trim frees the space beyond the last batch. Retention may go by the modification time, so that stays.
func (s *Segment) trim() error {
	if s.allocated <= s.size && !s.spare {
		return nil
	}
	before, err := s.data.Stat()
	if err != nil {
		return err
	}
	if err := s.data.Truncate(s.size); err != nil {
		return err
	}
	s.allocated, s.spare = s.size, false
	return s.data.SetModTime(before.ModTime)
}

// TruncateTo drops the batch that holds offset and all later ones, and makes the segment active. No
// read may run meanwhile. The cut is durable after Sync.
func (s *Segment) TruncateTo(offset int64) error {
	if err := s.Flush(); err != nil {
		return err
	}
	x, err := s.load()
	if err != nil {
		return err
	}
	if s.Suspect() {
		return fmt.Errorf("%s is damaged and must be repaired before it is truncated", s.data.Path())
	}
	cut, err := s.find(offset, s.size)
	if err != nil {
		return err
	}
	offset = min(offset, cut.baseOffset)
	if err := errors.Join(x.offsets.TruncateTo(offset), x.times.TruncateTo(offset), x.aborts.TruncateTo(offset)); err != nil {
		return err
	}
	if err := s.data.Truncate(cut.position); err != nil {
		return err
	}
	e, err := s.measure(x, cut.position)
	if err != nil {
		return err
	}
	s.activate(e)
	s.firstTimestamp.Store(unknown)
	return nil
}

func (s *Segment) activate(e extent) {
	s.setExtent(e)
	s.writeState = writeState{active: true, allocated: e.size, writtenBack: e.size / pageBytes * pageBytes}
}
