package quorum

import (
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/cordwood/cordwood/internal/metadata"
)

// Status is the quorum as one node sees it.
type Status struct {
	// Leader is a node id, or metadata.NoLeader.
	Leader        int32
	Term, Applied uint64
	Members       []MemberStatus
}

// MemberStatus describes a member. Only the leader knows more than its metadata.
type MemberStatus struct {
	metadata.Member
	// BrokerEpoch is that of its node's registration. Silence and Gone say nothing of a later one.
	BrokerEpoch int64
	// Match is the last entry that it is known to have.
	Match uint64
	// Silence is how long it has not been heard, or the leader has led if that is less.
	Silence time.Duration
	// Gone says that it has missed heartbeats and its port refuses connections, so its process has ended.
	Gone bool
}

// Status is at most one tick old.
func (n *Node) Status() *Status { return n.status.Load() }

// Voters counts the members that vote.
func (s *Status) Voters() (count int) {
	for _, member := range s.Members {
		if member.Votes {
			count++
		}
	}
	return count
}

func (l *loop) publish() {
	basic := l.raft.BasicStatus()
	status := &Status{Leader: metadata.NoLeader, Term: basic.GetTerm(), Applied: l.Image().Consensus().Applied}
	if basic.Lead != raft.None {
		status.Leader = nodeOf(basic.Lead)
	}
	matches := l.matches()
	for _, member := range l.Image().Members() {
		broker, _ := l.Image().Broker(member.Node)
		described := MemberStatus{Member: member, BrokerEpoch: broker.Epoch, Match: matches[member.ID]}
		if l.leads() && member.Node != l.NodeID {
			described.Silence = time.Duration(l.silence(member.ID)) * l.tick
			refusedAt, refused := l.refused[member.Node]
			described.Gone = refused && refusedAt >= l.heard[member.ID] && l.now-l.heard[member.ID] > 2*heartbeatTicks &&
				l.silence(member.ID) > 0 && l.now-refusedAt < 2*electionTicks
		}
		status.Members = append(status.Members, described)
	}
	l.status.Store(status)
}

func (l *loop) matches() map[uint64]uint64 {
	matches := map[uint64]uint64{}
	if l.leads() {
		l.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) { matches[id] = progress.Match })
	}
	return matches
}

func (l *loop) leads() bool { return l.leader == l.id }

// silence is in ticks. Members speak only to the leader, so it says nothing of the time before this one led.
func (l *loop) silence(memberID uint64) int64 { return l.now - max(l.heard[memberID], l.leaderSince) }
