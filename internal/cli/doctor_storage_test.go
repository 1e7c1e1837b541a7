package cli

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/doctor"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

// refuse keeps files with some text in their paths from being created, in a way that does not fail the disk.
func (p *patient) refuse(text string) {
	p.disk.SetHook(func(op crashfs.Op) error {
		if text != "" && op.Kind == crashfs.Create && strings.Contains(op.Path, text) {
			return syscall.EMFILE
		}
		return nil
	})
}

func TestDoctorNamesWhatBlocksRetention(t *testing.T) {
	t.Parallel()
	p := admitPatient(t, "log.retention.check.interval.ms=20")
	p.createTopic("held", "internal.segment.bytes=1024", "retention.ms=1h", "retention.hold.groups=audit")
	p.write(p.client, "held", 4, 2*time.Hour)
	p.commit("audit", "held", 1)
	p.finds(doctor.RetentionHeld, `^Group audit keeps retention from freeing 1.8 KiB of held .* from offset 1`)
	p.do("topic", "alter", "held", "--set", "retention.hold.max.bytes=2000")
	p.treat(p.finds(doctor.GroupLosingRecords, `^Group audit .* once its hold yields`), "topic alter", false)
	p.recovers(doctor.GroupLosingRecords)
	p.do("topic", "alter", "held", "--set", "retention.hold.backup=true")
	p.commit("audit", "held", 4)
	p.do("topic", "alter", "held", "--set", "retention.hold.groups=")
	p.write(p.client, "held", 2, 2*time.Hour)
	p.treat(p.finds(doctor.RetentionHeld, `^The backup keeps`), "topic alter", true)
	p.recovers(doctor.RetentionHeld)
	p.commit("audit", "held", 6)

	p.createTopic("hidden", "internal.segment.bytes=1024")
	p.write(p.client, "hidden", 4, 0)
	for _, verb := range []string{"attach", "purge"} {
		p.do("retention", "detach", "hidden", "--before", "2")
		p.treat(p.finds(doctor.RetentionDetached, `take 1.2 KiB in hidden-0`), "retention "+verb, verb == "purge")
		p.recovers()
	}

	p.createTopic("slow", "retention.ms=-1")
	p.write(p.client, "slow", 1, 72*time.Hour)
	p.write(p.client, "slow", 1, 0)
	p.do("topic", "alter", "slow", "--set", "retention.ms=1d", "--yes")
	p.treat(p.finds(doctor.RetentionUnrolled, `retention.ms is 24 hours .* slow-0 .* 3 days old`), "topic alter", true)
	p.recovers()
}

func TestDoctorNamesWhatBlocksCompaction(t *testing.T) {
	t.Parallel()
	p := admitPatient(t, "log.checkpoint.bytes=1048576")
	p.refuse(".cleaned")
	p.createTopic("state", "cleanup.policy=compact", "internal.segment.bytes=1024")
	p.write(p.client, "state", 4, 0)
	p.finds(doctor.CompactionFailing, `^Topic state cannot be compacted.* too many open files`)
	p.refuse("")
	p.recovers()

	pause := func(d time.Duration) {
		_, err := extension.PauseCompaction.Send(p.ctx(), p.client, extension.PauseCompactionRequest{Millis: d.Milliseconds()})
		p.must(err)
	}
	pause(time.Minute)
	p.finds(doctor.CompactionPaused, `on broker 1`)
	pause(0)
	p.recovers()

	p.must(p.Close())
	p.options.Settings["log.cleaner.enable"] = "false"
	p.must(p.start())
	p.finds(doctor.CompactionOff, `^Broker 1 `)
}

func TestDoctorNamesDamage(t *testing.T) {
	t.Parallel()
	p := admitPatient(t)
	p.createTopic("orders", "internal.segment.bytes=1024")
	p.write(p.client, "orders", 4, 0)
	p.must(p.Close())
	p.must(p.disk.Corrupt("/data/orders-0/00000000000000000001.log", 100, []byte("rot")))
	p.options.Settings["log.scrub.interval.ms"] = "10"
	p.refuse("orders-0/cordwood-damaged")
	p.must(p.start())
	p.finds(doctor.PartitionDamaged, `orders-0 on broker 1 waits for its repair`)

	p.must(p.Close())
	p.refuse("")
	p.must(p.start())
	f := p.finds(doctor.PartitionLostRecords, `orders-0 on broker 1 lacks offsets 1 to 1, whose bytes are in /data/orders-0/`)
	p.must(p.Close())
	_, file, _ := strings.Cut(strings.TrimSuffix(f.Details[0], "."), " are in ")
	p.must(p.disk.Remove(file))
	p.must(p.start())
	p.recovers()
}

func TestDoctorNamesAFullDisk(t *testing.T) {
	t.Parallel()
	p := planPatient(t, "log.segment.delete.delay.ms=0", "log.retention.check.interval.ms=20")
	p.disk.SetCapacity(16 << 20)
	p.must(p.start())
	p.createTopic("bulky", "segment.bytes=1MiB")
	impatient := p.newClient(kgo.RecordRetries(0), kgo.DisableIdempotentWrite())
	p.until("the disk is full", func() bool {
		return impatient.ProduceSync(p.ctx(), &kgo.Record{Topic: "bulky", Value: make([]byte, 900_000)}).FirstErr() != nil
	})
	p.treat(p.finds(doctor.DiskFull, `^Log directory /data on broker 1 is full.* bulky \(`), "topic alter", true)
	p.recovers()
}

func TestDoctorNamesAFailedDisk(t *testing.T) {
	t.Parallel()
	p := admitPatient(t, "log.dirs=/one,/two")
	p.do("topic", "create", "orders", "--partitions", "2")
	p.must(p.Close())
	p.disk.SetHook(func(op crashfs.Op) error {
		if strings.HasPrefix(op.Path, "/two/") {
			return syscall.EIO
		}
		return nil
	})
	p.must(p.start())
	p.finds(doctor.DiskOffline, `^Log directory /two on broker 1 is offline .*input/output error`)
	p.finds(doctor.PartitionOffline, `^No leader for orders-\d Clients`)
	p.findsAsOnKafka(doctor.PartitionOffline, "orders-")
	p.must(p.Close())
	p.refuse("")
	p.must(p.start())
	p.recovers()
}
