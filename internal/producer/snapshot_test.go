package producer

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"github.com/cordwood/cordwood/internal/fuzzing"
)

func (p *partition) reloaded(t rapid.TB) *partition {
	t.Helper()
	state, err := DecodeSnapshot(p.AppendSnapshot(nil))
	if err != nil {
		t.Fatal(err)
	}
	return &partition{State: state, end: p.end, nowMs: p.nowMs}
}

func TestSnapshotsHaveKafkasLayout(t *testing.T) {
	p := newPartition()
	if got := hex.EncodeToString(p.AppendSnapshot([]byte{0xff})); got != "ff"+"0001"+"48674bc7"+"00000000" {
		t.Errorf("an empty snapshot is %s", got)
	}
	p.end = 0x20
	p.write(t, send{id: 7, epoch: 2, sequence: 0x10, records: 3, transactional: true})
	const want = "00000001" + "0000000000000007" + "0002" + "00000012" + "0000000000000022" + "00000002" +
		"00000000000003e8" + "ffffffff" + "0000000000000020"
	if got := hex.EncodeToString(p.AppendSnapshot(nil)[snapshotCountAt:]); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// A restart must be invisible: the state from a snapshot answers as the one that never stopped.
func TestASnapshotLosesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		live, restarted := newPartition(), newPartition()
		var epochs [3]int16
		for range rapid.IntRange(1, 80).Draw(t, "steps") {
			live.nowMs += rapid.Int64Range(0, 5).Draw(t, "elapsed")
			restarted.nowMs = live.nowMs
			id := rapid.Int64Range(0, 2).Draw(t, "producer")
			switch rapid.IntRange(0, 9).Draw(t, "action") {
			case 0:
				restarted = restarted.reloaded(t)
			case 1:
				epochs[id]++
			case 2:
				commit := rapid.Bool().Draw(t, "commit")
				want, _ := live.mark(id, epochs[id], commit)
				if got, _ := restarted.mark(id, epochs[id], commit); got != want {
					t.Fatalf("aborted %+v, want %+v", got, want)
				}
			default:
				sendToBoth(t, live, restarted, send{id: id, epoch: epochs[id], transactional: id > 0})
			}
			want, _ := live.FirstUnstableOffset(live.end)
			if got, _ := restarted.FirstUnstableOffset(live.end); got != want || !reflect.DeepEqual(restarted.Producers(), live.Producers()) {
				t.Fatalf("got %+v unstable from %d, want %+v from %d", restarted.Producers(), got, live.Producers(), want)
			}
		}
	})
}

// sendToBoth sends the producer's next batch or one of those before it.
func sendToBoth(t *rapid.T, live, restarted *partition, s send) {
	if e := live.producers[s.id]; e != nil && e.epoch == s.epoch {
		s.sequence = max(e.last().lastSequence+1-rapid.Int32Range(0, 7).Draw(t, "behind"), 0)
	}
	b := live.build(s)
	want, duplicate, wantErr := live.Check(b)
	got, gotDuplicate, err := restarted.Check(b)
	// A retry's timestamp is left out: a snapshot lowers it if the producer's clock went back.
	if got.LastOffset != want.LastOffset || gotDuplicate != duplicate || (err == nil) != (wantErr == nil) {
		t.Fatalf("%+v: got %+v and %v, want %+v and %v", s, got, err, want, wantErr)
	}
	if err == nil && !duplicate {
		live.apply(b)
		restarted.apply(b)
	}
}

func sampleSnapshot() []byte {
	p := newPartition()
	p.apply(p.build(send{id: 1, transactional: true}))
	p.apply(p.build(send{id: 1, sequence: 1, transactional: true}))
	p.mark(2, 0, true)
	return p.AppendSnapshot(nil)
}

func TestEveryChangeToASnapshotIsNoticed(t *testing.T) {
	valid := sampleSnapshot()
	for at := range valid {
		flipped := bytes.Clone(valid)
		flipped[at] ^= 0x10
		for _, data := range [][]byte{flipped, valid[:at]} {
			if _, err := DecodeSnapshot(data); !errors.Is(err, ErrCorruptSnapshot) {
				t.Fatalf("damage at byte %d gives %v", at, err)
			}
		}
	}
}

func FuzzDecodeSnapshot(f *testing.F) {
	f.Add(sampleSnapshot())
	f.Fuzz(func(t *testing.T, data []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, data)
		if data = bytes.Clone(data); len(data) >= snapshotHeaderBytes {
			binary.BigEndian.PutUint32(data[snapshotChecksumAt:], snapshotChecksum(data))
		}
		state, err := DecodeSnapshot(data)
		if err != nil {
			return
		}
		if again := (&partition{State: state}).reloaded(t); !reflect.DeepEqual(again.Producers(), state.Producers()) {
			t.Fatalf("%+v is written and read back as %+v", state.Producers(), again.Producers())
		}
	})
}
