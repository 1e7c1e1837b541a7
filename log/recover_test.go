package log_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
)

func TestEveryCrashKeepsWhatWasCommittedAndMakesWhatItFindsDurable(t *testing.T) {
	var f *fixture
	var committed int64
	for after := range crashfs.EveryCrash(seeds(4), func(disk *crashfs.FS) func() {
		f, committed = fixtureOn(t, disk, func(c *log.Config) { c.SegmentBytes, c.IndexIntervalBytes = 8*batchBytes, 0 }), 0
		return func() {
			for i := range 20 {
				appended, err := f.Append(f.build(idempotent(1, int32(i)), epochMs))
				if err == nil && i%3 == 2 && f.Commit(t.Context(), appended.NextOffset) == nil {
					committed = appended.NextOffset
				}
			}
			if f.Close() == nil {
				committed = 20
			}
		}
	}) {
		f.open(after.FS)
		end := f.Offsets().End
		if end < committed {
			t.Fatalf("%s: the log ends at %d, but %d was committed", after.Name, end, committed)
		}
		f.cutPower()
		f.wantOffsets(span(0, end))
		f.must(f.verify())
		wantEqual(t, "the producer's next batch", f.commit(f.build(idempotent(1, int32(end)), epochMs)).FirstOffset, end)
	}
}

func TestAStandaloneLogReadsOnlyItsLastSegmentAfterACrashAndNoneAfterACleanStop(t *testing.T) {
	f := newFixture(t, nil)
	f.fillSegments(50, 50)
	f.fill(200)
	read := map[string]int64{}
	watched := func(disk *crashfs.FS) *crashfs.FS {
		clear(read)
		disk.SetHook(func(op crashfs.Op) error {
			if op.Kind == crashfs.Read && strings.HasSuffix(op.Path, ".log") {
				read[op.Path] += op.Length
			}
			return nil
		})
		return disk
	}
	f.open(watched(f.disk.Kill()))
	if len(read) != 1 {
		t.Errorf("after a crash it read %v", read)
	}
	f.stop()
	f.open(watched(f.disk.Kill()))
	if len(read) != 1 || read[path(100, ".log")] > 5000 {
		t.Errorf("after a clean stop it read %v", read)
	}
}

func TestAClosedLogIsLeftAsKafkaLeavesIt(t *testing.T) {
	f := newFixture(t, nil)
	f.options.TopicID = [16]byte{1}
	f.restart()
	f.must(f.BeginEpoch(0))
	f.fillSegments(2)
	f.fill(1)
	f.restart()
	f.fill(1)
	f.stop()
	f.disk = f.disk.PowerCutLosingAll()
	f.wantFiles("", "0.index", "0.log", "0.snapshot", "0.timeindex", "2.index", "2.log", "2.snapshot", "2.timeindex", "4.snapshot",
		"leader-epoch-checkpoint", "partition.metadata")
}

func TestLoadingRemovesLeftoversAndRebuildsMissingIndexes(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.IndexIntervalBytes = 0 })
	f.fillSegments(3, 3)
	f.fill(3)
	f.stop()
	offsetIndex, timeIndex := f.readFile(path(0, ".index")), f.readFile(path(3, ".timeindex"))
	f.removeFiles(path(0, ".index"), path(3, ".timeindex"), path(6, ".index"))
	for _, name := range []string{".log.deleted", ".log.cleaned", ".index.cleaned", ".index", ".snapshot", ".snapshot.deleted"} {
		f.writeFile(path(1, name), []byte("litter"))
	}
	f.writeFile(testDir+"/notes.txt", nil)
	f.open(f.disk)
	f.wantFiles("1.")
	f.wantFiles("notes", "notes.txt")
	if !slices.Equal(f.readFile(path(0, ".index")), offsetIndex) || !slices.Equal(f.readFile(path(3, ".timeindex")), timeIndex) {
		t.Error("the rebuilt indexes differ from the originals")
	}
	f.wantOffsets(span(0, 9))
	f.must(f.verify())
}

func TestProducersSurviveWithoutTheirSnapshots(t *testing.T) {
	f := newFixture(t, nil)
	first := f.build(idempotent(1, 0), epochMs)
	f.commit(slices.Clone(first))
	f.fillSegments(1, 1)
	f.fill(1)
	f.stop()
	f.removeFiles(path(2, ".snapshot"))
	f.writeFile(path(3, ".snapshot"), nil)
	f.must(f.disk.Corrupt(path(4, ".snapshot"), 12, []byte{0xff}))
	f.open(f.disk)
	wantEqual(t, "whether a retry is recognised", f.commit(first).Duplicate, true)
	f.now = f.now.Add(time.Hour)
	f.ExpireProducers(time.Hour)
	wantEqual(t, "the number of producers", len(f.Producers()), 0)
}

