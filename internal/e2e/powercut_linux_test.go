package e2e

import (
	"flag"
	"path/filepath"
	"testing"

	"github.com/cordwood/cordwood/internal/e2e/loopdisk"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/internal/e2e/workload"
)

var cuts = flag.Int("cuts", 10, "with -root, how often to cut the power, shared between ext4 and XFS")

const roomyDiskBytes = 4 << 30

func newDisk(t *testing.T, kind string, sizeBytes int64) *loopdisk.Disk {
	t.Helper()
	disk, err := loopdisk.New(t.TempDir(), kind, sizeBytes)
	check(t, err)
	t.Cleanup(func() { check(t, disk.Close()) })
	return disk
}

func onEachFileSystem(t *testing.T, test func(t *testing.T, kind string)) {
	if !*root {
		t.Skip("needs root and the flag -root")
	}
	for _, kind := range loopdisk.Kinds {
		t.Run(kind, func(t *testing.T) { test(t, kind) })
	}
}

func powerCutSite(t *testing.T, kind string) crashSite {
	disk := newDisk(t, kind, roomyDiskBytes)
	return crashSite{filepath.Join(disk.Dir(), "data"), func(broker *server.Server) error {
		return workload.PowerCut(broker, disk)
	}}
}

func TestPowerCutLosesNothing(t *testing.T) {
	onEachFileSystem(t, func(t *testing.T, kind string) {
		survive(t, (*cuts+1)/len(loopdisk.Kinds), func(t *testing.T) crashSite { return powerCutSite(t, kind) })
	})
}

func TestHistoryUnderPowerCuts(t *testing.T) {
	onEachFileSystem(t, func(t *testing.T, kind string) { requireSoundBinary(t, powerCutSite(t, kind), "power cut") })
}

// Without syncs the same cuts must lose records, or the test above would prove nothing. What is left
// must still be whole and in order.
func TestPowerCutLosesWhatWasNotSynced(t *testing.T) {
	onEachFileSystem(t, func(t *testing.T, kind string) {
		disk := newDisk(t, kind, roomyDiskBytes)
		broker, load := startWorkload(t, filepath.Join(disk.Dir(), "data"), []string{"log.durability=page-cache"})
		for done := 0; done < 2 || load.Report.Count(workload.LostAcknowledged) == 0; done++ {
			if done == spareCrashes {
				t.Fatalf("%d cuts lost nothing: %v", done, &load.Report)
			}
			check(t, load.Round(maxLoad, func() error { return workload.PowerCut(broker, disk) }))
			check(t, load.ReplaceProducers())
		}
		t.Logf("%v\n%v", &load.Report, load.Report.Err())
		for _, fault := range []workload.Fault{workload.Damaged, workload.Doubled, workload.Refused} {
			if load.Report.Count(fault) > 0 {
				t.Errorf("durability=page-cache does not excuse %s", fault)
			}
		}
		stopAndVerify(t, broker)
	})
}
