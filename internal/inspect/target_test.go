package inspect

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

func TestAPathLimitsWhatIsListedAndRepaired(t *testing.T) {
	const pricesLog = "prices-0/00000000000000000000.log"
	index40 := ordersFile(40, ".index")
	n := stopped(t)
	all(flipping(log20, 80), flipping(index40, 7), flipping(pricesLog, 300), replacing(checkpoint.HighWatermarkFile, "x"))(n)
	for name, want := range map[string]int{
		"": 4, "orders-0": 2, "prices-0": 1, log20: 1, index40: 1, checkpoint.HighWatermarkFile: 1,
		log60: 0, ordersFile(40, ".log"): 0, "orders-0/partition.metadata": 0, checkpoint.RecoveryPointFile: 0,
	} {
		if problems := n.verify(name); strings.Count(problems, "\n") != want {
			t.Errorf("%q has these problems, and should have %d:\n%s", name, want, problems)
		}
	}
	for done, name := range []string{index40, checkpoint.HighWatermarkFile, "prices-0", log20} {
		if n.repair(name); strings.Count(n.verify(""), "\n") != 3-done {
			t.Fatalf("repairing %s leaves\n%s", name, n.verify(""))
		}
	}
	if got, want := string(n.read(checkpoint.HighWatermarkFile)), "0\n2\norders 0 76\nprices 0 32\n"; got != want {
		t.Errorf("the high watermarks are %q, want %q", got, want)
	}
}

func TestAPathThatIsNoneOfOursIsRefused(t *testing.T) {
	n := withFile(t, 1)
	for name, want := range map[string]string{"": "holds neither", "file": "is not named like", "missing": "no such file"} {
		n.withoutWrites(func() {
			_, verifyErr := Verify(t.Context(), path(name), Options{FS: n.disk})
			_, repairErr := Repair(t.Context(), path(name), Options{FS: n.disk})
			for _, err := range []error{verifyErr, repairErr, Dump(t.Context(), t.Output(), path(name), DumpOptions{FS: n.disk})} {
				if err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("%q gives %v, want %q", name, err, want)
				}
			}
		})
	}
}

func TestRepairNeedsTheLock(t *testing.T) {
	n := filled(t)
	for _, name := range []string{"", "orders-0", log20} {
		if _, err := Repair(t.Context(), path(name), Options{FS: n.disk}); !errors.Is(err, vfs.ErrLocked) {
			t.Errorf("repairing %q beside a broker gives %v", name, err)
		}
	}
}

func TestACrashAloneNeedsNoRepair(t *testing.T) {
	n := crashed(t)
	n.replace(log60, append(n.read(log60), make([]byte, 4*batchBytes+50)...)) // Holes, and then a torn batch.
	before := len(n.files())
	if changes := n.repair(""); changes != "" || len(n.files()) != before {
		t.Errorf("repair says\n%s", changes)
	}
}

func TestProgressRisesToTheTotal(t *testing.T) {
	n := stopped(t)
	var done []int64
	var total int64
	summary, err := Verify(t.Context(), root, Options{FS: n.disk, Progress: func(doneBytes, totalBytes int64) {
		done, total = append(done, doneBytes), totalBytes
	}})
	if want := (Summary{Partitions: 2, Segments: 6, Bytes: total}); err != nil || summary != want || !slices.IsSorted(done) || done[len(done)-1] != total {
		t.Errorf("got %+v and %v, after the progress %v of %d", summary, err, done, total)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := Verify(ctx, root, Options{FS: n.disk, Progress: func(int64, int64) { cancel() }}); !errors.Is(err, context.Canceled) {
		t.Errorf("an interrupted check gives %v", err)
	}
}

func TestAFileThatCannotBeReadStopsNothingElse(t *testing.T) {
	n := stopped(t)
	n.flip(log60, 80)
	n.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Read && op.Path == path(log20) {
			return syscall.EIO
		}
		return nil
	})
	repaired, err := Repair(t.Context(), root, Options{FS: n.disk})
	if err != nil || repaired.Found != 2 || len(repaired.Remaining) != 1 || !strings.Contains(repaired.Remaining[0].String(), "input/output error") {
		t.Errorf("got %v and %v, want one problem repaired and the read error left", repaired, err)
	}
}

func TestNamesStayText(t *testing.T) {
	n := stopped(t)
	n.check(n.disk.Mkdir(path("\x1b[2J\nproblem")))
	var lines []string
	_, err := Verify(t.Context(), root, Options{FS: n.disk, Report: func(f Finding) { lines = append(lines, f.String()) }})
	if err != nil || len(lines) != 1 || strings.ContainsAny(lines[0], "\x1b\n") {
		t.Errorf("got %q and %v", lines, err)
	}
}

// fromKafka returns a node with partitions that Kafka wrote, and nothing else.
func fromKafka(t *testing.T, stop string) *node {
	n, source := &node{t: t, disk: crashfs.New(1)}, os.DirFS(filepath.Join("..", "..", "log", "testdata", "kafka", stop))
	names, err := fs.Glob(source, "*-0/*")
	if err != nil || len(names) == 0 {
		t.Fatalf("there is no test data: %v", err)
	}
	for _, name := range names {
		data, err := fs.ReadFile(source, name)
		n.check(errors.Join(err, vfs.MkdirAll(n.disk, filepath.Dir(path(name)))))
		n.replace(name, data)
	}
	return n
}

func TestKafkasPartitionsOnTheirOwn(t *testing.T) {
	for _, stop := range []string{"stopped", "killed"} {
		t.Run(stop, func(t *testing.T) {
			n := fromKafka(t, stop)
			n.expectHealthy()
			logs := n.named("*/00000000000000000000.log")
			for _, name := range logs {
				n.flip(name, batch.HeaderBytes-1)
			}
			before := n.files()
			if problems := n.verify(""); strings.Count(problems, "at position 0 are damaged") != len(logs) {
				t.Errorf("with %d damaged segments, verify finds\n%s", len(logs), problems)
			}
			if changes := n.repair(""); strings.Count(changes, "LOST") != len(logs) {
				t.Errorf("with %d damaged segments, repair says\n%s", len(logs), changes)
			}
			n.expectHealthy()
			n.expectKept(before)
		})
	}
}

func TestKafka6264ASegmentWhoseOffsetsOverflowIsSplit(t *testing.T) {
	n := withFile(t, 1)
	n.check(n.disk.Mkdir(path("orders-0")))
	n.replace(ordersFile(0, ".log"), slices.Concat(batch.Empty(0, 1, 0), batch.Empty(math.MaxInt32+5, math.MaxInt32+6, 0)))
	if problems := n.verify("orders-0"); !strings.Contains(problems, "has to be split") {
		t.Errorf("verify finds\n%s", problems)
	}
	if n.repair("orders-0"); len(n.named("orders-0/0*.log")) != 2 {
		t.Errorf("the files are %q", n.named("orders-0/*"))
	}
}
