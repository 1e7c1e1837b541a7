package broker

import (
	"context"
	"errors"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

func TestAcknowledgedRecordSurvivesAStopAndAPowerCut(t *testing.T) {
	disk := crashfs.New(1)
	f := start(t, inMemory(Options{FS: disk}))
	f.createTopic("t", 2)
	f.produce("t", 0, "before the stop")
	must(t, f.Close())
	if disk.OpenFiles() > 0 {
		t.Errorf("%d files are still open", disk.OpenFiles())
	}

	disk = disk.PowerCutLosingAll()
	f = start(t, inMemory(Options{FS: disk}))
	f.produce("t", 1, "before the cut")

	f = start(t, inMemory(Options{FS: disk.PowerCutLosingAll()}))
	for partition, want := range []string{"before the stop", "before the cut"} {
		if got := f.first("t", int32(partition)).Value; string(got) != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestBrokersInOneProcessShareNothing(t *testing.T) {
	options := Options{DataDir: t.TempDir(), Listen: freePort}
	one, other := start(t, options), start(t, Options{DataDir: t.TempDir(), Listen: freePort})
	one.createTopic("t", 1)
	other.createTopic("t", 1)
	if _, err := Start(t.Context(), options); err == nil || !strings.Contains(err.Error(), "stop the broker") {
		t.Errorf("a second broker on the same directory gave %v", err)
	}
	if one.HTTPAddr() != "" {
		t.Errorf("HTTP is served on %s without being asked for", one.HTTPAddr())
	}
}

func TestCloseEndsWaitingFetchesAndFreesThePorts(t *testing.T) {
	f := start(t, inMemory(Options{}))
	f.createTopic("t", 1)
	f.produce("t", 0, "value")
	consumer := f.newClient(kgo.ConsumeTopics("t"), kgo.FetchMaxWait(10*patience))
	must(t, consumer.PollFetches(bounded(t)).Err())

	ctx := bounded(t)
	closed := make(chan error, 1)
	go func() { closed <- f.Close() }()
	must(t, errors.Join(f.Wait(ctx), ctx.Err()))
	must(t, errors.Join(<-closed, f.Close()))
	start(t, inMemory(Options{Listen: f.Addr(), HTTP: f.HTTPAddr()}))
}

func TestFailedStartSaysWhatToDoAndLeavesNothingBehind(t *testing.T) {
	taken, err := net.Listen("tcp", freePort)
	must(t, err)
	defer func() { must(t, taken.Close()) }()
	tests := []struct {
		options Options
		disk    error
		want    string
	}{
		{options: Options{Listen: taken.Addr().String()}, want: "choose another with --listen"},
		{options: Options{HTTP: taken.Addr().String()}, want: "choose another with --http"},
		{options: Options{Listen: "9092"}, want: "write HOST:PORT"},
		{options: Options{Settings: map[string]string{"num.partitions": "0"}}, want: "it must be a whole number"},
		{disk: syscall.EACCES, want: "read and write there"},
		{disk: syscall.EROFS, want: "mount it for writing"},
		{disk: syscall.ENOSPC, want: "free some space"},
	}
	for _, test := range tests {
		disk := crashfs.New(1)
		disk.SetHook(func(op crashfs.Op) error {
			if op.Kind.Mutates() {
				return test.disk
			}
			return nil
		})
		test.options.FS = disk
		_, err := Start(t.Context(), inMemory(test.options))
		if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line with %q", err, test.want)
		}
		if disk.OpenFiles() > 0 {
			t.Errorf("%d files are open after: %v", disk.OpenFiles(), err)
		}
	}
}

func TestAbandonedStartLosesNothing(t *testing.T) {
	disk := crashfs.New(1)
	f := start(t, inMemory(Options{FS: disk}))
	f.createTopic("t", 1)
	f.produce("t", 0, "value")
	disk = disk.PowerCutLosingAll()

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Start(ctx, inMemory(Options{FS: disk})); !errors.Is(err, context.Canceled) || disk.OpenFiles() > 0 {
		t.Fatalf("got %v, with %d files open", err, disk.OpenFiles())
	}
	if got := start(t, inMemory(Options{FS: disk})).first("t", 0).Value; string(got) != "value" {
		t.Errorf("got %q", got)
	}
}
