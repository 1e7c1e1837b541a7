package browse

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cordwood/cordwood/internal/extension"
)

func TestHistoryKeepsTenMinutesOfRates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, readings := New(nil, nil, nil), uint64(0)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour+time.Second)
		defer cancel()
		b.Sample(ctx, func() Reading {
			readings++
			return Reading{ProducedBytes: 500 * int64(readings), Produces: 100 * readings, Latency: []Bucket{{0.001, 0}, {0.003, 98 * readings}}}
		})
		activity, _ := b.LocalActivity(ctx, struct{}{})
		first, last := activity.Samples[0], activity.Samples[len(activity.Samples)-1]
		if last.TimeMs-first.TimeMs != 598_000 || last.ProducedBytes != 250 || last.MedianMs < 2 || last.MedianMs > 2.1 || last.P99Ms != 3 {
			t.Errorf("the samples go from %+v to %+v", first, last)
		}
	})
}

func TestBrokersAreCombinedByAge(t *testing.T) {
	young := []extension.Sample{{FetchedBytes: 1, P99Ms: 9, DiskUsedBytes: 9, DiskTotalBytes: 10}}
	old := []extension.Sample{{FetchedBytes: 2}, {FetchedBytes: 4, P99Ms: 1, DiskUsedBytes: 50, DiskTotalBytes: 100}}
	want := extension.Sample{FetchedBytes: 5, P99Ms: 9, DiskUsedBytes: 9, DiskTotalBytes: 10}
	if got := combine(young, old); len(got) != 2 || got[0].FetchedBytes != 2 || got[1] != want {
		t.Errorf("got %+v", got)
	}
}

func TestManySegmentsMakeFewRuns(t *testing.T) {
	each := make([]extension.SegmentRun, 100_000)
	next := int64(1 << 60)
	for i := range each {
		each[i] = extension.SegmentRun{Base: next, Next: next + 1 + int64(i%1000*i), Segments: 1, Bytes: 3, Suspect: i == 7}
		next = each[i].Next
	}
	runs, segments, bytes, reached := join(each), 0, int64(0), each[0].Base
	for _, run := range runs {
		if run.Base != reached {
			t.Fatalf("a run begins at %d, after one that ends at %d", run.Base, reached)
		}
		segments, bytes, reached = segments+run.Segments, bytes+run.Bytes, run.Next
	}
	if len(runs) > maxRuns+2 || segments != len(each) || bytes != 300_000 || reached != next || !runs[0].Suspect || runs[len(runs)-1].Segments != 1 {
		t.Errorf("%d runs have %d segments and %d bytes up to %d", len(runs), segments, bytes, reached)
	}
}
