package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/loopdisk"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/internal/e2e/workload"
)

const (
	largeValueBytes = 200 << 10
	smallValueBytes = 4 << 10
)

// smallDiskBytes is, for XFS, little more than the least that it can be made in.
var smallDiskBytes = map[string]int64{"ext4": 96 << 20, "xfs": 320 << 20}

// crampedBroker has a small disk and two topics: precious must come through whole, and bulk is for filling up.
type crampedBroker struct {
	*server.Server
	t    *testing.T
	disk *loopdisk.Disk
	// sizes lists the length of each acknowledged value, by topic and offset.
	sizes map[string][]int
}

func newCrampedBroker(t *testing.T, kind string) *crampedBroker {
	disk := newDisk(t, kind, smallDiskBytes[kind])
	b := &crampedBroker{t: t, disk: disk, sizes: map[string][]int{}, Server: newBroker(t, filepath.Join(disk.Dir(), "data"),
		// Deleted files linger for a minute by default, which a broker without room must not wait for.
		"log.initial.task.delay.ms=0", "log.retention.check.interval.ms=50", "log.segment.bytes=4194304")}
	check(t, b.Start())
	check(t, b.CreateTopic("precious", 1, nil))
	check(t, b.CreateTopic("bulk", 1, nil))
	conn := dial(t, b.Server)
	for range 100 {
		check(t, b.produce(conn, "precious", smallValueBytes))
	}
	return b
}

func valueAt(offset int64, sizeBytes int) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%08d", offset), sizeBytes/8)
}

func (b *crampedBroker) produce(conn *client.Conn, topic string, valueBytes int) error {
	want := int64(len(b.sizes[topic]))
	offset, err := conn.Produce(topic, 0, client.Batch{Records: []kmsg.Record{{Value: valueAt(want, valueBytes)}}}.Encode())
	if err != nil {
		return err
	}
	if offset != want {
		b.t.Fatalf("%s gave offset %d, not %d: a refused batch was kept, or an acknowledged one lost", topic, offset, want)
	}
	b.sizes[topic] = append(b.sizes[topic], valueBytes)
	return nil
}

// produceUntilRefused requires an error that clients retry.
func (b *crampedBroker) produceUntilRefused(topic string, valueBytes int) {
	conn := dial(b.t, b.Server)
	var err error
	for err == nil {
		err = b.produce(conn, topic, valueBytes)
	}
	if !kerr.IsRetriable(err) {
		b.t.Fatalf("a full disk gave an error that is not retriable: %v", err)
	}
}

func (b *crampedBroker) fill() {
	b.produceUntilRefused("bulk", largeValueBytes)
	b.produceUntilRefused("precious", smallValueBytes)
}

// takeTheRest is another program that leaves the file system without a free block.
func (b *crampedBroker) takeTheRest() {
	file, err := os.CreateTemp(b.disk.Dir(), "neighbour-")
	check(b.t, err)
	var size int64
	for step := int64(64 << 20); step >= 4096; {
		if err := unix.Fallocate(int(file.Fd()), 0, size, step); errors.Is(err, syscall.ENOSPC) {
			step /= 2
		} else {
			check(b.t, err)
			size += step
		}
	}
	check(b.t, file.Close())
}

// audit reads a topic from its start, and requires exactly what was acknowledged.
func (b *crampedBroker) audit(topic string) {
	conn := dial(b.t, b.Server)
	starts, err := conn.Offsets(topic, 1, client.Earliest)
	check(b.t, err)
	next, sizes := starts[0], b.sizes[topic]
	if next != 0 && topic == "precious" {
		b.t.Fatalf("%s starts at %d", topic, next)
	}
	check(b.t, conn.ReadAll(topic, 0, next, func(record *kgo.Record) {
		if record.Offset != next || next >= int64(len(sizes)) || !bytes.Equal(record.Value, valueAt(next, sizes[next])) {
			b.t.Fatalf("%s: offset %d is not as it was acknowledged", topic, next)
		}
		next++
	}))
	if next != int64(len(sizes)) {
		b.t.Fatalf("%s ends at %d, not %d", topic, next, len(sizes))
	}
}

