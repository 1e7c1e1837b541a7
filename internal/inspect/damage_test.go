package inspect

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/vfs"
)

// damage is one way to harm the test data.
type damage struct {
	name  string
	apply func(*node)
	// problems holds words of each problem that Verify must list, in order.
	problems []string
	// lost is the offsets of orders that it costs.
	lost string
}

func flipping(name string, position int64) func(*node) {
	return func(n *node) { n.flip(name, position) }
}

func truncating(name string, size int64) func(*node) {
	return func(n *node) { n.truncate(name, size) }
}

func removing(names ...string) func(*node) { return func(n *node) { n.remove(names...) } }

func replacing(name, contents string) func(*node) {
	return func(n *node) { n.replace(name, []byte(contents)) }
}

func appending(name string, data []byte) func(*node) {
	return func(n *node) { n.replace(name, append(n.read(name), data...)) }
}

func all(steps ...func(*node)) func(*node) {
	return func(n *node) {
		for _, step := range steps {
			step(n)
		}
	}
}

func removingSegment(base int64) func(*node) {
	return removing(ordersFile(base, ".log"), ordersFile(base, ".index"), ordersFile(base, ".timeindex"))
}

func inMetadata(pattern string, number int, position int64) func(*node) {
	return func(n *node) { n.flip(n.named("cordwood-metadata-" + pattern)[number], position) }
}

var (
	log20, log60 = ordersFile(20, ".log"), ordersFile(60, ".log")
	abortIndex   = "prices-0/00000000000000000000.txnindex"
)

// anyDamage applies to a directory however it was stopped.
var anyDamage = []damage{
	{"a flipped bit", flipping(log20, 3*batchBytes+80), []string{"103 bytes at position 309 are damaged (the batch's checksum is wrong); this destroys offsets 26 to 27"}, "26-27"},
	{"two flipped bits", all(flipping(log20, 80), flipping(log20, 9*batchBytes+80)), []string{"offsets 20 to 21", "offsets 38 to 39"}, "20-21 38-39"},
	{"a wrong length", flipping(log20, 2*batchBytes+9), []string{"offsets 24 to 25"}, "24-25"},
	{"a zeroed sector", func(n *node) { n.overwrite(log20, 512, make([]byte, 512)...) }, []string{"offsets 28 to 39"}, "28-39"},
	{"a wrong base offset", flipping(log20, 2*batchBytes+7), []string{"has base offset 8, but it lies at offset 24"}, ""},
	{"a wrong last base offset", flipping(log20, 9*batchBytes+2), []string{"but it lies at offset 38"}, ""},
	{"a wrong leader epoch", flipping(log20, batchBytes+15), []string{"has leader epoch 19, but it lies within epoch 3"}, ""},
	{"a segment cut in a batch", truncating(log20, 8*batchBytes+10), []string{"offsets 36 to 39"}, "36-39"},
	{"a segment cut between batches", truncating(log20, 8*batchBytes), []string{".*index", "offsets 36 to 39 should follow"}, "36-39"},
	{"an emptied segment", truncating(log20, 0), []string{".*index", "offsets 20 to 39 should follow"}, "20-39"},
	{"junk after a segment", appending(log20, []byte("junk")), []string{"no offsets are missing"}, ""},
	{"a missing log file", removing(log20), []string{"offsets 20 to 39 should follow"}, "20-39"},
	{"a missing segment", removingSegment(20), []string{"offsets 20 to 39 should follow"}, "20-39"},
	{"a missing first segment", removingSegment(0), []string{"missing, and with it offsets 0 to 19"}, "0-19"},
	{"damage in the active segment", flipping(log60, batchBytes+80), []string{"offsets 62 to 63"}, "62-63"},
	{"a wrong epoch in the active segment", flipping(log60, batchBytes+13), []string{"within epoch 3"}, ""},
	{"a wrong offset in the active segment", flipping(log60, batchBytes+5), []string{"but it lies at offset 62"}, ""},
	{"damage without indexes", all(flipping(log20, 9), removing(ordersFile(20, ".index"), ordersFile(20, ".timeindex"))),
		[]string{".index: the index is missing", ".timeindex: the index is missing", "offsets 20 to 21"}, "20-21"},

	{"an index cut short", truncating(ordersFile(20, ".index"), 13), []string{".index: corrupt index: 13 bytes"}, ""},
	{"a padded index", appending(ordersFile(20, ".timeindex"), make([]byte, 120)), []string{".timeindex: corrupt index"}, ""},
	{"a wrong position", flipping(ordersFile(20, ".index"), 7), []string{"does not point to a batch"}, ""},
	{"a wrong timestamp", func(n *node) { n.overwrite(ordersFile(20, ".timeindex"), 7, 0) }, []string{"should have timestamp"}, ""},
	{"a missing transaction index", removing(abortIndex), []string{"the abort at offset 1 has no entry"}, ""},
	{"a wrong transaction index", replacing(abortIndex, string(index.Encode(nil, []index.AbortedTxn{{ProducerID: 8, LastOffset: 1}}, 0))),
		[]string{"is not at its producer's abort marker"}, ""},

	{"a producer snapshot", flipping(ordersFile(20, ".snapshot"), 4), []string{"corrupt producer snapshot"}, ""},
	{"the leader epochs", replacing("orders-0/leader-epoch-checkpoint", "0\n1\n3"), []string{"leader-epoch-checkpoint: malformed"}, ""},
	{"the topic id", truncating("orders-0/partition.metadata", 30), []string{"partition.metadata: malformed"}, ""},
	{"a letter of the topic id", flipping("orders-0/partition.metadata", 22), []string{"is a damaged copy"}, ""},
	{"no topic id", removing("orders-0/partition.metadata"), []string{"partition.metadata: the file is missing"}, ""},
	{"every checkpoint", func(n *node) {
		for _, name := range offsetFiles {
			n.replace(name, []byte("\x00\x00"))
		}
	}, offsetFiles[:], ""},
	{"the identity", replacing(checkpoint.MetaPropertiesFile, "version=1\n"), []string{"cluster.id is missing"}, ""},
	{"the scrub's position", replacing(layout.ScrubFile, "x"), []string{"malformed scrub position"}, ""},
	{"the newer metadata snapshot", inMetadata("*.snapshot", 1, 540), []string{"the other generation has all"}, ""},
	{"the older metadata snapshot", inMetadata("*.snapshot", 0, 540), []string{"the other generation has all"}, ""},
	{"the older metadata journal", inMetadata("*.journal", 0, 3), []string{"the other generation has all"}, ""},
}

