package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"testing"

	"github.com/cordwood/cordwood/internal/fuzzing"
)

func FuzzSnapshot(f *testing.F) {
	whole := testSnapshot.encode()
	f.Add(whole[:len(whole)-crc32.Size])
	f.Fuzz(func(t *testing.T, body []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, body)
		data := binary.BigEndian.AppendUint32(bytes.Clone(body), crc32.Checksum(body, castagnoli))
		snapshot, err := ParseSnapshot(data)
		if err != nil && !errors.Is(err, ErrDamagedSnapshot) && !errors.Is(err, ErrNewerFormat) {
			t.Errorf("an error of no known class: %v", err)
		}
		if err == nil && len(snapshot.encode()) != len(data) {
			t.Errorf("%x is written back as %x", data, snapshot.encode())
		}
	})
}

func FuzzCommits(f *testing.F) {
	f.Add(encodeCommit(7, 8, 2)[:200])
	f.Fuzz(func(t *testing.T, file []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, file)
		if file = bytes.Clone(file); len(file) >= commitHeaderBytes {
			const checksumAt = commitHeaderBytes - crc32.Size
			binary.BigEndian.PutUint32(file[checksumAt:], crc32.Checksum(file[:checksumAt], castagnoli))
		}
		for commit := range Commits(file) {
			frames, _ := commit.Frames()
			for _, frame := range frames {
				if frame.Length < 0 || frame.FilePosition+frame.Length > int64(len(file)) {
					t.Errorf("%+v lies outside the file", frame)
				}
			}
		}
	})
}
