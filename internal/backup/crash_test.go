package backup

import (
	"fmt"
	"iter"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/broker"
	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

// everyCrash is crashfs.EveryCrash for an action with several goroutines. It yields a kill, a total power
// cut and some seeded ones, before each operation in turn.
func everyCrash(seeds int, prepare func(*crashfs.FS) (action func())) iter.Seq[crashfs.Aftermath] {
	return func(yield func(crashfs.Aftermath) bool) {
		for step, finished := 0, false; !finished; step++ {
			for how := range 2 + seeds {
				disk := crashfs.New(uint64(step*seeds + how))
				crash := []func() *crashfs.FS{disk.Kill, disk.PowerCutLosingAll, disk.PowerCut}[min(how, 2)]
				action := prepare(disk)
				var mu sync.Mutex
				var after crashfs.Aftermath
				count := 0
				disk.SetHook(func(op crashfs.Op) error {
					mu.Lock()
					defer mu.Unlock()
					if after.FS == nil && op.Kind.Mutates() {
						if count++; count > step {
							after = crashfs.Aftermath{FS: crash(), Name: fmt.Sprintf("crash %d before step %d, %s %s", how, step, op.Kind, op.Path)}
						}
					}
					return nil
				})
				if action(); after.FS == nil {
					after, finished = crashfs.Aftermath{FS: crash(), Finished: true, Name: "a crash at the end"}, true
				}
				if !yield(after) {
					return
				}
			}
		}
	}
}

func TestACrashAtAnyStepOfABackupLeavesWholeGenerations(t *testing.T) {
	t.Parallel()
	source := start(t, crashfs.New(0), "/data")
	source.create("events", 2)
	write := func() {
		source.produce(&kgo.Record{Topic: "events"}, &kgo.Record{Topic: "events", Partition: 1})
	}
	for after := range everyCrash(1, func(disk *crashfs.FS) func() {
		store := NewDirStore(disk, "/store")
		// The first generation has a chunk of its own to be freed.
		source.create("brief", 1)
		_, err := source.conn.Produce("brief", 0, client.Batch{Records: oneRecord}.Encode())
		check(t, err)
		source.backUp(store)
		check(t, source.conn.DeleteTopic("brief"))
		source.backUp(store)
		write()
		return func() { _, _ = source.tryBackUp(Options{Store: store}) } // It fails with the crash.
	}) {
		store := NewDirStore(after.FS, "/store")
		v, err := Verify(t.Context(), store, 0, quiet())
		if err != nil || len(v.Problems) > 0 || len(v.Whole) < MinKeep || after.Finished && v.Whole[len(v.Whole)-1] != 3 {
			t.Fatalf("after %s: %+v, %v", after.Name, v, err)
		}
		source.backUp(store)
		last := source.backUp(store)
		names, err := store.list(t.Context(), chunkFolder)
		check(t, err)
		m, err := readManifest(t.Context(), NewDirStore(after.FS, "/store"), last.Number)
		if err != nil || len(names) != len(m.Chunks) {
			t.Fatalf("after %s and two more backups the store has %q: %v", after.Name, names, err)
		}
	}
}

func TestACrashAtAnyStepOfARestoreLeavesAllOrNothingToServe(t *testing.T) {
	t.Parallel()
	source, store := start(t, nil, t.TempDir()), NewDirStore(crashfs.New(0), "/store")
	source.create("events", 1)
	source.produce(&kgo.Record{Topic: "events"})
	source.produce(&kgo.Record{Topic: "events"})
	check(t, source.conn.DeleteRecords("events", 0, 1))
	source.backUp(store)
	want := source.records("events", 0)
	for after := range everyCrash(6, func(disk *crashfs.FS) func() {
		return func() {
			_, _ = Restore(t.Context(), RestoreOptions{Store: store, Dir: "/data", FS: disk, Reporter: quiet()})
		} // It fails with the crash.
	}) {
		_, unmarked := after.FS.Stat("/data/" + layout.RestoringFile)
		_, empty := after.FS.Stat("/data/events-0")
		if unmarked == nil {
			_, err := broker.Start(t.Context(), broker.Options{DataDir: "/data", FS: after.FS, Listen: "127.0.0.1:0"})
			refused(t, err, "a restore into it did not finish")
		}
		_, err := Restore(t.Context(), RestoreOptions{Store: store, Dir: "/data", FS: after.FS, Reporter: quiet()})
		if complete := unmarked != nil && empty == nil; complete {
			refused(t, err, "is not empty")
		} else if err != nil || after.Finished {
			t.Fatalf("after %s the directory was not complete, and a second restore gave %v", after.Name, err)
		} else {
			after.FS = after.FS.PowerCutLosingAll()
		}
		restored := start(t, after.FS, "/data")
		same(t, restored.records("events", 0), want)
		check(t, restored.Close())
	}
}

func TestARestoreIsDurableBeforeItsMarkerGoes(t *testing.T) {
	t.Parallel()
	source, store := start(t, nil, t.TempDir()), NewDirStore(crashfs.New(0), "/store")
	source.create("events", 1)
	source.backUp(store)
	disk := crashfs.New(0)
	var after *crashfs.FS
	disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Remove && op.Path == "/data/"+layout.RestoringFile {
			after = disk.PowerCutLosingAll()
		}
		return nil
	})
	if _, err := Restore(t.Context(), RestoreOptions{Store: store, Dir: "/data", FS: disk, Reporter: quiet()}); after == nil {
		t.Fatalf("the restore never removed its marker, and gave %v", err)
	}
	for _, name := range stopFiles {
		_, err := after.Stat("/data/" + name)
		check(t, err)
	}
}
