package replica

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/peer"
	"github.com/cordwood/cordwood/internal/quorum"
	"github.com/cordwood/cordwood/internal/task"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

const (
	// checkInterval is how often a broker looks for failed and moved logs, and retryInterval how often it
	// goes back to what it could not finish.
	checkInterval = 100 * time.Millisecond
	retryInterval = time.Second
	// leaveTimeout bounds each of the two commits of a broker that is stopping.
	leaveTimeout = 2 * time.Second
)

// Cluster is what a broker needs to be one of several.
type Cluster struct {
	Quorum *quorum.Node
	// Network reaches the other brokers at their endpoints for Listener.
	Network  peer.Network
	Listener string
	// Endpoints are this broker's, by listener. A node without any is only a controller, and does not register.
	Endpoints map[string]metadata.Endpoint
}

// node is a Manager's part in a cluster. The methods that a pass calls accept a nil node.
type node struct {
	Cluster
	m *Manager
	// epoch is that of this run's registration, or 0.
	epoch atomic.Int64
	// unheard says that the quorum has failed to answer a broker that is leaving.
	leaving, unheard atomic.Bool
	// faults are those that the last pass found. They are guarded by settling.
	faults  metadata.Faults
	repairs repairs

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// mu guards the maps. Changing the first three needs settling as well.
	mu          sync.RWMutex
	leaderships map[partitionID]*leadership
	followings  map[partitionID]*following
	fetchers    map[int32]*fetcher
	feeds       map[int32]*feed

	// proposed holds the leaderships that have a change of their in-sync set to commit.
	proposedMu  sync.Mutex
	proposed    []*leadership
	proposalDue task.Signal

	throttle throttle
	counts   counts
}

