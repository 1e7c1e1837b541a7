package inspect

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/segment"
)

// inertConfig has a log remove nothing by itself. Compact keeps it from taking a gap for a loss, except
// where a suspect marker says so.
func inertConfig() log.Config {
	config := log.DefaultConfig()
	config.Delete, config.Compact, config.FileDeleteDelay = false, true, 0
	return config
}

// repairPartition opens a log as a start would, tells it which segments are bad, and has it repair them.
func (r *repairer) repairPartition(p *partition, problems []Finding) (err error) {
	var suspects []int64
	needsLog := false
	for _, f := range problems {
		switch f.Remedy {
		case fillGap:
			if err := r.markIncomplete(p, f.baseOffset); err != nil {
				return err
			}
		case mendSegment, rebuildIndexes:
			suspects = append(suspects, f.baseOffset)
		case reopenLog, setAside: // The log replaces a producer snapshot when it is closed.
		default:
			continue
		}
		needsLog = true
	}
	if !needsLog {
		return nil
	}
	options := log.Options{FS: r.keeper, Config: inertConfig(), StartOffset: p.start, CleanShutdown: p.stop == cleanStop, RecoveryPoint: p.reach()}
	if p.stop == uncleanStop {
		options.RecoveryPoint = p.synced
	}
	l, err := log.Open(p.path, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	for _, s := range l.Segments() {
		if slices.Contains(suspects, s.BaseOffset()) {
			s.MarkSuspect()
		}
	}
	err = l.Repair(r.ctx)
	r.sayLosses(p, l)
	return err
}

// markIncomplete leaves the marker of a segment that lacks offsets at its end, and an empty segment if it
// lacks them all.
func (r *repairer) markIncomplete(p *partition, base int64) error {
	for _, path := range [...]string{p.file(layout.SuspectMarker(base)), p.segmentFile(base, segment.LogExtension)} {
		if _, err := r.keeper.Stat(path); err == nil {
			continue
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		file, err := r.keeper.Open(path, vfs.Create)
		if err != nil {
			return err
		}
		if err := file.Close(); err != nil {
			return err
		}
	}
	return nil
}

// sayLosses names the losses that were not on record when the partition was checked.
func (r *repairer) sayLosses(p *partition, l *log.Log) {
	for _, loss := range l.Losses() {
		if !slices.ContainsFunc(p.losses, func(known layout.Damaged) bool { return p.file(known.Name()) == loss.Path }) {
			r.say(loss.Path, "LOST "+offsetRange(loss.FirstOffset, loss.NextOffset)+"; this file keeps what was left")
		}
	}
}
