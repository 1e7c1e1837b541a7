package logmanager

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/time/rate"

	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/log"
)

const (
	scrubStepBytes = 256 << 10
	// scrubSegmentBytes is what opening a segment counts for, so that many small ones are paced too.
	scrubSegmentBytes = 16 << 10
	// scrubSaveInterval bounds the work that a crash makes the scrub repeat, beyond one segment.
	scrubSaveInterval = 10 * time.Second
)

func (d *directory) loadScrub() error {
	path := d.file(layout.ScrubFile)
	data, err := vfs.ReadFile(d.volume, path, maxSmallFileBytes)
	if err == nil {
		d.scrub, err = layout.ParseScrub(data)
	}
	if errors.Is(err, layout.ErrNewerScrub) {
		return fmt.Errorf("%s: %w", path, err)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		d.manager.options.Logger.Warn("the scrub starts from the beginning", "file", path, "error", err)
	}
	return nil
}

// scrubber is one run of a directory's scrub.
type scrubber struct {
	*directory
	ctx     context.Context
	limiter *rate.Limiter
	unpaid  int64
	saved   time.Time
}

// runScrub goes on with a pass, or begins one that is due.
func (d *directory) runScrub(ctx context.Context) {
	o := &d.manager.options
	partitions := d.manager.list(d)
	if len(partitions) == 0 || d.volume.Err() != nil {
		return
	}
	if d.scrub.Partition == (Partition{}) {
		if o.Now().Sub(d.scrub.Began).Abs() < o.ScrubInterval {
			return
		}
		d.scrub = layout.Scrub{Began: o.Now(), Partition: partitions[0].id}
	}
	s := &scrubber{directory: d, ctx: ctx, limiter: rate.NewLimiter(rate.Limit(o.ScrubBytesPerSecond), scrubStepBytes), saved: o.Now()}
	defer s.save()
	for _, p := range partitions {
		if order := compare(p.id, d.scrub.Partition); order < 0 {
			continue
		} else if order > 0 {
			d.scrub.Partition, d.scrub.Offset = p.id, 0
		}
		if !s.scrubLog(p.log) {
			return
		}
	}
	d.scrub = layout.Scrub{Began: d.scrub.Began}
	d.manager.metrics.scrubPasses.WithLabelValues(label(d.path)).Inc()
}

// scrubLog reports false if the run has to end. Damage makes its segment suspect, which has it repaired.
func (s *scrubber) scrubLog(l *log.Log) bool {
	for {
		next, err := l.Verify(s.scrub.Offset, s.read)
		if s.pace(scrubSegmentBytes) != nil || s.ctx.Err() != nil || s.volume.Err() != nil {
			return false
		}
		if err != nil && !errors.Is(err, log.ErrClosed) {
			s.manager.metrics.scrubFaults.WithLabelValues(label(s.path)).Inc()
			s.manager.options.Logger.Error("the scrub found a fault", "partition", l.Name(), "error", err)
		}
		if next < 0 {
			return true
		}
		if s.scrub.Offset = next; s.manager.options.Now().Sub(s.saved) >= scrubSaveInterval {
			s.save()
		}
	}
}

func (s *scrubber) read(bytes int64) error {
	s.manager.metrics.scrubbedBytes.Add(float64(bytes))
	return s.pace(bytes)
}

func (s *scrubber) pace(bytes int64) error {
	for s.unpaid += bytes; s.unpaid >= scrubStepBytes; s.unpaid -= scrubStepBytes {
		if err := s.limiter.WaitN(s.ctx, scrubStepBytes); err != nil {
			return err
		}
	}
	return nil
}

func (s *scrubber) save() {
	s.saved = s.manager.options.Now()
	if s.hasRoomToSpare() {
		s.report(scrubJob, Partition{}, vfs.StageFile(s.volume, s.file(layout.ScrubFile), s.scrub.Encode()))
	}
}
