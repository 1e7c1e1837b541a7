package relay

import (
	"bytes"
	"cmp"
	"container/heap"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/extension"
)

const (
	// The partitions share readAheadBytes, but each gets minReadAheadBytes and at least one batch.
	readAheadBytes    = 2 * fetchBytes
	minReadAheadBytes = 64 << 10
	// refreshInterval is how often a replay of the live stream looks for new partitions.
	refreshInterval = 5 * time.Second
	// maxTimestamp, in the year 2262, is the last that the client can send unchanged.
	maxTimestamp = math.MaxInt64 / int64(time.Millisecond)
)

// mergeReader yields a topic's committed records: each partition's in their order, and among the
// partitions' next records the oldest.
type mergeReader struct {
	source     cluster
	fetcher    fetcher
	patience   patience
	topic      kadm.TopicDetail
	compacted  bool
	partitions []*partitionReader
	// grows says that new partitions are read too.
	grows       bool
	nextRefresh time.Time

	// ready has the partitions with a decoded record.
	ready byTimestamp
	// starved says that a partition without one is known to have more, which could be older.
	starved bool
}

// partitionReader decodes one batch at a time. Its cursor follows the last that it has decoded.
type partitionReader struct {
	cursor
	// until ends the range, and end is how far the partition is known to be readable.
	until, end int64
	// expectedEnd is a guess at until, for showing progress.
	expectedEnd int64
	// heldBack says that an open transaction has lowered until.
	heldBack bool
	// The range begins with the first record that reaches fromMs, and ends before the first that reaches untilMs.
	fromMs, untilMs int64

	batches []byte
	// aborted has the transactions that have not begun yet, in order, and aborting the producers in one.
	aborted  []kmsg.FetchResponseTopicPartitionAbortedTransaction
	aborting map[int64]bool
	records  []*kgo.Record
}

func newMergeReader(options ReplayOptions, topic kadm.TopicDetail, settings map[string]setting) *mergeReader {
	return &mergeReader{
		source: newCluster(options.Source), topic: topic, compacted: strings.Contains(settings["cleanup.policy"].value, "compact"),
		fetcher:  fetcher{client: options.Source, committed: true, timeout: options.Timeout},
		patience: patience{observer: options.Observer, limit: options.Timeout, endless: options.Follow},
		grows:    options.Follow && options.Partition < 0, nextRefresh: time.Now().Add(refreshInterval),
	}
}

// add returns a reader of the whole partition, which the caller may narrow.
func (m *mergeReader) add(partition kadm.PartitionDetail) *partitionReader {
	p := &partitionReader{
		cursor: cursor{topic: m.topic.Topic, topicID: m.topic.ID, index: partition.Partition, leader: partition.Leader, compacted: m.compacted},
		until:  math.MaxInt64, fromMs: math.MinInt64, untilMs: math.MaxInt64, aborting: map[int64]bool{},
	}
	m.partitions = append(m.partitions, p)
	return p
}

// reached is the offset before which all has been taken.
func (p *partitionReader) reached() int64 {
	if len(p.records) > 0 {
		return p.records[0].Offset
	}
	return p.next
}

// unread returns where each partition goes on, if it does.
func (m *mergeReader) unread() (positions []extension.Position) {
	for _, p := range m.partitions {
		if p.reached() < p.until {
			positions = append(positions, p.position(p.reached()))
		}
	}
	return positions
}

func (m *mergeReader) finished() bool { return len(m.unread()) == 0 }

func (m *mergeReader) offsetsLeft() (left int64) {
	for _, p := range m.partitions {
		end := min(p.until, p.end)
		if p.reached() <= p.expectedEnd {
			end = min(end, p.expectedEnd)
		}
		left += max(end-p.reached(), 0)
	}
	return left
}

// peek returns the next record, or nil if one round of fetching does not settle which that is.
func (m *mergeReader) peek(ctx context.Context) (*kgo.Record, error) {
	if len(m.ready) > 0 && len(m.ready[0].records) == 0 {
		p := m.ready[0]
		if err := p.decode(); err != nil {
			return nil, err
		}
		if len(p.records) > 0 {
			heap.Fix(&m.ready, 0)
		} else {
			heap.Pop(&m.ready)
			m.starved = m.starved || p.starved()
		}
	}
	if m.starved || len(m.ready) == 0 {
		if err := m.refill(ctx); err != nil {
			return nil, m.endure(ctx, err)
		}
	}
	if m.starved || len(m.ready) == 0 {
		return nil, nil
	}
	return m.ready[0].records[0], nil
}

// take removes the record that peek has just returned.
func (m *mergeReader) take() *kgo.Record {
	p := m.ready[0]
	record := p.records[0]
	if p.records[0], p.records = nil, p.records[1:]; len(p.records) > 0 {
		heap.Fix(&m.ready, 0)
	}
	return record
}

func (p *partitionReader) starved() bool { return len(p.records) == 0 && p.next < min(p.until, p.end) }

