package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/extension"
)

// maxHeldChunks bounds the chunks in memory, from their read to the end of their upload.
const maxHeldChunks = 6

// pass is one attempt to store all that a cut needs.
type pass struct {
	*Writer
	partitions []*partitionCopy
	// stored has the chunks that the store had at the beginning.
	stored map[chunk]bool
	held   chan struct{}
	// missing is the bytes to read, and done those that have been dealt with.
	missing int64
	done    atomic.Int64

	mu sync.Mutex
	// stale is the first sign that the broker has moved on from the cut, and compacted says that there
	// was one in a compacted partition. The other partitions are finished for the sake of the next pass.
	stale     error
	compacted bool
}

type partitionCopy struct {
	*extension.CutPartition
	name     checkpoint.Partition
	topicID  extension.TopicID
	segments []*segmentCopy
}

func (p *partitionCopy) key() partitionKey { return partitionKey{p.topicID, p.name.Index} }

type segmentCopy struct {
	extension.CutSegment
	key segmentKey
	// The bytes are at leader, in its segment at source, from byte skip on. Only at a joint do the last two
	// differ from Base and 0. A segment that is kept from before a joint is only in the store.
	leader       *int32
	source, skip int64
	kept         bool
	// limit is above every offset in the segment.
	limit int64
	// chunks are those for the manifest. candidates are other stored chunks of a segment with this base
	// offset, which save an upload if the bytes turn out to be the same.
	chunks, candidates []chunk
}

func (s *segmentCopy) request(position, length int64) extension.BackupReadRequest {
	return extension.BackupReadRequest{
		TopicID: s.key.topic, Partition: s.key.partition, Base: s.source, Stamp: s.Stamp, Position: s.skip + position, Length: length,
	}
}

func (p *pass) read(ctx context.Context, s *segmentCopy, position, length int64) ([]byte, error) {
	return p.Broker.at(s.leader).read(ctx, p.limiter, s.request(position, length))
}

// newPass keeps cut, whose segments run may change.
func (w *Writer) newPass(cut *extension.Cut, stored map[chunk]bool) *pass {
	p := &pass{Writer: w, stored: stored, held: make(chan struct{}, maxHeldChunks)}
	for _, topic := range cut.Topics {
		for index, described := range topic.Partitions {
			partition := &partitionCopy{CutPartition: &topic.Partitions[index], name: checkpoint.Partition{Topic: topic.Name, Index: int32(index)}, topicID: topic.ID}
			for i, s := range described.Segments {
				key, limit := segmentKey{topic.ID, int32(index), s.Base}, described.End
				if i+1 < len(described.Segments) {
					limit = described.Segments[i+1].Base
				}
				partition.segments = append(partition.segments, &segmentCopy{CutSegment: s, key: key, leader: described.Leader, source: s.Base, limit: limit})
			}
			p.partitions = append(p.partitions, partition)
		}
	}
	return p
}

// run returns the chunks for the manifest, unless it sets stale.
func (p *pass) run(ctx context.Context) (chunks []chunk, _ error) {
	candidates := map[segmentKey][]chunk{}
	for c := range p.stored {
		candidates[c.segmentKey] = append(candidates[c.segmentKey], c)
	}
	err := p.eachPartition(ctx, func(ctx context.Context, partition *partitionCopy) error { return p.plan(ctx, partition, candidates) })
	if err != nil || p.stale != nil {
		return nil, err
	}
	var unread []extension.Position
	for _, partition := range p.partitions {
		before := p.missing
		for _, s := range partition.segments {
			if missing := s.Bytes - totalBytes(s.chunks); missing > 0 && p.missing == before {
				unread = append(unread, extension.Position{TopicID: s.key.topic, Partition: s.key.partition, Offset: max(s.Base, partition.Start)})
			}
			p.missing += s.Bytes - totalBytes(s.chunks)
		}
	}
	if len(unread) > 0 {
		if err := p.copyUnder(ctx, unread); err != nil || p.stale != nil {
			return nil, err
		}
	}
	for _, partition := range p.partitions {
		for _, s := range partition.segments {
			chunks = append(chunks, s.chunks...)
		}
	}
	return chunks, nil
}

