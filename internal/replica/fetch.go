package replica

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/task"
	"github.com/cordwood/cordwood/log"
)

// Fetch reads from several partitions within one size limit.
type Fetch struct {
	MinBytes, MaxBytes int64
	MaxWait            time.Duration
	Isolation          log.Isolation
	// Rack and Listener are the consumer's. With a Rack, it may be sent to a follower.
	Rack, Listener string
	// Reads take their share of MaxBytes in order.
	Reads []Read
}

// Read is one partition's part in a Fetch.
type Read struct {
	Partition Partition
	Offset    int64
	MaxBytes  int64
	// LastEpoch is the leader epoch of the batch before Offset as the client has it, or NoEpoch.
	LastEpoch int32

	// Err is set by Run, or beforehand if the partition is not to be read.
	Err error
	// Fetched is set by Run. The caller must release its batches.
	Fetched log.Fetched
	// Diverged is set instead of any batches if the client has records that the log does not.
	Diverged *EpochEnd
	// Redirected is set instead of any batches if the client should read from the follower Near.
	Redirected bool
	Near       int32
}

// Run fills in the results. It returns once there are MinBytes, or a partition has an error or more
// than one reply can hold, or with whatever there is when MaxWait has passed or ctx ends.
//
// As in Kafka, a partition that does not exist is no reason to stop waiting for the others: its client
// would ask again at once, and again, until it next refreshes its metadata.
func (f *Fetch) Run(ctx context.Context) {
	ready := func() bool { return f.read(false) }
	if ready() || f.MaxWait <= 0 {
		return
	}
	changed := make(signal, 1)
	defer f.watch(changed)()
	// This read catches what was committed before the watches began.
	if !ready() {
		await(ctx, f.MaxWait, changed, ready)
	}
}

// signal is a log.Watcher to wait on. It has room for one.
type signal task.Signal

func (s signal) Changed() { task.Signal(s).Raise() }

// await returns when ready does, asking it after each change, or when maxWait has passed or ctx ends.
func await(ctx context.Context, maxWait time.Duration, changed signal, ready func() bool) {
	timer := time.NewTimer(maxWait)
	defer timer.Stop()
	for {
		select {
		case <-changed:
			if ready() {
				return
			}
		case <-timer.C:
			return
		case <-ctx.Done():
			return
		}
	}
}

// watch watches each log once, however often the request names it: a log goes through its watchers at
// every commit.
func (f *Fetch) watch(changed signal) (stop func()) {
	watched := make(map[*log.Log]bool, len(f.Reads))
	for i := range f.Reads {
		if partitionLog := f.Reads[i].Partition.Log; partitionLog != nil && !watched[partitionLog] {
			watched[partitionLog] = true
			partitionLog.Watch(changed)
		}
	}
	return func() {
		for partitionLog := range watched {
			partitionLog.Unwatch(changed)
		}
	}
}

// read brings the results up to date, and reports whether they are worth sending at once. mayGrow says
// that partitions outside Reads could add to them.
func (f *Fetch) read(mayGrow bool) (complete bool) {
	var totalBytes int64
	for i := range f.Reads {
		r := &f.Reads[i]
		if maxBytes := max(0, min(r.MaxBytes, f.MaxBytes-totalBytes)); r.Err == nil && !r.isCurrent(maxBytes) {
			r.Fetched.Batches.Release()
			r.Near, r.Redirected = r.Partition.nearReplica(f.Rack, f.Listener, r.Offset)
			// A consumer must get past a batch that is larger than its limits.
			r.Fetched, r.Err = r.read(log.ReadOptions{MaxBytes: maxBytes, AtLeastOneBatch: totalBytes == 0, Isolation: f.Isolation})
		}
		totalBytes += int64(r.Fetched.Batches.Len())
		mayGrow = mayGrow || r.Err == nil
		complete = complete || r.Err != nil && !isUnknown(r.Err) || r.Diverged != nil || r.Redirected || r.Fetched.More
	}
	return complete || !mayGrow || totalBytes >= f.MinBytes
}

func isUnknown(err error) bool {
	return errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID)
}

// isCurrent reports whether the batches found earlier are still the answer. Without it, a fetch that
// waits for many bytes would go to the disk for every partition each time that any of them grew.
func (r *Read) isCurrent(maxBytes int64) bool {
	if size := int64(r.Fetched.Batches.Len()); size == 0 || size > maxBytes || r.Partition.isDeposed() {
		return false
	}
	then, now := r.Fetched.Offsets, r.Partition.Log.Offsets()
	return then.Start == now.Start && then.LastStable == now.LastStable && then.HighWatermark == now.HighWatermark
}

func (r *Read) read(options log.ReadOptions) (log.Fetched, error) {
	switch {
	case r.Partition.isDeposed():
		return log.Fetched{}, kerr.NotLeaderForPartition
	case r.isAheadOfFollower():
		return log.Fetched{}, errFollowerBehind
	}
	if r.LastEpoch != NoEpoch {
		end, offsets := r.Partition.EpochEnd(r.LastEpoch), r.Partition.Log.Offsets()
		if end.Epoch == NoEpoch || r.Offset < offsets.Start {
			return log.Fetched{}, kerr.OffsetOutOfRange
		}
		if end.Epoch < r.LastEpoch || end.Offset < r.Offset {
			r.Diverged = &end
			return log.Fetched{Offsets: offsets}, nil
		}
	}
	if r.Redirected {
		return log.Fetched{Offsets: r.Partition.Log.Offsets()}, nil
	}
	return r.Partition.Log.Read(r.Offset, options)
}
