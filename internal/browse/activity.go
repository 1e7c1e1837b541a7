package browse

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/replica"
)

const (
	sampleInterval = 2 * time.Second
	// maxSamples make ten minutes.
	maxSamples = 300
)

// Reading is a broker's counters at one moment. Taking one must not cost more for having more topics or partitions.
type Reading struct {
	ProducedBytes, ProducedRecords, FetchedBytes int64
	// Produces counts the requests, and Latency those of them within each of some rising bounds.
	Produces uint64
	Latency  []Bucket
	// These are of the fullest disk.
	DiskUsedBytes, DiskTotalBytes int64
}

// Bucket is one of a Prometheus histogram.
type Bucket struct {
	Seconds float64
	Count   uint64
}

type history struct {
	mu      sync.Mutex
	samples []extension.Sample
}

func (h *history) add(sample extension.Sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.samples) == maxSamples {
		h.samples = slices.Delete(h.samples, 0, 1)
	}
	h.samples = append(h.samples, sample)
}

// Sample keeps the broker's history until ctx ends. The counters must have begun at zero, just now.
func (b *Browser) Sample(ctx context.Context, read func() Reading) {
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for before, then := (Reading{}), time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		reading, now := read(), time.Now()
		b.history.add(sampleOf(before, reading, now, now.Sub(then)))
		before, then = reading, now
	}
}

func sampleOf(before, after Reading, now time.Time, elapsed time.Duration) extension.Sample {
	rate := func(count int64) float32 { return float32(float64(count) / max(elapsed, time.Millisecond).Seconds()) }
	return extension.Sample{
		TimeMs:          now.UnixMilli(),
		ProducedBytes:   rate(after.ProducedBytes - before.ProducedBytes),
		ProducedRecords: rate(after.ProducedRecords - before.ProducedRecords),
		FetchedBytes:    rate(after.FetchedBytes - before.FetchedBytes),
		MedianMs:        quantileMs(before, after, 0.5), P99Ms: quantileMs(before, after, 0.99),
		DiskUsedBytes: after.DiskUsedBytes, DiskTotalBytes: after.DiskTotalBytes,
	}
}

// quantileMs interpolates within a bucket, and goes no higher than the last bound, as Prometheus does.
func quantileMs(before, after Reading, quantile float64) float32 {
	rank := quantile * float64(after.Produces-before.Produces)
	if rank == 0 {
		return 0
	}
	var below Bucket
	for i, bucket := range after.Latency {
		if i < len(before.Latency) {
			bucket.Count -= before.Latency[i].Count
		}
		if float64(bucket.Count) >= rank {
			share := (rank - float64(below.Count)) / float64(bucket.Count-below.Count)
			return float32(1000 * (below.Seconds + share*(bucket.Seconds-below.Seconds)))
		}
		below = bucket
	}
	return float32(1000 * below.Seconds)
}

// LocalActivity answers RecentActivity.
func (b *Browser) LocalActivity(context.Context, struct{}) (extension.Activity, error) {
	b.history.mu.Lock()
	defer b.history.mu.Unlock()
	return extension.Activity{Samples: slices.Clone(b.history.samples)}, nil
}

// Activity is that of a cluster.
type Activity struct {
	// Samples have the sum of the brokers' rates, the slowest one's latency, and the fullest disk.
	Samples []extension.Sample `json:"samples"`
	// Latest has each broker's last sample.
	Latest   map[int32]extension.Sample `json:"latest"`
	Problems []string                   `json:"problems,omitempty"`
}

// Activity lines the running brokers' samples up by their age, so their clocks need not agree.
func (b *Browser) Activity(ctx context.Context) Activity {
	ctx, cancel := context.WithTimeout(ctx, peerWait)
	defer cancel()
	activity := Activity{Samples: []extension.Sample{}, Latest: map[int32]extension.Sample{}}
	nothing := func(int32) struct{} { return struct{}{} }
	for _, answer := range replica.AskEach(ctx, b.replicas, b.replicas.Running(b.replicas.Image()), extension.RecentActivity, nothing, b.LocalActivity) {
		if samples := answer.Value.Samples; answer.Err != nil {
			activity.Problems = append(activity.Problems, "The charts lack a broker: "+Explain(answer.Err))
		} else if len(samples) > 0 {
			activity.Latest[answer.Node] = samples[len(samples)-1]
			activity.Samples = combine(activity.Samples, samples)
		}
	}
	return activity
}

// combine adds the shorter history to the end of the longer, which it returns.
func combine(longer, shorter []extension.Sample) []extension.Sample {
	if len(longer) < len(shorter) {
		longer, shorter = shorter, longer
	}
	for i, s := range shorter {
		sum := &longer[len(longer)-len(shorter)+i]
		sum.ProducedBytes += s.ProducedBytes
		sum.ProducedRecords += s.ProducedRecords
		sum.FetchedBytes += s.FetchedBytes
		sum.MedianMs, sum.P99Ms = max(sum.MedianMs, s.MedianMs), max(sum.P99Ms, s.P99Ms)
		if fullness(s.DiskUsedBytes, s.DiskTotalBytes) > fullness(sum.DiskUsedBytes, sum.DiskTotalBytes) {
			sum.DiskUsedBytes, sum.DiskTotalBytes = s.DiskUsedBytes, s.DiskTotalBytes
		}
	}
	return longer
}

// NoteDisk keeps a disk if it is the fullest so far.
func (r *Reading) NoteDisk(usedBytes, totalBytes int64) {
	if fullness(usedBytes, totalBytes) >= fullness(r.DiskUsedBytes, r.DiskTotalBytes) {
		r.DiskUsedBytes, r.DiskTotalBytes = usedBytes, totalBytes
	}
}

func fullness(usedBytes, totalBytes int64) float64 {
	return float64(usedBytes) / float64(max(totalBytes, 1))
}
