package broker

import (
	"regexp"
	"strings"
	"testing"
	"time"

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
