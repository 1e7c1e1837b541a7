package e2e

import (
	"flag"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/internal/e2e/workload"
)

var kills = flag.Int("kills", 6, "how often to kill the broker at each durability")

const (
	maxLoad = 300 * time.Millisecond
	// crashesPerDirectory bounds an audit, which reads everything. The next directory gets the next pace.
	crashesPerDirectory = 25
	// spareCrashes are for a machine so slow that retention or the cleaner has had no effect yet.
	spareCrashes = 50
)

// paces put crashes into every part of the journal's cycle.
var paces = [][]string{
	// A checkpoint is nearly always under way.
	{"log.journal.bytes=4194304", "log.checkpoint.bytes=262144"},
	// The journal fills up before a checkpoint is due.
	{"log.journal.bytes=1048576"},
	// The defaults: there is much to replay.
	{},
}

// crashSite is a new directory, with the way to crash a broker that runs on it.
type crashSite struct {
	dir   string
	crash func(*server.Server) error
}

func killSite(t *testing.T) crashSite {
	return crashSite{filepath.Join(t.TempDir(), "data"), func(broker *server.Server) error {
		broker.Kill()
		return nil
	}}
}

// A process's death takes nothing from the page cache, so both durabilities must survive it.
func TestKillLosesNothing(t *testing.T) {
	for _, durability := range []string{"disk", "page-cache"} {
		t.Run(durability, func(t *testing.T) {
			t.Parallel()
			survive(t, *kills, killSite, "log.durability="+durability)
		})
	}
}

// A stop under load must answer or drop each request, and the files must be whole afterwards.
func TestStopUnderLoadLosesNothing(t *testing.T) {
	t.Parallel()
	broker, load := startWorkload(t, filepath.Join(t.TempDir(), "data"), paces[0])
	for range 2 {
		check(t, load.Run(maxLoad/2, broker.Stop))
		check(t, load.Restart())
		check(t, load.Report.Err())
	}
	stopAndVerify(t, broker)
}

func startWorkload(t *testing.T, dir string, settings []string) (*server.Server, *workload.Workload) {
	t.Helper()
	broker := newBroker(t, dir, slices.Concat(workload.Settings, settings)...)
	check(t, broker.Start())
	load, err := workload.New(broker)
	check(t, err)
	return broker, load
}

// survive crashes brokers under load at least the given number of times, and audits after each.
func survive(t *testing.T, crashes int, newSite func(*testing.T) crashSite, settings ...string) {
	var total workload.Report
	for i := 0; crashes > 0 && !t.Failed(); i, crashes = i+1, crashes-crashesPerDirectory {
		pace := paces[i%len(paces)]
		t.Run("directory", func(t *testing.T) {
			site := newSite(t)
			broker, load := startWorkload(t, site.dir, slices.Concat(settings, pace))
			defer total.Add(&load.Report)
			wanted := min(crashes, crashesPerDirectory)
			for done := 0; done < wanted || !load.Report.Thorough(); done++ {
				if done == wanted+spareCrashes {
					t.Fatalf("part of the workload never took effect: %v", &load.Report)
				}
				err := load.Round(maxLoad, func() error { return site.crash(broker) })
				if faults := load.Report.Err(); err != nil || faults != nil {
					t.Fatalf("crash %d with settings %q:\nerror: %v\nfaults: %v", done+1, pace, err, faults)
				}
			}
			stopAndVerify(t, broker)
			requireNoErrorsLogged(t, broker)
		})
	}
	t.Log(&total)
}

// requireNoErrorsLogged catches a recovery that mistakes a torn tail for damage, and a background job that fails.
func requireNoErrorsLogged(t *testing.T, broker *server.Server) {
	t.Helper()
	for line := range strings.Lines(broker.Log()) {
		if strings.Contains(line, "level=ERROR") {
			t.Fatalf("the broker logged an error: %s", line)
		}
	}
}
