package log_test

import (
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/log"
)

func newReplicated(t *testing.T) *fixture {
	return newFixture(t, func(c *log.Config) { c.Replicated = true })
}

// store appends without waiting for other replicas.
func (f *fixture) store(count int) {
	f.t.Helper()
	for range count {
		_, err := f.Append(f.build(batch.Plain(), epochMs))
		f.must(err)
	}
	f.must(f.CommitLocally(f.t.Context()))
}

func TestTheHighWatermarkWaitsForOtherReplicasAndNeverFalls(t *testing.T) {
	f := newReplicated(t)
	_, err := f.Append(f.build(batch.Plain(), epochMs))
	wantError(t, err, kerr.NotLeaderForPartition)
	f.must(f.BeginEpoch(1))
	f.store(5)
	for _, step := range [][2]int64{{0, 0}, {2, 2}, {1, 2}, {99, 5}} {
		f.SetReplicated(step[0])
		wantEqual(t, "the high watermark", f.Offsets().HighWatermark, step[1])
	}
	f.store(1)
	wantEqual(t, "the high watermark after an offset beyond the end", f.Offsets().HighWatermark, 5)
	f.SetReplicated(math.MaxInt64)
	f.store(1)
	wantEqual(t, "the high watermark with nobody to wait for", f.Offsets().HighWatermark, 7)
}

func TestALeaderFailsOnceItsLogHasFollowed(t *testing.T) {
	f := newReplicated(t)
	f.must(f.BeginEpoch(1))
	f.store(1)
	old, waited := f.Leader(1), make(chan error)
	go func() { waited <- old.Commit(t.Context(), 1) }()
	f.Follow()
	wantError(t, <-waited, kerr.NotLeaderForPartition)

	f.must(f.BeginEpoch(3))
	f.SetReplicated(1)
	_, err := old.AppendInternal(f.build(batch.Plain(), epochMs))
	wantError(t, err, kerr.NotLeaderForPartition)
	wantError(t, old.AppendReplicated(batch.Empty(1, 1, 3)), kerr.NotLeaderForPartition)
	wantError(t, old.Commit(t.Context(), 1), kerr.NotLeaderForPartition)
	wantEqual(t, "committed, to the old leader", old.Committed(1), false)
	wantEqual(t, "committed, to the new one", f.Leader(3).Committed(1), true)
}

func TestAnEpochWithoutRecordsMakesWayForAnOlderOnesBatches(t *testing.T) {
	f := newReplicated(t)
	f.must(f.AppendReplicated(batch.Empty(0, 0, 1)))
	f.must(f.BeginEpoch(3))
	f.must(f.Sync())
	f.Follow()
	wantError(t, f.AppendReplicated(batch.Empty(1, 1, 0)), kerr.FencedLeaderEpoch)
	f.must(f.AppendReplicated(batch.Empty(1, 1, 2)))
	f.must(f.CommitLocally(t.Context()))
	f.cutPower()
	wantEqual(t, "the end", f.Offsets().End, 2)
	wantEqual(t, "the epoch", f.LatestEpoch(), 2)
}

type counter struct{ changes int }

func (c *counter) Changed() { c.changes++ }

func TestACopyFollowsAppendsRollsAndTruncations(t *testing.T) {
	f, appends := newReplicated(t), new(counter)
	f.must(f.BeginEpoch(1))
	f.WatchAppends(appends)
	var cursor log.Cursor
	wantCopy := func(from, maxBytes, batches int64) {
		t.Helper()
		copied, err := f.ReadForFollower(nil, &cursor, from, maxBytes)
		f.must(err)
		wantEqual(t, "the bytes", int64(len(copied)), batches*batchBytes)
		wantEqual(t, "the first offset", batch.Batch(copied).BaseOffset(), from)
	}
	f.store(3)
	wantEqual(t, "the appends that were told of", appends.changes, 3)
	f.Unwatch(appends)
	wantCopy(0, 1, 1)
	wantCopy(1, 1<<20, 2)
	f.store(2)
	wantCopy(3, 1<<20, 2)
	f.must(f.Roll())
	f.store(1)
	wantCopy(5, 1<<20, 1)
	f.must(f.TruncateTo(4))
	f.store(4)
	wantCopy(6, 1<<20, 2)
	wantEqual(t, "the changes after Unwatch", appends.changes, 3)
}