func newNode(m *Manager, cluster Cluster) *node {
	n := &node{
		throttle: throttle{received: map[int32]*meter{}},
		Cluster:  cluster, m: m, proposalDue: task.NewSignal(), repairs: repairs{due: task.NewSignal(), damaged: map[partitionID]*log.Log{}},
		leaderships: map[partitionID]*leadership{}, followings: map[partitionID]*following{}, fetchers: map[int32]*fetcher{}, feeds: map[int32]*feed{},
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n
}

// Cluster returns nil for a lone broker.
func (m *Manager) Cluster() *Cluster {
	if m.node == nil {
		return nil
	}
	return &m.node.Cluster
}

// Address returns where Network reaches a broker that is not fenced.
func (c *Cluster) Address(image *metadata.Image, node int32) (string, error) {
	broker, known := image.Broker(node)
	endpoint, listens := broker.Endpoints[c.Listener]
	switch {
	case !known || broker.State == metadata.Fenced:
		return "", fmt.Errorf("%w: broker %d is not running", kerr.BrokerNotAvailable, node)
	case !listens:
		return "", fmt.Errorf("%w: broker %d has no listener %s", kerr.ListenerNotFound, node, c.Listener)
	}
	return net.JoinHostPort(endpoint.Host, strconv.Itoa(int(endpoint.Port))), nil
}

func (n *node) isRegistered(image *metadata.Image) bool {
	if n == nil {
		return false
	}
	broker, _ := image.Broker(n.m.nodeID)
	return broker.Epoch != 0 && broker.Epoch == n.epoch.Load()
}

// isBehind reports whether the roles that were taken from an image are those of another registration.
func (n *node) isBehind(applied *metadata.Image) bool {
	return n != nil && n.isRegistered(applied) != n.isRegistered(n.Quorum.Image())
}

// insist repeats a step until the quorum has answered it, for as long as that takes.
func (n *node) insist(ctx context.Context, step func() error) error {
	for {
		err := step()
		switch {
		case n.Quorum.Err() != nil:
			return n.Quorum.Err()
		case ctx.Err() != nil:
			return ctx.Err()
		case !errors.Is(err, kerr.RequestTimedOut):
			return err
		}
	}
}

// arrive waits until this node is a member with the latest metadata, and fences this broker's last run, which the
// quorum would otherwise take to be alive throughout recovery.
func (n *node) arrive(ctx context.Context) error {
	return n.insist(ctx, func() error {
		image, err := n.m.commit(ctx)
		if err != nil {
			return err
		}
		if last, known := image.Broker(n.m.nodeID); known && last.State != metadata.Fenced {
			_, err = n.m.commit(ctx, metadata.SetBrokerState{Node: last.ID, Epoch: last.Epoch, State: metadata.Fenced})
		}
		return err
	})
}

func (n *node) start(ctx context.Context) error {
	if len(n.Endpoints) > 0 {
		if err := n.insist(ctx, func() error { return n.register(ctx) }); err != nil {
			return err
		}
	}
	n.running.Go(n.watch)
	n.running.Go(n.watchFollowers)
	n.running.Go(n.watchDamage)
	n.running.Go(n.watchCleaners)
	return nil
}

// register says in one commit that the broker is here and which of its replicas cannot be relied on, so none
// of those is elected in between.
func (n *node) register(ctx context.Context) error {
	m := n.m
	if err := m.settling.take(ctx); err != nil {
		return err
	}
	defer m.settling.release()
	// The roles of an earlier registration end. Without one, the passes so far have left each fault unfinished.
	if n.epoch.Swap(0) != 0 {
		m.local.visitAll = true
	}
	image := m.apply(m.store.Image()).image
	edit := metadata.RegisterBroker{
		Broker: metadata.Broker{ID: m.nodeID, Member: image.Consensus().MemberID, Rack: m.settings.Rack, Endpoints: n.Endpoints}, Faults: n.faults,
	}
	last, known := image.Broker(m.nodeID)
	n.addDoubts(&edit.Faults.Doubtful, image, known && last.Member != edit.Broker.Member)
	image, err := m.commit(ctx, edit)
	if err != nil {
		return err
	}
	m.logs.ForgetDoubts()
	registered, _ := image.Broker(m.nodeID)
	n.epoch.Store(registered.Epoch)
	m.local.visitAll = true
	m.logger.Info("registered with the quorum", "broker_epoch", registered.Epoch)
	_ = m.settleLocked(ctx) // What is left is tried again.
	return nil
}

// addDoubts adds the replicas that could be elected, but may end short of what they had committed.
func (n *node) addDoubts(doubtful *metadata.PartitionSets, image *metadata.Image, otherDisks bool) {
	m := n.m
	for topic := range image.Topics() {
		for state := range image.Partitions(topic.ID) {
			if !state.IsReplicated() || !state.IsComplete(m.nodeID) ||
				!otherDisks && !m.logs.Doubtful(logmanager.Partition{Topic: topic.Name, Index: state.Index}) {
				continue
			}
			if _, err := m.open(topic, state); err == nil {
				doubtful.Add(topic.ID, state.Index)
			}
		}
	}
}

// watch acts on the metadata as it changes.
func (n *node) watch() {
	m, ticker := n.m, time.NewTicker(checkInterval)
	defer ticker.Stop()
	for tried, logChanges, failed := time.Now(), m.logs.Changes(), false; ; {
		select {
		case <-n.Quorum.Changed():
		case <-ticker.C:
			if logChanges == m.logs.Changes() && (time.Since(tried) < retryInterval || !failed && !m.hasUnfinished()) {
				continue
			}
		case <-n.ctx.Done():
			return
		}
		tried, logChanges = time.Now(), m.logs.Changes()
		failed = errors.Join(m.settle(n.ctx), n.stayActive()) != nil
	}
}

func (m *Manager) hasUnfinished() bool {
	if !m.settling.tryTake() {
		return false
	}
	defer m.settling.release()
	return len(m.local.unfinished) > 0
}

// stayActive undoes a fencing. That the commit gets through shows that the quorum can hear this broker again.
func (n *node) stayActive() (err error) {
	image := n.Quorum.Image()
	switch broker, _ := image.Broker(n.m.nodeID); {
	case len(n.Endpoints) == 0 || n.leaving.Load():
	case !n.isRegistered(image) || broker.Member != image.Consensus().MemberID:
		err = n.register(n.ctx)
	case broker.State == metadata.Fenced:
		n.m.logger.Warn("the quorum had fenced this broker, as it could not hear it")
		err = n.setState(n.ctx, metadata.Active)
	}
	return err
}

func (n *node) setState(ctx context.Context, state metadata.BrokerState) error {
	_, err := n.m.commit(ctx, metadata.SetBrokerState{Node: n.m.nodeID, Epoch: n.epoch.Load(), State: state})
	return err
}

// leave does not wait for a quorum that has no leader, or has failed to answer it before. The broker then keeps its
// roles until it stops.
func (n *node) leave(state metadata.BrokerState) {
	if n.leaving.Store(true); n.epoch.Load() == 0 || n.unheard.Load() || n.Quorum.Status().Leader == metadata.NoLeader {
		return
	}
	ctx, cancel := context.WithTimeout(n.ctx, leaveTimeout)
	defer cancel()
	if err := n.setState(ctx, state); err != nil {
		n.m.logger.Warn("cannot tell the quorum that this broker is stopping", "error", err)
		n.unheard.Store(true)
		return
	}
	_ = n.m.settle(ctx) // Whatever is left, the logs are about to be closed.
}

// Drain hands the partitions that this broker leads to other replicas, where they have one in sync, and
// takes it out of the in-sync sets. Call it before clients are turned away.
func (m *Manager) Drain() {
	if m.node != nil {
		m.node.leave(metadata.Draining)
	}
}

// Close tells the quorum that the broker has stopped, and ends replication.
func (m *Manager) Close() {
	if m.node != nil {
		m.node.leave(metadata.Fenced)
		m.node.stop()
	}
}

func (n *node) stop() {
	n.cancel()
	_ = n.m.settling.take(context.Background()) // So that no pass starts a fetcher meanwhile.
	n.epoch.Store(0)
	n.m.settling.release()
	n.running.Wait()
}

// resign ends the role that this broker has for a partition, if any.
func (n *node) resign(id partitionID) {
	if n == nil {
		return
	}
	n.mu.Lock()
	leading, follower := n.leaderships[id], n.followings[id]
	delete(n.leaderships, id)
	delete(n.followings, id)
	n.mu.Unlock()
	if leading != nil {
		leading.end()
	}
	if follower != nil {
		follower.stop()
	}
}

func (n *node) leadership(id partitionID) *leadership {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.leaderships[id]
}
