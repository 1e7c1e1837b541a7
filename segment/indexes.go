package segment

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"sync/atomic"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/scan"
	"github.com/cordwood/cordwood/internal/volume"
)

const (
	offsetFile = iota
	timeFile
	txnFile
)

var indexExtensions = [...]string{OffsetIndexExtension, TimeIndexExtension, TxnIndexExtension}

// indexes is a segment's three indexes. One that has no file lives in memory: the transaction index
// until its first flush, and the others when their files turned out to be wrong.
type indexes struct {
	offsets *index.Index[index.OffsetEntry]
	times   *index.Index[index.TimeEntry]
	aborts  *index.Index[index.AbortedTxn]
	files   [len(indexExtensions)]indexFile
	// abortsErr is set if the .txnindex file is wrong. The segment's batches alone cannot replace it.
	abortsErr error
}

// indexFile is an index.File that can be given its file later.
type indexFile struct{ atomic.Pointer[volume.File] }

func (f *indexFile) ReadAt(data []byte, at int64) (int, error)  { return f.Load().ReadAt(data, at) }
func (f *indexFile) WriteAt(data []byte, at int64) (int, error) { return f.Load().WriteAt(data, at) }
func (f *indexFile) Truncate(size int64) error                  { return f.Load().Truncate(size) }

func emptyIndexes(baseOffset int64) *indexes {
	x := new(indexes)
	// Opening an empty index reads nothing, so it cannot fail.
	x.offsets, _ = index.Open[index.OffsetEntry](&x.files[offsetFile], 0, baseOffset)
	x.times, _ = index.Open[index.TimeEntry](&x.files[timeFile], 0, baseOffset)
	x.aborts, _ = index.Open[index.AbortedTxn](&x.files[txnFile], 0, baseOffset)
	return x
}

func (x *indexes) file(kind int) *volume.File {
	if x == nil {
		return nil
	}
	return x.files[kind].Load()
}

func (x *indexes) appendFiles(files []*volume.File) []*volume.File {
	for kind := range indexExtensions {
		if file := x.file(kind); file != nil {
			files = append(files, file)
		}
	}
	return files
}

func (x *indexes) close() {
	for _, file := range x.appendFiles(nil) {
		file.Close()
	}
}

// note accounts for a batch at position e.size, by Kafka's rule for index entries.
func (x *indexes) note(e *extent, bytesSinceEntry *int64, intervalBytes int64, b batch.Batch) error {
	if b.MaxTimestamp() > e.largest.Timestamp {
		e.largest = index.TimeEntry{Timestamp: b.MaxTimestamp(), Offset: b.LastOffset()}
	}
	if *bytesSinceEntry > max(0, intervalBytes) {
		entry := index.OffsetEntry{Offset: b.LastOffset(), Position: index.Position(e.size)}
		if err := errors.Join(x.offsets.Append(entry), x.offerTime(e.largest)); err != nil {
			return err
		}
		*bytesSinceEntry = 0
	}
	*bytesSinceEntry += int64(len(b))
	e.size += int64(len(b))
	e.nextOffset = b.LastOffset() + 1
	return nil
}

func (x *indexes) offerTime(largest index.TimeEntry) error {
	if last, ok := x.times.Last(); largest.Timestamp < 0 || ok && largest.Timestamp <= last.Timestamp {
		return nil
	}
	return x.times.Append(largest)
}

func (s *Segment) mayHaveAborts() bool {
	if x := s.indexes.Load(); x != nil {
		return x.abortsErr != nil || x.aborts.Len() > 0 || x.file(txnFile) != nil
	}
	return !s.options.NoTxnIndex
}

