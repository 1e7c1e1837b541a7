package cleaner

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/segment"
)

func TestTheNewestRecordOfEachKeyStays(t *testing.T) {
	for codec := batch.None; codec <= batch.Zstd; codec++ {
		withLog(t, func(f *fixture) {
			f.codec = codec
			f.write("a=1", "b=1", "=keyless", "c=1")
			f.seal("a=2")
			f.seal("c=2", "a=3")
			f.write("b=2") // The active segment takes no part.
			f.cleanTo("[1:b=1] [5:c=2] [6:a=3] | [7:b=2]")
			f.expectFirstDirty(7)
			if first := firstBatch(f); first.Codec() != codec || first.BaseOffset() != 0 || first.LastOffset() != 3 {
				t.Errorf("the first batch has codec %s and offsets %d to %d", first.Codec(), first.BaseOffset(), first.LastOffset())
			}

			f.seal()
			f.cleanTo("[5:c=2] [6:a=3] [7:b=2] |")
			removed := f.cleaner.metrics.removedRecords
			if testutil.ToFloat64(removed.WithLabelValues("superseded")) != 4 || testutil.ToFloat64(removed.WithLabelValues("keyless")) != 1 {
				t.Error("the metrics do not count 4 superseded records and 1 without a key")
			}
			if start := f.Offsets().Start; start != 0 {
				t.Errorf("the start offset has moved to %d", start)
			}
		})
	}
}

func firstBatch(f *fixture) batch.Batch {
	for b, err := range f.Segments()[0].Batches() {
		f.check(err)
		return bytes.Clone(b)
	}
	return nil
}

func TestKeysWithOneMD5DigestBothStay(t *testing.T) {
	a, b := md5Twins(t)
	withLog(t, func(f *fixture) {
		_, err := f.AppendRecords(f.t.Context(), log.Record{Key: a, Value: []byte("1")}, log.Record{Key: b, Value: []byte("2")})
		f.check(err)
		f.seal()
		if f.clean(); len(f.committed()) != 2 {
			t.Errorf("%d of 2 records are left", len(f.committed()))
		}
	})
}

func TestATombstoneOutlivesItsValuesByTheDeleteRetention(t *testing.T) {
	withLog(t, func(f *fixture) {
		written := time.Now()
		f.seal("a=1", "a", "b=1")
		time.Sleep(100 * deleteRetention) // Its time starts with the round, however old it is.
		f.cleanTo("[1:a]* [2:b=1] |")
		for r, err := range f.Records(0) {
			if f.check(err); !r.Timestamp.Equal(written) {
				t.Errorf("the timestamp of record %d has moved to %v", r.Offset, r.Timestamp)
			}
		}
		time.Sleep(deleteRetention - time.Millisecond)
		f.cleanTo("[1:a]* [2:b=1] |")
		time.Sleep(time.Millisecond)
		f.cleanTo("[2:b=1] |")
	})
}

func TestATombstoneBeyondTheMapGetsNoHorizon(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.configure(func(c *log.Config) { c.DeleteRetention = 0 })
		f.seal("b=1")
		f.clean()
		f.write("a=1", "c=1", "b")
		f.seal()
		f.holdKeys(1)
		f.cleanTo("[0:b=1] [1:a=1 2:c=1 3:b] |")
		f.cleanTo("[0:b=1] [1:a=1 2:c=1 3:b] |")
		f.cleanTo("[1:a=1 2:c=1 3:b]* |")
		f.cleanTo("[1:a=1 2:c=1]* |")
	})
}

func TestMoreKeysThanFitTakeSeveralRounds(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.holdKeys(2)
		f.seal("a=1", "b=1", "a=2", "c=1", "b=2", "a=3", "c=2")
		f.cleanTo("[1:b=1] [2:a=2] [3:c=1] [4:b=2] [5:a=3] [6:c=2] |")
		f.expectFirstDirty(3)
		f.cleanTo("[2:a=2] [3:c=1] [4:b=2] [5:a=3] [6:c=2] |")
		f.cleanTo("[4:b=2] [5:a=3] [6:c=2] |")
		f.expectFirstDirty(7)
		if filled := testutil.ToFloat64(f.cleaner.metrics.mapFilled); filled != 2 {
			t.Errorf("the map filled %v times, want 2", filled)
		}
	})
}

