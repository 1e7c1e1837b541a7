package layout_test

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/fuzzing"
	"github.com/cordwood/cordwood/internal/layout"
)

func TestDirectoryNames(t *testing.T) {
	const id = ".0123456789abcdef0123456789abcdef"
	for name, want := range map[string]layout.Role{
		"a.b-c-3": layout.Live, "a.b-c-3" + id + "-delete": layout.Deleted, "a.b-c-3" + id + "-future": layout.Future, "a.b-c-3" + id + "-stray": layout.Stray,
	} {
		if p, role, ok := layout.ParseDirName(name); !ok || role != want || p != (checkpoint.Partition{Topic: "a.b-c", Index: 3}) {
			t.Errorf("%s gives %v, %q, %v", name, p, role, ok)
		}
	}
	for _, name := range []string{"", "t", "t-", "-1", "t-01", "t-+1", "t-2147483648", "..-1", "a b-1", "t-delete", "t-1-delete", strings.Repeat("x", 250) + "-1"} {
		if p, role, ok := layout.ParseDirName(name); ok {
			t.Errorf("%q gives %v, %q", name, p, role)
		}
	}
}

// These spellings are on users' disks.
func TestMarkersKeepTheirNames(t *testing.T) {
	incarnation, damaged := layout.Incarnation{Number: 3, BaseOffset: 10, SyncedOffset: 12}, layout.Damaged{FirstOffset: 5, NextOffset: 7, Checksum: 99}
	got := []string{layout.StartMarker(42), layout.SuspectMarker(0), incarnation.Name(), damaged.Name()}
	if want := "cordwood-start-42 cordwood-suspect-0 cordwood-incarnation-3-10-12 cordwood-damaged-5-7-99"; strings.Join(got, " ") != want {
		t.Fatalf("the names are %v", got)
	}
	lost := layout.Damaged{FirstOffset: 5, NextOffset: 7, Checksum: 99, Final: true}
	others := []string{lost.Name(), layout.TornName(4), layout.RecoveringFile, layout.DoubtfulFile, layout.DoubtfulCacheFile, layout.RestoringFile}
	if want := "cordwood-lost-5-7-99 cordwood-torn-4 cordwood-recovering cordwood-doubtful cordwood-doubtful-cache cordwood-restoring"; strings.Join(others, " ") != want {
		t.Errorf("the names are %v", others)
	}
	start, _ := layout.ParseStartMarker(got[0])
	parsedIncarnation, _ := layout.ParseIncarnation(got[2])
	if parsedDamaged, _ := layout.ParseDamaged(got[3]); start != 42 || parsedIncarnation != incarnation || parsedDamaged != damaged {
		t.Errorf("they parse as %v, %v and %v", start, parsedIncarnation, parsedDamaged)
	}
	for _, name := range []string{"cordwood-start-", "cordwood-start--1", "cordwood-start-01", "cordwood-start-1.bak", "cordwood-start-1-2"} {
		if _, ok := layout.ParseStartMarker(name); ok {
			t.Errorf("%q is taken for a marker", name)
		}
	}
}

func TestScrubPosition(t *testing.T) {
	for _, want := range []layout.Scrub{{Began: time.UnixMilli(7)}, {Began: time.UnixMilli(7), Partition: checkpoint.Partition{Topic: "t", Index: 2}, Offset: 9}} {
		if got, err := layout.ParseScrub(want.Encode()); err != nil || got != want {
			t.Errorf("%+v comes back as %+v, %v", want, got, err)
		}
	}
	if _, err := layout.ParseScrub([]byte("version 2\nanything")); !errors.Is(err, layout.ErrNewerScrub) {
		t.Errorf("a newer version gives %v", err)
	}
}

func FuzzLogState(f *testing.F) {
	f.Add(layout.LogState{BaseOffset: 1, StartOffset: 2, Epochs: []checkpoint.Epoch{{Epoch: 4, StartOffset: 5}}, Segment: []byte("s"), Producers: []byte("p")}.Encode())
	f.Add([]byte{0, 0, 0, 0xfe, 0xff, 0xff, 0xff, 0x0f})
	f.Fuzz(func(t *testing.T, data []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, data)
		state, err := layout.ParseLogState(data)
		if err != nil {
			return
		}
		if again, err := layout.ParseLogState(state.Encode()); err != nil || !reflect.DeepEqual(again, state) {
			t.Errorf("%+v comes back as %+v, %v", state, again, err)
		}
	})
}
