package simulation

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/cryptotest"
	"time"

	"github.com/cordwood/cordwood/cleaner"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/task"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/logmanager"
)

const crashesPerSeed = 20

var (
	crashesFlag = flag.Int("crashes", 3000, "the number of simulated crashes")
	firstFlag   = flag.Uint64("first", 1, "the first seed")
	seedFlag    = flag.Uint64("seed", 0, "run only this seed, and print each step and file operation")
)

func TestNothingAcknowledgedOrReadIsLostMovedOrDoubled(t *testing.T) {
	if *seedFlag != 0 {
		w := newWorld(t, *seedFlag, true)
		failure := w.run()
		t.Log("\n" + strings.Join(w.trace, "\n"))
		if failure != "" {
			t.Fatal(failure)
		}
		return
	}
	seeds := uint64(*crashesFlag+crashesPerSeed-1) / crashesPerSeed
	if testing.Short() {
		seeds = min(seeds, 10)
	}
	var records uint64
	for seed := *firstFlag; seed < *firstFlag+seeds; seed++ {
		w := newWorld(t, seed, false)
		if failure := w.run(); failure != "" {
			t.Fatalf("%s\nreproduce with: go test ./internal/simulation -run Nothing -seed %d", failure, seed)
		}
		records += w.audited
	}
	t.Logf("%d crashes, %d records audited", seeds*crashesPerSeed, records)
}

func TestASeedRepeatsExactly(t *testing.T) {
	realTime := regexp.MustCompile(`took=\S+|\.[0-9a-f]{16}`) // The second begins the unique part of a directory's name.
	for seed := range uint64(10) {
		trace := func() []string {
			w := newWorld(t, seed, true)
			if failure := w.run(); failure != "" || w.audited == 0 {
				t.Fatalf("seed %d audited %d records: %s", seed, w.audited, failure)
			}
			w.note("%d file operations, %d records audited", w.operations, w.audited)
			return w.trace
		}
		first, second := trace(), trace()
		for i := range min(len(first), len(second)) {
			if first[i] != second[i] && realTime.ReplaceAllString(first[i], "") != realTime.ReplaceAllString(second[i], "") {
				t.Fatalf("seed %d gave %q as line %d of its trace, and then %q", seed, first[i], i+1, second[i])
			}
		}
	}
}

// world is one machine, with a model of what it must hold.
type world struct {
	rand     *rand.Rand
	fs       *crashfs.FS
	now      time.Time
	settings *config.Broker
	cleaner  *cleaner.Cleaner

	// The running process, or nil.
	tasks    *task.Runner
	logs     *logmanager.Manager
	store    *metadata.Store
	replicas *replica.Manager

	topics [3]*topic
	// deleted holds the topics that are in their undelete window, the latest last.
	deleted   []*topic
	nextValue int

	// fuse counts the file operations until the fault, and is 0 while there is none to come.
	fuse int
	// failing says that the fault is an I/O error, and faulted that it has come.
	failing, faulted, full bool
	// successor is the next process's file system, once this one has crashed.
	successor *crashfs.FS
	// meddle is called before a file operation that other goroutines could overlap.
	meddle func(crashfs.Op)

	verbose             bool
	trace               []string
	crashes, operations int
	audited             uint64
}

// violation is the panic with which a check fails.
type violation string

func fail(format string, args ...any) { panic(violation(fmt.Sprintf(format, args...))) }

func must(err error) {
	if err != nil {
		fail("unexpected error: %v", err)
	}
}

func pick[T int | int64 | string](w *world, choices ...T) T {
	return choices[w.rand.IntN(len(choices))]
}

func (w *world) oneIn(n int) bool { return w.rand.IntN(n) == 0 }

func (w *world) note(format string, args ...any) {
	if w.verbose {
		w.trace = append(w.trace, fmt.Sprintf(format, args...))
	}
}

// newWorld also seeds the ids that the broker draws, since they decide the order of directories. That holds for the
// whole process, so only one world can run at a time.
func newWorld(t *testing.T, seed uint64, verbose bool) *world {
	cryptotest.SetGlobalRandom(t, seed)
	w := &world{rand: rand.New(rand.NewPCG(seed, 0)), fs: crashfs.New(seed), now: time.UnixMilli(1 << 40), verbose: verbose}
	w.fs.SetClock(w.clock)
	w.fs.SetCapacity(roomyBytes)
	w.cleaner = cleaner.New(cleaner.Options{Now: w.clock, DedupeBufferBytes: pick[int64](w, 1<<7, 1<<12)})
	return w
}

func (w *world) clock() time.Time { return w.now }

func (w *world) run() (failure string) {
	defer func() {
		if r := recover(); r != nil {
			v, ok := r.(violation)
			if failure = string(v); !ok {
				stack := make([]byte, 1<<14)
				failure = fmt.Sprintf("panic: %v\n%s", r, stack[:runtime.Stack(stack, false)])
			}
		}
	}()
	var err error
	w.settings, err = config.Load(config.Sources{Overrides: map[string]string{"log.dirs": pick(w, "/a", "/a", "/a,/b/c")}})
	must(err)
	o := &w.settings.Storage
	o.JournalBytes, o.MaxOpenFiles = pick[int64](w, 32<<10, 256<<10, 256<<10), pick(w, 8, 1000, 1000)
	o.DeleteDelay, o.Now, o.DisableCleaner, o.ScrubBytesPerSecond = time.Duration(pick[int64](w, -1, 1e9)), w.clock, true, 1<<40
	for w.crashes < crashesPerSeed {
		w.live()
	}
	w.fuse, w.faulted = 0, false
	w.makeRoom()
	must(w.start())
	w.audit()
	must(w.stop())
	if open := w.fs.OpenFiles(); open != 0 {
		fail("%d files are open after a clean stop", open)
	}
	return ""
}

