// Package index reads and writes the three indexes that Kafka keeps beside a segment: offsets to byte
// positions (.index), timestamps to offsets (.timeindex) and aborted transactions (.txnindex).
//
// New entries stay on the heap until Flush; the rest are read with positioned reads. Nothing is
// mapped, because a fault in a cold mapping stalls unrelated goroutines and an I/O error there is a
// signal. Files are never preallocated, so their length always gives the number of entries.
package index

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"sort"
	"sync"
	"sync/atomic"
)

// blockEntries is how many entries one read fetches.
const blockEntries = 256

// ErrCorrupt says that an index holds something that no writer would have put there. An index is
// derived from its segment, so the cure is to rebuild it.
var ErrCorrupt = errors.New("corrupt index")

// File is where an index keeps its entries. *os.File is one. Syncing and closing it is up to the caller.
type File interface {
	io.ReaderAt
	io.WriterAt
	Truncate(size int64) error
}

// Index is an ordered list of entries. One goroutine at a time may change it, while any number read it.
type Index[E Entry[E]] struct {
	file       File
	baseOffset int64

	mu   sync.Mutex
	view view[E]
	// length is view.len(), which a writer asks for at every append.
	length atomic.Int64
}

// view is an immutable picture of an index: pending is only ever appended to, or replaced.
type view[E Entry[E]] struct {
	stored  int
	pending []E
	last    E
}

func (v view[E]) len() int { return v.stored + len(v.pending) }

// Open returns the index held in the first sizeBytes of file, for the segment at baseOffset. It checks
// the length and the last two entries, which is enough to refuse a zero-padded file; From checks the rest.
func Open[E Entry[E]](file File, sizeBytes, baseOffset int64) (*Index[E], error) {
	x := &Index[E]{file: file, baseOffset: baseOffset}
	entryBytes := int64(x.view.last.size())
	if sizeBytes < 0 || sizeBytes%entryBytes != 0 {
		return nil, fmt.Errorf("%w: %d bytes is not a whole number of %d-byte entries", ErrCorrupt, sizeBytes, entryBytes)
	}
	x.publish(view[E]{stored: int(sizeBytes / entryBytes)})
	for entry, err := range x.From(max(0, x.view.stored-2)) {
		if err != nil {
			return nil, err
		}
		x.view.last = entry
	}
	return x, nil
}

func (x *Index[E]) snapshot() view[E] {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.view
}

func (x *Index[E]) publish(v view[E]) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.view = v
	x.length.Store(int64(v.len()))
}

// Len returns the number of entries, flushed or not.
func (x *Index[E]) Len() int { return int(x.length.Load()) }

// Size returns the length that the file has once it is flushed.
func (x *Index[E]) Size() int64 {
	v := x.snapshot()
	return int64(v.len()) * int64(v.last.size())
}

// Last returns the newest entry, if there is one.
func (x *Index[E]) Last() (E, bool) {
	v := x.snapshot()
	return v.last, v.len() > 0
}

// Pending returns the entries that are not flushed. The caller must not change them. For this module only.
func (x *Index[E]) Pending() []E { return x.snapshot().pending }

// Append adds an entry, in memory. It refuses one that is out of order or does not fit the format.
func (x *Index[E]) Append(entry E) error {
	v := x.snapshot()
	if !entry.valid(x.baseOffset) {
		return fmt.Errorf("entry %+v does not fit an index with base offset %d", entry, x.baseOffset)
	}
	if v.len() > 0 && !entry.follows(v.last) {
		return fmt.Errorf("index entry %+v does not follow %+v", entry, v.last)
	}
	v.pending, v.last = append(v.pending, entry), entry
	x.publish(v)
	return nil
}

// Flush writes the pending entries to the file, without syncing it. After an error they are still
// pending, and Flush may be called again.
func (x *Index[E]) Flush() error {
	v := x.snapshot()
	if len(v.pending) == 0 {
		return nil
	}
	storedBytes := int64(v.stored) * int64(v.last.size())
	if _, err := x.file.WriteAt(Encode(nil, v.pending, x.baseOffset), storedBytes); err != nil {
		_ = x.file.Truncate(storedBytes) // If this fails too, the next Flush overwrites what is left.
		return err
	}
	x.publish(view[E]{stored: v.len(), last: v.last})
	return nil
}

// Search returns the number and the value of the last entry for which within is true, or -1 if there
// is none. As with sort.Search, within must be true for a prefix of the entries and false for the rest.
func (x *Index[E]) Search(within func(E) bool) (int, E, error) {
	v := x.snapshot()
	var found E
	if v.len() == 0 {
		return -1, found, nil
	}
	if within(v.last) {
		return v.len() - 1, v.last, nil
	}
	if n := sort.Search(len(v.pending), func(i int) bool { return !within(v.pending[i]) }); n > 0 {
		return v.stored + n - 1, v.pending[n-1], nil
	}
	// Probe single entries until the rest fits one read. The answer stays in [low, high).
	low, high := 0, v.stored
	for high-low > blockEntries {
		middle := low + (high-low)/2
		probe, err := x.read(middle, 1)
		if err != nil {
			return -1, found, err
		}
		if within(found.decode(probe, x.baseOffset)) {
			low = middle
		} else {
			high = middle
		}
	}
	block, err := x.read(low, high-low)
	if err != nil {
		return -1, found, err
	}
	at := func(i int) E { return found.decode(block[i*found.size():], x.baseOffset) }
	n := sort.Search(high-low, func(i int) bool { return !within(at(i)) })
	if n == 0 {
		return -1, found, nil
	}
	return low + n - 1, at(n - 1), nil
}

// From yields the entries from number first on. It ends with ErrCorrupt at one that is malformed or
// out of order.
func (x *Index[E]) From(first int) iter.Seq2[E, error] {
	return func(yield func(E, error) bool) {
		v := x.snapshot()
		var entry E
		var block []byte
		for n := first; n < v.stored; n++ {
			var err error
			if len(block) == 0 {
				if block, err = x.read(n, min(blockEntries, v.stored-n)); err != nil {
					yield(entry, err)
					return
				}
			}
			previous := entry
			entry, block = entry.decode(block, x.baseOffset), block[entry.size():]
			if !entry.valid(x.baseOffset) || n > first && !entry.follows(previous) {
				err = fmt.Errorf("%w: entry %d, %+v, is malformed or out of order", ErrCorrupt, n, entry)
			}
			if !yield(entry, err) || err != nil {
				return
			}
		}
		for _, entry := range v.pending[min(len(v.pending), max(0, first-v.stored)):] {
			if !yield(entry, nil) {
				return
			}
		}
	}
}

// TruncateTo drops the entries whose offset is at or above offset.
func (x *Index[E]) TruncateTo(offset int64) error {
	n, last, err := x.Search(func(e E) bool { return e.offset() < offset })
	if err != nil {
		return err
	}
	v := x.snapshot()
	if keep := n + 1 - v.stored; keep >= 0 {
		x.publish(view[E]{stored: v.stored, pending: v.pending[:keep:keep], last: last})
		return nil
	}
	x.publish(view[E]{stored: n + 1, last: last})
	return x.file.Truncate(int64(n+1) * int64(last.size()))
}

func (x *Index[E]) read(first, count int) ([]byte, error) {
	var entry E
	data := make([]byte, count*entry.size())
	if count == 0 {
		return data, nil
	}
	n, err := x.file.ReadAt(data, int64(first)*int64(entry.size()))
	if n == len(data) {
		return data, nil
	}
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("%w: the file ends before entry %d", ErrCorrupt, first+n/entry.size())
	}
	return nil, err
}
