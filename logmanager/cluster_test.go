package logmanager_test

import (
	"testing"

	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

func (f *fixture) stopAndStart() {
	f.t.Helper()
	f.must(f.Close())
	f.start(f.disk)
}

func TestADoubtOutlastsRestartsUntilItIsForgotten(t *testing.T) {
	for _, cause := range []string{"none", "page cache", "snapshot"} {
		f := prepare(t, crashfs.New(1), "/a")
		if f.config.Replicated = true; cause == "page cache" {
			f.config.Durability = log.DurabilityPageCache
		}
		f.begin().stopAndStart()
		wantEqual(t, "doubt after a clean stop", f.Doubtful(p0), false)
		disk := f.disk.PowerCut()
		if cause == "snapshot" {
			f.must(disk.Corrupt("/a/"+journal.SnapshotFiles[0], 0, []byte("?")))
		}
		f.start(disk)
		f.stopAndStart()
		wantEqual(t, "doubt for the cause "+cause, f.Doubtful(p0), cause != "none")
		f.ForgetDoubts()
		f.stopAndStart()
		wantEqual(t, "doubt that was forgotten", f.Doubtful(p0), false)
	}
}

func TestAReplicaStartsFromItsLastHighWatermark(t *testing.T) {
	f := prepare(t, crashfs.New(1), "/a")
	f.config.Replicated = true
	f.must(f.begin().log(p0).BeginEpoch(1))
	f.add(p0, 5)
	f.must(f.log(p0).CommitLocally(t.Context()))
	f.log(p0).SetReplicated(3)
	f.stopAndStart()
	offsets := f.log(p0).Offsets()
	wantEqual(t, "the high watermark and the end", [2]int64{offsets.HighWatermark, offsets.End}, [2]int64{3, 5})
}

func TestAClusterIDIsAwaitedAndThenFixed(t *testing.T) {
	f := prepare(t, crashfs.New(1), "/a", "/b")
	f.options.AwaitClusterID = true
	f.must(f.open(f.disk))
	wantEqual(t, "the id at first", f.ClusterID(), "")
	f.must(f.SetClusterID("one"))
	f.must(f.open(f.disk.PowerCutLosingAll()))
	wantEqual(t, "the id after a power cut", f.ClusterID(), "one")
	wantError(t, f.SetClusterID("two"), `belong to cluster "one"`)
}

func TestAShelvedPartitionComesBackAfterAPowerCut(t *testing.T) {
	f := newFixture(t)
	f.produce(p0, 3)
	f.fates[ordersID] = logmanager.Shelve
	f.must(f.Shelve(p0))
	f.cutPower() // The start shelves the other.
	_, found := f.AnyPartition()
	if found || f.Has(p0, ordersID) || !f.IsShelved(p0, ordersID) || !f.IsShelved(p1, ordersID) {
		t.Fatalf("the directory holds %q", f.names("/a", ""))
	}
	f.fates[ordersID] = logmanager.Keep
	f.cutPower()
	f.must(f.Unshelve(f.spec(p0, ordersID)))
	f.cutPower()
	f.want(p0, 0, 3)
	first, _ := f.AnyPartition()
	wantEqual(t, "the only partition", first, p0)
	wantEqual(t, "having it under another id", f.Has(p0, [16]byte{99}), false)
}
