package broker

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/doctor"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

// The doctor's other findings are tested through its command. This one needs half an hour of history.
func TestDoctorForeseesAFullDisk(t *testing.T) {
	disk := crashfs.New(1)
	disk.SetCapacity(64 << 20)
	f := start(t, inMemory(Options{FS: disk, Settings: map[string]string{"log.journal.bytes": "1048576", "log.segment.bytes": "1048576"}}))
	f.examiner.Close() // The test keeps the time.
	f.createTopic("quiet", 1)
	f.createTopic("flood", 1)
	f.produce("quiet", 0, "one")
	client := f.newClient(append(extension.ClientOptions(), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	diagnose := func() doctor.Report {
		report, err := extension.Diagnose.Send(bounded(t), client, extension.DiagnoseRequest{})
		must(t, err)
		return report
	}
	if report := diagnose(); len(report.Findings) != 0 || len(report.Skipped) != 1 || report.Skipped[0].Check != doctor.Disks {
		t.Errorf("without a history: %+v", report)
	}
	now := time.Now()
	for minutes := 32; minutes > 0; minutes-- {
		f.examiner.NoteFreeSpace(now.Add(-time.Duration(minutes) * time.Minute))
		must(t, client.ProduceSync(bounded(t), &kgo.Record{Topic: "flood", Value: make([]byte, 600_000)}).FirstErr())
	}
	report := diagnose()
	if len(report.Findings) != 1 || len(report.Skipped) != 0 {
		t.Fatalf("%+v", report)
	}
	found := report.Findings[0]
	want := regexp.MustCompile(`^Log directory /data on broker 1 will be full in \d+ \w+, at about .* Topics that grow: flood \(by [^(]*\)\.$`)
	if text := found.Summary + " " + strings.Join(found.Details, " "); found.Kind != doctor.DiskFilling || !want.MatchString(text) {
		t.Errorf("%s: %s", found.Kind, text)
	}
	disk.SetCapacity(1 << 30)
	if report := diagnose(); len(report.Findings) != 0 {
		t.Errorf("with more room: %+v", report)
	}
}

// Somebody who opens the console or runs the doctor may well do so because a disk or a follower hangs.
func TestDoctorAndConsoleDoNotWaitForACoordinatorsWrite(t *testing.T) {
	disk := crashfs.New(1)
	f := start(t, inMemory(Options{FS: disk, Settings: map[string]string{"offsets.topic.num.partitions": "1", "log.initial.task.delay.ms": "86400000"}}))
	f.createTopic("orders", 1)
	f.produce("orders", 0, "one", "two")
	f.commitOffset("billing", "orders", 0, 0)

	stuck := make(chan struct{})
	disk.SetHook(func(op crashfs.Op) error {
		if op.Kind == crashfs.Sync {
			<-stuck
		}
		return nil
	})
	var committing sync.WaitGroup
	defer committing.Wait()
	defer close(stuck)
	committing.Go(func() {
		offsets := kadm.Offsets{}
		offsets.AddOffset("orders", 0, 1, -1)
		_ = f.admin.CommitAllOffsets(t.Context(), "billing", offsets) // The page shows that it has arrived.
	})
	awaitPage(t, f.HTTPAddr(), consoleAPI+"groups", http.StatusOK, `"lag":"1","partial":false`)
	report := consoleAnswer[doctor.Report](t, f.Broker, "findings")
	if len(report.Findings) != 0 || slices.ContainsFunc(report.Skipped, func(s doctor.Skip) bool { return s.Check != doctor.Disks }) {
		t.Errorf("%+v", report)
	}
}
