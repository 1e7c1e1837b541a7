package backup

import (
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

var (
	speedMiB        = flag.Int("mib", 1024, "the size of BenchmarkAgainstTheDisk's topic")
	speedBatchKiB   = flag.Int("batch-kib", 64, "the size of its batches")
	speedPartitions = flag.Int("partitions", 4, "the number of its partitions")
)

// BenchmarkAgainstTheDisk times each job on files that are not in the page cache, and gives it as a share
// of the speed of plain reads and synced writes of the same bytes. All files are under $TMPDIR, so backup
// and restore both read and write one disk, and are compared with a copy on it.
func BenchmarkAgainstTheDisk(b *testing.B) {
	source := start(b, nil, b.TempDir(), "log.initial.task.delay.ms=3600000")
	source.create("events", int32(*speedPartitions))
	value := make([]byte, *speedBatchKiB<<10)
	_, _ = rand.Read(value) // It never fails.
	batch := client.Batch{Records: []kmsg.Record{{Value: value}}}.Encode()
	check(b, source.conn.Set("events", "durability", "page-cache"))
	for i := range *speedMiB << 10 / *speedBatchKiB {
		_, err := source.conn.Produce("events", int32(i%*speedPartitions), batch)
		check(b, err)
	}
	took := map[string]time.Duration{}
	for b.Loop() {
		scratch := b.TempDir()
		store := NewDirStore(nil, filepath.Join(scratch, "store"))
		logs := filepath.Join(source.dir, "events-*")
		measure := func(name string, job func()) {
			for _, pattern := range []string{logs, scratch} {
				eachFile(b, pattern, func(file *os.File) error {
					return errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
				})
			}
			began := time.Now()
			job()
			took[name] += time.Since(began)
		}
		measure("read", func() { copyFiles(b, logs, io.Discard) })
		measure("copy", func() {
			out, err := os.Create(filepath.Join(scratch, "copy"))
			check(b, err)
			copyFiles(b, logs, out)
			check(b, errors.Join(out.Sync(), out.Close()))
		})
		measure("backup", func() { source.backUp(store) })
		measure("verify", func() {
			if v, err := Verify(b.Context(), store, 0, quiet()); err != nil || !v.Current {
				b.Fatalf("%+v: %v", v, err)
			}
		})
		measure("restore", func() {
			_, err := Restore(b.Context(), RestoreOptions{Store: store, Dir: filepath.Join(scratch, "data"), Reporter: quiet()})
			check(b, err)
		})
		check(b, os.RemoveAll(scratch))
	}
	b.ReportMetric(0, "ns/op")
	for name, total := range took {
		b.ReportMetric(float64(b.N**speedMiB)/total.Seconds(), name+"-MiB/s")
	}
	for job, baseline := range map[string]string{"backup": "copy", "restore": "copy", "verify": "read"} {
		b.ReportMetric(took[baseline].Seconds()/took[job].Seconds(), fmt.Sprintf("%s/%s", job, baseline))
	}
}

func eachFile(b *testing.B, pattern string, visit func(*os.File) error) {
	roots, err := filepath.Glob(pattern)
	check(b, err)
	for _, root := range roots {
		check(b, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			return errors.Join(visit(file), file.Close())
		}))
	}
}

// copyFiles hides both sides' types from io.CopyBuffer, which could otherwise share blocks and copy nothing.
func copyFiles(b *testing.B, pattern string, out io.Writer) {
	buffer := make([]byte, 1<<20)
	eachFile(b, pattern, func(file *os.File) error {
		_, err := io.CopyBuffer(struct{ io.Writer }{out}, struct{ io.Reader }{file}, buffer)
		return err
	})
}
