package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

// Clients call the replicas as the request handlers do. They reach every node, whatever the partitions, so
// a leader that has been cut off keeps getting requests. What a process says after its end is not heard.

const requestTimeout = 1500 * time.Millisecond

// route is a partition as one process serves it.
type route struct {
	replica.Partition
	process *process
	topic   metadata.Topic
	index   int32
}

func (p *process) route(name string, index int32, mustLead bool) (_ route, err error) {
	topic := p.replicas.Topic(name)
	r := route{process: p, topic: topic.Topic, index: index}
	if mustLead {
		r.Partition, err = topic.Partition(index, replica.NoEpoch)
	} else {
		r.Partition, err = topic.Replica(index, replica.NoEpoch)
	}
	return r, err
}

// find returns any node that serves a partition.
func (w *world) find(name string, index int32, mustLead bool) (_ route, found bool) {
	for _, m := range shuffled(w.noise, w.machines) {
		if p := m.up(); p != nil {
			if r, err := p.route(name, index, mustLead); err == nil {
				return r, true
			}
		}
	}
	return route{}, false
}

// producer is idempotent, and sends each batch to its one partition until it is acknowledged.
type producer struct {
	world    *world
	id       int64
	sequence int32
	// epoch is that of the leader that last answered.
	epoch   int32
	pending []record
	sent    int
}

func (w *world) producer() *producer { return &producer{world: w, id: w.producers.Add(1)} }

// send appends the pending batch, or else a new one, and returns the function that waits for the answer.
func (c *producer) send(r route) (await func() error, _ error) {
	w := c.world
	if c.pending == nil {
		c.pending = c.newRecords(1 + w.noise.below(3))
	}
	fields := batch.Plain()
	fields.ProducerID, fields.ProducerEpoch, fields.BaseSequence = c.id, 0, c.sequence
	builder := batch.NewBuilder(fields)
	for _, each := range c.pending {
		builder.Add(time.Now().UnixMilli(), []byte(each.key), []byte(each.value))
	}
	b, err := builder.Build()
	if err != nil {
		return nil, err
	}
	write, err := r.WithAcks(pick[int16](w.noise, -1, 1)).Append(b)
	if err != nil {
		return nil, err
	}
	return func() error {
		ctx, cancel := context.WithTimeout(r.process.ctx, requestTimeout)
		defer cancel()
		if err := errors.Join(write.Commit(ctx), r.process.ctx.Err()); err != nil {
			return err
		}
		c.epoch = max(c.epoch, r.LeaderEpoch)
		w.model.with(r.topic, r.index, func(h *history) {
			for i, each := range c.pending {
				w.model.learn(h, r.process, write.FirstOffset+int64(i), each)
			}
		})
		return nil
	}, nil
}

func (c *producer) newRecords(count int) (records []record) {
	for range count {
		c.sent++
		records = append(records, record{key: fmt.Sprintf("k%d", c.world.noise.below(6)), value: fmt.Sprintf("p%d-%d", c.id, c.sent)})
	}
	return records
}

// advance follows an acknowledgement.
func (c *producer) advance() {
	c.world.model.mu.Lock()
	defer c.world.model.mu.Unlock()
	c.world.model.acknowledged += len(c.pending)
	c.sequence, c.pending = c.sequence+int32(len(c.pending)), nil
}

func (c *producer) step(r route) {
	w := c.world
	await, err := c.send(r)
	// A deposed leader has not seen the latest batches. Any other has lost them.
	if errors.Is(err, kerr.OutOfOrderSequenceNumber) && r.LeaderEpoch >= c.epoch {
		w.model.with(r.topic, r.index, func(h *history) {
			if h.deleting == 0 && !r.process.isDead() {
				w.fail("%s refuses the next batch of producer %d in %s: %v", r.process.machine, c.id, h.name, err)
			}
		})
	}
	if err != nil {
		return
	}
	if w.noise.oneIn(3) {
		time.Sleep(w.noise.duration(100 * time.Millisecond)) // A slow disk: followers get the batch first.
	}
	if await() == nil && !w.noise.oneIn(10) { // Some answers are lost.
		c.advance()
	}
}

// read has a leader or a follower serve the end of a partition.
func (w *world) read(name string, index int32) {
	r, found := w.find(name, index, w.noise.oneIn(2))
	if !found {
		return
	}
	offsets, seen := r.Log.Offsets(), map[int64]record{}
	for each, err := range r.Log.Records(max(offsets.Start, offsets.HighWatermark-int64(pick(w.noise, 3, 3, 30)))) {
		if err != nil {
			break
		}
		seen[each.Offset] = record{string(each.Key), string(each.Value)}
	}
	w.model.with(r.topic, index, func(h *history) {
		for offset, each := range seen {
			if !r.process.isDead() {
				w.model.learn(h, r.process, offset, each)
			}
		}
	})
}

// listOffsets asks a leader for the high watermark.
func (w *world) listOffsets(name string, index int32) {
	r, found := w.find(name, index, true)
	if !found {
		return
	}
	w.model.with(r.topic, index, func(h *history) {
		err, shown := r.CheckHighWatermark(), r.Log.Offsets().HighWatermark
		if err != nil || r.process.isDead() {
			return
		}
		if floor := h.floor(r.LeaderEpoch); shown < floor {
			w.fail("%s shows %d as the high watermark of %s in epoch %d, after %d", r.process.machine, shown, h.name, r.LeaderEpoch, floor)
		}
		h.shown[r.LeaderEpoch], h.committed = max(h.shown[r.LeaderEpoch], shown), max(h.committed, shown)
	})
}

// deleteRecords leaves a number of committed records.
func (w *world) deleteRecords(r route, leave int64) error {
	before := max(0, r.Log.Offsets().HighWatermark-leave)
	w.note("delete the records of %s-%d before %d at %s", r.topic.Name, r.index, before, r.process.machine)
	w.model.with(r.topic, r.index, func(h *history) { h.deleting = max(h.deleting, before) })
	ctx, cancel := context.WithTimeout(r.process.ctx, requestTimeout)
	defer cancel()
	if _, err := r.Log.DeleteRecords(before); err != nil {
		return err
	}
	if err := errors.Join(r.AwaitStart(ctx), r.process.ctx.Err()); err != nil {
		return err
	}
	w.model.with(r.topic, r.index, func(h *history) { h.deleted = max(h.deleted, before) })
	return nil
}