// A directory that Kafka crashed on has a recovery point, and no marker of ours.
func TestKafkasProcedureCutsOnlyBeyondTheRecoveryPointAndKeepsLaterSegmentsAside(t *testing.T) {
	f := newFixture(t, nil)
	f.fillSegments(3, 3, 3)
	f.stop()
	f.must(f.disk.Corrupt(path(3, ".log"), 2*batchBytes+70, []byte{0xff}))
	later := f.readFile(path(6, ".log"))
	f.options.CleanShutdown, f.options.RecoveryPoint = false, 4
	f.open(f.disk)
	f.wantOffsets(span(0, 5))
	f.wantBases(0, 3)
	wantEqual(t, "the kept segment", string(f.readFile(testDir+"/cordwood-torn-6")), string(later))
}

func TestWithNothingKnownOnlyBytesThatNoBatchFollowsAreCut(t *testing.T) {
	f := newFixture(t, nil)
	f.fill(5)
	f.must(f.Close())
	f.must(f.disk.Corrupt(path(0, ".log"), batchBytes+70, []byte{0xff}))
	f.writeFile(path(0, ".log"), f.readFile(path(0, ".log"))[:5*batchBytes-1])
	f.open(f.disk)
	f.wantOffsets(span(0, 1, 2, 4))
}

func TestUnsyncedBatchesMustHaveRisingOffsetsAndEpochs(t *testing.T) {
	for name, position := range map[string]int64{"base offset": 7, "leader epoch": 15} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, func(c *log.Config) { c.Durability = log.DurabilityPageCache })
			f.must(f.BeginEpoch(5))
			f.fill(4)
			disk := f.disk.Kill()
			f.must(disk.Corrupt(path(0, ".log"), 2*batchBytes+position, []byte{0})) // Outside the checksum.
			f.open(disk)
			f.wantOffsets(span(0, 2))
		})
	}
}

func TestTruncation(t *testing.T) {
	f := newFixture(t, nil)
	f.commit(f.build(idempotent(1, 0), epochMs))
	f.fillSegments(1)
	f.commit(f.build(idempotent(1, 1), epochMs, epochMs))
	f.fillSegments(1, 1)
	waiting, err := f.Append(f.build(batch.Plain(), epochMs))
	f.must(err)
	f.must(f.TruncateTo(3)) // Inside a batch.
	if err := f.Commit(t.Context(), waiting.NextOffset); err == nil {
		t.Error("a batch that was truncated away was committed")
	}
	wantEqual(t, "the offsets", f.Offsets(), log.Offsets{LastStable: 2, HighWatermark: 2, Durable: 2, RecoveryPoint: 2, End: 2})
	f.wantFiles(".snapshot", "2.snapshot")
	wantEqual(t, "the producer's batch, sent again", f.commit(f.build(idempotent(1, 1), epochMs)), log.Appended{FirstOffset: 2, NextOffset: 3, AppendTime: -1})

	_, err = f.DeleteRecords(2)
	f.must(err)
	f.must(f.TruncateTo(1)) // Below the start.
	f.cutPower()
	f.fill(1)
	f.wantOffsets(span(1, 2))
}

func TestACrashDuringATruncationLeavesAnEndBetweenTheOldAndTheNew(t *testing.T) {
	for _, offset := range []int64{1, 3, 4} { // Below the start, at a base offset, and inside a segment.
		var f *fixture
		for after := range crashfs.EveryCrash(seeds(6), func(disk *crashfs.FS) func() {
			f = fixtureOn(t, disk, nil)
			f.fillSegments(3, 3, 3)
			f.fill(3)
			_, err := f.DeleteRecords(2)
			f.must(err)
			return func() { _ = f.TruncateTo(offset) }
		}) {
			f.open(after.FS)
			o := f.Offsets()
			if o.End < offset || after.Finished && o.End != offset || o.Start != min(2, o.End) || strings.Contains(f.logged.String(), "damaged in") {
				t.Fatalf("to %d, %s: the offsets are %+v\n%s", offset, after.Name, o, f.logged.String())
			}
			f.wantOffsets(span(o.Start, o.End))
		}
	}
}

func TestABatchAfterALongGapSurvivesEveryCrashOnceCommitted(t *testing.T) {
	const far = 1 << 40
	var f *fixture
	for after := range crashfs.EveryCrash(seeds(4), func(disk *crashfs.FS) func() {
		f = fixtureOn(t, disk, nil)
		f.fill(2)
		fields := batch.Plain()
		fields.BaseOffset = far
		b := f.build(fields, epochMs)
		return func() {
			if f.AppendReplicated(b) == nil {
				_ = f.Commit(t.Context(), far+1)
			}
		}
	}) {
		f.open(after.FS)
		if got := f.offsets(); !slices.Equal(got, []int64{0, 1, far}) && (after.Finished || !slices.Equal(got, span(0, 2))) {
			t.Fatalf("%s: the log holds %v", after.Name, got)
		}
	}
}
