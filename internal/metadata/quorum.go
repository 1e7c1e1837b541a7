package metadata

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
)

// ErrConflict is the error of Expect.
var ErrConflict = errors.New("another change has come first")

// Member is a node's place in the quorum. Every node of a cluster has one, whether it votes or not.
type Member struct {
	// ID belongs to the node's disks: one that has lost them comes back as another member.
	ID   uint64 `json:"id"`
	Node int32  `json:"node"`
	// Address is the HOST:PORT of its controller listener. Without one, it cannot vote.
	Address  string `json:"address,omitempty"`
	IsBroker bool   `json:"is_broker,omitempty"`
	Votes    bool   `json:"votes,omitempty"`
	// WantsVote and Removed say what the quorum's leader is to bring about.
	WantsVote bool `json:"wants_vote,omitempty"`
	Removed   bool `json:"removed,omitempty"`
	// Proposals is the number of its last proposal to be applied or refused.
	Proposals uint64 `json:"proposals,omitempty"`
}

// Members returns the members in order of node id. A lone broker has none.
func (m *Image) Members() []Member { return m.members }

// Member looks a node up.
func (m *Image) Member(node int32) (Member, bool) {
	if i, found := m.findMember(node); found {
		return m.members[i], true
	}
	return Member{}, false
}

func (m *Image) findMember(node int32) (int, bool) {
	return slices.BinarySearchFunc(m.members, node, func(member Member, node int32) int { return cmp.Compare(member.Node, node) })
}

func (m *Image) putMember(member Member) error {
	i, found := m.findMember(member.Node)
	if m.members = slices.Clone(m.members); found {
		m.members[i] = member
	} else {
		m.members = slices.Insert(m.members, i, member)
	}
	return m.checkVoters()
}

func (m *Image) checkVoters() error {
	if !slices.ContainsFunc(m.members, func(member Member) bool { return member.Votes && member.WantsVote }) {
		return fmt.Errorf("%w: that would leave the quorum without a voter", kerr.InvalidRequest)
	}
	return nil
}

// SetMember adds a member, or changes its Address, IsBroker and Votes. Like DropMember, it must go with the
// same change to Raft's configuration.
type SetMember Member

func (SetMember) kind() string { return "set_member" }

func (e SetMember) applyTo(m *Image) error {
	member, found := m.Member(e.Node)
	switch {
	case !found:
		member = Member(e)
	case member.ID != e.ID:
		return fmt.Errorf("%w: node %d is a member already", kerr.DuplicateVoter, e.Node)
	}
	member.Address, member.IsBroker, member.Votes = e.Address, e.IsBroker, e.Votes
	member.WantsVote = member.WantsVote && e.Address != ""
	return m.putMember(member)
}

// DropMember takes a member out of the quorum.
type DropMember struct {
	ID uint64 `json:"id"`
}

func (DropMember) kind() string { return "drop_member" }

func (e DropMember) applyTo(m *Image) error {
	m.members = slices.DeleteFunc(slices.Clone(m.members), func(member Member) bool { return member.ID == e.ID })
	return m.checkVoters()
}

// SetVoter says whether a node should vote. It gets its vote once it has caught up.
type SetVoter struct {
	Node  int32 `json:"node"`
	Votes bool  `json:"votes"`
}

func (SetVoter) kind() string { return "set_voter" }

func (e SetVoter) applyTo(m *Image) error {
	member, found := m.Member(e.Node)
	switch {
	case !found || member.Removed:
		return fmt.Errorf("%w: the cluster has no node %d; start it first", kerr.VoterNotFound, e.Node)
	case e.Votes && member.Address == "":
		return fmt.Errorf("%w: node %d lacks the controller role in process.roles", kerr.InvalidRequest, e.Node)
	}
	member.WantsVote = e.Votes
	return m.putMember(member)
}

// CountProposal sets a member's Proposals.
type CountProposal struct {
	Node   int32  `json:"node"`
	Number uint64 `json:"number"`
}

func (CountProposal) kind() string { return "count_proposal" }

func (e CountProposal) applyTo(m *Image) error {
	member, found := m.Member(e.Node)
	if !found {
		return fmt.Errorf("%w: the cluster has no node %d", kerr.VoterNotFound, e.Node)
	}
	member.Proposals = e.Number
	return m.putMember(member)
}

// Expect goes with edits that were worked out from an image, so that two nodes cannot undo each other's.
// It fails with ErrConflict if another Expect has been applied since.
type Expect struct {
	Plans uint64 `json:"plans"`
}

// Expect returns the edit that says that the others are based on this image.
func (m *Image) Expect() Expect { return Expect{Plans: m.plans} }

func (Expect) kind() string { return "expect" }

func (e Expect) applyTo(m *Image) error {
	if e.Plans != m.plans {
		return ErrConflict
	}
	m.plans++
	return nil
}

// Consensus is what Raft must remember on one node. It is the only part of an image that is not replicated,
// and is here so that it shares the journal's syncs, copies and checks. As an edit it replaces the last.
type Consensus struct {
	MemberID uint64 `json:"member_id"`
	// Rejoining says that the node was in a cluster before it took this id, and so must not found one.
	Rejoining bool   `json:"rejoining,omitempty"`
	Term      uint64 `json:"term,omitempty"`
	Vote      uint64 `json:"vote,omitempty"`
	// The rest of the image follows from the entries up to Applied, and Tail holds the later ones.
	Applied     uint64     `json:"applied,omitempty"`
	AppliedTerm uint64     `json:"applied_term,omitempty"`
	Tail        []LogEntry `json:"tail,omitempty"`
}

// LogEntry is an entry of Raft's log.
type LogEntry struct {
	Term uint64 `json:"term"`
	Type int32  `json:"type,omitempty"`
	Data []byte `json:"data,omitempty"`
}

// Consensus is zero on a node that has never been set up for a cluster.
func (m *Image) Consensus() Consensus { return m.consensus }

func (Consensus) kind() string { return "consensus" }

func (e Consensus) applyTo(m *Image) error {
	m.consensus = e
	return nil
}

// Install replaces all but the Consensus by another node's Shared.
type Install struct {
	State json.RawMessage `json:"state"`
}

// Shared encodes what all nodes agree on.
func (m *Image) Shared() ([]byte, error) {
	shared := *m
	shared.consensus = Consensus{}
	return encodeImage(&shared)
}

func (Install) kind() string { return "install" }

func (e Install) applyTo(m *Image) error {
	installed, err := decodeImage(m.sequence, e.State)
	if err == nil {
		installed.consensus = m.consensus
		*m = *installed
	}
	return err
}

// Disband turns a cluster of one back into a lone broker.
type Disband struct{}

func (Disband) kind() string { return "disband" }

func (Disband) applyTo(m *Image) error {
	if len(m.members) > 1 || len(m.brokers) > 1 || m.consensus.Rejoining {
		return fmt.Errorf("%w: the cluster has other nodes", kerr.InvalidRequest)
	}
	for _, broker := range m.brokers {
		m.changeReplicasOf(broker.ID, func(p Partition) Partition {
			p.Offline = nil
			return p
		})
	}
	m.members, m.brokers, m.consensus = nil, nil, Consensus{}
	return nil
}