var stoppedDamage = []damage{
	{"the last batch", flipping(log60, 7*batchBytes+80), []string{"offsets 74 to 75"}, "74-75"},
	{"the last batch and the checkpoints", all(flipping(log60, 7*batchBytes+80), removing(checkpoint.RecoveryPointFile, checkpoint.HighWatermarkFile)),
		[]string{"offsets 74 to 75"}, "74-75"},
	{"the last batch and the last snapshot", all(truncating(log60, 7*batchBytes+1), truncating(ordersFile(76, ".snapshot"), 3)),
		[]string{"offsets 74 to 75", "corrupt producer snapshot"}, "74-75"},
	{"the last base offset", flipping(log60, 7*batchBytes+6), []string{"but it lies at offset 74"}, ""},
	{"the last base offset, by far", flipping(log60, 7*batchBytes+1), []string{".*index", "but it lies at offset 74"}, ""},
	{"the end cut off", truncating(log60, 5*batchBytes), []string{".*index", "offsets 70 to 75 had been synced"}, "70-75"},
	{"junk at the end", appending(log60, make([]byte, 100)), []string{"no offsets are missing"}, ""},
	{"a missing last segment", removingSegment(60), []string{"offsets 60 to 75 had been synced"}, "60-75"},
	{"the active index", flipping(ordersFile(60, ".index"), 7), []string{"does not point to a batch"}, ""},
	{"an emptied partition", func(n *node) { n.remove(n.named("orders-0/*")...) }, []string{"the file is missing", "there are no segments"}, "0-75"},
	{"a recovery point beyond the end", replacing(checkpoint.RecoveryPointFile, "0\n1\norders 0 760\n"), []string{"has offset 760, but its log ends at 76"}, ""},
	{"a start offset beyond the end", replacing(checkpoint.LogStartFile, "0\n1\norders 0 760\n"), []string{"has offset 760"}, ""},
	{"an epoch beyond the end", replacing("orders-0/leader-epoch-checkpoint", "0\n2\n3 0\n4 99\n"), []string{"epoch 4 starts at offset 99"}, ""},
}

var crashedDamage = []damage{
	{"the last synced batch", flipping(log60, 3*batchBytes+80), []string{"offsets 66 to 67"}, "66-67"},
	{"a missing active segment", removingSegment(60), []string{"offsets 60 to 67"}, "60-67"},
	{"an emptied partition", func(n *node) { n.remove(n.named("orders-0/*")...) }, []string{"the file is missing", "offsets 0 to 59", "offsets 60 to 67"}, "0-67"},
	{"the snapshot", flipping(journal.SnapshotFiles[0], 30), []string{"cordwood-snapshot: damaged snapshot"}, ""},
	{"the snapshot's copy", flipping(journal.SnapshotFiles[1], 30), []string{"cordwood-snapshot-copy: damaged snapshot"}, ""},
	{"both snapshots", all(flipping(journal.SnapshotFiles[0], 30), removing(journal.SnapshotFiles[1])), []string{"both copies of its snapshot"}, ""},
	{"a journaled batch", damagingJournalAt(70), []string{"is damaged", "offsets 70 to 71"}, "70-71"},
	{"a journaled batch and both snapshots", all(damagingJournalAt(70), removing(journal.SnapshotFiles[:]...)), []string{"both copies"}, "70-71"},
}

