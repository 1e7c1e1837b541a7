package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"
)

const (
	formatVersion = 1
	filePrefix    = "cordwood-journal-"
	commitMagic   = "CWJC"
	// blockBytes aligns commits, so that writing one cannot tear another.
	blockBytes = 4096

	// A commit's header is magic, version, generation, number, length of the frames, and checksum.
	commitHeaderBytes = 4 + 4 + 8 + 8 + 4 + 4
	// A frame's header is checksum, length, topic id, partition, incarnation, base offset, position and
	// next offset.
	frameHeaderBytes = 4 + 4 + 16 + 4 + 8 + 8 + 4 + 8
)

// ErrNewerFormat says that a later release wrote a file.
var ErrNewerFormat = errors.New("its format is newer than this release knows; run the release that wrote it")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// FileName returns the name of a journal file. The numbers say nothing about order.
func FileName(number int) string { return filePrefix + strconv.Itoa(number) }

// ParseFileName is the inverse of FileName.
func ParseFileName(name string) (number int, ok bool) {
	number, err := strconv.Atoi(strings.TrimPrefix(name, filePrefix))
	return number, err == nil && number >= 0 && name == FileName(number)
}

// frameSeed ties a frame's checksum to its commit, so that no leftover frame in a reused file passes.
func frameSeed(header []byte) uint32 { return crc32.Checksum(header[8:24], castagnoli) }

// encoder builds one commit.
type encoder struct {
	data    []byte
	seed    uint32
	frameAt int
}

func newEncoder(buffer []byte, generation, number uint64) encoder {
	data := kbin.AppendUint32(append(buffer[:0], commitMagic...), formatVersion)
	data = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(data, generation), number)
	data = kbin.AppendInt64(data, 0) // Length and checksum.
	return encoder{data: data, seed: frameSeed(data)}
}

// begin returns the place for the frame's bytes. Fill it, and call end or abandon.
func (e *encoder) begin(f Frame) []byte {
	e.frameAt = len(e.data)
	data := kbin.AppendInt32(kbin.AppendUint32(e.data, 0), int32(f.Length))
	data = kbin.AppendInt32(append(data, f.TopicID[:]...), f.Partition)
	data = kbin.AppendInt64(binary.BigEndian.AppendUint64(data, f.Incarnation), f.BaseOffset)
	data = kbin.AppendInt64(kbin.AppendInt32(data, int32(f.Position)), f.NextOffset)
	e.data = slices.Grow(data, int(f.Length))[:len(data)+int(f.Length)]
	return e.data[len(data):]
}

func (e *encoder) end() {
	frame := e.data[e.frameAt:]
	binary.BigEndian.PutUint32(frame, crc32.Update(e.seed, castagnoli, frame[4:]))
}

func (e *encoder) abandon() { e.data = e.data[:e.frameAt] }

func (e *encoder) finish() []byte {
	binary.BigEndian.PutUint32(e.data[24:], uint32(len(e.data)-commitHeaderBytes))
	binary.BigEndian.PutUint32(e.data[28:], crc32.Checksum(e.data[:28], castagnoli))
	return append(e.data, make([]byte, padded(len(e.data))-len(e.data))...)
}

func padded(sizeBytes int) int { return (sizeBytes + blockBytes - 1) / blockBytes * blockBytes }

// Commit is a commit in a journal file. Only one of the snapshot's generation, from its first commit
// on, is live.
type Commit struct {
	Generation, Number uint64
	Position           int64

	seed   uint32
	frames []byte
	// cut says that the file ends before the frames do.
	cut bool
}

// StoredFrame is a frame and the place of its bytes.
type StoredFrame struct {
	Frame
	FileNumber   int
	FilePosition int64
}

// parseCommit reports false if no commit header is at position.
func parseCommit(file []byte, position int) (Commit, bool, error) {
	data := file[position:]
	if len(data) < commitHeaderBytes || string(data[:4]) != commitMagic ||
		binary.BigEndian.Uint32(data[28:]) != crc32.Checksum(data[:28], castagnoli) {
		return Commit{}, false, nil
	}
	// Elsewhere in a file, this could be a record that a producer made to look so.
	if version := binary.BigEndian.Uint32(data[4:]); version != formatVersion && position == 0 {
		return Commit{}, false, fmt.Errorf("version %d: %w", version, ErrNewerFormat)
	}
	frames, length := data[commitHeaderBytes:], int64(binary.BigEndian.Uint32(data[24:]))
	return Commit{
		Generation: binary.BigEndian.Uint64(data[8:]), Number: binary.BigEndian.Uint64(data[16:]), Position: int64(position),
		seed: frameSeed(data), frames: frames[:min(length, int64(len(frames)))], cut: length > int64(len(frames)),
	}, true, nil
}

// Commits yields every commit whose header is intact in the contents of a journal file, live or not. It
// tries each block, so neither damage nor a stale length hides one.
func Commits(file []byte) iter.Seq2[Commit, error] {
	return func(yield func(Commit, error) bool) {
		for position := 0; position < len(file); position += blockBytes {
			c, ok, err := parseCommit(file, position)
			if (ok || err != nil) && (!yield(c, err) || err != nil) {
				return
			}
		}
	}
}

// Frames returns the commit's intact frames, and whether those are all. FileNumber is left zero.
func (c Commit) Frames() (frames []StoredFrame, whole bool) {
	whole = !c.cut
	for at := int64(0); at < int64(len(c.frames)); {
		r := kbin.Reader{Src: c.frames[at:]}
		checksum := r.Uint32()
		f := Frame{Length: int64(r.Uint32()), Key: Key{TopicID: r.Uuid(), Partition: r.Int32()}}
		f.Incarnation, f.BaseOffset, f.Position, f.NextOffset = uint64(r.Int64()), r.Int64(), int64(r.Uint32()), r.Int64()
		end := at + frameHeaderBytes + f.Length
		if !r.Ok() || end > int64(len(c.frames)) {
			return frames, false
		}
		if checksum == crc32.Update(c.seed, castagnoli, c.frames[at+4:end]) {
			frames = append(frames, StoredFrame{Frame: f, FilePosition: c.Position + commitHeaderBytes + end - f.Length})
		} else {
			whole = false
		}
		at = end
	}
	return frames, whole
}
