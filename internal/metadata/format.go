package metadata

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
)

// The store's files are named cordwood-metadata-<base>.journal and .snapshot. A snapshot holds the
// image after commit <base>, and the journal of that name holds the commits that follow it. The
// first journal has base 0 and no snapshot.
//
// A file is a header and then frames, each padded with zeros to whole sectors, so that no write
// shares a sector with an earlier commit. Integers are big-endian and checksums are CRC-32C.
//
//	header: magic (8) | format version (4) | base (8) | checksum of the above (4)
//	frame:  sequence (8) | payload length (4) | payload checksum (4) | checksum of the above (4) | payload
//
// Every format version keeps the header as it is, so a newer file can be told from a damaged one.
//
// A snapshot has one frame. A journal has one for each commit, and may end in a seal: an empty frame
// with the next sequence number, which the next commit overwrites. A frame is begun only after the
// one before it was synced, so it is the record of that sync, and the seal is that of the last one.
const (
	formatVersion = 1
	magic         = "CWDMETA\x00"

	sectorBytes      = 512
	fileHeaderBytes  = 24
	frameHeaderBytes = 20

	maxPayloadBytes = 256 << 20
	maxFileBytes    = 4 * maxPayloadBytes

	// FilePrefix starts the name of each of the store's files.
	FilePrefix     = "cordwood-metadata-"
	journalSuffix  = ".journal"
	snapshotSuffix = ".snapshot"
)

// ErrNewerFormat marks a file that a later release wrote.
var ErrNewerFormat = errors.New("written by a newer Cordwood, which is needed to read it")

// CorruptError reports damage to metadata that had been synced.
type CorruptError struct {
	Path     string
	Position int64
	Reason   string
}

func (e *CorruptError) Error() string {
	return fmt.Sprintf("%s is damaged at byte %d: %s", e.Path, e.Position, e.Reason)
}

func isCorrupt(err error) bool {
	_, corrupt := errors.AsType[*CorruptError](err)
	return corrupt
}

func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

func appendChecksum(data []byte) []byte { return binary.BigEndian.AppendUint32(data, checksum(data)) }

func endsInChecksum(data []byte) bool {
	body := len(data) - crc32.Size
	return binary.BigEndian.Uint32(data[body:]) == checksum(data[:body])
}

func wholeSectors(length int) int { return (length + sectorBytes - 1) / sectorBytes * sectorBytes }

func pad(data []byte) []byte { return append(data, make([]byte, wholeSectors(len(data))-len(data))...) }

func fileName(base uint64, suffix string) string {
	return fmt.Sprintf("%s%020d%s", FilePrefix, base, suffix)
}

func parseFileName(name, suffix string) (base uint64, ok bool) {
	base, err := strconv.ParseUint(strings.TrimSuffix(strings.TrimPrefix(name, FilePrefix), suffix), 10, 64)
	return base, err == nil && name == fileName(base, suffix)
}

func encodeFileHeader(base uint64) []byte {
	header := binary.BigEndian.AppendUint32([]byte(magic), formatVersion)
	return pad(appendChecksum(binary.BigEndian.AppendUint64(header, base)))
}

// decodeFileHeader returns the base of the file that starts with data.
func decodeFileHeader(path string, data []byte) (uint64, error) {
	if len(data) < fileHeaderBytes || string(data[:len(magic)]) != magic || !endsInChecksum(data[:fileHeaderBytes]) {
		return 0, &CorruptError{Path: path, Reason: "the file header is not valid"}
	}
	if version := binary.BigEndian.Uint32(data[8:]); version > formatVersion {
		return 0, fmt.Errorf("%s has format version %d, not %d: %w", path, version, formatVersion, ErrNewerFormat)
	}
	if len(data) < sectorBytes {
		return 0, &CorruptError{Path: path, Position: int64(len(data)), Reason: "the file header is cut short"}
	}
	return binary.BigEndian.Uint64(data[12:]), nil
}

type frame struct {
	position int
	sequence uint64
	payload  []byte
}

func (f frame) end() int { return f.position + wholeSectors(frameHeaderBytes+len(f.payload)) }

func (f frame) encode() []byte {
	data := make([]byte, 0, wholeSectors(frameHeaderBytes+len(f.payload)))
	data = binary.BigEndian.AppendUint64(data, f.sequence)
	data = binary.BigEndian.AppendUint32(data, uint32(len(f.payload)))
	data = binary.BigEndian.AppendUint32(data, checksum(f.payload))
	return pad(append(appendChecksum(data), f.payload...))
}

// sequenceAt returns the sequence number of an intact frame header, whatever its payload is like.
func sequenceAt(file []byte, position int) (uint64, bool) {
	if position+frameHeaderBytes > len(file) || !endsInChecksum(file[position:position+frameHeaderBytes]) {
		return 0, false
	}
	return binary.BigEndian.Uint64(file[position:]), true
}

// frameAt returns an intact frame. Its payload points into file.
func frameAt(file []byte, position int) (frame, bool) {
	sequence, ok := sequenceAt(file, position)
	if !ok {
		return frame{}, false
	}
	header, rest := file[position:], file[position+frameHeaderBytes:]
	length := binary.BigEndian.Uint32(header[8:])
	if int64(length) > int64(len(rest)) || checksum(rest[:length]) != binary.BigEndian.Uint32(header[12:]) {
		return frame{}, false
	}
	return frame{position: position, sequence: sequence, payload: rest[:length]}, true
}

// contents is the part of a file that can be trusted.
type contents struct {
	path   string
	base   uint64
	frames []frame
	// end is where the next frame belongs.
	end int
	// tornBytes counts what follows end, other than a seal, with no record of having been synced.
	tornBytes int
}

// parseJournal returns, with a *CorruptError, the commits before the damage.
func parseJournal(path string, file []byte) (contents, error) {
	base, err := decodeFileHeader(path, file)
	if err != nil {
		return contents{path: path}, err
	}
	journal := contents{path: path, base: base, end: sectorBytes}
	next := base + 1
	for {
		commit, ok := frameAt(file, journal.end)
		if !ok || commit.sequence != next {
			journal.tornBytes = max(0, len(file)-journal.end)
			break
		}
		if len(commit.payload) == 0 {
			journal.tornBytes = max(0, len(file)-commit.end())
			break
		}
		journal.frames = append(journal.frames, commit)
		journal.end = commit.end()
		next++
	}
	for position := journal.end; position < len(file); position += sectorBytes {
		if later, ok := sequenceAt(file, position); ok && later > next {
			journal.tornBytes = 0
			return journal, &CorruptError{Path: path, Position: int64(journal.end), Reason: fmt.Sprintf(
				"commit %d cannot be read, and the frame at byte %d shows that it had been synced", next, position)}
		}
	}
	return journal, nil
}

func parseSnapshot(path string, file []byte) (contents, error) {
	base, err := decodeFileHeader(path, file)
	if err != nil {
		return contents{path: path}, err
	}
	state, ok := frameAt(file, sectorBytes)
	if !ok || state.sequence != base {
		return contents{path: path, base: base},
			&CorruptError{Path: path, Position: sectorBytes, Reason: "the snapshot does not match its checksum"}
	}
	return contents{path: path, base: base, frames: []frame{state}, end: state.end()}, nil
}