func TestTheMinimumLagProtectsYoungSegments(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.configure(func(c *log.Config) { c.MinCompactionLag = time.Hour })
		f.seal("a=1", "a=2")
		time.Sleep(time.Minute)
		f.seal("a=3")
		time.Sleep(59*time.Minute - time.Millisecond)
		f.cleanTo("[0:a=1] [1:a=2] | [2:a=3] |")
		time.Sleep(time.Millisecond)
		f.cleanTo("[1:a=2] | [2:a=3] |")
		time.Sleep(time.Minute)
		f.cleanTo("[2:a=3] |")
	})
}

func TestSegmentsAreGroupedWithinTheLimits(t *testing.T) {
	t.Run("by size", func(t *testing.T) {
		withLog(t, func(f *fixture) {
			for _, record := range []string{"a=1", "b=1", "c=1", "d=1", "e=1"} {
				f.seal(record)
			}
			one := firstBatch(f)
			f.configure(func(c *log.Config) { c.SegmentBytes = 2 * int64(len(one)) })
			f.cleanTo("[0:a=1] [1:b=1] | [2:c=1] [3:d=1] | [4:e=1] |")
		})
	})
	t.Run("by index size", func(t *testing.T) {
		withLog(t, func(f *fixture) {
			for _, record := range []string{"a=1", "b=1", "c=1"} {
				f.seal(record)
			}
			f.configure(func(c *log.Config) { c.SegmentIndexBytes = 24 }) // Each has one time entry of 12 bytes.
			f.cleanTo("[0:a=1] [1:b=1] | [2:c=1] |")
		})
	})
	t.Run("by offsets", func(t *testing.T) {
		withLog(t, func(f *fixture) {
			f.seal("a=1")
			far := f.build(batch.Plain(), "b=1")
			far.SetBaseOffset(math.MaxInt32)
			f.store(far)
			f.seal()
			f.seal("c=1")
			f.cleanTo("[0:a=1] [2147483647:b=1] | [2147483648:c=1] |")
		})
	})
}

func TestASegmentWithNothingToLoseIsNotWritten(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.seal("a=1", "b=1", "c=1")
		f.seal("d=1", "e=1", "e=2")
		f.keepSegmentsApart()
		f.check(f.Sync())
		f.disk.SetHook(func(op crashfs.Op) error {
			if op.Kind.Mutates() && strings.Contains(op.Path, segment.FileName(0, "")) {
				t.Errorf("%s of %s", op.Kind, op.Path)
			}
			return nil
		})
		f.cleanTo("[0:a=1] [1:b=1] [2:c=1] | [3:d=1] [5:e=2] |")
	})
}

func TestCompactionAndRetentionTogether(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.configure(func(c *log.Config) { c.Delete, c.RetentionAge = true, time.Hour })
		f.seal("a=1", "b=1")
		time.Sleep(time.Hour)
		f.seal("c=1", "b=2")
		f.keepSegmentsApart()
		f.cleanTo("[0:a=1] [1] | [2:c=1] [3:b=2] |")

		time.Sleep(time.Millisecond) // A rewritten segment is no younger than before.
		f.check(f.ApplyRetention())
		f.expect("[2:c=1] [3:b=2] |")

		f.seal("d=1", "c=2")
		_, err := f.DeleteRecords(5)
		f.check(err)
		f.expectFirstDirty(5)
		f.cleanTo("[4:d=1] [5:c=2] |")
	})
}

func TestOldFormatsAreConverted(t *testing.T) {
	withLog(t, func(f *fixture) {
		for _, m := range []kmsg.MessageV1{{Key: []byte("a"), Value: []byte("1")}, {Key: []byte("b"), Value: []byte("1")}, {Key: []byte("a")}} {
			m.Magic, m.Timestamp = 1, time.Now().UnixMilli()
			data := m.AppendTo(nil)
			binary.BigEndian.PutUint32(data[8:], uint32(len(data)-batch.PrefixBytes))
			binary.BigEndian.PutUint32(data[12:], crc32.ChecksumIEEE(data[16:]))
			f.store(data)
		}
		f.seal()
		f.cleanTo("[1:b=1] [2:a]* |")
		if first := firstBatch(f); first.Magic() != batch.CurrentMagic {
			t.Errorf("a kept record is still in magic %d", first.Magic())
		}
	})
}

func TestAbortedDataGoesAtOnceAndMarkersAfterAHorizon(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.transact(1, "a=1")
		f.transact(2, "a=2", "b=2")
		f.end(1, commit)
		f.end(2, abort)
		f.seal("c=1")
		f.forgetProducers()
		f.cleanTo("[0:a=1] [3:commit] [4:abort] [5:c=1] |")
		f.cleanTo("[0:a=1] [3:commit] [4:abort]* [5:c=1] |")
		time.Sleep(deleteRetention)
		f.cleanTo("[0:a=1] [3:commit] [5:c=1] |")
	})
}

