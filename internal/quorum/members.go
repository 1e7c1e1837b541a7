package quorum

import (
	"maps"
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
)

// replaceAfterTicks is how long a member must have been silent before another may take its node id. It keeps
// two running processes with one id from putting each other out.
const replaceAfterTicks = 2 * electionTicks

// applicant is a node that has greeted the leader and is not the member that it says it is.
type applicant struct {
	extension.Greeting
	at int64
}

// steer has the leader take the next step towards the members that it should have. Raft allows one at a time.
func (l *loop) steer() {
	// A leader that has just been deposed would pass a change on to the next, where it could be out of date.
	if !l.leads() || l.now < l.changingUntil || l.raft.BasicStatus().RaftState != raft.StateLeader {
		return
	}
	self := l.greeting()
	l.joining[l.NodeID] = applicant{Greeting: self, at: l.now}
	for _, node := range slices.Sorted(maps.Keys(l.joining)) {
		if l.admit(l.joining[node]) {
			return
		}
	}
	matches, applied := l.matches(), l.Image().Consensus().Applied
	for _, member := range l.Image().Members() {
		switch caughtUp := matches[member.ID] >= applied && l.silence(member.ID) < electionTicks; {
		case member.ID == l.id && !member.WantsVote:
			l.handOver()
		case member.Removed:
			l.drop(member)
		case member.Votes && !member.WantsVote, !member.Votes && member.WantsVote && caughtUp:
			member.Votes = member.WantsVote
			l.set(member)
		default:
			continue
		}
		return
	}
}

// admit reports whether it has proposed a change.
func (l *loop) admit(a applicant) bool {
	member, known := l.Image().Member(a.Node)
	switch {
	case l.now-a.at > 2*replaceAfterTicks, member.ID == a.Member && member.Address == a.Address && member.IsBroker == a.IsBroker:
		delete(l.joining, a.Node)
		return false
	case !known:
		l.set(metadata.Member{ID: a.Member, Node: a.Node, Address: a.Address, IsBroker: a.IsBroker, WantsVote: a.Address != ""})
	case member.ID == a.Member:
		member.Address, member.IsBroker = a.Address, a.IsBroker
		l.set(member)
	case member.ID == l.id || l.silence(member.ID) < replaceAfterTicks:
		return false
	default:
		l.Logger.Warn("a node has come back without its metadata, and rejoins as a new member", "node", a.Node)
		l.drop(member)
	}
	return true
}

func (l *loop) set(member metadata.Member) {
	kind := raftpb.ConfChangeAddLearnerNode
	if member.Votes {
		kind = raftpb.ConfChangeAddNode
	}
	l.proposeMemberChange(kind, member.ID, metadata.SetMember(member))
}

func (l *loop) drop(member metadata.Member) {
	l.proposeMemberChange(raftpb.ConfChangeRemoveNode, member.ID, metadata.DropMember{ID: member.ID})
}

func (l *loop) proposeMemberChange(kind raftpb.ConfChangeType, id uint64, edit metadata.Edit) {
	encoded, err := metadata.EncodeEdits([]metadata.Edit{edit})
	if err == nil && l.raft.ProposeConfChange(&raftpb.ConfChange{Type: kind.Enum(), NodeId: &id, Context: encoded}) == nil {
		l.changingUntil = l.now + 2*heartbeatTicks
	}
}

// applyMemberChange changes Raft's configuration only if the metadata takes the same change.
func (l *loop) applyMemberChange(b *batch, data []byte) error {
	var change raftpb.ConfChange
	if err := proto.Unmarshal(data, &change); err != nil {
		return err
	}
	edits, err := metadata.DecodeEdits(change.GetContext())
	if err != nil {
		return err
	}
	node := nodeOf(change.GetNodeId())
	if b.add(edits...) == nil {
		l.raft.ApplyConfChange(&change)
		b.changedMembers, l.changingUntil = true, 0
		member, stays := b.image.Member(node)
		l.Logger.Info("the quorum's members have changed", "node", node, "member", stays, "votes", member.Votes)
	}
	return nil
}

// handOver offers the lead to the voter that is furthest along, among those that can be heard.
func (l *loop) handOver() {
	var best uint64
	matches := l.matches()
	for _, member := range l.Image().Members() {
		if member.Votes && member.WantsVote && member.ID != l.id && l.silence(member.ID) < electionTicks/2 && matches[member.ID] > matches[best] {
			best = member.ID
		}
	}
	if best != 0 {
		l.raft.TransferLeader(best)
		l.changingUntil = l.now + 2*electionTicks
	}
}
