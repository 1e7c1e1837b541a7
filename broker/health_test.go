package broker

import (
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

func wantPage(t *testing.T, addr, path string, wantCode int, want ...string) {
	t.Helper()
	code, body := get(t, addr, path)
	for _, text := range want {
		if code != wantCode || !strings.Contains(body, text) {
			t.Errorf("%s: want status %d and %q, got %d and\n%s", path, wantCode, text, code, body)
		}
	}
}

func TestRecoveryCanBeWatched(t *testing.T) {
	disk := crashfs.New(1)
	earlier := start(t, inMemory(Options{FS: disk}))
	earlier.createTopic("t", 1)
	earlier.produce("t", 0, "value")
	disk = disk.Kill()
	_ = earlier.Close() // Only to free its port: its disk is gone.
	addr := earlier.HTTPAddr()

	probe := sync.OnceFunc(func() {
		wantPage(t, addr, "/healthz", http.StatusOK, "recovering")
		wantPage(t, addr, "/readyz", http.StatusServiceUnavailable, "recovering")
		wantPage(t, addr, "/metrics", http.StatusOK, "\ncordwood_ready 0\n")
	})
	disk.SetHook(func(op crashfs.Op) error {
		if strings.HasSuffix(op.Path, ".log") {
			probe()
		}
		return nil
	})
	start(t, inMemory(Options{FS: disk, HTTP: addr}))
	wantPage(t, addr, "/readyz", http.StatusOK, "serving")
	wantPage(t, addr, "/metrics", http.StatusOK, "\ncordwood_ready 1\n", "\ncordwood_topics 1\n", "\ncordwood_offline_partitions 0\n")
}

func TestBrokerFailsOnlyWithItsLastDirectory(t *testing.T) {
	disk := crashfs.New(1)
	f := start(t, inMemory(Options{FS: disk, DataDir: "/a,/b"}))
	f.createTopic("t", 2)
	f.produce("t", 0, "value")
	breakDisk := func(prefix string) {
		disk.SetHook(func(op crashfs.Op) error {
			if op.Kind.Mutates() && strings.HasPrefix(op.Path, prefix) {
				return syscall.EIO
			}
			return nil
		})
		client := f.newClient(kgo.RecordPartitioner(kgo.ManualPartitioner()))
		for partition := range int32(2) {
			client.Produce(t.Context(), &kgo.Record{Topic: "t", Partition: partition}, nil)
		}
	}

	breakDisk("/b")
	eventually(t, "a directory is offline", func() bool { return len(f.logs.Offline()) == 1 })
	wantPage(t, f.HTTPAddr(), "/readyz", http.StatusOK, "serving\n/b is offline: ", "input/output error", "offline partitions: 1")
	wantPage(t, f.HTTPAddr(), "/metrics", http.StatusOK, "\ncordwood_offline_partitions 1\n")

	breakDisk("/")
	if err := f.Wait(bounded(t)); err == nil || !strings.Contains(err.Error(), "every log directory has failed") {
		t.Errorf("Wait gave %v", err)
	}
	wantPage(t, f.HTTPAddr(), "/healthz", http.StatusServiceUnavailable, "failed\n/a is offline")
}

func TestAnyOneDiskIsEnoughToGoOn(t *testing.T) {
	disk := crashfs.New(1)
	failFirst := func() {
		disk.SetHook(func(op crashfs.Op) error {
			if strings.HasPrefix(op.Path, "/a") {
				return syscall.EIO
			}
			return nil
		})
	}
	f := start(t, inMemory(Options{FS: disk, DataDir: "/a,/b"}))
	f.createTopic("t", 2)
	failFirst()
	f.produce("t", 1, "while it fails") // The producer's id is a change of the metadata.
	wantPage(t, f.HTTPAddr(), "/metrics", http.StatusOK, "\ncordwood_metadata_copies_behind 1\n", "\ncordwood_metadata_failed 0\n")

	disk = disk.PowerCutLosingAll()
	failFirst()
	f = start(t, inMemory(Options{FS: disk, DataDir: "/a,/b"}))
	f.createTopic("later", 1)
	f.produce("later", 0, "while it is dead")

	for _, dirs := range []string{"/a,/b", "/b,/replacement"} {
		disk = disk.PowerCutLosingAll()
		f = start(t, inMemory(Options{FS: disk, DataDir: dirs}))
		if a, b := f.first("t", 1).Value, f.first("later", 0).Value; string(a) != "while it fails" || string(b) != "while it is dead" {
			t.Errorf("on %s: got %q and %q", dirs, a, b)
		}
		wantPage(t, f.HTTPAddr(), "/metrics", http.StatusOK, "\ncordwood_metadata_copies_behind 0\n")
	}
}

func TestAStartStopsAtSignsThatTheMetadataWhichItCanReadIsOld(t *testing.T) {
	disk := crashfs.New(1)
	failCopyIn := func(dir string) {
		disk.SetHook(func(op crashfs.Op) error {
			if strings.HasPrefix(op.Path, dir+"/cordwood-metadata") {
				return syscall.EIO
			}
			return nil
		})
	}
	f := start(t, inMemory(Options{FS: disk, DataDir: "/a,/b"}))
	f.createTopic("early", 1)
	failCopyIn("/b")
	f.createTopic("late", 1)
	f.produce("late", 0, "known only to /a")

	disk = disk.PowerCutLosingAll()
	failCopyIn("/a")
	if b, err := Start(t.Context(), inMemory(Options{FS: disk, DataDir: "/a,/b"})); err == nil {
		must(t, b.Close())
		t.Fatal("it starts without the topic")
	} else if !strings.Contains(err.Error(), `"late-0" is not in the metadata that can be read`) {
		t.Fatal(err)
	}
	f = start(t, inMemory(Options{FS: disk.Kill(), DataDir: "/a,/b"}))
	if got := f.first("late", 0).Value; string(got) != "known only to /a" {
		t.Errorf("got %q", got)
	}
}

func TestFailedMetadataIsReported(t *testing.T) {
	disk := crashfs.New(1)
	f := start(t, inMemory(Options{FS: disk}))
	disk.SetHook(func(op crashfs.Op) error {
		if strings.Contains(op.Path, "cordwood-metadata") {
			return syscall.EIO
		}
		return nil
	})
	if _, err := f.admin.CreateTopic(bounded(t), 1, -1, nil, "t"); err == nil {
		t.Error("a topic was created")
	}
	wantPage(t, f.HTTPAddr(), "/readyz", http.StatusOK, "metadata cannot be changed")
	wantPage(t, f.HTTPAddr(), "/metrics", http.StatusOK, "\ncordwood_metadata_failed 1\n")
}
