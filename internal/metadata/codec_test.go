package metadata

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/cordwood/cordwood/internal/fuzzing"
)

func mustEncode(t testing.TB, edits ...Edit) []byte {
	t.Helper()
	payload, err := EncodeEdits(edits)
	if err != nil {
		t.Fatal(err)
	}
	return payload
}

func TestEveryKindOfEditRoundTrips(t *testing.T) {
	edits, kinds := everyKindOfEdit(), map[string]bool{}
	edits = append(edits, everyKindOfClusterEdit()...)
	for _, edit := range edits {
		kinds[edit.kind()] = true
	}
	if len(kinds) != len(editDecoders) {
		t.Errorf("the sample has %d kinds of edit, of %d", len(kinds), len(editDecoders))
	}
	if got, err := DecodeEdits(mustEncode(t, edits...)); err != nil || !reflect.DeepEqual(got, edits) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestUnknownEditIsNotPassedOver(t *testing.T) {
	for _, payload := range []string{
		`[{"kind":"elect_leader","edit":{}}]`,
		`[{"kind":"set_broker_settings","edit":{"node":1,"secret":true}}]`,
	} {
		if edits, err := DecodeEdits([]byte(payload)); err == nil {
			t.Errorf("%s was read as %+v", payload, edits)
		}
	}
}

// FuzzEdits checks that whatever a journal can bring about, a snapshot can hold.
func FuzzEdits(f *testing.F) {
	f.Add(mustEncode(f, everyKindOfEdit()...))
	f.Fuzz(func(t *testing.T, payload []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, payload)
		if edits, err := DecodeEdits(payload); err == nil {
			if image, err := NewImage().Apply(edits...); err == nil {
				checkSnapshotRoundTrip(t, image)
			}
		}
	})
}

func FuzzSnapshot(f *testing.F) {
	payload, err := encodeImage(apply(f, NewImage(), everyKindOfEdit()...))
	if err != nil {
		f.Fatal(err)
	}
	f.Add(payload)
	f.Fuzz(func(t *testing.T, payload []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, payload)
		if image, err := decodeImage(1, payload); err == nil {
			checkSnapshotRoundTrip(t, image)
		}
	})
}

func checkSnapshotRoundTrip(t *testing.T, image *Image) {
	payload, err := encodeImage(image)
	if err != nil {
		t.Fatal(err)
	}
	decoded, err := decodeImage(image.Sequence(), payload)
	if err != nil {
		t.Fatalf("%s cannot be read back: %v", payload, err)
	}
	if got, want := describe(t, decoded), describe(t, image); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// FuzzFile checks that the frames which a parser returns are in the file, and in sequence.
func FuzzFile(f *testing.F) {
	commit := func(sequence uint64) []byte { return frame{sequence: sequence, payload: []byte("[]")}.encode() }
	f.Add(slices.Concat(encodeFileHeader(4), commit(5), commit(6), frame{sequence: 7}.encode()))
	f.Add(slices.Concat(encodeFileHeader(4), commit(4)))
	f.Fuzz(func(t *testing.T, file []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, file)
		journal, journalErr := parseJournal("journal", file)
		snapshot, snapshotErr := parseSnapshot("snapshot", file)
		for _, err := range []error{journalErr, snapshotErr} {
			if err != nil && !isCorrupt(err) && !errors.Is(err, ErrNewerFormat) {
				t.Errorf("an error of no known class: %v", err)
			}
		}
		for i, commit := range journal.frames {
			if commit.sequence != journal.base+1+uint64(i) {
				t.Errorf("frame %d after base %d has sequence %d", i, journal.base, commit.sequence)
			}
		}
		for _, found := range slices.Concat(journal.frames, snapshot.frames) {
			if !bytes.HasPrefix(file[found.position:], found.encode()[:frameHeaderBytes+len(found.payload)]) {
				t.Errorf("the file does not hold %+v", found)
			}
		}
	})
}
