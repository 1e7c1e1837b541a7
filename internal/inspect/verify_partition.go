package inspect

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/journal"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/producer"
	"github.com/cordwood/cordwood/segment"
)

func (p *partition) check() {
	if p.err != nil {
		if !p.dir.guarded || !errors.Is(p.err, fs.ErrNotExist) { // A running broker may have deleted it.
			p.add(p.path, 0, ByHand, "%v", p.err)
		}
		return
	}
	p.identify()
	p.expect()
	epochs := p.readEpochs()
	p.headers = newHeaderCheck(p, epochs)
	p.checkHead()
	if p.checkSegments() {
		p.checkEnd(epochs)
	}
	p.headers.finish()
	p.checkSnapshots()
	p.remark()
	p.history, p.described, p.headers, p.names = journal.History{}, nil, headerCheck{}, nil // The rest is kept for Repair.
}

// wants reports whether the segment with the given number has to be read.
func (p *partition) wants(number int) bool {
	switch k, offset := kindOf(p.askedFile); {
	case p.askedFile == "":
		return true
	case k == logFile || k.isIndex():
		return p.bases[number] == offset
	default:
		return number == len(p.bases)-1 && (k == offsetsFile || k == epochsFile)
	}
}

func (p *partition) bytesToCheck() (bytes int64) {
	for number, base := range p.bases {
		if p.wants(number) {
			info, _ := p.dir.fs.Stat(p.segmentFile(base, segment.LogExtension)) // The check itself reports a failure.
			bytes += info.Size
		}
	}
	return bytes
}

func (p *partition) readEpochs() []checkpoint.Epoch {
	path := p.file(checkpoint.LeaderEpochFile)
	epochs, err := parseFile(p.dir.fs, path, checkpoint.ParseEpochs)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		p.add(path, 0, unlessUnreadable(reopenLog, err), "%v", err)
	}
	if p.described != nil {
		return p.described.Epochs
	}
	return epochs
}

// checkHead looks for segments that should come before the first.
func (p *partition) checkHead() {
	if len(p.bases) == 0 || p.swapFrom <= p.bases[0] {
		return
	}
	from := p.bases[0]
	if p.knownStart {
		from = p.start
	} else if p.stop != uncleanStop && len(p.orphans) > 0 {
		from = max(p.orphans[0], p.start)
	}
	if from < p.bases[0] {
		p.add(p.segmentFile(from, segment.LogExtension), from, fillGap, "the segment is missing, and with it %s", offsetRange(from, p.bases[0]))
	}
}

// checkSegments reports whether it has found the end of the log.
func (p *partition) checkSegments() (ended bool) {
	p.end = p.start
	for number, base := range p.bases {
		s := &segmentCheck{partition: p, base: base, limit: noLimit, path: p.segmentFile(base, segment.LogExtension)}
		if number+1 < len(p.bases) {
			s.limit = p.bases[number+1]
		}
		// Below the start offset, a crash may have caught a segment half deleted.
		if !p.wants(number) || s.limit <= p.start || p.ctx.Err() != nil {
			continue
		}
		if err := s.run(); err != nil {
			p.add(s.path, base, ByHand, "%v", err)
			continue
		}
		p.checkedSegments, p.checkedBytes, p.end = p.checkedSegments+1, p.checkedBytes+s.size, s.nextOffset
		if s.torn && s.limit != noLimit {
			p.add(p.segmentFile(s.limit, segment.LogExtension), 0, NotNeeded, "it follows a torn tail, so the next start drops it")
		}
		if s.torn || s.limit == noLimit {
			return true
		}
	}
	return len(p.bases) == 0
}

// checkEnd holds the other files against the end of the log.
func (p *partition) checkEnd(epochs []checkpoint.Epoch) {
	if len(p.bases) == 0 && p.end < p.synced {
		p.add(p.path, p.start, fillGap, "there are no segments, but %s had been synced", offsetRange(p.end, p.synced))
	}
	if p.stop != cleanStop {
		return // Recovery lowers them.
	}
	for _, name := range offsetFiles {
		if offset := p.dir.offsets[name][p.id]; offset > p.reach() {
			p.add(p.dir.file(name), 0, rewriteCheckpoint, "%s has offset %d, but its log ends at %d", p.id, offset, p.reach())
		}
	}
	if at := slices.IndexFunc(epochs, func(e checkpoint.Epoch) bool { return e.StartOffset > p.reach() }); at >= 0 {
		p.add(p.file(checkpoint.LeaderEpochFile), 0, reopenLog, "epoch %d starts at offset %d, but the log ends at %d",
			epochs[at].Epoch, epochs[at].StartOffset, p.reach())
	}
}

// reach is the first offset that has never been used.
func (p *partition) reach() int64 { return max(p.end, p.synced) }

func (p *partition) checkSnapshots() {
	for _, offset := range p.snapshots {
		name := segment.FileName(offset, layout.SnapshotExtension)
		if offset < p.start || p.askedFile != "" && p.askedFile != name {
			continue
		}
		switch _, err := parseFile(p.dir.fs, p.file(name), producer.DecodeSnapshot); {
		case err == nil, errors.Is(err, fs.ErrNotExist):
		case p.stop == uncleanStop && offset >= p.unsettledFrom:
			p.add(p.file(name), 0, NotNeeded, "it was not completely written; the next start reads the batches instead")
		default:
			p.add(p.file(name), 0, unlessUnreadable(setAside, err), "%v", err)
		}
	}
}

func (p *partition) remark() {
	if p.swapFrom != noLimit {
		p.add(p.path, 0, NotNeeded, "segments from offset %d on are being swapped for compacted or mended ones; a start finishes that", p.swapFrom)
	}
	for _, lost := range p.losses {
		if lost.NextOffset > lost.FirstOffset {
			p.add(p.file(lost.Name()), 0, NotNeeded, "it keeps what was left of %s; delete it once the loss is dealt with",
				offsetRange(lost.FirstOffset, lost.NextOffset))
		}
	}
}
