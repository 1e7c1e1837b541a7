package cluster

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/log"
)

type partitionID struct {
	topic metadata.TopicID
	index int32
}

// record has a value that no other has.
type record struct{ key, value string }

// history is all that clients have been told of one partition.
type history struct {
	name    string
	records map[int64]record
	offsets map[string]int64
	// committed follows the last offset that was acknowledged, read or below a high watermark.
	committed int64
	// shown has the highest high watermark of each leader epoch.
	shown map[int32]int64
	// The records before deleted are gone for good, and those before deleting may be.
	deleted, deleting int64
}

// model is safe for concurrent use.
type model struct {
	world *world

	mu         sync.Mutex
	partitions map[partitionID]*history
	// acknowledged counts records.
	acknowledged int
}

// with calls use with the model locked.
func (m *model) with(topic metadata.Topic, index int32, use func(*history)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	id := partitionID{topic.ID, index}
	if m.partitions[id] == nil {
		m.partitions[id] = &history{
			name: fmt.Sprintf("%s-%d", topic.Name, index), records: map[int64]record{}, offsets: map[string]int64{}, shown: map[int32]int64{},
		}
	}
	use(m.partitions[id])
}

// learn takes a record that was acknowledged or read.
func (m *model) learn(h *history, from *process, offset int64, r record) {
	if known, found := h.records[offset]; found && known != r {
		m.world.fail("%s has %s at offset %d of %s, where %s was", from.machine, r.value, offset, h.name, known.value)
	}
	// As in Kafka, a replica that was built after a batch had been deleted cannot know a retry of it.
	if known, found := h.offsets[r.value]; found && known != offset && min(known, offset) >= h.deleting {
		m.world.fail("%s has %s at offset %d of %s, and it was at %d", from.machine, r.value, offset, h.name, known)
	}
	h.records[offset], h.offsets[r.value], h.committed = r, offset, max(h.committed, offset+1)
}

// floor is the least that a leader of an epoch may show from now on. One that has been deposed and does not
// know it yet is not held to what its successors show.
func (h *history) floor(epoch int32) (floor int64) {
	for earlier, shown := range h.shown {
		if earlier <= epoch {
			floor = max(floor, shown)
		}
	}
	return floor
}

// checkCompleteReplicas checks what elections rest on: a replica that is in sync or eligible has every committed
// record on its disk.
func (m *model) checkCompleteReplicas(image *metadata.Image) {
	for topic := range image.Topics() {
		for state := range image.Partitions(topic.ID) {
			var committed int64
			m.with(topic, state.Index, func(h *history) { committed = h.committed })
			if len(state.ISR)+len(state.Eligible) == 0 {
				m.world.fail("no replica can be elected in %s", describe(topic, state))
			}
			for _, node := range slices.Concat(state.ISR, state.Eligible) {
				p := m.world.node(node).up()
				if p == nil || p.failing.Load() {
					continue
				}
				var durable int64
				if l := p.log(topic, state.Index); l != nil {
					durable = l.Offsets().Durable
				}
				if durable < committed {
					m.world.fail("%s could be elected with %d of %d committed records on its disk, in %s", p.machine, durable, committed, describe(topic, state))
				}
			}
		}
	}
}

// audit reads all of a replica that has caught up.
func (m *model) audit(p *process, topic metadata.Topic, index int32, l *log.Log) {
	m.with(topic, index, func(h *history) {
		offsets, present, lastOfKey := l.Offsets(), map[int64]bool{}, map[string]int64{}
		if offsets.Start < h.deleted || offsets.Start > h.deleting {
			m.world.fail("%s has %s start at %d, which is not between %d and %d", p.machine, h.name, offsets.Start, h.deleted, h.deleting)
		}
		for r, err := range l.Records(offsets.Start) {
			if err != nil {
				m.world.fail("%s cannot read %s: %v", p.machine, h.name, err)
				return
			}
			m.learn(h, p, r.Offset, record{string(r.Key), string(r.Value)})
			present[r.Offset], lastOfKey[string(r.Key)] = true, r.Offset
		}
		for _, offset := range slices.Sorted(maps.Keys(h.records)) {
			r := h.records[offset]
			if compacted := l.Config().Compact && lastOfKey[r.key] > offset; offset >= offsets.Start && !present[offset] && !compacted {
				m.world.fail("%s has lost %s from offset %d of %s", p.machine, r.value, offset, h.name)
			}
		}
	})
}

// audit waits until the replicas of each partition reach equally far, and then compares each with the model.
// No client may be writing.
func (w *world) audit() {
	w.t.Helper()
	type replica struct {
		process *process
		topic   metadata.Topic
		index   int32
	}
	var replicas []replica
	w.await(func() string {
		if obstacle := w.unhealed(); obstacle != "" {
			return obstacle
		}
		image := w.latest.Load()
		replicas = nil
		for topic := range image.Topics() {
			for state := range image.Partitions(topic.ID) {
				if obstacle := w.disagreement(topic, state); obstacle != "" {
					return obstacle
				}
				for _, node := range state.Replicas {
					replicas = append(replicas, replica{w.node(node).up(), topic, state.Index})
				}
			}
		}
		return ""
	})
	for range 2 { // The first round may learn of records that only some have.
		for _, r := range replicas {
			w.model.audit(r.process, r.topic, r.index, r.process.log(r.topic, r.index))
		}
	}
	w.inspect()
}

func (w *world) disagreement(topic metadata.Topic, state metadata.Partition) string {
	var first log.Offsets
	for _, m := range w.machines {
		l, wanted := m.up().log(topic, state.Index), slices.Contains(state.Replicas, m.id)
		if (l != nil) != wanted {
			return fmt.Sprintf("%s has a replica too many or too few: %s", m, describe(topic, state))
		} else if !wanted {
			continue
		}
		offsets := l.Offsets()
		if m.id == slices.Min(state.Replicas) {
			first = offsets
		}
		if offsets.End != first.End || offsets.HighWatermark != first.End {
			return fmt.Sprintf("%s has %+v and another %+v in %s", m, offsets, first, describe(topic, state))
		}
	}
	return ""
}
