package log

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/segment"
)

// Rewrite is the sole right to replace a log's sealed segments. Appends and reads go on meanwhile. It
// is for one goroutine. For this module only.
type Rewrite struct {
	log       *Log
	ctx       context.Context
	segments  []*segment.Segment
	endOffset int64
	// drafts have been created and are not in the log.
	drafts []*segment.Segment
	closed bool
}

// BeginRewrite waits until no other rewrite is open. Close the result. For this module only.
func (l *Log) BeginRewrite(ctx context.Context) (*Rewrite, error) {
	r, err := l.beginRewrite(ctx)
	if err != nil {
		return nil, err
	}
	// What a suspect segment lacks has to be reported before a rewrite makes it look intended.
	v, _ := l.view()
	hole, hasHole := v.holeFrom(0)
	isDamaged := func(s *segment.Segment) bool { return s.Suspect() || hasHole && v.segments.limit(s) > hole.FirstOffset }
	if i := slices.IndexFunc(r.segments, isDamaged); i >= 0 {
		r.segments, r.endOffset = r.segments[:i], r.segments[i].BaseOffset()
	}
	return r, nil
}

func (l *Log) beginRewrite(ctx context.Context) (*Rewrite, error) {
	ctx, err := l.turn.take(ctx)
	if err != nil {
		return nil, err
	}
	v, err := l.view()
	if err == nil {
		err = l.unpin(v.end.base)
	}
	if err != nil {
		l.turn.release()
		return nil, err
	}
	return &Rewrite{log: l, ctx: ctx, segments: v.segments.between(v.Kept(), v.end.base), endOffset: v.end.base}, nil
}

// Context ends when the rewrite has to give way, to a truncation or to the closing of the log, say.
func (r *Rewrite) Context() context.Context { return r.ctx }

// Segments returns the segments that could be replaced when the rewrite began, oldest first.
func (r *Rewrite) Segments() []*segment.Segment { return slices.Clone(r.segments) }

// EndOffset returns the base offset of the segment that follows Segments.
func (r *Rewrite) EndOffset() int64 { return r.endOffset }

// Aborted lists the aborted transactions that reach from one offset until another.
func (r *Rewrite) Aborted(from, until int64) ([]index.AbortedTxn, error) {
	v, err := r.log.view()
	if err != nil {
		return nil, err
	}
	return v.segments.aborted(from, until)
}

// Create returns an empty segment to append to and pass to Replace. Close removes it otherwise.
func (r *Rewrite) Create(baseOffset int64) (*segment.Segment, error) {
	options := r.log.segmentOptions()
	options.Suffix = layout.CleanedSuffix
	s, err := segment.Create(r.log.dir.Path(""), baseOffset, options)
	if err != nil {
		// A .cleaned file that stayed would make recovery drop a later swap.
		return nil, errors.Join(err, segment.Open(r.log.dir.Path(""), baseOffset, options).Remove())
	}
	r.drafts = append(r.drafts, s)
	return s, nil
}

// Replace durably puts segments from Create in the place of a run of Segments. After a crash the log has
// either all the old ones or all the new. The first new one must have the first old one's base offset,
// and the last must end where the last batch of the old ones does: that is how recovery tells which old
// segments to remove.
func (r *Rewrite) Replace(old []*segment.Segment, replacements ...*segment.Segment) error {
	if err := r.checkReplacement(old, replacements); err != nil {
		return fmt.Errorf("replace segments of %s: %w", r.log.name, err)
	}
	info, err := old[len(old)-1].Info()
	if err != nil {
		return err
	}
	return r.replace(old, replacements, info.ModTime)
}

func (r *Rewrite) checkReplacement(old, replacements []*segment.Segment) error {
	if len(old) == 0 || len(replacements) == 0 || old[0].BaseOffset() != replacements[0].BaseOffset() {
		return errors.New("the old and the new ones must begin at one base offset")
	}
	first := slices.Index(r.segments, old[0])
	if first < 0 || !slices.Equal(old, r.segments[first:min(first+len(old), len(r.segments))]) {
		return errors.New("the old ones are not a run of those that may be replaced")
	}
	v, err := r.log.view()
	if err != nil {
		return err
	}
	nextOffset := old[0].BaseOffset()
	for _, s := range replacements {
		if len(r.drafts) != len(replacements) || !slices.Contains(r.drafts, s) || s.BaseOffset() < nextOffset {
			return errors.New("the new ones must be all those from Create, in order")
		}
		info, err := s.Info()
		if err != nil {
			return err
		}
		nextOffset = info.NextOffset
	}
	if nextOffset > v.segments.limit(old[len(old)-1]) {
		return errors.New("the new ones reach into the segment after the old")
	}
	for _, s := range old[1:] {
		if size, err := s.Size(); err != nil || size > 0 && s.BaseOffset() >= nextOffset {
			return errors.Join(err, errors.New("the new ones end before the last of the old"))
		}
	}
	return nil
}

// SetFirstDirtyOffset records how far the log has been compacted. It is durable with the next checkpoint.
func (r *Rewrite) SetFirstDirtyOffset(offset int64) {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noteChange()
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	l.firstDirty = offset
}

// FirstDirtyOffset returns the first offset that compaction has not seen.
func (l *Log) FirstDirtyOffset() int64 {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	return max(l.firstDirty, l.start)
}

// Close ends the rewrite.
func (r *Rewrite) Close() {
	if !r.closed {
		r.closed = true
		r.discardDrafts()
		r.log.turn.release()
	}
}

func (r *Rewrite) discardDrafts() {
	for _, s := range r.drafts {
		_ = s.Remove() // The next Open removes what stays.
	}
	r.drafts = nil
}
