package interop

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/loopdisk"
	"github.com/cordwood/cordwood/internal/e2e/workload"
	"github.com/cordwood/cordwood/interop/internal/kafka"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

// The workload is kinder to Kafka than production is: its segments are tiny, and Kafka syncs each one
// that it closes. With segments of 1 GiB a cut takes all that the kernel has not yet written back.
func TestPowerCutLosesRecordsUnderKafkasDefaults(t *testing.T) {
	if *cuts == 0 {
		t.Skip("needs root and the flag -cuts")
	}
	for _, kind := range loopdisk.Kinds {
		t.Run(kind, func(t *testing.T) {
			var tally cutTally
			for wanted := (*cuts + 1) / len(loopdisk.Kinds); tally.cuts < wanted && !t.Failed(); {
				t.Run("directory", func(t *testing.T) { tally.cutKafka(t, kind, wanted) })
			}
			t.Logf("of %d cuts, %d lost acknowledged records and %d left Kafka unable to serve\n%v\n%v",
				tally.cuts, tally.lossy, tally.fatal, &tally.report, tally.report.Err())
			if tally.lossy+tally.fatal == 0 {
				t.Error("nothing was lost, so the cuts or the audit are at fault")
			}
		})
	}
}

type cutTally struct {
	cuts, lossy, fatal int
	report             workload.Report
}

// cutKafka goes on with one directory until there have been enough cuts, or Kafka cannot serve it.
func (c *cutTally) cutKafka(t *testing.T, kind string, wanted int) {
	disk, err := loopdisk.New(t.TempDir(), kind, 4<<30)
	rig.Check(t, err)
	t.Cleanup(func() { rig.Check(t, disk.Close()) })
	broker := rig.NewKafka(t, kafka.Options{
		Dir: filepath.Join(disk.Dir(), "data"), Settings: slices.Concat(workload.Settings, kafka.QuickRejoin),
	})
	rig.Check(t, broker.Start())
	load, err := workload.New(broker)
	rig.Check(t, err)
	defer c.report.Add(&load.Report)
	for c.cuts < wanted {
		before := load.Report.Count(workload.LostAcknowledged)
		// A new JVM needs this long to do what Cordwood does in a round of its test.
		rig.Check(t, load.Run(2*time.Second, func() error { return workload.PowerCut(broker, disk) }))
		c.cuts++
		if err := load.Restart(); err != nil {
			t.Logf("after cut %d: %v", c.cuts, err)
			c.fatal++
			return
		}
		if load.Report.Count(workload.LostAcknowledged) > before {
			c.lossy++
		}
		rig.Check(t, load.ReplaceProducers())
	}
}
