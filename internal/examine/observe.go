package examine

import (
	"context"
	"slices"
	"time"

	"github.com/cordwood/cordwood/internal/doctor"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/retention"
	"github.com/cordwood/cordwood/log"
)

// observer is one look at this broker.
type observer struct {
	doctor.Observations
	node int32
	now  time.Time
}

// local is a replica on this broker.
type local struct {
	name  doctor.Partition
	state metadata.Partition
	replica.Partition
	leads, isMirror bool
}

// Observe answers the request of that name. A partition that is well costs it no I/O, unless a group is behind in it.
func (e *Examiner) Observe(ctx context.Context, request extension.ObserveRequest) (bounded doctor.Observations, _ error) {
	o := &observer{node: e.options.Replicas.NodeID(), now: time.Now()}
	cleaning, hasCleaner := e.options.Logs.CleanerStatus()
	compacts := false
	e.eachReplica(func(r local) {
		if r.leads && !r.isMirror { // A mirror's transactions have their coordinators in another cluster.
			o.observeTransaction(r)
		}
		if request.TransactionsOnly {
			return
		}
		o.observeDamage(r)
		o.observeReplicas(r, cleaning.Stalled)
		compacts = compacts || r.Log.Config().Compact
	})
	if !request.TransactionsOnly {
		if compacts && (cleaning.Paused || !hasCleaner) {
			o.Cleaners = []doctor.IdleCleaner{{Node: o.node, Paused: hasCleaner}}
		}
		o.Disks, o.Groups = e.observeDisks(o), e.options.Groups.Histories(o.now)
		if e.options.Auth != nil {
			for listener, c := range e.options.Auth.Certificates() {
				o.Certificates = append(o.Certificates, doctor.Certificate{Node: o.node, Listener: listener, NotBefore: c.NotBefore, NotAfter: c.NotAfter})
			}
		}
		complete := e.options.Retention.Outlooks(ctx, func(outlook retention.Outlook) {
			o.observeRetention(outlook)
			o.observeBacklogs(outlook)
		})
		if ctx.Err() != nil {
			o.Skip("", "broker %d has run out of time, so retention and unread records were checked only in part", o.node)
		} else if !complete {
			o.Skip(doctor.Unread, "some groups' coordinators are loading or have not answered")
		}
	}
	bounded.Add(o.Observations)
	return bounded, nil
}

func (e *Examiner) eachReplica(visit func(local)) {
	replicas := e.options.Replicas
	for stored := range replicas.Image().Topics() {
		topic := replicas.TopicByID(stored.ID)
		for index := range topic.PartitionCount {
			if p, err := topic.Replica(index, replica.NoEpoch); err == nil {
				state, _ := topic.State(index)
				visit(local{doctor.Partition{Topic: topic.Name, Index: index}, state, p, state.Leader == replicas.NodeID(), topic.IsMirror()})
			}
		}
	}
}

func (o *observer) observeTransaction(r local) {
	offsets := r.Log.Offsets()
	if offsets.LastStable == offsets.HighWatermark {
		return
	}
	if p, open := r.Log.OldestTransaction(); open {
		o.Transactions = append(o.Transactions, doctor.OpenTransaction{
			Partition: r.name, ProducerID: p.ID, FirstOffset: p.TxnFirstOffset, HeldBack: offsets.HighWatermark - offsets.LastStable,
			LastWrite: time.UnixMilli(p.LastTimestamp), HoldsCompaction: r.Log.Config().Compact,
		})
	}
}

func (o *observer) observeDamage(r local) {
	if r.Log.Damaged() {
		damaged := doctor.DamagedReplica{Partition: r.name, Node: o.node, From: -1}
		if holes := r.Log.Holes(); len(holes) > 0 {
			damaged.From = holes[0].FirstOffset
		}
		o.Damaged = append(o.Damaged, damaged)
	}
	for _, loss := range r.Log.Losses() {
		if loss.NextOffset > r.Log.Offsets().Start {
			o.Damaged = append(o.Damaged, doctor.DamagedReplica{
				Partition: r.name, Node: o.node, From: loss.FirstOffset, Lost: loss.NextOffset - loss.FirstOffset, File: loss.Path,
			})
		}
	}
}

func (o *observer) observeReplicas(r local, stalled map[*log.Log]error) {
	missing := r.state.Missing()
	if r.leads && len(missing) > 0 && len(r.state.ISR) > 0 {
		o.Partitions = append(o.Partitions, doctor.ShortPartition{
			Partition: r.name, Missing: missing, InSync: len(r.state.ISR), RefusesWrites: r.CheckInSync() != nil,
		})
	}
	switch err, isStalled := stalled[r.Log]; {
	case !isStalled || !r.Log.Config().Compact:
	case err != nil:
		o.Uncompacted = append(o.Uncompacted, doctor.StalledReplica{Partition: r.name, Node: o.node, Error: err.Error()})
	case r.leads && len(missing) > 0:
		slices.Sort(missing)
		o.Uncompacted = append(o.Uncompacted, doctor.StalledReplica{Partition: r.name, Node: o.node, Missing: missing})
	}
}
