package txn

import (
	"maps"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/cordwood/cordwood/internal/coordinator"
)

// history drives a machine with the requests of present, past and made-up producers.
type history struct {
	*rig
	// issued has the producers that each id's clients were given, and before each id's last state.
	issued map[string][]Producer
	before map[string]transaction
}

func (h *history) caller(t *rapid.T) Caller {
	id := rapid.SampledFrom([]string{"a", "a", "a", "b"}).Draw(t, "id")
	present := h.transactions[id].producer
	candidates := append([]Producer{present, present, present, NoProducer, {present.ID, present.Epoch - 1}}, h.issued[id]...)
	version := rapid.SampledFrom([]Version{Classic, EpochPerTransaction}).Draw(t, "version")
	return Caller{TransactionalID: id, Producer: rapid.SampledFrom(candidates).Draw(t, "producer"), Version: version}
}

func (h *history) issue(t *rapid.T, id string, p Producer, err error) {
	if err == nil && (p.ID < 0 || p.Epoch < 0 || p.Epoch > lastUsableEpoch) {
		t.Fatalf("a client was given %+v", p)
	}
	if err == nil {
		h.issued[id] = append(h.issued[id], p)
	}
}

func (h *history) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"": h.check,
		"init": func(t *rapid.T) {
			caller := h.caller(t)
			p, err := h.tryInit(caller.TransactionalID, caller.Producer)
			if err == nil && caller.Producer == NoProducer && slices.Contains(h.issued[caller.TransactionalID], p) {
				t.Fatalf("two clients were given %+v", p)
			}
			h.issue(t, caller.TransactionalID, p, err)
		},
		"add": func(t *rapid.T) {
			partitions := rapid.SliceOfN(rapid.SampledFrom([]Partition{orders0, orders1, audit0, {"audit", 1}}), 0, 3).Draw(t, "partitions")
			_ = h.add(h.caller(t), partitions...)
		},
		"end": func(t *rapid.T) {
			caller := h.caller(t)
			before := h.transactions[caller.TransactionalID]
			p, err := h.tryEnd(caller, rapid.Bool().Draw(t, "commit"))
			if before.state == kmsg.TransactionStateOngoing && (err == nil) != (caller.Producer == before.producer) {
				t.Fatalf("%+v ended the transaction of %+v with %v", caller, before.producer, err)
			}
			h.issue(t, caller.TransactionalID, p, err)
		},
		"finish": func(t *rapid.T) {
			id := h.caller(t).TransactionalID
			if _, _, finishing := h.ending(id); finishing {
				h.finish(id)
			}
		},
		"wait": func(t *rapid.T) {
			h.wait(rapid.SampledFrom([]time.Duration{time.Second, timeout, expiry / 2}).Draw(t, "time"))
		},
		"restart": func(*rapid.T) { h.restart() },
	}
}

func (h *history) check(t *rapid.T) {
	for id, before := range h.before {
		now, known := h.transactions[id]
		switch {
		case before.open() && !known:
			t.Fatalf("%+v expired", before)
		case before.state == kmsg.TransactionStateOngoing && (!now.open() || slices.ContainsFunc(before.partitions, func(p Partition) bool { return !now.has(p) })):
			t.Fatalf("%+v became %+v, which leaves partitions without markers", before, now)
		case before.finishing() && now.state != before.state && now.state != before.state+kmsg.TransactionStateCompleteCommit-kmsg.TransactionStatePrepareCommit:
			t.Fatalf("%s became %s", before.state, now.state)
		case known && (now.producer.ID < before.producer.ID || now.producer.ID == before.producer.ID && now.producer.Epoch < before.producer.Epoch):
			t.Fatalf("%+v went back to %+v", before.producer, now.producer)
		}
	}
	h.before = maps.Clone(h.transactions)
	for _, records := range [][]coordinator.Record{h.log, compacted(h.log)} {
		m := h.replayed(records)
		if !reflect.DeepEqual(m.transactions, h.transactions) || !reflect.DeepEqual(m.tally, h.tally) || !m.Deadline().Equal(h.Deadline()) {
			t.Fatalf("the records give %+v, due %v; the live state is %+v, due %v", m.transactions, m.Deadline(), h.transactions, h.Deadline())
		}
	}
}

func compacted(records []coordinator.Record) (kept []coordinator.Record) {
	for i, record := range records {
		if !slices.ContainsFunc(records[i+1:], func(later coordinator.Record) bool { return slices.Equal(later.Key, record.Key) }) {
			kept = append(kept, record)
		}
	}
	return kept
}

// For a long run, pass -rapid.checks=100000 -rapid.steps=200.
func TestReplayGivesTheLiveStateAndOutcomesAreFinal(t *testing.T) {
	rapid.Check(t, func(drawn *rapid.T) {
		h := &history{rig: newRig(t), issued: map[string][]Producer{}}
		_, _ = h.tryInit("a", NoProducer)
		first := h.transactions["a"]
		first.producer.Epoch = rapid.SampledFrom([]int16{0, lastUsableEpoch - 2, lastUsableEpoch}).Draw(drawn, "epoch")
		h.run(func(step *coordinator.Step) { h.store(step, "a", first) })
		drawn.Repeat(h.actions())
	})
}