// eachPartition begins with the compacted partitions, whose segments are the first to change.
func (p *pass) eachPartition(ctx context.Context, work func(context.Context, *partitionCopy) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelism)
	for _, compact := range [...]bool{true, false} {
		for _, partition := range p.partitions {
			if partition.Compact != compact || len(partition.segments) == 0 {
				continue
			}
			group.Go(func() error {
				err := ctx.Err()
				if err == nil {
					err = work(ctx, partition)
				}
				return p.judge(partition, err)
			})
		}
	}
	return group.Wait()
}

// judge keeps an error that another pass can overcome, and returns any other.
func (p *pass) judge(partition *partitionCopy, err error) error {
	if err == nil {
		return nil
	}
	if err = fmt.Errorf("%s: %w", partition.name, err); !isStale(err) && !errors.Is(err, errDamaged) {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stale, p.compacted = cmp.Or(p.stale, err), p.compacted || partition.Compact && !hasMoved(err)
	return nil
}

// cleaners returns the leaders, by node id, whose compaction may be what has overtaken the pass.
func (p *pass) cleaners() map[int32]*int32 {
	leaders := map[int32]*int32{}
	for _, partition := range p.partitions {
		if p.compacted && partition.Compact {
			leaders[*cmp.Or(partition.Leader, new(int32))] = partition.Leader
		}
	}
	return leaders
}

// plan finds the chunks that need not be read again.
func (p *pass) plan(ctx context.Context, partition *partitionCopy, candidates map[segmentKey][]chunk) error {
	if err := p.join(ctx, partition); err != nil {
		return err
	}
	for _, s := range partition.segments {
		if s.kept {
			continue
		}
		last := p.last[s.key]
		unchanged := last.stamp == s.Stamp
		if !unchanged && len(last.chunks) > 0 && !partition.Compact && partition.CompactedTo <= s.Base {
			var err error
			if unchanged, err = p.endsAlike(ctx, partition, s, last.chunks[len(last.chunks)-1]); err != nil {
				return err
			}
		}
		var known, others []chunk
		for _, c := range candidates[s.key] {
			if _, listed := slices.BinarySearchFunc(last.chunks, c, longestFirst); c.stamp == s.Stamp || unchanged && listed {
				known = append(known, c)
			} else {
				others = append(others, c)
			}
		}
		slices.SortFunc(others, longestFirst)
		s.chunks, s.candidates = choose(known, s.Bytes, p.chunkBytes), others
	}
	return nil
}

// endsAlike tells, after a restart or a move, whether a segment that is never compacted still has what
// the last generation has of it. Whatever else changes a segment also shifts or replaces its end.
func (p *pass) endsAlike(ctx context.Context, partition *partitionCopy, s *segmentCopy, last chunk) (bool, error) {
	if last.end() <= s.Bytes {
		data, err := p.read(ctx, s, last.position, last.length)
		if err != nil || last.begins(data) {
			return err == nil, err
		}
	}
	p.note("segment %d of %s is not as the last backup found it, so the broker has lost or repaired records there; "+
		"the new generation follows the broker, and the older ones have what it had", s.Base, partition.name)
	return false, nil
}

// copyUnder fills the gaps between the planned chunks, while a lease holds retention back.
func (p *pass) copyUnder(ctx context.Context, unread []extension.Position) error {
	lease, err := extension.KeepLease(ctx, p.Broker.Client, "backup", unread)
	if err != nil {
		return err
	}
	defer lease.Close()
	p.Progress(0, p.missing)
	uploads, ctx := errgroup.WithContext(ctx)
	upload := func(c chunk, data []byte) { uploads.Go(func() error { return p.upload(ctx, c, data) }) }
	err = p.eachPartition(ctx, func(ctx context.Context, partition *partitionCopy) error {
		for _, s := range partition.segments {
			if err := p.fill(ctx, s, upload); err != nil {
				return err
			}
			lease.Advance(extension.Position{TopicID: partition.topicID, Partition: partition.name.Index, Offset: s.limit})
		}
		return nil
	})
	return cmp.Or(uploads.Wait(), err)
}

// upload frees the chunk's place in held.
func (p *pass) upload(ctx context.Context, c chunk, data []byte) error {
	defer func() { <-p.held }()
	if err := p.Store.put(ctx, c.object(), data); err != nil {
		return err
	}
	p.copiedBytes.Add(c.length)
	p.Progress(p.done.Add(c.length), p.missing)
	return nil
}

// fill makes a segment's chunks cover it.
func (p *pass) fill(ctx context.Context, s *segmentCopy, upload func(chunk, []byte)) error {
	planned := s.chunks
	s.chunks = nil
	for position, nextOffset := int64(0), s.Base; position < s.Bytes; position = s.chunks[len(s.chunks)-1].end() {
		gapEnd := s.Bytes
		if len(planned) > 0 {
			gapEnd = planned[0].position
		}
		if position == gapEnd {
			s.chunks, planned = append(s.chunks, planned[0]), planned[1:]
			continue
		}
		select {
		case p.held <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		data, err := p.readBatches(ctx, s, position, gapEnd, &nextOffset)
		if err != nil {
			<-p.held
			return err
		}
		if reused := s.reuse(position, data); reused > 0 {
			<-p.held
			p.Progress(p.done.Add(reused), p.missing)
			nextOffset = s.Base // The rest of data is read again.
			continue
		}
		c := chunk{segmentKey: s.key, position: position, length: int64(len(data)), stamp: s.Stamp, sum: xxhash.Sum64(data)}
		s.chunks = append(s.chunks, c)
		upload(c, data)
	}
	return nil
}

func (s *segmentCopy) candidatesAt(position int64) []chunk {
	at := func(position int64) int {
		i, _ := slices.BinarySearchFunc(s.candidates, position, func(c chunk, position int64) int { return cmp.Compare(c.position, position) })
		return i
	}
	return s.candidates[at(position):at(position+1)]
}

// reuse takes the candidates that data, from position, begins with, and returns their length.
func (s *segmentCopy) reuse(position int64, data []byte) (reused int64) {
	for {
		candidates := s.candidatesAt(position + reused)
		i := slices.IndexFunc(candidates, func(c chunk) bool { return c.begins(data[reused:]) })
		if i < 0 {
			return reused
		}
		s.chunks = append(s.chunks, candidates[i])
		reused += candidates[i].length
	}
}

// readBatches returns one or more whole and checked batches, from position and before end.
func (p *pass) readBatches(ctx context.Context, s *segmentCopy, position, end int64, nextOffset *int64) ([]byte, error) {
	length := p.chunkBytes
	if candidates := s.candidatesAt(position); len(candidates) > 0 {
		length = max(length, candidates[0].length)
	}
	data, err := p.read(ctx, s, position, min(length, end-position))
	if size, ok := batch.Peek(data); err == nil && ok && size > len(data) && int64(size) <= end-position {
		data, err = p.read(ctx, s, position, int64(size))
	}
	if err != nil {
		return nil, err
	}
	whole := 0
	for b := range batch.Whole(data) {
		if !b.ChecksumOK() || b.BaseOffset() < *nextOffset || b.LastOffset() >= s.limit {
			break
		}
		whole, *nextOffset = whole+b.Size(), b.LastOffset()+1
	}
	if whole > 0 {
		return data[:whole], nil // Any damage comes first in the next read.
	}
	// The broker may not know, since it sends what it has without looking.
	request := s.request(position, 0)
	request.Check = true
	if _, err := ask(ctx, p.Broker.at(s.leader), extension.BackupRead, request); errors.Is(err, kerr.KafkaStorageError) {
		p.note("%s; the broker will repair it, and the backup lacks what that loses", err)
	} else if err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("segment %d as the broker sent it, at byte %d: %w", s.Base, position, errDamaged)
}
