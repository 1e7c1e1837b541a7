package quorum

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/peer"
	"github.com/cordwood/cordwood/internal/uuid"
)

// A node greets the seeds until it is a member that hears a leader. If any of them is formed, it takes that
// one's cluster id, and the leader adds it. If all of them answer and none is formed, one founds the cluster
// from its own metadata, with all of them as voters. Fewer than all would not do: the one that is missing may
// be the only one left that has the data.

const (
	greetTimeout = 2 * time.Second
	// waitingLogInterval is how often a node says whom it is waiting for.
	waitingLogInterval = 10 * time.Second
)

// Greet answers extension.Greet.
func (n *Node) Greet(ctx context.Context, from extension.Greeting) (extension.Greeting, error) {
	self := n.greeting()
	if nodeOf(from.Member) != from.Node || from.Node < 0 {
		return self, fmt.Errorf("%w: member %x is not node %d", kerr.InvalidRequest, from.Member, from.Node)
	}
	if from.ClusterID == "" || from.ClusterID != self.ClusterID || from.Node == n.NodeID {
		return self, nil
	}
	return self, n.do(ctx, func(l *loop) {
		if member, known := l.Image().Member(from.Node); !known || member.ID == from.Member {
			l.post.learn(from.Node, from.Address)
		}
		if l.leads() && len(l.joining) < maxApplicants {
			l.joining[from.Node] = applicant{Greeting: from, at: l.now}
			l.steer()
		}
	})
}

const maxApplicants = 1024

func (n *Node) greeting() extension.Greeting {
	image := n.Image()
	state := image.Consensus()
	return extension.Greeting{
		Sender: *n.self.Load(), IsBroker: n.IsBroker, Formed: state.Applied > 0, HasData: image.TopicCount() > 0,
		Rejoining: state.Rejoining, Term: state.Term, Controllers: n.post.controllers(),
	}
}

func (n *Node) isSettled() bool {
	member, _ := n.Image().Member(n.NodeID)
	return n.Status().Leader != metadata.NoLeader && member.ID == n.self.Load().Member && member.Address == n.Address && member.IsBroker == n.IsBroker
}

func (n *Node) greet() {
	complainAt := time.Now().Add(greetTimeout)
	for first, wait := true, n.tick/2; ; first = false {
		if first || !n.isSettled() {
			obstacle, err := n.consider(n.greetAll())
			if err != nil {
				n.cancel(err)
			} else if time.Now().After(complainAt) && !n.isSettled() && n.ctx.Err() == nil {
				complainAt = time.Now().Add(waitingLogInterval)
				n.Logger.Warn("waiting for the quorum", "because", obstacle)
			}
			wait = min(wait*5/4, n.ElectionTimeout/2)
		} else {
			wait, complainAt = n.ElectionTimeout/2, time.Now().Add(greetTimeout)
		}
		if !n.sleep(wait) {
			return
		}
	}
}

// answers has what each address said, or else why it did not.
type answers struct {
	greetings map[string]extension.Greeting
	errs      map[string]error
}

func (n *Node) greetAll() answers {
	self := n.greeting()
	a := answers{greetings: map[string]extension.Greeting{}, errs: map[string]error{}}
	addresses := slices.Concat(n.Seeds, slices.Collect(maps.Values(self.Controllers)))
	ctx, cancel := context.WithTimeout(n.ctx, greetTimeout)
	defer cancel()
	var mu sync.Mutex
	var calls sync.WaitGroup
	for _, address := range slices.Compact(slices.Sorted(slices.Values(addresses))) {
		calls.Go(func() {
			greeting, err := self, error(nil)
			if address != n.Address {
				greeting, err = peer.Call(ctx, n.Network, address, extension.Greet, self)
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				a.errs[address] = err
			} else {
				a.greetings[address] = greeting
			}
		})
	}
	calls.Wait()
	return a
}

