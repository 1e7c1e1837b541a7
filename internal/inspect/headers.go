package inspect

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"sort"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/scan"
)

// A batch's checksum leaves out its base offset and its leader epoch. Their right values can follow from
// the batches around it, and then damage to them costs no record.

// maxOddEpochs bounds how many epochs that the epoch file lacks are kept track of.
const maxOddEpochs = 1000

// headerCheck follows those two fields through a partition.
type headerCheck struct {
	partition *partition
	epochs    []checkpoint.Epoch
	// nextOffset follows the last batch seen. A segment that is read twice shows its batches again.
	nextOffset int64
	// last is where that batch is, and the offset that it would have without a gap before it.
	last struct{ position, expectedOffset int64 }

	// confirmed holds the entries of the epoch file that some batch agrees with.
	confirmed map[int32]bool
	odd       map[int32]*oddEpoch
	// firstGap is the first offset that has no batch although the log is dense, or -1.
	firstGap int64
}

// oddEpoch is a value that batches have where the epoch file has another.
type oddEpoch struct {
	batches                int
	path                   string
	base, position, offset int64
	expected               int32
}

func newHeaderCheck(p *partition, epochs []checkpoint.Epoch) headerCheck {
	return headerCheck{partition: p, epochs: epochs, confirmed: map[int32]bool{}, odd: map[int32]*oddEpoch{}, firstGap: -1}
}

// skipTo passes over offsets that have been reported as lost.
func (h *headerCheck) skipTo(offset int64) { h.nextOffset = max(h.nextOffset, offset) }

func (h *headerCheck) visit(s *segmentCheck, b batch.Batch, position int64) {
	if b.LastOffset() < h.nextOffset {
		return
	}
	expected := max(h.nextOffset, s.base)
	h.nextOffset, h.last.position, h.last.expectedOffset = b.LastOffset()+1, position, expected
	if b.Magic() < batch.CurrentMagic || !s.isFinal(h.nextOffset) {
		return
	}
	if b.BaseOffset() > expected && s.dense && h.firstGap < 0 {
		h.firstGap = expected
	}
	at := sort.Search(len(h.epochs), func(i int) bool { return h.epochs[i].StartOffset > b.BaseOffset() }) - 1
	switch epoch := b.LeaderEpoch(); {
	case at < 0:
	case epoch == h.epochs[at].Epoch:
		h.confirmed[epoch] = true
	case h.odd[epoch] != nil:
		h.odd[epoch].batches++
	case len(h.odd) < maxOddEpochs:
		h.odd[epoch] = &oddEpoch{batches: 1, path: s.path, base: s.base, position: position, offset: b.BaseOffset(), expected: h.epochs[at].Epoch}
	}
}

func (h *headerCheck) finish() {
	const epochAt = batch.PrefixBytes
	p := h.partition
	for _, epoch := range slices.Sorted(maps.Keys(h.odd)) {
		odd := h.odd[epoch]
		isListed := slices.ContainsFunc(h.epochs, func(e checkpoint.Epoch) bool { return e.Epoch == epoch })
		if odd.batches == 1 && !isListed && h.confirmed[odd.expected] {
			f := p.add(odd.path, odd.base, patchHeader, "the batch at position %d has leader epoch %d, but it lies within epoch %d", odd.position, epoch, odd.expected)
			f.patch = patch{position: odd.position + epochAt, data: binary.BigEndian.AppendUint32(nil, uint32(odd.expected))}
		} else {
			// Kafka itself leaves that, when it takes over a log whose epochs are ahead of its own.
			p.add(p.file(checkpoint.LeaderEpochFile), 0, NotNeeded, "it gives epoch %d for offset %d, whose batch has epoch %d", odd.expected, odd.offset, epoch)
		}
	}
	if h.firstGap >= 0 {
		p.add(p.path, 0, NotNeeded, "no batch has offset %d, which is right only if the topic has been compacted", h.firstGap)
	}
}

// checkLastOffset looks into a log that ends later than its clean stop recorded. No batch follows the last
// one to show that its base offset is too high.
func (s *segmentCheck) checkLastOffset() {
	last := s.headers.last
	if s.nextOffset > s.synced && s.reportMisplaced(last.position, s.size, last.expectedOffset, s.synced) {
		s.nextOffset = s.synced
		if s.headers.firstGap == last.expectedOffset {
			s.headers.firstGap = -1
		}
	}
}

// reportMisplaced reports the bytes between two positions if they are one intact batch that, with another
// base offset, would hold exactly the offsets from first up to next.
func (s *segmentCheck) reportMisplaced(from, until, first, next int64) bool {
	scanner := scan.New(s.data, from, until, math.MinInt64)
	defer scanner.Close()
	b, err := scanner.Next()
	if err != nil || scanner.Position != until || b.Magic() < batch.CurrentMagic || b.LastOffset()-b.BaseOffset() != next-1-first {
		return false
	}
	f := s.add(s.path, s.base, patchHeader, "the batch at position %d has base offset %d, but it lies at offset %d", from, b.BaseOffset(), first)
	f.patch = patch{position: from, data: binary.BigEndian.AppendUint64(nil, uint64(first))}
	return true
}
