package metadata

import (
	"bytes"
	"encoding/binary"
	"errors"
	"log/slog"
	"maps"
	"strings"
	"syscall"
	"testing"

	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

func pathOf(base uint64, suffix string) string { return directory{path: testDir}.file(base, suffix) }

// damage spoils a store that has snapshots 4 and 8, and commits 9 to 11 in its newest journal.
type damage func(*crashfs.FS) error

func overwrite(base uint64, suffix string, position int64) damage {
	return func(disk *crashfs.FS) error { return disk.Corrupt(pathOf(base, suffix), position, []byte("????")) }
}

func remove(base uint64, suffix string) damage {
	return func(disk *crashfs.FS) error { return disk.Remove(pathOf(base, suffix)) }
}

func edit(base uint64, suffix string, change func([]byte) []byte) damage {
	return func(disk *crashfs.FS) error {
		data, err := vfs.ReadFile(disk, pathOf(base, suffix), maxFileBytes)
		if err != nil {
			return err
		}
		return vfs.ReplaceFile(disk, pathOf(base, suffix), change(data))
	}
}

func cut(base uint64, suffix string, size int) damage {
	return edit(base, suffix, func(data []byte) []byte { return data[:size] })
}

func damagedStore(t *testing.T, damages ...damage) (disk *crashfs.FS, image string) {
	disk = newDisk(t, 1)
	image = fill(t, optionsFor(disk), 11)
	for _, spoil := range damages {
		must(t, spoil(disk))
	}
	return disk, image
}

// verify fails the test if Verify writes.
func verify(t *testing.T, disk *crashfs.FS) (*Image, []error) {
	disk.SetHook(func(op crashfs.Op) error {
		if op.Kind.Mutates() {
			t.Errorf("Verify did a %v of %s", op.Kind, op.Path)
		}
		return nil
	})
	defer disk.SetHook(nil)
	return Verify(disk, testDir)
}

func TestDamagedSnapshotFallsBackAndIsReplaced(t *testing.T) {
	tests := map[string]damage{
		"file header":  overwrite(8, snapshotSuffix, 10),
		"frame header": overwrite(8, snapshotSuffix, sectorBytes+8),
		"payload":      overwrite(8, snapshotSuffix, sectorBytes+100),
		"cut short":    cut(8, snapshotSuffix, sectorBytes+100),
		"emptied":      cut(8, snapshotSuffix, 0),
		"checksummed nonsense": edit(8, snapshotSuffix, func([]byte) []byte {
			return append(encodeFileHeader(8), frame{sequence: 8, payload: []byte(`{"topics":[{}]}`)}.encode()...)
		}),
	}
	for name, spoil := range tests {
		t.Run(name, func(t *testing.T) {
			disk, want := damagedStore(t, spoil)
			if image, problems := verify(t, disk); len(problems) != 1 || describe(t, image) != want {
				t.Errorf("Verify found %v", problems)
			}
			var logged bytes.Buffer
			options := optionsFor(disk)
			options.Logger = slog.New(slog.NewTextHandler(&logged, nil))
			wantImage(t, options, want)
			if !strings.Contains(logged.String(), pathOf(8, snapshotSuffix)) {
				t.Errorf("the log does not name the file: %s", &logged)
			}
			if _, problems := verify(t, disk); len(problems) > 0 {
				t.Errorf("after a start, Verify found %v", problems)
			}
			must(t, overwrite(11, snapshotSuffix, 0)(disk))
			wantImage(t, options, want)
		})
	}
}

func TestUnreadableSnapshotFallsBack(t *testing.T) {
	disk, want := damagedStore(t)
	failOn(disk, crashfs.Read, fileName(8, snapshotSuffix), syscall.EIO)
	wantImage(t, optionsFor(disk), want)
}

func TestFirstSnapshotFallsBackToTheFirstJournal(t *testing.T) {
	disk := newDisk(t, 1)
	want := fill(t, optionsFor(disk), 5)
	must(t, overwrite(4, snapshotSuffix, 0)(disk))
	wantImage(t, optionsFor(disk), want)
}

func TestDamagedSpareGenerationIsReportedButDoesNoHarm(t *testing.T) {
	for _, spoil := range []damage{overwrite(4, snapshotSuffix, 0), remove(4, journalSuffix), cut(4, journalSuffix, 2*sectorBytes)} {
		disk, want := damagedStore(t, spoil)
		if _, problems := verify(t, disk); len(problems) != 1 {
			t.Errorf("Verify found %v", problems)
		}
		wantImage(t, optionsFor(disk), want)
	}
}

func TestLostCommitsStopTheStart(t *testing.T) {
	newest := overwrite(8, snapshotSuffix, 0)
	tests := map[string][]damage{
		"journal header":                 {overwrite(8, journalSuffix, 0)},
		"commit in the middle":           {overwrite(8, journalSuffix, 2*sectorBytes)},
		"last commit":                    {overwrite(8, journalSuffix, 3*sectorBytes+40)},
		"newest journal gone":            {remove(8, journalSuffix)},
		"both snapshots":                 {newest, overwrite(4, snapshotSuffix, 0)},
		"both snapshots gone":            {remove(8, snapshotSuffix), remove(4, snapshotSuffix)},
		"snapshot and its journal":       {newest, remove(8, journalSuffix)},
		"snapshot and the older journal": {newest, cut(4, journalSuffix, 3*sectorBytes)},
		"commit that cannot be applied": {edit(8, journalSuffix, func(data []byte) []byte {
			return append(data[:sectorBytes], frame{sequence: 9, payload: mustEncode(t, ForgetTopic{})}.encode()...)
		})},
	}
	for name, damages := range tests {
		t.Run(name, func(t *testing.T) {
			disk, _ := damagedStore(t, damages...)
			if err := refusal(t, disk); !isCorrupt(err) || !strings.Contains(err.Error(), "from a backup") {
				t.Errorf("Open gave %v", err)
			}
		})
	}
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	for _, suffix := range []string{journalSuffix, snapshotSuffix} {
		disk, _ := damagedStore(t, edit(8, suffix, func(data []byte) []byte {
			binary.BigEndian.PutUint32(data[len(magic):], formatVersion+1)
			appendChecksum(data[:fileHeaderBytes-4])
			return data
		}))
		if err := refusal(t, disk); !errors.Is(err, ErrNewerFormat) {
			t.Errorf("with a newer %s, Open gave %v", suffix, err)
		}
	}
}

// refusal returns the error of Open, which must agree with Verify and leave the files as they are.
func refusal(t *testing.T, disk *crashfs.FS) error {
	before := files(t, disk)
	if image, problems := verify(t, disk); image != nil || len(problems) == 0 {
		t.Errorf("Verify gave an image, or no problem: %v", problems)
	}
	_, err := Open(optionsFor(disk))
	if !maps.Equal(files(t, disk), before) || disk.OpenFiles() > 0 {
		t.Error("Open changed the files, or left one open")
	}
	return err
}

func TestTornCommitIsCutOff(t *testing.T) {
	disk, _ := damagedStore(t, edit(8, journalSuffix, func(data []byte) []byte {
		return append(data[:3*sectorBytes+40], make([]byte, 2000)...)
	}))
	file, err := ReadFile(disk, pathOf(8, journalSuffix))
	if err != nil || file.Snapshot || file.Base != 8 || len(file.Entries) != 2 || file.TornBytes != 2040 {
		t.Errorf("ReadFile gave %+v, %v", file, err)
	}
	if image, problems := verify(t, disk); len(problems) > 0 || image.Sequence() != 10 {
		t.Errorf("Verify found %v", problems)
	}
	want := fill(t, optionsFor(disk), 1)
	if !strings.HasPrefix(want, "11 ") {
		t.Errorf("the next commit gave %s", want)
	}
	if file, err = ReadFile(disk, pathOf(8, journalSuffix)); err != nil || file.TornBytes > 0 {
		t.Errorf("after a start, ReadFile gave %+v, %v", file, err)
	}
	wantImage(t, optionsFor(disk), want)
}

func TestReadFileReturnsWhatPrecedesDamage(t *testing.T) {
	disk, _ := damagedStore(t, overwrite(8, journalSuffix, 2*sectorBytes+40))
	file, err := ReadFile(disk, pathOf(8, journalSuffix))
	corrupt, _ := errors.AsType[*CorruptError](err)
	if corrupt == nil || corrupt.Position != 2*sectorBytes || len(file.Entries) != 1 || file.Entries[0].Sequence != 9 {
		t.Errorf("got %+v, %v", file, err)
	}
}

func TestVerifyComparesTheGenerations(t *testing.T) {
	disk, _ := damagedStore(t, edit(8, snapshotSuffix, func([]byte) []byte {
		return append(encodeFileHeader(8), frame{sequence: 8, payload: []byte("{}")}.encode()...)
	}))
	if _, problems := verify(t, disk); len(problems) != 1 || !strings.Contains(problems[0].Error(), "disagrees") {
		t.Errorf("Verify found %v", problems)
	}
}