func TestAWrongTransactionIndexCostsNoRecord(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.transact(1, "a=1")
		f.end(1, commit)
		f.transact(2, "b=1")
		f.end(2, abort)
		f.seal()
		f.check(f.Close())
		wrong := index.Encode(nil, []index.AbortedTxn{{ProducerID: 1, FirstOffset: 0, LastOffset: 3, LastStableOffset: 4}}, 0)
		f.check(f.disk.Corrupt("/topic-0/"+segment.FileName(0, segment.TxnIndexExtension), 0, wrong))
		l, err := log.Open("/topic-0", log.Options{FS: f.disk, Config: f.Config(), CleanShutdown: true})
		f.check(err)
		f.Log = l

		if err := f.cleaner.Clean(f.t.Context(), f.Log); !errors.Is(err, index.ErrCorrupt) {
			t.Fatalf("got %v, want the index refused", err)
		}
		f.check(f.Repair(f.t.Context()))
		f.forgetProducers()
		f.cleanTo("[0:a=1] [1:commit] [3:abort] |")
	})
}

func TestTheThrottleCountsReadsAndWrites(t *testing.T) {
	withLog(t, func(f *fixture) {
		const bytesPerSecond = 100_000
		f.cleaner = New(Options{MaxBytesPerSecond: bytesPerSecond})
		for i := range 20 {
			f.seal(fmt.Sprintf("%d=%050000d", i%10, 0))
		}
		started := time.Now()
		f.clean()
		read, written := testutil.ToFloat64(f.cleaner.metrics.readBytes), testutil.ToFloat64(f.cleaner.metrics.writtenBytes)
		want := (read + written - throttleStepBytes) / bytesPerSecond
		if took := time.Since(started).Seconds(); read < 2e6 || written < 0.5e6 || math.Abs(took-want) > 0.01 {
			t.Errorf("reading %v bytes and writing %v took %v s, want %v s", read, written, took, want)
		}
	})
}

func TestARoundGivesWay(t *testing.T) {
	for name, interrupt := range map[string]func(*fixture, context.CancelFunc){
		"to its context":     func(_ *fixture, cancel context.CancelFunc) { cancel() },
		"to its deadline":    func(*fixture, context.CancelFunc) {},
		"to a truncation":    func(f *fixture, _ context.CancelFunc) { f.check(f.TruncateTo(2)) },
		"to a policy change": func(f *fixture, _ context.CancelFunc) { f.configure(func(c *log.Config) { c.Compact = false }) },
		"to closing the log": func(f *fixture, _ context.CancelFunc) { f.check(f.Close()); f.open(f.Name(), f.Config()) },
	} {
		t.Run(name, func(t *testing.T) {
			withLog(t, func(f *fixture) {
				f.seal("a="+strings.Repeat("1", 4*throttleStepBytes), "a=2")
				before := f.committed()
				f.cleaner = New(Options{MaxBytesPerSecond: 1})
				ctx, cancel := context.WithTimeout(f.t.Context(), time.Minute)
				defer cancel()
				done := make(chan error, 1)
				go func(l *log.Log) { done <- f.cleaner.Clean(ctx, l) }(f.Log)
				synctest.Wait()
				interrupt(f, cancel)
				if err := <-done; !errors.Is(err, errInterrupted) || !maps.Equal(f.committed(), before) {
					t.Errorf("got error %v, and %d of 2 records", err, len(f.committed()))
				}
				f.expectFirstDirty(0)
			})
		})
	}
}

func TestOnlyCompactedLogsAreCleaned(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.seal("a=1", "a=2")
		f.configure(func(c *log.Config) { c.Compact = false })
		if err := f.cleaner.Clean(f.t.Context(), f.Log); !errors.Is(err, ErrNotCompacted) {
			t.Errorf("got %v, want %v", err, ErrNotCompacted)
		}
		f.expect("[0:a=1] [1:a=2] |")
	})
}

func TestAFullDiskLeavesTheLogAsItWas(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.seal("a=1", "a=2")
		f.check(f.Sync())
		f.disk.SetCapacity(0)
		if err := f.cleaner.Clean(f.t.Context(), f.Log); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("got %v, want a full disk", err)
		}
		f.expect("[0:a=1] [1:a=2] |")
		entries, err := f.disk.List("/topic-0")
		if f.check(err); strings.Contains(fmt.Sprint(entries), ".cleaned") {
			t.Errorf("drafts are left among %v", entries)
		}
		f.disk.SetCapacity(1 << 30)
		f.cleanTo("[1:a=2] |")
	})
}
