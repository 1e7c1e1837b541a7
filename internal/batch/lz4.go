package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"github.com/pierrec/lz4/v4"
)

// An LZ4 frame is a magic number, a flags byte, a block size byte, an optional content size, a
// header checksum byte, blocks that each follow their little-endian length, and a zero length.
const (
	lz4Magic          = "\x04\x22\x4d\x18"
	lz4MinHeaderBytes = 7

	lz4ContentChecksumFlag = 0x04
	lz4ContentSizeFlag     = 0x08
	lz4BlockChecksumFlag   = 0x10
	lz4IndependentFlag     = 0x20

	lz4StoredBlockBit = 1 << 31
)

// checkLZ4Frame refuses what the library reads but Kafka's Java client does not: dependent blocks,
// the legacy format, and more than one frame.
func checkLZ4Frame(frame []byte) error {
	if len(frame) < lz4MinHeaderBytes || !bytes.HasPrefix(frame, []byte(lz4Magic)) {
		return errors.New("not an LZ4 frame")
	}
	flags := frame[len(lz4Magic)]
	if flags&lz4IndependentFlag == 0 {
		return errors.New("dependent blocks are not supported; compress with independent blocks")
	}
	at, size := int64(lz4HeaderBytes(flags)), int64(len(frame))
	for {
		if at+4 > size {
			return io.ErrUnexpectedEOF
		}
		length := binary.LittleEndian.Uint32(frame[at:])
		if at += 4; length == 0 {
			break
		}
		if length == lz4StoredBlockBit {
			return errors.New("an empty block, which Kafka's clients take for the end of the frame")
		}
		at += int64(length &^ lz4StoredBlockBit)
		if flags&lz4BlockChecksumFlag != 0 {
			at += 4
		}
	}
	if flags&lz4ContentChecksumFlag != 0 {
		at += 4
	}
	if at != size {
		return errors.New("the data is not exactly one frame")
	}
	return nil
}

func lz4HeaderBytes(flags byte) int {
	if flags&lz4ContentSizeFlag != 0 {
		return lz4MinHeaderBytes + 8
	}
	return lz4MinHeaderBytes
}

// fixLZ4HeaderChecksum returns a copy of frame with the right header checksum, which the writers of
// magic 0 computed over the wrong bytes. The library can test that one byte but does not export its
// hash, so the byte is found by trial.
func fixLZ4HeaderChecksum(frame []byte) []byte {
	if len(frame) < lz4MinHeaderBytes || len(frame) < lz4HeaderBytes(frame[len(lz4Magic)]) {
		return frame
	}
	frame = bytes.Clone(frame)
	header := frame[:lz4HeaderBytes(frame[len(lz4Magic)])]
	// The usual header needs no search: independent blocks of 64 KiB, for which the byte is 0x82.
	header[len(header)-1] = 0x82
	for range 256 {
		if valid, _ := lz4.ValidFrameHeader(header); valid {
			break
		}
		header[len(header)-1]++
	}
	return frame
}

// lz4Level translates Kafka's levels, 1 to 17. As in Kafka, the default of 9 selects the fast
// compressor, and every other level the thorough one.
func lz4Level(level int) lz4.CompressionLevel {
	if level <= 0 || level == 9 {
		return lz4.Fast
	}
	return lz4.Level1 << (min(level, 9) - 1)
}

// newLZ4Writer writes frames as Kafka does: independent blocks of 64 KiB, without checksums.
func newLZ4Writer(output io.Writer, level lz4.CompressionLevel) (*lz4.Writer, error) {
	w := lz4.NewWriter(output)
	return w, w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false), lz4.CompressionLevelOption(level))
}
