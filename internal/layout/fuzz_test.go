package layout_test

import (
	"testing"
	"time"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/fuzzing"
	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/uuid"
	"github.com/cordwood/cordwood/segment"
)

// FuzzNames requires that a name that is accepted is the only one for what it stands for.
func FuzzNames(f *testing.F) {
	for _, name := range []string{
		"t-0", "t-0.ff-delete", layout.StartMarker(1), layout.DetachedMarker(2), layout.SuspectMarker(3), layout.Incarnation{}.Name(),
		layout.Damaged{}.Name(), segment.FileName(4, ".log"), journal.FileName(5), uuid.String([16]byte{6}),
	} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		fuzzing.Bound(t, fuzzing.SmallBytes, []byte(name))
		expect := func(accepted bool, again string) {
			if accepted && again != name {
				t.Errorf("%q is written back as %q", name, again)
			}
		}
		partition, role, ok := layout.ParseDirName(name)
		expect(ok && role == layout.Live, partition.String())
		offset, ok := layout.ParseStartMarker(name)
		expect(ok, layout.StartMarker(offset))
		offset, ok = layout.ParseDetachedMarker(name)
		expect(ok, layout.DetachedMarker(offset))
		offset, ok = layout.ParseSuspectMarker(name)
		expect(ok, layout.SuspectMarker(offset))
		incarnation, ok := layout.ParseIncarnation(name)
		expect(ok, incarnation.Name())
		damaged, ok := layout.ParseDamaged(name)
		expect(ok, damaged.Name())
		offset, extension, ok := segment.ParseFileName(name)
		expect(ok, segment.FileName(offset, extension))
		number, ok := journal.ParseFileName(name)
		expect(ok, journal.FileName(number))
		if id, err := uuid.Parse(name); err == nil {
			if again, err := uuid.Parse(uuid.String(id)); err != nil || again != id {
				t.Errorf("%x comes back as %x: %v", id, again, err)
			}
		}
	})
}

func FuzzScrub(f *testing.F) {
	f.Add(layout.Scrub{Began: time.UnixMilli(1), Partition: checkpoint.Partition{Topic: "t", Index: 2}, Offset: 3}.Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		fuzzing.Bound(t, fuzzing.SmallBytes, data)
		if scrub, err := layout.ParseScrub(data); err == nil {
			if again, err := layout.ParseScrub(scrub.Encode()); err != nil || again != scrub {
				t.Errorf("%+v comes back as %+v: %v", scrub, again, err)
			}
		}
	})
}