// restartEveryWay checks after each start that reads and setting changes work.
func (b *crampedBroker) restartEveryWay() {
	ends := []func() error{
		func() error { b.Kill(); return nil },
		func() error { return workload.PowerCut(b.Server, b.disk) },
		b.Stop,
	}
	for i, end := range ends {
		stamp := fmt.Sprint(1<<40 + i)
		check(b.t, dial(b.t, b.Server).Set("precious", "retention.ms", stamp))
		check(b.t, end())
		check(b.t, b.Start())
		if got, err := dial(b.t, b.Server).Setting("precious", "retention.ms"); got != stamp {
			b.t.Fatalf("retention.ms is %q (%v), not %s", got, err, stamp)
		}
		b.audit("precious")
	}
	b.audit("bulk")
}

// requireWritesResume only retries, as a producer would.
func (b *crampedBroker) requireWritesResume() {
	for range 20 {
		check(b.t, b.Await(func(conn *client.Conn) error { return b.produce(conn, "precious", largeValueBytes) }))
	}
	b.audit("precious")
}

// requireModestOverhead also requires the reserve, which producers must not have touched.
func (b *crampedBroker) requireModestOverhead() {
	files, err := filepath.Glob(filepath.Join(b.Dir, "cordwood-journal-*"))
	check(b.t, err)
	var overhead, stored int64
	for _, path := range append(files, filepath.Join(b.Dir, "cordwood-reserve")) {
		var stat unix.Stat_t
		check(b.t, os.NewSyscallError("stat "+path, unix.Stat(path, &stat)))
		overhead += stat.Blocks * 512
	}
	for _, size := range b.sizes["bulk"] {
		stored += int64(size)
	}
	total, free, err := b.disk.Usage()
	check(b.t, err)
	b.t.Logf("of %d MiB: %d in records, %d in journal and reserve, %d free", total>>20, stored>>20, overhead>>20, free>>20)
	if overhead > total/4 || stored < total/2 {
		b.t.Error("journal and reserve must take at most a quarter of the disk, and records get at least half")
	}
}

func TestFullDiskKeepsServingAndRecovers(t *testing.T) {
	cases := []struct {
		name      string
		neighbour bool
		remedy    func(b *crampedBroker, conn *client.Conn) error
	}{
		{"delete records", false, func(b *crampedBroker, conn *client.Conn) error {
			return conn.DeleteRecords("bulk", 0, int64(len(b.sizes["bulk"])))
		}},
		{"delete the topic", true, func(_ *crampedBroker, conn *client.Conn) error { return conn.DeleteTopic("bulk") }},
		{"lower retention", true, func(_ *crampedBroker, conn *client.Conn) error { return conn.Set("bulk", "retention.bytes", "1048576") }},
	}
	onEachFileSystem(t, func(t *testing.T, kind string) {
		for _, test := range cases {
			t.Run(test.name, func(t *testing.T) {
				b := newCrampedBroker(t, kind)
				b.fill()
				b.requireModestOverhead()
				if test.neighbour {
					b.takeTheRest()
					b.fill()
				}
				b.restartEveryWay()
				b.fill()
				check(t, test.remedy(b, dial(t, b.Server)))
				b.requireWritesResume()
				stopAndVerify(t, b.Server)
			})
		}
	})
}

// The disk fills with no warning, while the journal still holds records that no segment has.
func TestFullDiskBySurprise(t *testing.T) {
	onEachFileSystem(t, func(t *testing.T, kind string) {
		b := newCrampedBroker(t, kind)
		b.takeTheRest()
		b.fill()
		b.audit("precious")
		b.restartEveryWay()

		neighbours, err := filepath.Glob(filepath.Join(b.disk.Dir(), "neighbour-*"))
		check(t, err)
		check(t, os.Remove(neighbours[0]))
		b.requireWritesResume()
		stopAndVerify(t, b.Server)
	})
}
