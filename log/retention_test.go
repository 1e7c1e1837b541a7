package log_test

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
)

func TestRetention(t *testing.T) {
	// Segments of two batches begin at 0, 2, 4 and 6. They are 3, 2, 1 and 0 minutes old.
	for name, c := range map[string]struct {
		configure func(*log.Config)
		wantStart int64
		reason    string
	}{
		"by age":                  {func(c *log.Config) { c.RetentionAge = 2*time.Minute - 1 }, 4, "retention.ms"},
		"not at exactly the age":  {func(c *log.Config) { c.RetentionAge = 2 * time.Minute }, 2, "retention.ms"},
		"by size":                 {func(c *log.Config) { c.RetentionBytes = 4 * batchBytes }, 4, "retention.bytes"},
		"never below the size":    {func(c *log.Config) { c.RetentionBytes = 4*batchBytes + 1 }, 2, "retention.bytes"},
		"the active segment too":  {func(c *log.Config) { c.RetentionBytes = 0 }, 8, "retention.bytes"},
		"by size and then by age": {func(c *log.Config) { c.RetentionBytes, c.RetentionAge = 6*batchBytes, time.Second }, 6, "retention.ms"},
		"not without delete":      {func(c *log.Config) { c.Delete, c.RetentionBytes = false, 0 }, 0, ""},
		"not with no limits":      {func(c *log.Config) { c.RetentionAge = log.Forever }, 0, ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, func(config *log.Config) {
				config.SegmentBytes, config.FileDeleteDelay = 2*batchBytes, 0
				c.configure(config)
			})
			for range 4 {
				f.now = f.now.Add(time.Minute)
				f.fill(2)
			}
			f.must(f.ApplyRetention())
			f.cutPower()
			f.wantOffsets(span(c.wantStart, 8))
			f.must(f.Sweep())
			wantEqual(t, "the number of .log files", len(f.files(".log")), max(4-int(c.wantStart)/2, 1))
			if !strings.Contains(f.logged.String(), c.reason) {
				t.Errorf("the log does not say why: %s", f.logged.String())
			}
		})
	}
}

func TestAFutureTimestampHoldsBackTheSegmentsAfterIt(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.RetentionAge, c.SegmentBytes = time.Second, batchBytes })
	for _, ms := range []int64{-5000, 60_000, -5000, -5000} {
		f.commit(f.build(batch.Plain(), epochMs+ms))
	}
	f.must(f.ApplyRetention())
	f.wantOffsets(span(1, 4))
}

func TestDeletedFilesWaitForTheirDelayAndOpenSlicesOutliveThem(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.FileDeleteDelay = time.Minute })
	f.fillSegments(2)
	fetched, err := f.Read(0, log.ReadOptions{MaxBytes: 1 << 20})
	f.must(err)
	_, err = f.DeleteRecords(-1)
	f.must(err)
	f.must(f.Sweep())
	f.wantFiles(".deleted", "0.index.deleted", "0.log.deleted", "0.timeindex.deleted")
	f.now = f.now.Add(time.Minute)
	f.must(f.Sweep())
	f.wantFiles("0.")
	data, err := fetched.Batches.AppendTo(nil)
	f.must(err)
	fetched.Batches.Release()
	wantEqual(t, "the bytes that were read", len(data), 2*batchBytes)
}

func TestDeleteRecords(t *testing.T) {
	f := newFixture(t, nil)
	f.commit(f.build(batch.Plain(), epochMs, epochMs, epochMs))
	_, err := f.Append(f.build(batch.Plain(), epochMs))
	f.must(err)
	for _, offset := range []int64{-2, 4} {
		_, err = f.DeleteRecords(offset)
		wantError(t, err, kerr.OffsetOutOfRange)
	}
	for _, offset := range []int64{2, 1} { // It may land inside a batch, and never goes back.
		start, err := f.DeleteRecords(offset)
		f.must(err)
		wantEqual(t, "the start", start, 2)
	}
	f.options.Config.Delete, f.options.Config.Compact = false, true
	f.cutPower()
	f.wantOffsets(span(2, 3))
	_, err = f.DeleteRecords(3)
	wantError(t, err, kerr.PolicyViolation)
}

func TestOffsetsBelowADurableStartAreNotReusedEvenIfTheirRecordsWereNotDurable(t *testing.T) {
	f := newFixture(t, func(c *log.Config) { c.Durability = log.DurabilityPageCache })
	f.fill(5)
	_, err := f.DeleteRecords(4)
	f.must(err)
	f.cutPower()
	f.fill(1)
	f.wantOffsets(span(4, 5))
	wantEqual(t, "the number of losses", len(f.Losses()), 0)
}

func TestACrashDuringRetentionLeavesNoHole(t *testing.T) {
	var f *fixture
	for after := range crashfs.EveryCrash(seeds(6), func(disk *crashfs.FS) func() {
		f = fixtureOn(t, disk, func(c *log.Config) {
			c.RetentionBytes, c.Durability, c.FileDeleteDelay = 2*batchBytes, log.DurabilityPageCache, 0
		})
		f.fillSegments(2, 2, 2)
		f.fill(2)
		return func() { _ = f.ApplyRetention() }
	}) {
		f.open(after.FS)
		o := f.Offsets()
		if o.Start != 6 && (o.Start != 0 || after.Finished) || after.Finished && o.End != 8 {
			t.Fatalf("%s: the offsets are %+v", after.Name, o)
		}
		f.wantOffsets(span(o.Start, o.End))
	}
}
