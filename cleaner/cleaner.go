// Package cleaner compacts logs by key: of the records that share a key, only the newest need stay.
//
// A round has two passes. The first reads the dirty part of the log, which no round has seen yet, and
// maps each key to its newest offset. The second filters every segment up to where the map ends, and
// swaps the results in, oldest first. Records keep their offsets, and appends and reads go on throughout.
package cleaner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/segment"
)

// Kafka's defaults.
const (
	defaultDedupeBufferBytes = 128 << 20
	defaultLoadFactor        = 0.9
	defaultBackoff           = 15 * time.Second
)

// ErrNotCompacted is returned for a log whose cleanup policy does not include compaction.
var ErrNotCompacted = errors.New("the log's cleanup policy does not include compact")

// Options configures a Cleaner. Every field is optional.
type Options struct {
	// Threads is how many logs Run cleans at once. The default is 1.
	Threads int
	// DedupeBufferBytes is shared equally by the offset maps of the threads. A round takes what it needs
	// of its share, at 24 bytes a slot, and gives it back. The default is 128 MiB.
	DedupeBufferBytes int64
	// LoadFactor is the share of a map's slots that may be filled. The default is 0.9.
	LoadFactor float64
	// MaxBytesPerSecond limits the reads and writes of all rounds together. The default is no limit.
	MaxBytesPerSecond float64
	// Backoff is how long Run waits when no log needs cleaning. The default is 15 seconds.
	Backoff time.Duration

	Logger  *slog.Logger
	Metrics prometheus.Registerer
	// Now is the clock that lags and delete horizons go by.
	Now func() time.Time
}

// Cleaner compacts logs. It is safe for concurrent use.
type Cleaner struct {
	options Options
	limiter *rate.Limiter
	metrics *metrics
	gate    gate
	stalls  stalls
}

// New returns a cleaner. It starts nothing.
func New(options Options) *Cleaner {
	options.Threads = max(options.Threads, 1)
	options.DedupeBufferBytes = cmp.Or(max(options.DedupeBufferBytes, 0), defaultDedupeBufferBytes)
	options.LoadFactor = cmp.Or(min(max(options.LoadFactor, 0), 1), defaultLoadFactor)
	options.Backoff = cmp.Or(max(options.Backoff, 0), defaultBackoff)
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	if options.Now == nil {
		options.Now = time.Now
	}
	limit := rate.Inf
	if options.MaxBytesPerSecond > 0 {
		limit = rate.Limit(options.MaxBytesPerSecond)
	}
	return &Cleaner{options: options, limiter: rate.NewLimiter(limit, throttleStepBytes), metrics: newMetrics(options.Metrics)}
}

// Clean runs one round on l, whatever its dirty ratio. The round leaves out the active segment, and
// the segments that the last stable offset or the minimum compaction lag protects. If there are more
// keys than the map holds, l.FirstDirtyOffset says how far it got.
//
// After an error the log is whole: some of its oldest segments may be compacted, and the rest are as
// they were.
func (c *Cleaner) Clean(ctx context.Context, l *log.Log) error {
	_, err := c.clean(ctx, l)
	return err
}

// errInterrupted marks the error of a round that was called off, which says nothing bad about its log.
var errInterrupted = errors.New("interrupted")

func (c *Cleaner) clean(ctx context.Context, l *log.Log) (outcome, error) {
	started := time.Now()
	result, err := c.rewrite(ctx, l)
	switch {
	case err == nil:
		c.report(l, result, time.Since(started))
		return result, nil
	case errors.Is(err, errInterrupted), errors.Is(err, ErrNotCompacted):
		c.metrics.rounds.WithLabelValues("interrupted").Inc()
	default:
		c.metrics.rounds.WithLabelValues("failed").Inc()
	}
	return outcome{}, fmt.Errorf("compacting %s: %w", l.Name(), err)
}

func (c *Cleaner) rewrite(ctx context.Context, l *log.Log) (outcome, error) {
	if !l.Config().Compact {
		return outcome{}, ErrNotCompacted
	}
	rewrite, err := l.BeginRewrite(ctx)
	if err != nil {
		return outcome{}, markInterrupted(ctx, err)
	}
	defer rewrite.Close()
	result, err := newRound(c, l, rewrite).run()
	if err == nil {
		err = checkReach(l, rewrite)
	}
	return result, markInterrupted(rewrite.Context(), err)
}

// checkReach fails if the rewrite had to stop short of a segment that waits to be repaired.
func checkReach(l *log.Log, rewrite *log.Rewrite) error {
	segments := l.Segments()
	for i, s := range segments {
		if s.BaseOffset() == rewrite.EndOffset() && s.Suspect() && i < len(segments)-1 {
			return fmt.Errorf("%s is damaged; compaction stops there until it is repaired", segment.FileName(s.BaseOffset(), segment.LogExtension))
		}
	}
	return nil
}

func markInterrupted(ctx context.Context, err error) error {
	if err != nil && (ctx.Err() != nil || errors.Is(err, log.ErrClosed) || errors.Is(err, fs.ErrClosed)) {
		return fmt.Errorf("%w: %w", errInterrupted, err)
	}
	return err
}

func (c *Cleaner) report(l *log.Log, o outcome, took time.Duration) {
	c.metrics.rounds.WithLabelValues("completed").Inc()
	c.metrics.roundSeconds.Observe(took.Seconds())
	if o.mapFilled {
		c.metrics.mapFilled.Inc()
	}
	c.options.Logger.Info("compacted a log", "partition", l.Name(), "first_dirty_offset", l.FirstDirtyOffset(),
		"keys", o.keys, "map_filled", o.mapFilled, "bytes_before", o.bytesBefore, "bytes_after", o.bytesAfter,
		"kept_for_replicas", o.held, "took", took.Round(time.Millisecond))
}
