package journal

// The journal's behaviour is tested with real logs, in package logmanager and internal/simulation.

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/cordwood/cordwood/internal/fuzzing"
)

var (
	testFrame = Frame{Key: Key{TopicID: [16]byte{0xaa, 15: 0xbb}, Partition: 2}, Incarnation: 3, BaseOffset: 4, Position: 5, NextOffset: 6, Length: 2}

	testSnapshot = Snapshot{Generation: 7, FirstCommit: 8, Entries: []Entry{{Key: testFrame.Key, Incarnation: 3, NextOffset: 6, State: []byte("hi")}}}
)

func encodeCommit(generation, number uint64, frames int) []byte {
	e := newEncoder(nil, generation, number)
	for range frames {
		copy(e.begin(testFrame), "hi")
		e.end()
	}
	return e.finish()
}

func intactFrames(file []byte) (frames []StoredFrame, whole bool) {
	for c, err := range Commits(file) {
		if err == nil {
			return c.Frames()
		}
	}
	return nil, false
}

// These bytes are on users' disks. A change to them needs a new format version, and a reader for this one.
func TestTheFormatsStayAsTheyAre(t *testing.T) {
	for want, got := range map[string][]byte{
		"43574a4300000001000000000000000700000000000000080000003a03ca5b71bfec40a200000002aa00000000000000" +
			"00000000000000bb00000002000000000000000300000000000000040000000500000000000000066869": bytes.TrimRight(encodeCommit(7, 8, 1), "\x00"),
		"4357534e0000000100000000000000070000000000000008aa0000000000000000000000000000bb0000000200000000" +
			"000000030000000000000006000000026869216a062b": testSnapshot.encode(),
	} {
		if hex.EncodeToString(got) != want {
			t.Errorf("the bytes are now %x", got)
		}
	}
	if parsed, err := ParseSnapshot(testSnapshot.encode()); err != nil || !reflect.DeepEqual(parsed, testSnapshot) {
		t.Errorf("the snapshot comes back as %+v, %v", parsed, err)
	}
}

func TestAFrameLeftByAnotherCommitNeverPasses(t *testing.T) {
	current := encodeCommit(7, 8, 2)
	for _, stale := range [][]byte{encodeCommit(6, 8, 2), encodeCommit(7, 1, 2)} {
		second := commitHeaderBytes + frameHeaderBytes + 2
		frames, whole := intactFrames(slices.Concat(current[:second], stale[second:]))
		if want := []StoredFrame{{Frame: testFrame, FilePosition: int64(second - 2)}}; whole || !slices.Equal(frames, want) {
			t.Errorf("the frames are %+v", frames)
		}
	}
}

func TestEveryFlippedBitIsNoticed(t *testing.T) {
	for bit := range 8 * (commitHeaderBytes + 2*(frameHeaderBytes+2)) {
		data := encodeCommit(7, 8, 2)
		data[bit/8] ^= 1 << (bit % 8)
		if frames, whole := intactFrames(data); whole || len(frames) > 1 {
			t.Errorf("bit %d of a commit goes unnoticed", bit)
		}
	}
	for bit := range 8 * len(testSnapshot.encode()) {
		data := testSnapshot.encode()
		data[bit/8] ^= 1 << (bit % 8)
		if _, err := ParseSnapshot(data); !errors.Is(err, ErrDamagedSnapshot) {
			t.Errorf("bit %d of a snapshot gives %v", bit, err)
		}
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(encodeCommit(7, 8, 2)[commitHeaderBytes:200])
	f.Fuzz(func(t *testing.T, body []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, body)
		header := encodeCommit(7, 8, 0)
		frames, _ := Commit{seed: frameSeed(header), frames: body}.Frames()
		for _, frame := range frames {
			if frame.Length < 0 || frame.FilePosition+frame.Length > int64(commitHeaderBytes+len(body)) {
				t.Errorf("%+v lies outside its commit", frame)
			}
		}
	})
}
