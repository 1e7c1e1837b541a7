// Package quorum replicates the metadata store with etcd's Raft.
//
// Every node of a cluster is a member: a voter, or a learner that only receives. A member's id belongs to its
// disks. So a node that comes back without them cannot go back on a vote or an acknowledgement: the leader
// drops the old member, adds the new one as a learner, and gives it a vote once it has caught up.
//
// One goroutine, the loop, owns Raft's state and is the only one to write to the store. It counts time in
// its own ticks, so a node that has been paused or held up by its disk does not blame the others.
package quorum

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/peer"
	"github.com/cordwood/cordwood/internal/task"
)

const (
	electionTicks  = 10
	heartbeatTicks = 2
	// maxEvents bounds what waits for the loop. Senders wait for room.
	maxEvents = 256
)

var errStopped = fmt.Errorf("%w: this node is stopping", kerr.NotController)

// Options describe a node. Logger may be nil.
type Options struct {
	// Store must not be written to by anyone else until Close.
	Store   *metadata.Store
	Network peer.Network
	NodeID  int32
	// Address is the HOST:PORT of this node's controller listener, or empty if it is only a broker.
	Address  string
	IsBroker bool
	// Seeds are the addresses of the first voters. They form a cluster once all of them are up.
	Seeds []string
	// ClusterID is that of the log directories. If it is empty, SetClusterID is called to store one.
	ClusterID    string
	SetClusterID func(string) error
	// A voter that hears no leader for between one and two ElectionTimeouts stands for election.
	ElectionTimeout time.Duration
	Logger          *slog.Logger
}

// Node is a running member. It is safe for concurrent use.
type Node struct {
	Options
	tick time.Duration
	// self changes when the cluster is found, and if the node turns out to have lost state.
	self   atomic.Pointer[extension.Sender]
	status atomic.Pointer[Status]
	post   *post

	events chan func(*loop)
	// proposing is a semaphore. With one proposal in flight, a member's proposals are applied in order.
	proposing chan struct{}
	// abandoned is the last proposal that its caller has given up on, until a later one has had its outcome.
	abandoned atomic.Pointer[proposal]
	changed   task.Signal

	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
}

// NewIdentity returns the state of a member that has taken part in nothing yet.
func NewIdentity(nodeID int32, rejoining bool) metadata.Consensus {
	return metadata.Consensus{MemberID: uint64(1+rand.Uint32N(1<<31))<<32 | uint64(uint32(nodeID)), Rejoining: rejoining}
}

func nodeOf(memberID uint64) int32 { return int32(uint32(memberID)) }

// Start begins to look for the cluster, and does not wait for it.
func Start(options Options) (*Node, error) {
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	n := &Node{
		Options: options, tick: options.ElectionTimeout / electionTicks,
		events: make(chan func(*loop), maxEvents), proposing: make(chan struct{}, 1), changed: task.NewSignal(),
	}
	if n.Store.Image().Consensus().MemberID == 0 {
		if _, err := n.Store.Commit(NewIdentity(n.NodeID, false)); err != nil {
			return nil, err
		}
	}
	n.self.Store(&extension.Sender{ClusterID: n.ClusterID, Node: n.NodeID, Address: n.Address})
	n.ctx, n.cancel = context.WithCancelCause(context.Background())
	n.post = newPost(n)
	l := &loop{Node: n, heard: map[uint64]int64{}, refused: map[int32]int64{}, joining: map[int32]applicant{}}
	if err := l.load(); err != nil {
		n.Close()
		return nil, err
	}
	l.publish()
	n.running.Go(l.run)
	n.running.Go(n.greet)
	return n, nil
}

// Close stops the node. A leader should Resign first.
func (n *Node) Close() {
	n.cancel(errStopped)
	n.post.close()
	n.running.Wait()
}

// Done is closed when the node has stopped or failed.
func (n *Node) Done() <-chan struct{} { return n.ctx.Done() }

// Err returns why the node has failed, or nil.
func (n *Node) Err() error {
	if cause := context.Cause(n.ctx); !errors.Is(cause, errStopped) {
		return cause
	}
	return nil
}

// Image returns the metadata as far as this node has applied it. All of that is committed, and durable here.
func (n *Node) Image() *metadata.Image { return n.Store.Image() }

// Changed is raised when there is a newer image. It is for one reader.
func (n *Node) Changed() <-chan struct{} { return n.changed }

// do has the loop run an event, and does not wait for that.
func (n *Node) do(ctx context.Context, event func(*loop)) error {
	select {
	case n.events <- event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-n.ctx.Done():
		return context.Cause(n.ctx)
	}
}

// sleep reports false if the node stops meanwhile.
func (n *Node) sleep(duration time.Duration) bool { return task.Sleep(n.ctx, duration) == nil }

// Resign hands the lead to another voter, if this node has it, so that stopping costs no election timeout.
// It waits for at most one of those.
func (n *Node) Resign() {
	if n.Status().Leader != n.NodeID || n.Status().Voters() < 2 || n.do(n.ctx, (*loop).handOver) != nil {
		return
	}
	for range 5 * electionTicks {
		if leader := n.Status().Leader; leader != n.NodeID && leader != metadata.NoLeader || !n.sleep(n.tick/5) {
			return
		}
	}
}
