package replica

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/task"
	"github.com/cordwood/cordwood/log"
)

const (
	// repairTimeout bounds the wait for another replica's answer.
	repairTimeout = 10 * time.Second
	// The wait before holes are tried again doubles between these.
	minRepairDelay, maxRepairDelay = 50 * time.Millisecond, 5 * time.Second
)

// repairs holds the replicas that were damaged when a pass last saw them.
type repairs struct {
	due task.Signal

	mu      sync.Mutex
	damaged map[partitionID]*log.Log
}

// noteDamage keeps a damaged replica from leading and from counting as complete, and has it restored.
func (p *pass) noteDamage(topic metadata.Topic, state metadata.Partition, l *log.Log) {
	n, id := p.node, idOf(topic.ID, state.Index)
	if n == nil || !state.IsReplicated() {
		return
	}
	damaged := l.Damaged()
	if n.retell(id, damaged); !damaged {
		return
	}
	n.repairs.mu.Lock()
	n.repairs.damaged[id] = l
	n.repairs.mu.Unlock()
	n.repairs.due.Raise()
	// A running leader does not make way for a replica that is down: that would take all offsets offline for the
	// sake of a few. After a restart it does, since damage may then have hidden where an epoch began.
	successors := state.ISR
	if !n.isRegistered(p.image) {
		successors = slices.Concat(state.ISR, state.Eligible)
	}
	if state.IsComplete(p.nodeID) && slices.ContainsFunc(successors, func(node int32) bool { return node != p.nodeID }) {
		p.faults.Doubtful.Add(topic.ID, state.Index)
		p.fail(topic, errUnrecorded)
	}
}

// retell has the leader told if a follower has become damaged or whole.
func (n *node) retell(id partitionID, damaged bool) {
	n.mu.RLock()
	f := n.followings[id]
	n.mu.RUnlock()
	if f != nil && f.toldDamaged.Load() != damaged {
		f.fetcher.announce(f)
	}
}

// watchDamage restores holes, one log at a time.
func (n *node) watchDamage() {
	timer := time.NewTimer(task.Never)
	defer timer.Stop()
	problems := map[partitionID]bool{}
	for delay := minRepairDelay; ; {
		select {
		case <-n.repairs.due:
			delay = minRepairDelay
		case <-timer.C:
			delay = min(2*delay, maxRepairDelay)
		case <-n.ctx.Done():
			return
		}
		n.repairs.mu.Lock()
		damaged := maps.Clone(n.repairs.damaged)
		n.repairs.mu.Unlock()
		for id, l := range damaged {
			err := l.Restore(n.ctx, func(ctx context.Context, want log.Want) (log.Offer, error) { return n.findOffer(ctx, id, want) })
			if n.forgetIfWhole(id, l, err) {
				delete(problems, id)
				continue
			}
			if timer.Reset(delay); err != nil && delay == maxRepairDelay && !problems[id] && n.ctx.Err() == nil {
				problems[id] = true
				n.m.logger.Error("cannot restore damaged records yet, and keeps trying; if another replica is gone for good, reassign the partition without it",
					"partition", l.Name(), "error", err)
			}
		}
	}
}

func (n *node) forgetIfWhole(id partitionID, l *log.Log, err error) bool {
	n.repairs.mu.Lock()
	defer n.repairs.mu.Unlock()
	if n.repairs.damaged[id] != l || l.Damaged() && l.Config().Replicated && !errors.Is(err, log.ErrClosed) {
		return false
	}
	delete(n.repairs.damaged, id)
	n.retell(id, false)
	return true
}

// findOffer asks the other replicas, the leader first. Records are given up only if every one of them has said
// that it lacks them, and the leader that they are part of its history: otherwise they are about to be truncated.
func (n *node) findOffer(ctx context.Context, id partitionID, want log.Want) (log.Offer, error) {
	image := n.m.Image()
	state, _ := image.Partition(metadata.TopicID(id.Topic), id.Index)
	request := extension.RestoreRequest{Partition: id, From: want.From, Until: want.Until, End: want.End}
	for _, epoch := range want.Epochs {
		request.Epochs = append(request.Epochs, extension.EpochStart(epoch))
	}
	var errs []error
	asked := slices.DeleteFunc(slices.Clone(state.Replicas), func(node int32) bool { return node == state.Leader })
	if slices.Contains(state.Replicas, state.Leader) {
		asked = slices.Insert(asked, 0, state.Leader)
	} else {
		errs = append(errs, kerr.LeaderNotAvailable)
	}
	lost := log.Offer{Until: want.Until}
	for _, node := range asked {
		if node == n.m.nodeID || !state.IsPlacedOn(node) {
			continue
		}
		request.Addressee = extension.Addressee{ClusterID: n.m.ClusterID(), Node: node}
		answer, err := askReplica(ctx, n, node, extension.Restore, request)
		switch {
		case err != nil:
			errs = append(errs, err)
		case answer.Has:
			return log.Offer{Until: answer.Until, SameHistory: true, Has: true, Batches: answer.Batches, Source: strconv.Itoa(int(node))}, nil
		case node == state.Leader && !answer.SameHistory:
			errs = append(errs, fmt.Errorf("the leader's log does not hold offset %d of this one's history", want.From))
		default:
			lost.Until = min(lost.Until, answer.Until)
		}
	}
	return lost, errors.Join(errs...)
}

// askReplica is ask with repairTimeout.
func askReplica[In, Out any](ctx context.Context, n *node, node int32, operation extension.Operation[In, Out], request In) (Out, error) {
	ctx, cancel := context.WithTimeout(ctx, repairTimeout)
	defer cancel()
	return ask(ctx, n.m, node, operation, request)
}

func (m *Manager) checkAddressee(to extension.Addressee) error {
	if m.node == nil || to != (extension.Addressee{ClusterID: m.ClusterID(), Node: m.nodeID}) {
		return fmt.Errorf("%w: this is not broker %d of cluster %.64q", kerr.InconsistentClusterID, to.Node, to.ClusterID)
	}
	return nil
}

// Offer answers a replica that is damaged.
func (m *Manager) Offer(request extension.RestoreRequest) (none extension.RestoreResponse, _ error) {
	if err := m.checkAddressee(request.Addressee); err != nil {
		return none, err
	}
	topic := m.TopicByID(metadata.TopicID(request.Partition.Topic))
	p, err := topic.Replica(request.Partition.Index, NoEpoch)
	if err != nil {
		return none, err
	}
	want := log.Want{From: request.From, Until: request.Until, End: request.End}
	for _, epoch := range request.Epochs {
		want.Epochs = append(want.Epochs, checkpoint.Epoch(epoch))
	}
	offer, err := p.Log.Offer(want)
	return extension.RestoreResponse{Until: offer.Until, SameHistory: offer.SameHistory, Has: offer.Has, Batches: offer.Batches}, err
}
