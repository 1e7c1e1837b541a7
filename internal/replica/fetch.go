package replica

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/log"
)

// Fetch reads from several partitions within one size limit.
type Fetch struct {
	MinBytes, MaxBytes int64
	MaxWait            time.Duration
	Isolation          log.Isolation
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
}

// Run fills in the results. It returns once there are MinBytes, or a partition has an error or more
// than one reply can hold, or with whatever there is when MaxWait has passed or ctx ends.
func (f *Fetch) Run(ctx context.Context) {
	if f.read() || f.MaxWait <= 0 || len(f.Reads) == 0 {
		return
	}
	changed := make(chan struct{}, 1)
	for i := range f.Reads {
		f.Reads[i].Partition.Log.Watch(changed)
	}
	defer func() {
		for i := range f.Reads {
			f.Reads[i].Partition.Log.Unwatch(changed)
		}
	}()
	timer := time.NewTimer(f.MaxWait)
	defer timer.Stop()
	// The first of these reads catches what was committed before the watches began.
	for !f.read() {
		select {
		case <-changed:
		case <-timer.C:
			return
		case <-ctx.Done():
			return
		}
	}
}

// read replaces the results, and reports whether they are worth sending at once.
func (f *Fetch) read() (complete bool) {
	var totalBytes int64
	for i := range f.Reads {
		r := &f.Reads[i]
		if r.Err == nil {
			r.Fetched.Batches.Release()
			r.Fetched, r.Err = r.read(log.ReadOptions{
				MaxBytes: max(0, min(r.MaxBytes, f.MaxBytes-totalBytes)),
				// A consumer must get past a batch that is larger than its limits.
				AtLeastOneBatch: totalBytes == 0,
				Isolation:       f.Isolation,
			})
			totalBytes += int64(r.Fetched.Batches.Len())
		}
		complete = complete || r.Err != nil || r.Diverged != nil || r.Fetched.More
	}
	return complete || totalBytes >= f.MinBytes
}

func (r *Read) read(options log.ReadOptions) (log.Fetched, error) {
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
	return r.Partition.Log.Read(r.Offset, options)
}
