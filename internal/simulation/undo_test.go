package simulation

import (
	"context"
	"slices"
	"strconv"

	"github.com/cordwood/cordwood/log"
)

func (t target) detachOrUndo() {
	switch o, roll := t.log.Offsets(), t.rand.IntN(4); {
	case o.Detached > 0 && roll < 2:
		t.attach()
	case o.Detached > 0 && roll < 3:
		t.purge()
	case t.log.Config().Delete:
		t.detach(o.Start + t.rand.Int64N(o.End-o.Start+1)*pick[int64](t.world, 1, 2))
	}
}

func (t target) detach(before int64) {
	proposal, err := t.log.ProposeDetach(before)
	if !t.tolerate(err) {
		return
	}
	cut := proposal.Approve(nil)
	if cut.Approved == cut.From {
		return
	}
	t.note("detach %s before %d", t.id, cut.Approved)
	t.maxHidden = max(t.maxHidden, cut.Approved)
	if t.tolerate(t.log.Apply(cut)) {
		t.minHidden, t.safe = cut.Approved, max(t.safe, cut.Approved)
	}
}

func (t target) attach() {
	t.note("attach %s", t.id)
	if !t.tolerate(t.log.CheckDetached(context.Background())) {
		return
	}
	t.minHidden = 0
	if _, err := t.log.Attach(); t.tolerate(err) {
		if t.maxHidden = 0; t.fuse == 0 && !t.faulted {
			t.auditRecords(t.partition, t.log)
		}
	}
}

func (t target) purge() {
	proposal, err := t.log.ProposePurge()
	if !t.tolerate(err) {
		return
	}
	cut := proposal.Approve(nil)
	t.note("purge %s before %d", t.id, cut.Approved)
	t.maxStart = max(t.maxStart, cut.Approved)
	if t.tolerate(t.log.Apply(cut)) {
		t.minStart = max(t.minStart, cut.Approved)
	}
}

// isModelled is false for a topic with an open transaction, since undeleting it would append a marker.
func (w *world) isModelled(t *topic) bool {
	return !slices.ContainsFunc(t.partitions, func(p *partition) bool {
		l, err := w.logs.Log(p.id)
		return err != nil || p.unsure || slices.ContainsFunc(l.Producers(), func(p log.Producer) bool { return p.TxnFirstOffset >= 0 })
	})
}

// bury empties the slot of a topic that is known to be deleted. If it has a window, its records must come back.
func (w *world) bury(slot int) {
	t := w.topics[slot]
	w.topics[slot] = nil
	mayLackMarker := slices.ContainsFunc(t.partitions, func(p *partition) bool { return p.markersEnd() > p.safe })
	if tombstone, _ := w.replicas.Image().Tombstone(t.id); tombstone.Window != nil && t.modelled && !mayLackMarker {
		w.deleted = append(w.deleted, t)
	}
}

// undeleteTopic reports whether there was a topic to try it on.
func (w *world) undeleteTopic(slot int) bool {
	i := slices.IndexFunc(w.deleted, func(t *topic) bool { return t.name == slotName(slot) && !t.expiring })
	if i < 0 {
		return false
	}
	t := w.deleted[i]
	w.note("undelete %s", t.name)
	w.topics[slot], w.deleted = t, slices.Delete(w.deleted, i, i+1)
	for _, p := range t.partitions {
		p.floor = p.markersEnd()
	}
	if _, err := w.replicas.Undelete(t.id); !w.tolerate(err) {
		return true // As it is still deleting, either outcome is right.
	}
	t.deleting = false
	for _, p := range t.partitions {
		p.unsure = p.safe < p.end // Until an audit has seen where it ends.
		if l, err := w.logs.Log(p.id); w.tolerate(err) && w.fuse == 0 && !w.faulted {
			w.auditLog(t, p, l)
		}
	}
	return true
}

func (w *world) endWindows() {
	w.note("end windows")
	pressed := w.replicas.Pressure().Any() || w.full
	for _, t := range w.deleted {
		tombstone, _ := w.replicas.Image().Tombstone(t.id)
		t.expiring = t.expiring || pressed || tombstone.Window.UntilMs <= w.now.UnixMilli()
	}
	// A topic whose undelete failed has a window still.
	for _, t := range w.topics {
		if t != nil && t.deleting {
			t.expiring = true
		}
	}
	_, err := w.replicas.EndWindows(context.Background())
	w.tolerate(err)
}

func (w *world) auditDeleted() {
	w.deleted = slices.DeleteFunc(w.deleted, func(t *topic) bool {
		tombstone, _ := w.replicas.Image().Tombstone(t.id)
		if tombstone.Window == nil && !t.expiring {
			fail("the deleted topic %s has lost its undelete window", t.name)
		}
		t.expiring = false
		return tombstone.Window == nil
	})
}

func slotName(slot int) string { return "t" + strconv.Itoa(slot) }