// live runs one process from its start to its end.
func (w *world) live() {
	w.fs.SetHook(w.hook)
	w.fuse, w.faulted = 0, false
	if w.oneIn(3) {
		w.arm(60)
	}
	if w.tolerate(w.start()) {
		w.audit()
		w.work()
	}
	if w.successor == nil && w.oneIn(3) {
		if w.fuse == 0 && !w.faulted && w.oneIn(2) {
			w.arm(60)
		}
		w.note("stop")
		w.tolerate(w.stop())
	}
	if w.successor == nil {
		w.crash()
	}
	_ = w.stop() // Only frees memory: the file system is dead.
	w.fs, w.successor = w.successor, nil
	if w.oneIn(4) {
		w.fs.DropCaches()
	}
	if w.full && w.oneIn(2) {
		w.makeRoom()
	}
}

func (w *world) work() {
	for calm := w.rand.IntN(pick(w, 3, 30, 90)); calm > 0 && !w.faulted; calm-- {
		w.step()
	}
	if !w.faulted && w.fuse == 0 && !w.oneIn(5) {
		w.arm(pick(w, 8, 40, 120))
		for limit := 60; limit > 0 && !w.faulted; limit-- {
			w.step()
		}
	}
	// After an I/O error the process goes on, and must not acknowledge what it cannot keep.
	for after := w.rand.IntN(8); after > 0 && w.faulted && w.successor == nil; after-- {
		w.step()
	}
}

func (w *world) arm(within int) { w.fuse, w.failing = 1+w.rand.IntN(within), w.oneIn(4) }

func (w *world) hook(op crashfs.Op) error {
	w.operations++
	if w.successor != nil {
		return nil
	}
	if meddle := w.meddle; meddle != nil {
		w.meddle = nil
		meddle(op)
		w.meddle = meddle
	}
	if op.Kind.Mutates() {
		w.note("      %s %s %s %d+%d", op.Kind, op.Path, op.NewPath, op.Offset, op.Length)
	}
	// Errors are most telling in syncs, so for them the other operations count less.
	counts := op.Kind.Mutates() && !w.failing || op.Kind == crashfs.Sync || op.Kind == crashfs.SyncDir
	if w.fuse == 0 || !counts && (!w.failing || !w.oneIn(8)) {
		return nil
	}
	if w.fuse--; w.fuse > 0 {
		return nil
	}
	if w.faulted = true; w.failing {
		w.note("EIO in %s %s", op.Kind, op.Path)
		return syscall.EIO
	}
	w.crash()
	return nil
}

func (w *world) crash() {
	w.crashes++
	w.faulted = true
	kind := pick(w, "kill", "kill", "power cut", "power cut", "power cut", "total power cut")
	w.note("CRASH: %s", kind)
	switch kind {
	case "kill":
		w.successor = w.fs.Kill()
	case "power cut":
		w.successor = w.fs.PowerCut()
	default:
		w.successor = w.fs.PowerCutLosingAll()
	}
}

// tolerate reports whether an operation succeeded. It may fail only for a reason that the world has given.
func (w *world) tolerate(err error) bool {
	if err != nil {
		w.note("  error: %v", err)
		if !w.faulted && (!w.full || !strings.Contains(err.Error(), syscall.ENOSPC.Error())) {
			must(err)
		}
	}
	return err == nil
}

func (w *world) start() (err error) {
	w.note("start")
	logger := slog.New(watchdog{w})
	options := w.settings.Storage
	w.tasks = task.NewStepped()
	options.FS, options.Tasks, options.Logger = w.fs, w.tasks, logger
	if w.logs, err = logmanager.Open(options); err != nil {
		return err
	}
	w.settings.SetNodeID(w.logs.NodeID())
	w.store, err = metadata.Open(metadata.Options{
		Dirs: options.Dirs, SnapshotAfterBytes: 512, ReleaseReserve: w.logs.ReleaseReserve, FS: w.fs, Logger: logger,
	})
	if err != nil {
		return err
	}
	w.replicas, err = replica.Open(context.Background(), replica.Options{Logs: w.logs, Store: w.store, Settings: w.settings, Logger: logger, Now: w.clock})
	if err == nil && w.faulted {
		return errors.New("a directory may be offline, so there is nothing to audit")
	}
	return err
}

func (w *world) stop() (err error) {
	if w.store != nil {
		err = w.store.Close()
	}
	if w.logs != nil {
		if closeErr := w.logs.Close(); closeErr != nil {
			err = closeErr
		}
	}
	w.logs, w.store, w.replicas = nil, nil, nil
	return err
}

// watchdog fails the test if the engine reports damage, since the world never does any.
type watchdog struct{ *world }

func (watchdog) Enabled(context.Context, slog.Level) bool { return true }
func (d watchdog) WithAttrs([]slog.Attr) slog.Handler     { return d }
func (d watchdog) WithGroup(string) slog.Handler          { return d }

func (d watchdog) Handle(_ context.Context, r slog.Record) error {
	text := r.Message
	r.Attrs(func(a slog.Attr) bool {
		text += " " + a.String()
		return true
	})
	d.note("  log: %s", text)
	for _, alarm := range []string{"is damaged in", "damage in the journal", "are lost", "set aside", "setting aside", "directory is gone", "rebuilt a segment", "damaged checkpoint", "rebuilding the leader"} {
		if strings.Contains(r.Message, alarm) && !strings.Contains(text, syscall.EIO.Error()) && d.successor == nil {
			fail("the engine reported: %s", text)
		}
	}
	if strings.Contains(r.Message, "has failed, and is offline") && !d.faulted {
		fail("a directory went offline without a fault: %s", text)
	}
	return nil
}