// load returns the indexes, reading and checking them the first time. If they are wrong it works from
// the batches instead, in memory, and the segment becomes Suspect: a read never writes.
func (s *Segment) load() (*indexes, error) {
	if x := s.indexes.Load(); x != nil {
		return x, nil
	}
	s.indexMu.Lock()
	defer s.indexMu.Unlock()
	if x := s.indexes.Load(); x != nil {
		return x, nil
	}
	x, e, err := s.openChecked()
	// A segment that truly overflows is split before it is used. Here it is a base offset with a flipped bit.
	wrong := errors.Is(err, index.ErrCorrupt) || errors.Is(err, ErrOffsetOverflow)
	if wrong {
		if x, e, err = s.indexInMemory(nil); err == nil {
			if err = s.openAborts(x, unknown); errors.Is(err, index.ErrCorrupt) {
				x.abortsErr, err = err, nil
			}
		}
	}
	if err == nil {
		_, err = s.data.Stat() // Fails if the segment was closed, and its names may be another's.
	}
	if err != nil {
		x.close()
		return nil, err
	}
	if wrong {
		s.MarkSuspect()
	}
	s.setExtent(e)
	s.indexes.Store(x)
	return x, nil
}

// openChecked opens the index files and holds their last entries against the end of the .log file.
func (s *Segment) openChecked() (*indexes, extent, error) {
	size, err := s.Size()
	if err != nil {
		return nil, extent{}, err
	}
	x, err := s.openIndexes([...]int64{unknown, unknown, unknown})
	if err != nil {
		return nil, extent{}, err
	}
	e, err := s.measure(x, size)
	if last, ok := x.times.Last(); err == nil && (ok && last.Offset >= e.nextOffset || e.largest.Timestamp >= 0 && (!ok || last != e.largest)) {
		err = fmt.Errorf("%w: the last time entry is not the segment's largest timestamp", index.ErrCorrupt)
	}
	if err != nil {
		x.close()
		return nil, extent{}, err
	}
	return x, e, nil
}

// measure finds the extent of a segment from its last index entries and the batches after them.
func (s *Segment) measure(x *indexes, size int64) (extent, error) {
	e := emptyExtent(s.baseOffset)
	e.size = size
	if last, ok := x.times.Last(); ok {
		e.largest = last
	}
	entry, indexed := x.offsets.Last()
	scanner := scan.New(s, int64(entry.Position), size, s.baseOffset)
	defer scanner.Close()
	for {
		b, err := scanner.Next()
		var damage *scan.DamageError
		switch {
		case errors.As(err, &damage), errors.Is(err, io.EOF) && indexed && entry.Offset >= e.nextOffset:
			return e, fmt.Errorf("%w: the last offset entry does not lead to the end of the segment", index.ErrCorrupt)
		case errors.Is(err, io.EOF):
			return e, nil
		case err != nil:
			return e, err
		case b.LastOffset()-s.baseOffset > index.MaxRelativeOffset:
			return e, ErrOffsetOverflow
		}
		if b.MaxTimestamp() > e.largest.Timestamp {
			e.largest = index.TimeEntry{Timestamp: b.MaxTimestamp(), Offset: b.LastOffset()}
		}
		e.nextOffset = b.LastOffset() + 1
	}
}

// openIndexes opens the index files, cut to the given lengths unless those are unknown.
func (s *Segment) openIndexes(lengths [len(indexExtensions)]int64) (*indexes, error) {
	x := emptyIndexes(s.baseOffset)
	err := openIndex(s, &x.offsets, &x.files[offsetFile], OffsetIndexExtension, lengths[offsetFile])
	if err == nil {
		err = openIndex(s, &x.times, &x.files[timeFile], TimeIndexExtension, lengths[timeFile])
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w: %w", index.ErrCorrupt, err)
	}
	if err == nil {
		err = s.openAborts(x, lengths[txnFile])
	}
	if err != nil {
		x.close()
		return nil, err
	}
	return x, nil
}

