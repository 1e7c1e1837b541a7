package log

import (
	"errors"
	"hash/crc32"
	"io"
	"math"
	"slices"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/segment"
)

// mender copies the good batches of a segment into drafts, as many as their offsets need.
type mender struct {
	*Rewrite
	source   *segment.Segment
	epochs   epochs
	replayer *replayer
	// nextOffset follows the last batch that was copied.
	nextOffset int64
	// damage is the stretch of bad bytes since that batch. Its length may be zero.
	damage segment.Piece
}

// mend replaces a segment that is damaged, or whose offsets overflow. With endsFull, offsets that it
// lacks at its end count as lost.
func (r *Rewrite) mend(s *segment.Segment, endsFull bool) error {
	l := r.log
	v, err := l.view()
	if err != nil {
		return err
	}
	file, err := l.volume.Stat(l.dir.Path(segment.FileName(s.BaseOffset(), segment.LogExtension)))
	if err != nil {
		return err
	}
	m, err := r.newMender(s)
	if err != nil {
		return err
	}
	limit := v.segments.limit(s)
	if err := m.copyPieces(limit); err != nil {
		return err
	}
	if limit == math.MaxInt64 {
		limit = m.nextOffset
	}
	if m.damage.Length > 0 || endsFull && m.nextOffset < limit {
		if err := m.fillGap(limit); err != nil {
			return err
		}
	}
	return r.replace([]*segment.Segment{s}, r.drafts, file.ModTime)
}

func (r *Rewrite) newMender(s *segment.Segment) (*mender, error) {
	v, err := r.log.view()
	if err != nil {
		return nil, err
	}
	m := &mender{Rewrite: r, source: s, epochs: v.epochs, nextOffset: s.BaseOffset()}
	if m.replayer, err = r.log.replayerAt(v.segments, s.BaseOffset()); err != nil {
		return nil, err
	}
	_, err = r.Create(s.BaseOffset())
	return m, err
}

func (m *mender) copyPieces(limit int64) error {
	for piece, err := range m.source.Pieces(m.source.BaseOffset(), limit) {
		if err = errors.Join(err, m.ctx.Err()); err != nil {
			return err
		}
		b := batch.Batch(piece.Batch)
		if b == nil {
			if m.damage.Length == 0 {
				m.damage.Position, m.damage.Reason = piece.Position, piece.Reason
			}
			m.damage.Length += piece.Length
			continue
		}
		if m.damage.Length > 0 {
			if err := m.fillGap(b.BaseOffset()); err != nil {
				return err
			}
		}
		if err := m.write(b); err != nil {
			return err
		}
		m.damage = segment.Piece{Position: piece.Position + index.Position(piece.Length), Reason: "the file ends early"}
	}
	return nil
}

func (m *mender) write(b batch.Batch) error {
	draft := m.drafts[len(m.drafts)-1]
	if !draft.Fits(int64(len(b)), b.LastOffset(), segment.Limits{Bytes: segment.MaxBytes, IndexBytes: math.MaxInt32}) {
		err := draft.Flush()
		if err == nil {
			draft, err = m.Create(b.BaseOffset())
		}
		if err != nil {
			return err
		}
	}
	if err := draft.AppendBuffered(b); err != nil {
		return err
	}
	if writeback := draft.Writeback(); writeback != nil {
		writeback()
	}
	m.nextOffset = b.LastOffset() + 1
	if txn, aborted := m.replayer.apply(b); aborted {
		return draft.AppendAborted(txn)
	}
	return nil
}

// fillGap sets the damage aside, reports it, and covers the offsets before limit with empty batches.
func (m *mender) fillGap(limit int64) error {
	lost, err := m.setAside(limit)
	if err != nil {
		return err
	}
	m.log.reportLoss(m.source, m.damage, lost)
	return m.fillUntil(limit)
}

func (m *mender) fillUntil(limit int64) error {
	for m.nextOffset < limit {
		last := m.nextOffset + min(limit-m.nextOffset, index.MaxRelativeOffset) - 1
		if err := m.write(batch.Empty(m.nextOffset, last, m.epochs.at(m.nextOffset))); err != nil {
			return err
		}
	}
	return nil
}

// setAside copies the damaged bytes to a file, which is durable before the swap begins.
func (m *mender) setAside(limit int64) (layout.Damaged, error) {
	l := m.log
	bytes := func() io.Reader { return io.NewSectionReader(m.source, int64(m.damage.Position), m.damage.Length) }
	checksum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	if _, err := io.Copy(checksum, bytes()); err != nil {
		return layout.Damaged{}, err
	}
	lost := layout.Damaged{FirstOffset: m.nextOffset, NextOffset: limit, Checksum: int64(checksum.Sum32())}
	if err := l.volume.Admit(m.damage.Length); err != nil {
		return lost, err
	}
	file, err := l.dir.Create(lost.Name())
	if err != nil {
		return lost, err
	}
	defer file.Close()
	if _, err := io.Copy(io.NewOffsetWriter(file, 0), bytes()); err != nil {
		return lost, err
	}
	return lost, file.Sync()
}

// addLoss reports whether it is new.
func (l *Log) addLoss(lost layout.Damaged) bool {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	known := slices.Contains(l.losses, lost)
	if !known {
		l.losses = append(slices.Clip(l.losses), lost)
	}
	return !known
}

// reportLoss says nothing of a loss that it knows from an attempt that failed later on.
func (l *Log) reportLoss(s *segment.Segment, damage segment.Piece, lost layout.Damaged) {
	if !l.addLoss(lost) {
		return
	}
	logger := l.logger.With("partition", l.name, "file", l.dir.Path(segment.FileName(s.BaseOffset(), segment.LogExtension)),
		"position", damage.Position, "bytes", damage.Length, "reason", damage.Reason, "kept_in", l.dir.Path(lost.Name()))
	switch {
	case lost.NextOffset == lost.FirstOffset:
		logger.Warn("set aside bytes that are no batch; no records were lost")
	case l.config.Load().Replicated:
		logger.Warn("records are damaged, and will be taken from another replica", "first_offset", lost.FirstOffset, "last_offset", lost.NextOffset-1)
	default:
		logger.Error("records are lost to damage", "first_offset", lost.FirstOffset, "last_offset", lost.NextOffset-1)
	}
}
