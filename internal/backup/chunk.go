package backup

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"strconv"
	"strings"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/segment"
)

const (
	// maxChunkBytes is exceeded only by a chunk of one batch.
	maxChunkBytes = 8 << 20
	// readAhead is how many chunks of a partition are on their way while one is being used.
	readAhead = 2
)

var errDamaged = errors.New("it is damaged")

// segmentKey names a segment.
type segmentKey struct {
	topic     extension.TopicID
	partition int32
	base      int64
}

// chunk is the name of an object that holds whole batches, as they lay in a segment. The name says all
// that there is to know of it, so a listing of the store is enough to resume from.
type chunk struct {
	segmentKey
	position, length int64
	// stamp is the segment's when the chunk was copied.
	stamp uint64
	// sum is the XXH64 of the bytes.
	sum uint64
}

func (c chunk) end() int64 { return c.position + c.length }

func (c chunk) String() string {
	return fmt.Sprintf("%x-%d-%d-%d-%d-%016x-%016x", c.topic[:], c.partition, c.base, c.position, c.length, c.stamp, c.sum)
}

func (c chunk) object() string { return chunkFolder + "/" + c.String() }

// parseChunk accepts only what String gives.
func parseChunk(name string) (c chunk, ok bool) {
	fields := strings.Split(name, "-")
	if len(fields) != 7 || len(fields[0]) != hex.EncodedLen(len(c.topic)) {
		return chunk{}, false
	}
	_, _ = hex.Decode(c.topic[:], []byte(fields[0])) // Whatever fails here fails the comparison below.
	number := func(field, base, bits int) uint64 {
		value, _ := strconv.ParseUint(fields[field], base, bits) // Likewise.
		return value
	}
	c.partition, c.base = int32(number(1, 10, 31)), int64(number(2, 10, 63))
	c.position, c.length = int64(number(3, 10, 31)), int64(number(4, 10, 31))
	c.stamp, c.sum = number(5, 16, 64), number(6, 16, 64)
	return c, c.length > 0 && c.length <= extension.MaxReadBytes && c.end() <= segment.MaxBytes && c.String() == name
}

// MarshalText implements encoding.TextMarshaler.
func (c chunk) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *chunk) UnmarshalText(text []byte) error {
	var ok bool
	if *c, ok = parseChunk(string(text)); !ok {
		return fmt.Errorf("%.200q does not name a chunk", text)
	}
	return nil
}

// begins reports whether data starts with the chunk's bytes.
func (c chunk) begins(data []byte) bool {
	return c.length <= int64(len(data)) && xxhash.Sum64(data[:c.length]) == c.sum
}

// listChunks passes over objects that are not chunks.
func listChunks(ctx context.Context, store Store) (map[chunk]bool, error) {
	names, err := store.list(ctx, chunkFolder)
	chunks := make(map[chunk]bool, len(names))
	for _, name := range names {
		if c, ok := parseChunk(name); ok {
			chunks[c] = true
		}
	}
	return chunks, err
}

var buffers = sync.Pool{New: func() any { return new([maxChunkBytes]byte) }}

// fetched is a chunk that has been read and checked.
type fetched struct {
	chunk
	// data is valid until release.
	data   []byte
	buffer *[maxChunkBytes]byte
	// err wraps errDamaged or fs.ErrNotExist if the chunk is at fault.
	err error
}

func fetch(ctx context.Context, store Store, c chunk) fetched {
	f := fetched{chunk: c, buffer: buffers.Get().(*[maxChunkBytes]byte)}
	if f.err = ctx.Err(); f.err == nil {
		f.data, f.err = store.get(ctx, c.object(), f.buffer[:], c.length)
	}
	switch {
	case errors.Is(f.err, fs.ErrNotExist):
		f.err = fmt.Errorf("%s: %w", c.object(), fs.ErrNotExist)
	case errors.Is(f.err, vfs.ErrTooLarge) || f.err == nil && !c.begins(f.data):
		f.err = fmt.Errorf("%s: %w", c.object(), errDamaged)
	}
	return f
}

func (f fetched) release() { buffers.Put(f.buffer) }

// fetchInOrder yields each chunk, valid until the next, while it reads those that follow.
func fetchInOrder(ctx context.Context, store Store, chunks []chunk) iter.Seq[fetched] {
	return func(yield func(fetched) bool) {
		ctx, cancel := context.WithCancel(ctx)
		var coming []chan fetched
		defer func() {
			cancel()
			for _, result := range coming {
				(<-result).release()
			}
		}()
		for rest := chunks; len(rest)+len(coming) > 0; {
			for ; len(rest) > 0 && len(coming) <= readAhead; rest = rest[1:] {
				result, c := make(chan fetched, 1), rest[0]
				coming = append(coming, result)
				go func() { result <- fetch(ctx, store, c) }()
			}
			f := <-coming[0]
			coming = coming[1:]
			more := yield(f)
			if f.release(); !more {
				return
			}
		}
	}
}

func totalBytes(chunks []chunk) (total int64) {
	for _, c := range chunks {
		total += c.length
	}
	return total
}
