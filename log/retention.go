package log

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/segment"
)

// oldest describes the oldest segment that retention has not yet given up.
type oldest struct {
	bytes int64
	// logBytes counts it and all that follow.
	logBytes int64
	// endOffset is the next segment's base offset, or the end of the log.
	endOffset int64
	age       time.Duration
}

// verdict is retention's decision on a segment, in words that say why.
type verdict struct {
	remove bool
	reason string
}

// judge is the whole of the retention policy. Age and size propose; the high watermark approves.
func judge(s oldest, highWatermark int64, config *Config) verdict {
	var reason string
	switch {
	case !config.Delete:
		return verdict{reason: "cleanup.policy does not include delete"}
	case config.RetentionBytes >= 0 && s.logBytes-s.bytes >= config.RetentionBytes:
		reason = fmt.Sprintf("the rest of the log reaches retention.bytes (%d)", config.RetentionBytes)
	case s.age > config.RetentionAge:
		reason = fmt.Sprintf("the newest record is older than retention.ms (%d)", config.RetentionAge.Milliseconds())
	default:
		return verdict{reason: "it is within retention.ms and retention.bytes"}
	}
	if s.endOffset > highWatermark {
		return verdict{reason: "it has records that are not committed"}
	}
	return verdict{remove: true, reason: reason}
}

// ApplyRetention raises the start offset, durably, past the segments that are too old or too many, and
// then calls Sweep.
func (l *Log) ApplyRetention() error {
	var reason string
	var era uint64
	start, err := reading(l, func(v view) (start int64, err error) {
		era = v.era
		start, reason, err = v.retainedStart(l.config.Load(), l.now())
		return start, err
	})
	if err == nil {
		err = l.raiseStart(start, era, reason)
	}
	if err != nil {
		return err
	}
	return l.Sweep()
}

// retainedStart returns the start offset that retention asks for, and the reason for its last step.
func (v *view) retainedStart(config *Config, now time.Time) (start int64, reason string, _ error) {
	start = v.Start
	if !config.Delete || config.RetentionBytes < 0 && config.RetentionAge == Forever {
		return start, "", nil
	}
	var logBytes int64
	if config.RetentionBytes >= 0 {
		for s := range v.segments.from(v.Start) {
			size, err := s.Size()
			if err != nil {
				return 0, "", err
			}
			logBytes += size
		}
	}
	for s := range v.segments.from(v.Start) {
		info, err := s.Info()
		if err != nil {
			return 0, "", err
		}
		facts := oldest{bytes: info.Bytes, logBytes: logBytes, endOffset: min(v.segments.limit(s), v.End), age: now.Sub(newest(info))}
		decision := judge(facts, v.HighWatermark, config)
		if !decision.remove {
			break
		}
		start, reason, logBytes = facts.endOffset, decision.reason, logBytes-info.Bytes
	}
	return start, reason, nil
}

func newest(info segment.Info) time.Time {
	if info.MaxTimestamp < 0 {
		return info.ModTime
	}
	return time.UnixMilli(info.MaxTimestamp)
}

// DeleteRecords durably raises the start offset to offset, or with -1 to the high watermark, and
// returns the start offset. The next Sweep removes the segments that lie wholly below it.
func (l *Log) DeleteRecords(offset int64) (int64, error) {
	v, err := l.view()
	if err != nil {
		return 0, err
	}
	if config := l.config.Load(); config.Compact && !config.Delete {
		return 0, fmt.Errorf("%w: records of %s cannot be deleted unless cleanup.policy includes delete", kerr.PolicyViolation, l.name)
	}
	if offset == -1 {
		offset = v.HighWatermark
	}
	if offset < 0 || offset > v.HighWatermark {
		return 0, fmt.Errorf("%w: offset %d is not between 0 and the high watermark, %d", kerr.OffsetOutOfRange, offset, v.HighWatermark)
	}
	if err := l.raiseStart(offset, v.era, "DeleteRecords asked for it"); err != nil {
		return 0, err
	}
	return l.Offsets().Start, nil
}

// raiseStart takes an offset that was at most the high watermark in the given era.
func (l *Log) raiseStart(offset int64, era uint64, reason string) error {
	if offset <= l.Offsets().Start {
		return nil
	}
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	v, err := l.view()
	if err == nil && v.era != era {
		err = errSuperseded
	}
	if err != nil || offset <= v.Start {
		return err
	}
	if err := l.setMarker(&l.stored.startMarker, layout.StartMarker(offset)); err != nil {
		return err
	}
	if err := l.dir.Sync(); err != nil {
		return err
	}
	l.logger.Info("raised the log start offset", "partition", l.name, "from", v.Start, "to", offset, "reason", reason)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noteChange()
	l.stateMu.Lock()
	l.start, l.epochs = offset, l.epochs.from(offset)
	l.wake()
	l.stateMu.Unlock()
	return nil
}
