package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/klauspost/compress/snappy"
)

// Snappy data is either one raw block, as librdkafka sends it, or in the framing of the Java
// library (xerial): a magic string, two versions, then blocks that each follow their 4-byte length.
const (
	xerialMagic      = "\x82SNAPPY\x00"
	xerialHeader     = xerialMagic + "\x00\x00\x00\x01\x00\x00\x00\x01"
	xerialBlockBytes = 32 << 10

	// snappyMaxRatio bounds an honest block: at best, 3 bytes stand for 64.
	snappyMaxRatio = 22
)

var errSnappyLength = errors.New("a block's length is impossible")

// snappyReader decodes either framing, a block at a time.
type snappyReader struct {
	input  []byte
	framed bool
	block  []byte
	unread []byte
	// maxBlockBytes is below MaxDecompressedBytes in the quick lane.
	maxBlockBytes int
}

func (r *snappyReader) reset(input []byte, maxBlockBytes int) error {
	r.input, r.unread, r.maxBlockBytes = input, nil, maxBlockBytes
	if r.framed = bytes.HasPrefix(input, []byte(xerialMagic)); !r.framed {
		return nil
	}
	if len(input) < len(xerialHeader) {
		return io.ErrUnexpectedEOF
	}
	// The Java library refuses a version below 1, so consumers could not read such a batch.
	if int32(binary.BigEndian.Uint32(input[len(xerialMagic):])) < 1 {
		return errors.New("unknown version of the framing")
	}
	r.input = input[len(xerialHeader):]
	return nil
}

func (r *snappyReader) forgetInput() {
	r.input, r.unread = nil, nil
	if cap(r.block) > maxPooledBytes {
		r.block = nil
	}
}

func (r *snappyReader) Read(dst []byte) (int, error) {
	for len(r.unread) == 0 {
		if len(r.input) == 0 {
			return 0, io.EOF
		}
		if err := r.decodeBlock(); err != nil {
			return 0, err
		}
	}
	n := copy(dst, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *snappyReader) decodeBlock() error {
	length := len(r.input)
	if r.framed {
		if length < 4 || int64(binary.BigEndian.Uint32(r.input)) > int64(length-4) {
			return errSnappyLength
		}
		length, r.input = int(binary.BigEndian.Uint32(r.input)), r.input[4:]
	}
	encoded := r.input[:length]
	r.input = r.input[length:]

	size, err := snappy.DecodedLen(encoded)
	switch {
	case err != nil:
		return err
	case size > MaxDecompressedBytes:
		return ErrExpandsTooFar
	case size/snappyMaxRatio > length:
		return errSnappyLength
	case size > r.maxBlockBytes:
		return errNotQuick
	}
	r.block = slices.Grow(r.block[:0], size)[:size]
	// The lenient decoder also takes the extensions of S2, which no Kafka client can read.
	r.unread, err = snappy.DecodeStrict(r.block, encoded)
	return err
}

// snappyWriter writes the xerial framing, which every client reads.
type snappyWriter struct {
	output  io.Writer
	started bool
	block   []byte
}

func (w *snappyWriter) Reset(output io.Writer) { w.output, w.started = output, false }

func (w *snappyWriter) Write(data []byte) (int, error) {
	if !w.started {
		w.started = true
		w.block = slices.Grow(w.block[:0], 4+snappy.MaxEncodedLen(xerialBlockBytes))
		if _, err := io.WriteString(w.output, xerialHeader); err != nil {
			return 0, err
		}
	}
	written := 0
	for chunk := range slices.Chunk(data, xerialBlockBytes) {
		encoded := snappy.Encode(w.block[4:cap(w.block)], chunk)
		binary.BigEndian.PutUint32(w.block[:4], uint32(len(encoded)))
		if _, err := w.output.Write(w.block[:4+len(encoded)]); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	return written, nil
}

// Close has nothing to do: Write holds nothing back, and the framing has no end mark.
func (w *snappyWriter) Close() error { return nil }
