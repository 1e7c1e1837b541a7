package producer

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/index"
	"github.com/cordwood/cordwood/internal/batch"
)

// send describes a data batch.
type send struct {
	id            int64
	epoch         int16
	sequence      int32
	records       int // The default is 1.
	transactional bool
}

// partition drives a State as a log does.
type partition struct {
	*State
	end, nowMs int64
}

func newPartition() *partition { return &partition{State: NewState(), nowMs: 1000} }

func (p *partition) build(s send) batch.Batch {
	builder := batch.NewBuilder(batch.Fields{
		BaseOffset: p.end, ProducerID: s.id, ProducerEpoch: s.epoch, BaseSequence: s.sequence, Transactional: s.transactional,
	})
	for range max(s.records, 1) {
		builder.Add(p.nowMs, nil, nil)
	}
	b, err := builder.Build()
	if err != nil {
		panic(err)
	}
	return b
}

func (p *partition) apply(b batch.Batch) (index.AbortedTxn, bool) {
	b.SetBaseOffset(p.end)
	p.end = b.LastOffset() + 1
	return p.Apply(b)
}

func (p *partition) write(t *testing.T, sends ...send) {
	t.Helper()
	for _, s := range sends {
		p.expect(t, s, nil)
		p.apply(p.build(s))
	}
}

func (p *partition) mark(id int64, epoch int16, commit bool) (index.AbortedTxn, bool) {
	return p.apply(batch.NewMarker(id, epoch, batch.Marker{Commit: commit, CoordinatorEpoch: 9}, p.nowMs))
}

func (p *partition) expect(t *testing.T, s send, want error) {
	t.Helper()
	if _, duplicate, err := p.Check(p.build(s)); duplicate || !errors.Is(err, want) {
		t.Fatalf("%+v: got error %v and duplicate %t, want %v", s, err, duplicate, want)
	}
}

func (p *partition) expectDuplicate(t *testing.T, s send, want Duplicate) {
	t.Helper()
	if got, duplicate, err := p.Check(p.build(s)); !duplicate || err != nil || got != want {
		t.Fatalf("%+v: got %+v, %t and %v, want the duplicate %+v", s, got, duplicate, err, want)
	}
}

func (p *partition) expectUnstable(t *testing.T, highWatermark, want int64) {
	t.Helper()
	got, ok := p.FirstUnstableOffset(highWatermark)
	if !ok {
		got = absent
	}
	if got != want {
		t.Fatalf("the first unstable offset at high watermark %d is %d, want %d", highWatermark, got, want)
	}
}

func TestSequencesAndEpochs(t *testing.T) {
	p := newPartition()
	p.write(t, send{id: 1, epoch: 3, sequence: 10, records: 5})
	for name, test := range map[string]struct {
		send send
		want error
	}{
		"the next sequence":       {send{id: 1, epoch: 3, sequence: 15}, nil},
		"a gap":                   {send{id: 1, epoch: 3, sequence: 16}, kerr.OutOfOrderSequenceNumber},
		"the start of a batch":    {send{id: 1, epoch: 3, sequence: 10, records: 4}, kerr.OutOfOrderSequenceNumber},
		"the end of a batch":      {send{id: 1, epoch: 3, sequence: 11, records: 4}, kerr.OutOfOrderSequenceNumber},
		"an older epoch":          {send{id: 1, epoch: 2, sequence: 10, records: 5}, kerr.InvalidProducerEpoch},
		"a new epoch from 0":      {send{id: 1, epoch: 4}, nil},
		"a new epoch carrying on": {send{id: 1, epoch: 4, sequence: 15}, kerr.OutOfOrderSequenceNumber},
		"a retry in a new epoch":  {send{id: 1, epoch: 4, sequence: 10, records: 5}, kerr.OutOfOrderSequenceNumber},
		"an unknown producer":     {send{id: 2, sequence: 77}, nil},
		"no producer":             {send{id: -1, epoch: -1, sequence: -1}, nil},
	} {
		t.Run(name, func(t *testing.T) { p.expect(t, test.send, test.want) })
	}
}

func TestTheLastFiveBatchesMayBeRetried(t *testing.T) {
	p := newPartition()
	for i := range int32(6) {
		p.nowMs = int64(i)
		p.write(t, send{id: 1, sequence: 2 * i, records: 2}, send{id: -1})
	}
	p.expect(t, send{id: 1, records: 2}, kerr.OutOfOrderSequenceNumber)
	for i := int64(1); i < 6; i++ {
		p.expectDuplicate(t, send{id: 1, sequence: int32(2 * i), records: 2}, Duplicate{3 * i, 3*i + 1, i})
	}
	p.write(t, send{id: 1, epoch: 1})
	p.expect(t, send{id: 1, epoch: 1, sequence: 10, records: 2}, kerr.OutOfOrderSequenceNumber)
	if p.Len() != 1 {
		t.Errorf("%d producers are known, want 1", p.Len())
	}
}