func (s *Segment) openAborts(x *indexes, length int64) error {
	err := fs.ErrNotExist
	if !s.options.NoTxnIndex {
		err = openIndex(s, &x.aborts, &x.files[txnFile], TxnIndexExtension, length)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if length > 0 {
		return fmt.Errorf("%w: %s is missing", index.ErrCorrupt, s.fileName(TxnIndexExtension))
	}
	return nil
}

func openIndex[E index.Entry[E]](s *Segment, x **index.Index[E], slot *indexFile, extension string, length int64) error {
	file := s.dir.File(s.fileName(extension))
	info, err := file.Stat()
	if err != nil {
		return err
	}
	slot.Store(file)
	switch {
	case length == unknown:
		length = info.Size
	case length > info.Size:
		return fmt.Errorf("%w: %s has %d bytes, but %d were synced", index.ErrCorrupt, file.Path(), info.Size, length)
	case length < info.Size:
		if err := file.Truncate(length); err != nil {
			return err
		}
	}
	opened, err := index.Open[E](slot, length, s.baseOffset)
	if err != nil {
		return fmt.Errorf("%s: %w", file.Path(), err)
	}
	*x = opened
	return nil
}

// AbortFinder is shown each batch of a segment in order, and says which ones end an aborted transaction.
type AbortFinder func(batch []byte) (txn index.AbortedTxn, aborted bool, err error)

func (f AbortFinder) show(x *indexes, b batch.Batch) error {
	if f == nil {
		return nil
	}
	txn, aborted, err := f(b)
	if err != nil || !aborted {
		return err
	}
	return x.aborts.Append(txn)
}

// indexInMemory indexes the good batches of the segment.
func (s *Segment) indexInMemory(find AbortFinder) (*indexes, extent, error) {
	x, e := emptyIndexes(s.baseOffset), emptyExtent(s.baseOffset)
	var bytesSinceEntry int64
	for piece, err := range s.Pieces(0, s.baseOffset+index.MaxRelativeOffset+1) {
		if err != nil {
			return nil, e, err
		}
		if piece.Batch == nil {
			e.size += piece.Length
			continue
		}
		if err := errors.Join(x.note(&e, &bytesSinceEntry, s.options.IndexIntervalBytes, piece.Batch), find.show(x, piece.Batch)); err != nil {
			return nil, e, err
		}
	}
	return x, e, x.offerTime(e.largest)
}

// RebuildIndexes writes the indexes of a sealed segment anew. Each file is replaced atomically, the
// .index file last, and they are durable once the directory is synced. The segment stays Suspect only
// if its batches are damaged.
func (s *Segment) RebuildIndexes(find AbortFinder) error {
	s.suspect.Store(false)
	rebuilt, e, err := s.indexInMemory(find)
	if err != nil {
		s.suspect.Store(true)
		return err
	}
	s.indexMu.Lock()
	defer s.indexMu.Unlock()
	s.setExtent(e)
	s.indexes.Swap(rebuilt).close()
	if rebuilt.aborts.Len() > 0 {
		err = stageIndex(s, rebuilt.aborts, TxnIndexExtension)
	} else {
		err = s.dir.Remove(s.fileName(TxnIndexExtension))
	}
	if err == nil {
		err = stageIndex(s, rebuilt.times, TimeIndexExtension)
	}
	if err == nil {
		err = stageIndex(s, rebuilt.offsets, OffsetIndexExtension)
	}
	if err != nil {
		s.suspect.Store(true) // Without OnSuspect, which would have the caller try again at once.
		return err
	}
	s.options.NoTxnIndex = rebuilt.aborts.Len() == 0
	stored, err := s.openIndexes([...]int64{unknown, unknown, unknown})
	if err == nil {
		s.indexes.Store(stored)
	}
	return err
}

func stageIndex[E index.Entry[E]](s *Segment, x *index.Index[E], extension string) error {
	return s.dir.Stage(s.fileName(extension), index.Encode(nil, x.Pending(), s.baseOffset))
}

// Aborted yields the segment's aborted transactions whose marker is at or above offset.
func (s *Segment) Aborted(offset int64) iter.Seq2[index.AbortedTxn, error] {
	return func(yield func(index.AbortedTxn, error) bool) {
		s.indexMu.Lock()
		none := !s.mayHaveAborts()
		s.indexMu.Unlock()
		if none {
			return
		}
		x, err := s.load()
		if err == nil {
			err = x.abortsErr
		}
		before := -1
		if err == nil {
			before, _, err = x.aborts.Search(func(txn index.AbortedTxn) bool { return txn.LastOffset < offset })
		}
		if err != nil {
			yield(index.AbortedTxn{}, err)
			return
		}
		for txn, err := range x.aborts.From(before + 1) {
			if errors.Is(err, index.ErrCorrupt) {
				s.MarkSuspect()
			}
			if !yield(txn, err) {
				return
			}
		}
	}
}
