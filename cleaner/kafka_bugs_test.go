package cleaner

import (
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/log"
)

// follower returns a new log that knows nothing but the batches of this one.
func (f *fixture) follower() *fixture {
	follower := newFixture(f.t, "follower-0", 2)
	for _, s := range f.Segments() {
		for b, err := range s.Batches() {
			f.check(err)
			f.check(follower.AppendReplicated(b))
		}
	}
	return follower
}

func TestKafka5490AProducersLastBatchKeepsItsHeader(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.produce(7, "a=1")
		last := f.next(7, false, "a=2", "b=2")
		retry := append(batch.Batch(nil), last...)
		f.store(last)
		f.seal("a=3", "b=3")
		f.cleanTo("[2 p7] [3:a=3] [4:b=3] |")
		if appended, err := f.follower().Append(retry); err != nil || !appended.Duplicate || appended.FirstOffset != 1 {
			t.Errorf("a retry gives %+v and %v, want the duplicate at offset 1", appended, err)
		}
		f.forgetProducers()
		f.cleanTo("[3:a=3] [4:b=3] |")
	})
}

func TestKafka8335OnlyOneEmptyBatchStaysWhenSequencesRepeat(t *testing.T) {
	withLog(t, func(f *fixture) {
		for range 3 {
			clear(f.sequences)
			f.transact(7, "a=1")
			f.end(7, commit)
		}
		f.seal("a=2")
		f.cleanTo("[1:commit] [3:commit] [4 p7] [5:commit] [6:a=2] |")
		f.clean()
		time.Sleep(deleteRetention)
		f.cleanTo("[4 p7] [5:commit] [6:a=2] |")
	})
}

func TestKafka7467AnEmptyControlBatchIsTolerated(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.store(batch.NewMarker(7, 3, batch.Marker{}, time.Now().UnixMilli()))
		f.seal("a=1")
		f.cleanTo("[0:abort]* [1:a=1] |")
		time.Sleep(deleteRetention)
		f.cleanTo("[0 p7] [1:a=1] |")

		f.seal("b=1")
		f.cleanTo("[0 p7] [1:a=1] [2:b=1] |")
		f.cutPower()
		if got := f.committed(); len(got) != 2 {
			t.Errorf("a consumer gets %v", got)
		}
		if _, err := f.follower().Append(f.next(7, true, "c=1")); !errors.Is(err, kerr.InvalidProducerEpoch) {
			t.Errorf("a fenced producer gets %v", err)
		}
	})
}

func TestKafka8351ATransactionSpansGroups(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.transact(7, "a=1")
		f.seal()
		f.end(7, commit)
		f.seal()
		f.keepSegmentsApart()
		f.forgetProducers()
		for range 3 {
			f.cleanTo("[0:a=1] | [1:commit] |")
			time.Sleep(deleteRetention)
		}
	})
}

func TestKafka13727TheTransactionIndexCoversMoreThanTheMap(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.write("a=1", "a=2", "b=1")
		f.transact(7, "a=aborted")
		f.end(7, abort)
		f.seal()
		f.holdKeys(1)
		f.cleanTo("[1:a=2 2:b=1] [3:a=aborted] [4:abort] |")
		if got, want := f.committed(), (map[int64]string{1: "a=2", 2: "b=1"}); !maps.Equal(got, want) {
			t.Errorf("a consumer gets %v, want %v", got, want)
		}
	})
}

func TestKafka13194NothingUndecidedReplacesARecord(t *testing.T) {
	t.Run("above the high watermark", func(t *testing.T) {
		withLog(t, func(f *fixture) {
			f.seal("a=1")
			f.write("a=2")
			f.check(f.AppendReplicated(f.build(batch.Fields{BaseOffset: 2, ProducerID: -1}, "a=3")))
			f.check(f.Roll())
			segments, p := f.Segments(), positionOf(f.Log, time.Now())
			if spans, err := p.cleanable(spansOf(segments[:2], 3)); err != nil || len(spans) != 1 {
				t.Errorf("with %+v, %d segments count as cleanable (%v), want 1", f.Offsets(), len(spans), err)
			}
		})
	})
	t.Run("in an open transaction", func(t *testing.T) {
		withLog(t, func(f *fixture) {
			f.seal("a=1", "a=2")
			f.write("b=1")
			f.transact(7, "a=3")
			f.seal("b=2")
			f.cleanTo("[1:a=2] | [2:b=1] [3:a=3] [4:b=2] |")
			f.end(7, abort)
			f.cleanTo("[1:a=2] [3 p7] [4:b=2] | [5:abort]")
		})
	})
}

func TestKafka8764AGapAtTheEndCountsAsCleaned(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.write("a=1")
		far := f.build(batch.Plain(), "b=1")
		far.SetBaseOffset(1 << 32)
		f.store(far)
		f.cleanTo("[0:a=1] | [4294967296:b=1]")
		f.expectFirstDirty(1 << 32)
	})
}

func TestKafka6834ABatchAboveALoweredLimitIsCleaned(t *testing.T) {
	withLog(t, func(f *fixture) {
		large := strings.Repeat("v", 900<<10)
		f.write("a=1", "b="+large)
		f.seal("a=2")
		f.configure(func(c *log.Config) { c.MaxMessageBytes, c.MaxDecompressedRecordBytes, c.SegmentBytes = 100, 100, 1000 })
		f.cleanTo("[1:b=" + large + "] | [2:a=2] |")
	})
}

func TestKafka5316ABatchMayGrowWhenRewritten(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.write("a", "b", "c")
		f.seal("d")
		f.keepSegmentsApart()
		first := firstBatch(f)
		f.configure(func(c *log.Config) { c.MaxMessageBytes = int64(len(first)) })
		// Timestamps are stored as distances from the horizon, which take more bytes.
		f.cleanTo("[0:a 1:b 2:c]* | [3:d]* |")
		if grown := firstBatch(f); len(grown) <= len(first) {
			t.Errorf("the batch had %d bytes and has %d", len(first), len(grown))
		}
	})
}

func TestKafka17076TheEndOffsetSurvives(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.seal("a=1", "b=1", "b")
		f.clean()
		time.Sleep(deleteRetention)
		f.cleanTo("[0:a=1] [2] |")
		if end := f.follower().Offsets().End; end != 3 || len(f.committed()) != 1 {
			t.Errorf("a follower ends at %d, want 3", end)
		}
		f.seal("c=1")
		f.cleanTo("[0:a=1] [3:c=1] |")
	})
}

func TestKafka8522ATombstoneGoesByItsHorizonNotItsFile(t *testing.T) {
	withLog(t, func(f *fixture) {
		f.seal("a")
		f.clean()
		f.check(f.Segments()[0].SetModTime(time.Now().Add(-100 * deleteRetention)))
		f.cleanTo("[0:a]* |")

		// Each round joins it with a newer segment, and so gives it a newer file.
		time.Sleep(deleteRetention / 2)
		f.seal("b=1")
		f.cleanTo("[0:a]* [1:b=1] |")
		time.Sleep(deleteRetention / 2)
		f.seal("b=2")
		f.cleanTo("[2:b=2] |")
	})
}
