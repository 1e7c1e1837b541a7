package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"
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

// ErrExpandsTooFar is wrapped in the refusal of a batch above MaxDecompressedBytes.
var ErrExpandsTooFar = fmt.Errorf("the records decompress to more than %d bytes; send smaller batches",
	MaxDecompressedBytes)

// payload reads the bytes that follow a batch's header. Plain records are read where they lie.
// Compressed ones pass through a window, which grows only when one record is taken that is larger.
type payload struct {
	unread     []byte
	totalBytes int     // consumed and unread
	stream     *stream // nil without compression
	pooled     bool
}

// stream is the reusable state for decompressing one batch.
type stream struct {
	decoders
	codec  Codec
	reader io.Reader // nil once it has ended
	window []byte
	// waiters is nil outside the quick lane. A batch leaves that lane if there are any beyond patientBytes.
	waiters      *atomic.Int32
	patientBytes int
}

// newStream takes the largest window, block or record that the stream may hold.
func newStream(scratchBytes int) *stream {
	return &stream{decoders: decoders{scratchBytes: scratchBytes}, window: make([]byte, windowBytes)}
}

var streams = sync.Pool{New: func() any { return newStream(MaxDecompressedBytes) }}

// openPayload decompresses with lent, or with a pooled stream if that is nil.
func openPayload(codec Codec, data []byte, lent *stream) (payload, error) {
	if codec == None {
		return payload{unread: data, totalBytes: len(data)}, nil
	}
	p := payload{stream: lent, pooled: lent == nil}
	if p.pooled {
		p.stream = streams.Get().(*stream)
	}
	reader, err := p.stream.open(codec, data)
	if p.stream.codec, p.stream.reader = codec, reader; err != nil {
		err = p.stream.explain(err)
		p.close()
		return payload{}, err
	}
	return p, nil
}

// close invalidates every slice that p has returned.
func (p *payload) close() {
	s := p.stream
	if s == nil {
		return
	}
	if s.forgetInput(); len(s.window) > maxPooledBytes {
		s.window = make([]byte, windowBytes)
	}
	if p.pooled {
		streams.Put(s)
	}
}

func (s *stream) explain(err error) error {
	if s.waiters != nil && (errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded)) {
		return errNotQuick
	}
	return fmt.Errorf("decompressing %s: %w", s.codec, err)
}

// fill makes at least n bytes available in p.unread, or else all that remain. It invalidates the
// slices returned so far.
func (p *payload) fill(n int) error {
	s := p.stream
	if len(p.unread) >= n || s == nil || s.reader == nil {
		return nil
	}
	if n-len(p.unread) > MaxDecompressedBytes {
		return ErrExpandsTooFar
	}
	if n > s.scratchBytes && s.waiters != nil {
		return errNotQuick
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
			return ErrExpandsTooFar
		}
		if s.waiters != nil && p.totalBytes > s.patientBytes && s.waiters.Load() > 0 {
			return errNotQuick
		}
		if errors.Is(err, io.EOF) {
			s.reader = nil
		} else if err != nil {
			return s.explain(err)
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
		return 0, ErrExpandsTooFar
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
