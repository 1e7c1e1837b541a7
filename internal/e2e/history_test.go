package e2e

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cordwood/cordwood/broker"
	"github.com/cordwood/cordwood/internal/e2e/history"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

var (
	seed   = flag.Uint64("seed", 0, "the seed of each history; 0 picks one")
	length = flag.Duration("length", 4*time.Second, "the least time for which each history runs")
)

// uptime leaves the clients just enough time to find their feet between two crashes.
const uptime = 300 * time.Millisecond

// historySettings have frequent checkpoints, without which the cleaner would find little that it may touch.
var historySettings = slices.Concat(history.Settings, []string{"log.journal.bytes=4194304", "log.checkpoint.bytes=262144"})

func TestHistoryOnASimulatedDisk(t *testing.T) {
	t.Parallel()
	options := historyOptions(t)
	embedded := startEmbedded(t, options.Seed)
	options.Addrs, options.Crashes = []string{embedded.addr}, []history.Crash{
		{Name: "kill", AndRestart: func() error { return embedded.crash((*crashfs.FS).Kill) }},
		{Name: "power cut", AndRestart: func() error { return embedded.crash((*crashfs.FS).PowerCut) }},
	}
	requireSoundHistory(t, options)
}

func TestHistoryOfTheBinary(t *testing.T) {
	t.Parallel()
	requireSoundBinary(t, killSite(t), "kill")
}

func historyOptions(t *testing.T) history.Options {
	options := history.Options{Seed: cmp.Or(*seed, rand.Uint64()), Length: *length, Uptime: uptime}
	t.Logf("-seed %d", options.Seed)
	return options
}

func requireSoundBinary(t *testing.T, site crashSite, crashName string) {
	process := newBroker(t, site.dir, historySettings...)
	check(t, process.Start())
	options := historyOptions(t)
	options.Addrs, options.Crashes = []string{process.Addr}, []history.Crash{{Name: crashName, AndRestart: func() error {
		if !process.Running() {
			return errors.Join(errors.New("the broker had ended by itself"), process.Wait())
		}
		if err := site.crash(process); err != nil {
			return err
		}
		return process.Start()
	}}}
	requireSoundHistory(t, options)
	stopAndVerify(t, process)
	requireNoErrorsLogged(t, process)
}

func requireSoundHistory(t *testing.T, options history.Options) {
	t.Helper()
	recorded, tally, err := history.Run(options)
	t.Logf("achieved:\n%v", tally)
	if recorded != nil {
		err = errors.Join(err, history.Check(recorded).Err())
	}
	if err != nil && recorded != nil {
		t.Log("with -artifacts, the whole history is kept in", t.ArtifactDir())
		file, err := os.Create(filepath.Join(t.ArtifactDir(), "history.txt"))
		check(t, err)
		check(t, errors.Join(recorded.Dump(file), file.Close()))
	}
	check(t, err)
}

// embedded is a broker inside the test, on a disk in memory.
type embedded struct {
	addr   string
	logger *slog.Logger
	disk   *crashfs.FS
	// wrap stands between the disk and the brokers that start from now on.
	wrap    func(vfs.FS) vfs.FS
	running *broker.Broker
}

func startEmbedded(t *testing.T, seed uint64) *embedded {
	t.Helper()
	addr, err := server.FreeAddr()
	check(t, err)
	output, err := os.Create(filepath.Join(t.ArtifactDir(), "broker.log"))
	check(t, err)
	e := &embedded{
		addr: addr, logger: slog.New(slog.NewTextHandler(output, nil)), disk: crashfs.New(seed),
		wrap: func(disk vfs.FS) vfs.FS { return disk },
	}
	t.Cleanup(func() {
		if e.running != nil {
			check(t, e.running.Close())
		}
		check(t, output.Close())
	})
	check(t, e.start())
	return e
}

func (e *embedded) start() (err error) {
	// Two directories have a journal each, so a commit in one does not take along what waits in the other.
	settings := map[string]string{"log.dirs": "/one,/two"}
	for _, setting := range historySettings {
		key, value, _ := strings.Cut(setting, "=")
		settings[key] = value
	}
	options := broker.Options{Listen: e.addr, Settings: settings, Logger: e.logger, FS: e.wrap(e.disk)}
	// A process that another test is starting holds a copy of the last broker's socket until its exec.
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		e.running, err = broker.Start(context.Background(), options)
		if !errors.Is(err, syscall.EADDRINUSE) || time.Now().After(deadline) {
			break
		}
	}
	// A sync that took no time would leave a crash nothing to lose, even if replies did not wait for it.
	e.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Sync {
			time.Sleep(rand.N(2 * time.Millisecond))
		}
		return nil
	})
	return err
}

// crash takes the disk from under the broker, which lives on for a moment and must promise nothing in it.
func (e *embedded) crash(how func(*crashfs.FS) *crashfs.FS) error {
	e.disk = how(e.disk)
	_ = e.running.Close() // It reports that the disk is gone.
	return e.start()
}
