package batch

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

var errUnknownCodec = errors.New("use gzip, snappy, lz4 or zstd")

// Codec is a compression format, numbered as in a batch's attributes.
type Codec int8

// The codecs that Kafka defines.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// String gives Kafka's name for the codec.
func (c Codec) String() string {
	if c < None || c > Zstd {
		return fmt.Sprintf("unknown codec %d", int8(c))
	}
	return [...]string{"none", "gzip", "snappy", "lz4", "zstd"}[c]
}

// Levels holds compression levels on the scales of Kafka's compression.*.level settings. Zero means
// Kafka's default.
type Levels struct {
	Gzip, LZ4, Zstd int
}

// decoders keeps one decoder of each codec, created when it is first needed.
type decoders struct {
	// scratchBytes bounds a Zstandard window or a Snappy block. Level 22 asks for a window of 128 MiB when
	// the size is not known beforehand, as in the Java client.
	scratchBytes int

	input  bytes.Reader
	gzip   *gzip.Reader
	snappy snappyReader
	lz4    *lz4.Reader
	zstd   *zstd.Decoder
}

// open returns a reader of what data decompresses to, valid until the next call.
func (d *decoders) open(codec Codec, data []byte) (io.Reader, error) {
	d.input.Reset(data)
	switch codec {
	case Gzip:
		if d.gzip == nil {
			d.gzip = new(gzip.Reader)
		}
		return d.gzip, d.gzip.Reset(&d.input)
	case Snappy:
		return &d.snappy, d.snappy.reset(data, d.scratchBytes)
	case LZ4:
		if d.lz4 == nil {
			d.lz4 = lz4.NewReader(nil)
		}
		d.lz4.Reset(&d.input)
		return d.lz4, checkLZ4Frame(data)
	case Zstd:
		if d.zstd == nil {
			// With a concurrency of 1 the decoder starts no goroutine, so it need not be closed.
			decoder, err := zstd.NewReader(nil,
				zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(uint64(d.scratchBytes)))
			if err != nil {
				return nil, err
			}
			d.zstd = decoder
		}
		return d.zstd, d.zstd.Reset(&d.input)
	default:
		return nil, errUnknownCodec
	}
}

// forgetInput keeps pooled decoders from holding on to the caller's buffer.
func (d *decoders) forgetInput() {
	d.input.Reset(nil)
	d.snappy.forgetInput()
}

// encoder is what the compressing writers have in common.
type encoder interface {
	io.WriteCloser
	Reset(io.Writer)
}

// encoding is a codec at one of its library's levels, of which there are a few dozen in all.
type encoding struct {
	codec Codec
	level int
}

// encoderPools maps an encoding to a *sync.Pool of its idle encoders.
var encoderPools sync.Map

func encodingOf(codec Codec, levels Levels) encoding {
	switch codec {
	case Gzip:
		return encoding{codec, cmp.Or(levels.Gzip, gzip.DefaultCompression)}
	case LZ4:
		return encoding{codec, int(lz4Level(levels.LZ4))}
	case Zstd:
		return encoding{codec, int(zstd.EncoderLevelFromZstd(cmp.Or(levels.Zstd, 3)))}
	default:
		return encoding{codec: codec}
	}
}

// acquire returns an encoder that writes to w.
func (e encoding) acquire(w io.Writer) (encoder, error) {
	if idle, ok := e.pool().Get().(encoder); ok {
		idle.Reset(w)
		return idle, nil
	}
	switch e.codec {
	case Gzip:
		return gzip.NewWriterLevel(w, e.level)
	case Snappy:
		return &snappyWriter{output: w}, nil
	case LZ4:
		return newLZ4Writer(w, lz4.CompressionLevel(e.level))
	case Zstd:
		// The batch has a CRC of its own, and a small window spares every consumer's memory.
		return zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.EncoderLevel(e.level)),
			zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20))
	default:
		return nil, errUnknownCodec
	}
}

// release takes back an encoder that has been closed.
func (e encoding) release(idle encoder) {
	idle.Reset(io.Discard)
	e.pool().Put(idle)
}

func (e encoding) pool() *sync.Pool {
	pool, ok := encoderPools.Load(e)
	if !ok {
		pool, _ = encoderPools.LoadOrStore(e, new(sync.Pool))
	}
	return pool.(*sync.Pool)
}