func TestKafka7692SequencesWrap(t *testing.T) {
	t.Run("between batches", func(t *testing.T) {
		p := newPartition()
		p.write(t, send{id: 1, sequence: math.MaxInt32})
		p.expect(t, send{id: 1, sequence: 1}, kerr.OutOfOrderSequenceNumber)
		p.write(t, send{id: 1})
		p.expectDuplicate(t, send{id: 1, sequence: math.MaxInt32}, Duplicate{0, 0, p.nowMs})
	})
	t.Run("within a batch", func(t *testing.T) {
		p, wrapping := newPartition(), send{id: 1, sequence: math.MaxInt32 - 1, records: 5}
		p.write(t, wrapping)
		for _, p := range []*partition{p, p.reloaded(t)} {
			p.expectDuplicate(t, wrapping, Duplicate{0, 4, p.nowMs})
			p.expect(t, send{id: 1}, kerr.OutOfOrderSequenceNumber)
			p.expect(t, send{id: 1, sequence: 3}, nil)
		}
	})
}

func TestKafka9144AMarkerRefreshesExpiry(t *testing.T) {
	p := newPartition()
	p.write(t, send{id: 1, transactional: true})
	p.nowMs = 50_000
	if p.Expire(p.nowMs, 100) != 0 {
		t.Fatal("a producer expired with its transaction open")
	}
	p.mark(1, 1, false)
	for _, p := range []*partition{p.reloaded(t), p} {
		p.Expire(50_099, 100)
		p.expect(t, send{id: 1, sequence: 1, transactional: true}, kerr.InvalidProducerEpoch)
		if p.Expire(50_100, 100) != 1 {
			t.Error("the producer outlived its marker by the whole expiry time")
		}
	}
}

func TestKafka6683CheckingChangesNothing(t *testing.T) {
	p := newPartition()
	p.write(t, send{id: 1})
	before := p.AppendSnapshot(nil)
	for _, s := range []send{{id: 1, sequence: 1, transactional: true}, {id: 1, epoch: 1}, {id: 2}} {
		p.expect(t, s, nil)
	}
	if !slices.Equal(p.AppendSnapshot(nil), before) {
		t.Errorf("the state is now %+v", p.Producers())
	}
}

func TestTransactionsHoldBackTheStableOffset(t *testing.T) {
	p := newPartition()
	p.write(t, send{id: 1, transactional: true}, send{id: 2, transactional: true}, send{id: 1, sequence: 1, transactional: true})
	p.expect(t, send{id: 1, sequence: 2}, kerr.InvalidTxnState)
	p.expectUnstable(t, 3, 0)

	want := index.AbortedTxn{ProducerID: 1, FirstOffset: 0, LastOffset: 3, LastStableOffset: 1}
	if got, ok := p.mark(1, 0, false); !ok || got != want {
		t.Errorf("got %+v and %t, want %+v", got, ok, want)
	}
	p.expectUnstable(t, 3, 0) // The marker itself is not below the high watermark yet.
	p.expectUnstable(t, 4, 1)

	want = index.AbortedTxn{ProducerID: 2, FirstOffset: 1, LastOffset: 4, LastStableOffset: 5}
	if got, ok := p.mark(2, 0, false); !ok || got != want {
		t.Errorf("got %+v and %t, want %+v", got, ok, want)
	}
	p.expectUnstable(t, 4, 1)
	p.expectUnstable(t, 5, absent)
	p.write(t, send{id: 1, sequence: 2})
}

func TestOnlyAnAbortOfDataIsIndexed(t *testing.T) {
	p := newPartition()
	p.write(t, send{id: 1, transactional: true})
	_, commit := p.mark(1, 0, true)
	_, emptyAbort := p.mark(1, 0, false)
	if commit || emptyAbort {
		t.Errorf("indexed: commit %t, abort without data %t", commit, emptyAbort)
	}
}

func TestACompactedLogRebuildsTheState(t *testing.T) {
	p := newPartition()
	p.apply(p.build(send{id: 1, sequence: 3}))
	p.apply(p.build(send{id: 1, sequence: 40, records: 2}).Emptied())
	p.expect(t, send{id: 1, sequence: 42}, nil)

	// The cleaner keeps an emptied marker when nothing else shows the epoch that fences the producer.
	p.apply(batch.NewMarker(1, 5, batch.Marker{}, p.nowMs).Emptied())
	p.expect(t, send{id: 1, sequence: 42}, kerr.InvalidProducerEpoch)
}
