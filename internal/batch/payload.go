package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
)

// MaxDecompressedBytes is the most that the records of one compressed batch may expand to. It is
// above the default limit on a request, so whatever can be sent plain can be sent compressed.
const MaxDecompressedBytes = 128 << 20

const (
	// windowBytes is how much of a compressed batch is decompressed at a time.
	windowBytes = 256 << 10
	// maxPooledBytes is the largest buffer that is kept for the next batch.
	maxPooledBytes = 4 << 20
)

var errExpandsTooFar = fmt.Errorf("the records decompress to more than %d bytes; send smaller batches",
	MaxDecompressedBytes)

// payload reads the bytes that follow a batch's header. Plain records are read where they lie.
// Compressed ones pass through a window, which grows only when one record is taken that is larger.
type payload struct {
	unread     []byte
	totalBytes int     // consumed and unread
	stream     *stream // nil without compression
}

// stream is the reusable state for decompressing one batch.
type stream struct {
	decoders
	codec  Codec
	reader io.Reader // nil once it has ended
	window []byte
}

var streams = sync.Pool{New: func() any { return &stream{window: make([]byte, windowBytes)} }}

func openPayload(codec Codec, data []byte) (payload, error) {
	if codec == None {
		return payload{unread: data, totalBytes: len(data)}, nil
	}
	s := streams.Get().(*stream)
	reader, err := s.open(codec, data)
	if err != nil {
		s.release()
		return payload{}, fmt.Errorf("decompressing %s: %w", codec, err)
	}
	s.codec, s.reader = codec, reader
	return payload{stream: s}, nil
}

// close invalidates every slice that p has returned.
func (p *payload) close() {
	if p.stream != nil {
		p.stream.release()
	}
}

func (s *stream) release() {
	s.forgetInput()
	if len(s.window) <= maxPooledBytes {
		streams.Put(s)
	}
}

// fill makes at least n bytes available in p.unread, or else all that remain. It invalidates the
// slices returned so far.
func (p *payload) fill(n int) error {
	s := p.stream
	if len(p.unread) >= n || s == nil || s.reader == nil {
		return nil
	}
	if n-len(p.unread) > MaxDecompressedBytes {
		return errExpandsTooFar
	}
	held := copy(s.window, p.unread)
	for held < n && s.reader != nil {
		// Growing only when full makes memory follow the bytes that arrive, not those claimed.
		if held == len(s.window) {
			grown := make([]byte, min(n, 4*held))
			copy(grown, s.window)
			s.window = grown
		}
		read, err := s.reader.Read(s.window[held:])
		held += read
		if p.totalBytes += read; p.totalBytes > MaxDecompressedBytes {
			return errExpandsTooFar
		}
		if errors.Is(err, io.EOF) {
			s.reader = nil
		} else if err != nil {
			return fmt.Errorf("decompressing %s: %w", s.codec, err)
		}
	}
	p.unread = s.window[:held]
	return nil
}

// take returns the next n bytes, which are valid until the next call on p.
func (p *payload) take(n int) ([]byte, error) {
	if err := p.fill(n); err != nil {
		return nil, err
	}
	if len(p.unread) < n {
		return nil, errTooFewRecords
	}
	data := p.unread[:n:n]
	p.unread = p.unread[n:]
	return data, nil
}

// skip passes over n bytes without growing the window.
func (p *payload) skip(n int) error {
	for n > 0 {
		step := min(n, windowBytes)
		if _, err := p.take(step); err != nil {
			return err
		}
		n -= step
	}
	return nil
}

func (p *payload) varint(maxBits uint) (int64, error) {
	if err := p.fill(binary.MaxVarintLen64); err != nil {
		return 0, err
	}
	if len(p.unread) == 0 {
		return 0, errTooFewRecords
	}
	v, at := varint(p.unread, 0, maxBits)
	if at < 0 {
		return 0, errMalformedRecord
	}
	p.unread = p.unread[at:]
	return v, nil
}

// recordLength reads the length that starts a magic 2 record.
func (p *payload) recordLength() (int, error) {
	length, err := p.varint(varintBits)
	switch {
	case err != nil:
		return 0, err
	case length < 0:
		return 0, errMalformedRecord
	case p.stream == nil && length > int64(len(p.unread)):
		return 0, errTooFewRecords
	case p.stream != nil && length > int64(MaxDecompressedBytes-p.position()):
		return 0, errExpandsTooFar
	}
	return int(length), nil
}

// position is the number of bytes consumed, after decompression.
func (p *payload) position() int { return p.totalBytes - len(p.unread) }

// expectEnd fails if bytes remain. Reading to the end also has the codec verify its own checksum.
func (p *payload) expectEnd() error {
	if err := p.fill(1); err != nil {
		return err
	}
	if len(p.unread) > 0 {
		return errTrailingBytes
	}
	return nil
}