// refill fetches for every partition that has run out.
func (m *mergeReader) refill(ctx context.Context) (trouble error) {
	if m.grows && time.Now().After(m.nextRefresh) {
		if err := m.refresh(ctx); err != nil {
			return err
		}
	}
	var hungry []*partitionReader
	var cursors []*cursor
	for _, p := range m.partitions {
		if len(p.records) == 0 && p.next < p.until {
			hungry, cursors = append(hungry, p), append(cursors, &p.cursor)
		}
	}
	wait := liveWait
	if len(m.ready) > 0 || slices.ContainsFunc(hungry, (*partitionReader).starved) {
		wait = 0
	}
	moved := false
	size := min(max(readAheadBytes/len(m.partitions), minReadAheadBytes), fetchBytes/4)
	for i, outcome := range m.fetcher.round(ctx, cursors, int32(size), wait) {
		p := hungry[i]
		if err := p.accept(outcome); err != nil && (trouble == nil || !mayPass(err)) {
			trouble = err
		}
		if moved = moved || len(outcome.batches) > 0; len(p.records) > 0 {
			heap.Push(&m.ready, p)
		}
	}
	switch m.starved = slices.ContainsFunc(hungry, (*partitionReader).starved); {
	case trouble != nil:
		return trouble
	case m.starved && !moved:
		return fmt.Errorf("the broker sends no records of %s, though it has more", m.topic.Topic)
	}
	m.patience.recovered()
	return nil
}

// endure waits out a failure, after which the leaders may be others.
func (m *mergeReader) endure(ctx context.Context, err error) error {
	if err := m.patience.endure(ctx, err); err != nil {
		return err
	}
	if err := m.refresh(ctx); err != nil && !mayPass(err) {
		return err
	}
	return nil
}

func (m *mergeReader) refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, m.fetcher.timeout)
	defer cancel()
	name := m.topic.Topic
	topics, err := m.source.topics(ctx, name)
	if err != nil {
		return fmt.Errorf("cannot find the source: %w", err)
	}
	if !topics.Has(name) || topics[name].ID != m.topic.ID {
		return finalf("topic %q has been deleted", name)
	}
	m.topic, m.nextRefresh = topics[name], time.Now().Add(refreshInterval)
	for m.grows && len(m.partitions) < len(m.topic.Partitions) {
		m.add(m.topic.Partitions[int32(len(m.partitions))])
	}
	for _, p := range m.partitions {
		p.leader = m.topic.Partitions[p.index].Leader
	}
	return nil
}

func (p *partitionReader) accept(outcome fetched) error {
	switch {
	case errors.Is(outcome.err, kerr.OffsetOutOfRange):
		return finalf("%s no longer has offset %d, which was next", &p.cursor, p.next)
	case outcome.err != nil:
		return fmt.Errorf("cannot read %s: %w", &p.cursor, outcome.err)
	}
	// Without the copy, one slow partition would keep a whole answer in memory.
	p.batches, p.end, p.aborted = bytes.Clone(outcome.batches), max(p.end, outcome.end), outcome.aborted
	slices.SortFunc(p.aborted, func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	clear(p.aborting) // Each answer lists all the aborted transactions that reach into it.
	return p.decode()
}

// decode moves on to the next batch that has records for the replay, if one has been fetched.
func (p *partitionReader) decode() error {
	for b := range batch.Whole(p.batches) {
		if len(p.records) > 0 || p.next >= p.until {
			break
		}
		if !b.ChecksumOK() {
			return finalf("the batch at offset %d of %s is damaged", b.BaseOffset(), &p.cursor)
		}
		for ; len(p.aborted) > 0 && p.aborted[0].FirstOffset <= b.LastOffset(); p.aborted = p.aborted[1:] {
			p.aborting[p.aborted[0].ProducerID] = true
		}
		if marker, ok := b.Marker(); ok && !marker.Commit {
			delete(p.aborting, b.ProducerID())
		}
		if !b.IsControl() && (!b.IsTransactional() || !p.aborting[b.ProducerID()]) {
			records, err := p.recordsOf(b)
			if err != nil {
				return finalf("cannot replay the batch at offset %d of %s: %w", b.BaseOffset(), &p.cursor, err)
			}
			p.records = records
		}
		p.batches = p.batches[len(b):]
		p.next = min(max(p.next, b.LastOffset()+1), p.until)
	}
	return nil
}

func (p *partitionReader) recordsOf(b batch.Batch) (records []*kgo.Record, _ error) {
	for record, err := range b.Records() {
		switch {
		case err != nil:
			return nil, err
		case record.Offset < p.next || record.Offset >= p.until || record.Timestamp < p.fromMs:
			continue
		case record.Timestamp >= p.untilMs && p.untilMs < math.MaxInt64:
			p.until, p.heldBack = record.Offset, false
			return records, nil
		case record.Timestamp > maxTimestamp || record.Timestamp < -maxTimestamp:
			return nil, fmt.Errorf("the timestamp %d at offset %d is centuries away", record.Timestamp, record.Offset)
		}
		p.fromMs = math.MinInt64
		copied := &kgo.Record{
			Key: bytes.Clone(record.Key), Value: bytes.Clone(record.Value), Timestamp: time.UnixMilli(record.Timestamp),
			Partition: p.index, Offset: record.Offset,
		}
		for _, header := range record.HeaderList() {
			copied.Headers = append(copied.Headers, kgo.RecordHeader{Key: header.Key, Value: bytes.Clone(header.Value)})
		}
		records = append(records, copied)
	}
	return records, nil
}

// byTimestamp is a heap.Interface.
type byTimestamp []*partitionReader

func (h byTimestamp) Len() int      { return len(h) }
func (h byTimestamp) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *byTimestamp) Push(p any)   { *h = append(*h, p.(*partitionReader)) }

func (h byTimestamp) Less(i, j int) bool {
	return cmp.Or(h[i].records[0].Timestamp.Compare(h[j].records[0].Timestamp), cmp.Compare(h[i].index, h[j].index)) < 0
}

func (h *byTimestamp) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