func damagingJournalAt(offset int64) func(*node) {
	return func(n *node) {
		for _, name := range n.named("cordwood-journal-*") {
			if at := bytes.Index(n.read(name), valueAt(offset)); at >= 0 {
				n.flip(name, int64(at))
			}
		}
	}
}

// eachDamage runs a test on a damaged node, for every kind of damage and stop.
func eachDamage(t *testing.T, test func(t *testing.T, d damage, damaged func() *node)) {
	for _, stop := range []struct {
		name    string
		newNode func(*testing.T) *node
		damages []damage
	}{{"stopped", stopped, stoppedDamage}, {"crashed", crashed, crashedDamage}} {
		for _, d := range slices.Concat(anyDamage, stop.damages) {
			t.Run(stop.name+"/"+d.name, func(t *testing.T) {
				test(t, d, func() *node {
					n := stop.newNode(t)
					d.apply(n)
					return n
				})
			})
		}
	}
}

// originals returns the files that Repair must not destroy. After a crash, those are the damaged ones:
// the others may change as at any start.
func originals(n *node) map[string][]byte {
	files := n.files()
	if _, err := n.disk.Stat(path(layout.GuardDir)); err == nil {
		problems := n.verify("")
		maps.DeleteFunc(files, func(name string, _ []byte) bool { return !strings.Contains(problems, path(name)+":") })
	}
	return files
}

func TestDamageIsListedAndRepaired(t *testing.T) {
	eachDamage(t, func(t *testing.T, d damage, damaged func() *node) {
		n := damaged()
		problems := slices.Collect(strings.Lines(n.verify("")))
		if !slices.EqualFunc(problems, d.problems, strings.Contains) {
			t.Errorf("verify finds\n%swant %q", strings.Join(problems, ""), d.problems)
		}
		before := originals(n)
		changes := n.repair("")
		n.expectHealthy()
		n.expectKept(before)
		if strings.Contains(changes, "LOST") != (d.lost != "") {
			t.Errorf("with %q lost, repair says\n%s", d.lost, changes)
		}

		repaired := n.files()
		if changes := n.repair(""); changes != "" || !maps.EqualFunc(n.files(), repaired, bytes.Equal) {
			t.Errorf("a second repair changes\n%s", changes)
		}
		if lost := n.lostOffsets(); lost != d.lost {
			t.Errorf("offsets %q are lost, want %q", lost, d.lost)
		}
		n.write(orders, 12)
		n.check(n.logs.Close())
		n.expectHealthy()
	})
}

// A copy that was behind must not overtake the copies in other log directories.
func TestRepairAddsNoMetadataCommit(t *testing.T) {
	for generation := range 2 {
		n := stopped(t)
		before, _ := metadata.Verify(n.disk, root)
		inMetadata("*.snapshot", generation, 540)(n)
		n.repair("")
		if after, _ := metadata.Verify(n.disk, root); after.Sequence() != before.Sequence() {
			t.Errorf("the metadata has gone from commit %d to %d", before.Sequence(), after.Sequence())
		}
	}
}

func TestWhatNeedsAPersonIsLeftAlone(t *testing.T) {
	for _, d := range []damage{
		{name: "both metadata generations", apply: all(inMetadata("*.snapshot", 0, 540), inMetadata("*.snapshot", 1, 540)), problems: []string{"from a backup"}},
		{name: "a missing partition", apply: func(n *node) { n.check(vfs.RemoveAll(n.disk, path("orders-0"))) }, problems: []string{"go on from offset 76"}},
		{name: "another topic", apply: replacing("orders-0/partition.metadata", "version: 0\ntopic_id: AAAAAAAAAAAAAAAAAAAAAg"), problems: []string{"it has the id"}},
		{name: "a newer format", apply: replacing(layout.ScrubFile, "version 2\n"), problems: []string{"newer than this release"}},
	} {
		t.Run(d.name, func(t *testing.T) {
			n := stopped(t)
			d.apply(n)
			before := n.files()
			repaired, err := Repair(t.Context(), root, Options{FS: n.disk})
			if err != nil || len(repaired.Remaining) == 0 || !strings.Contains(repaired.Remaining[0].Text, d.problems[0]) {
				t.Errorf("got %v and %v, want %q to remain", repaired, err, d.problems)
			}
			if !maps.EqualFunc(n.files(), before, bytes.Equal) {
				t.Error("files were changed")
			}
		})
	}
}

func TestNothingIsRepairedAroundAJournalThatCannotBeReplayed(t *testing.T) {
	n := crashed(t)
	n.flip(log60, 80)
	n.remove(layout.GuardDir)
	before := n.files()
	if _, err := Repair(t.Context(), path("orders-0"), Options{FS: n.disk}); err == nil || !maps.EqualFunc(n.files(), before, bytes.Equal) {
		t.Errorf("got %v, want a refusal and no change", err)
	}
}