// consider acts on a round of answers. It returns what the node is waiting for, or why it must give up.
func (n *Node) consider(a answers) (obstacle string, _ error) {
	self := n.greeting()
	var problems []string
	strangers, found := 0, false
	for _, address := range slices.Sorted(maps.Keys(a.greetings)) {
		switch other := a.greetings[address]; {
		case !other.Formed:
		case self.ClusterID != "" && other.ClusterID != self.ClusterID:
			err := fmt.Errorf("the log directories belong to cluster %q, but the controller at %s to %.64q; "+
				"correct controller.quorum.voters, or give this node empty log.dirs", self.ClusterID, address, other.ClusterID)
			if strangers++; 2*strangers > len(n.Seeds) || self.HasData && !self.Formed && !self.Rejoining {
				return "", err
			}
			problems = append(problems, err.Error())
		default:
			if err := n.adopt(other.ClusterID); err != nil {
				return "", err
			}
			self.ClusterID, found = other.ClusterID, true
			n.post.learn(other.Node, other.Address)
			n.post.learnMissing(other.Controllers)
		}
	}
	for _, address := range slices.Sorted(maps.Keys(a.errs)) {
		problems = append(problems, a.errs[address].Error())
	}
	switch {
	case len(problems) > 0:
		return strings.Join(problems, "; "), nil
	case found || self.Formed:
		return "no leader has made this node a member yet; check that no other process has its node.id", nil
	}
	return n.form(self, a)
}

func (n *Node) adopt(clusterID string) error {
	self := *n.self.Load()
	if self.ClusterID == clusterID {
		return nil
	}
	if _, err := uuid.Parse(clusterID); err != nil {
		return fmt.Errorf("a controller gave %.64q as its cluster's id", clusterID)
	}
	if err := n.SetClusterID(clusterID); err != nil {
		return err
	}
	self.ClusterID = clusterID
	n.self.Store(&self)
	return nil
}

// form is for when every seed has answered, and none is formed.
func (n *Node) form(self extension.Greeting, a answers) (obstacle string, _ error) {
	byMember := map[uint64]extension.Greeting{}
	for _, seed := range n.Seeds {
		byMember[a.greetings[seed].Member] = a.greetings[seed]
	}
	rank := func(claim bool) int {
		if claim {
			return 0
		}
		return 1
	}
	voters := slices.SortedFunc(maps.Values(byMember), func(a, b extension.Greeting) int {
		return cmp.Or(rank(a.HasData)-rank(b.HasData), rank(a.ClusterID != "")-rank(b.ClusterID != ""), cmp.Compare(a.Node, b.Node))
	})
	founder, nodes := voters[0], map[int32]bool{}
	for _, voter := range voters {
		switch {
		case nodes[voter.Node]:
			return fmt.Sprintf("two voters have node.id %d", voter.Node), nil
		case voter.Rejoining:
			return fmt.Sprintf("node %d has lost its metadata, and no voter has any; restore a node's %s* files", voter.Node, metadata.FilePrefix), nil
		case voter.ClusterID != "" && voter.ClusterID != founder.ClusterID:
			problem := fmt.Sprintf("nodes %d and %d come from different clusters, and only one can keep its data; give the other empty log.dirs", founder.Node, voter.Node)
			if voter.Member == self.Member {
				return "", errors.New(problem)
			}
			return problem, nil
		}
		nodes[voter.Node] = true
	}
	if founder.Member != self.Member {
		return fmt.Sprintf("node %d has not founded the cluster yet", founder.Node), nil
	}
	if err := n.adopt(cmp.Or(self.ClusterID, uuid.String(uuid.New()))); err != nil {
		return "", err
	}
	_ = n.do(n.ctx, func(l *loop) { l.found(voters) }) // It fails only if the node has stopped.
	return "the cluster has just been founded", nil
}

// found makes this node's image the first entry of the log. The other voters get it as a snapshot.
func (l *loop) found(voters []extension.Greeting) {
	state := l.Image().Consensus()
	if state.Applied > 0 {
		return
	}
	var edits []metadata.Edit
	for _, voter := range voters {
		state.Term = max(state.Term, voter.Term)
		edits = append(edits, metadata.SetMember{
			ID: voter.Member, Node: voter.Node, Address: voter.Address, IsBroker: voter.IsBroker, Votes: true, WantsVote: true,
		})
	}
	_, err := l.Store.Commit(append(edits, metadata.Consensus{MemberID: l.id, Term: state.Term + 1, Applied: 1, AppliedTerm: state.Term + 1})...)
	if err == nil {
		err = l.load()
	}
	if err != nil {
		l.cancel(fmt.Errorf("cannot found the cluster: %w", err))
		return
	}
	l.Logger.Info("founded a cluster", "cluster", l.self.Load().ClusterID, "voters", len(voters))
	_ = l.raft.Campaign() // If the others do not know the cluster's id yet, a later one succeeds.
}
