package quorum

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.etcd.io/raft/v3"

	"github.com/cordwood/cordwood/internal/metadata"
)

// maxProposalBytes leaves room in a request for the encodings around a proposal.
const maxProposalBytes = 32 << 20

var (
	errNoQuorum = fmt.Errorf("%w: a majority of the quorum's voters has not answered; the change may still come about", kerr.RequestTimedOut)
	errUnknown  = fmt.Errorf("%w: this node fell behind the quorum, and cannot tell whether the change was made", kerr.RequestTimedOut)
)

// entry is the data of an ordinary entry of the log. Raft may lose a proposal, so it is repeated until it
// turns up, and one whose number is not above its member's last is passed over.
type entry struct {
	Member uint64 `json:"member"`
	Number uint64 `json:"number"`
	// Nonce tells it from one that an earlier run of the node gave the same number.
	Nonce uint64          `json:"nonce"`
	Edits json.RawMessage `json:"edits"`
}

type proposal struct {
	entry
	// It is sent again at due, and then after twice the wait.
	due, wait int64
	outcome   chan error
}

// Commit has the quorum apply the edits, all or none, and returns an image that follows from them. With no
// edits it only catches up with all that was committed before the call.
//
// Edits that are refused give the error of Image.Apply. After REQUEST_TIMED_OUT they may have been applied, or
// still be, but never after those of a later call.
func (n *Node) Commit(ctx context.Context, edits ...metadata.Edit) (*metadata.Image, error) {
	encoded, err := metadata.EncodeEdits(edits)
	if err != nil {
		return nil, err
	}
	if len(encoded) > maxProposalBytes {
		return nil, fmt.Errorf("%w: the change takes %d bytes, and the limit is %d", kerr.PolicyViolation, len(encoded), maxProposalBytes)
	}
	select {
	case n.proposing <- struct{}{}:
		defer func() { <-n.proposing }()
	case <-ctx.Done():
		return nil, errNoQuorum
	}
	p := &proposal{entry: entry{Nonce: rand.Uint64(), Edits: encoded}, outcome: make(chan error, 1)}
	if n.do(ctx, func(l *loop) { l.begin(p) }) == nil {
		select {
		case err := <-p.outcome:
			n.abandoned.Store(nil)
			if err != nil {
				return nil, err
			}
			return n.Image(), nil
		case <-ctx.Done():
			n.abandoned.Store(p)
		case <-n.ctx.Done():
		}
	}
	if n.ctx.Err() != nil {
		return nil, errStopped
	}
	return nil, errNoQuorum
}

func (l *loop) begin(p *proposal) {
	l.pending, p.wait = p, 2*heartbeatTicks
	l.number(p)
	l.repeatProposal()
}

func (l *loop) number(p *proposal) {
	self, _ := l.Image().Member(l.NodeID)
	l.lastNumber = max(l.lastNumber, self.Proposals) + 1
	p.Member, p.Number, p.due = l.id, l.lastNumber, 0
}

func (l *loop) repeatProposal() {
	if l.pending == l.abandoned.Load() {
		l.pending = nil
	}
	p := l.pending
	if p == nil || l.now < p.due || l.leader == raft.None {
		return
	}
	data, err := json.Marshal(p.entry)
	if err == nil && l.raft.Propose(data) == nil {
		p.due, p.wait = l.now+p.wait, min(2*p.wait, 4*electionTicks)
	}
}

func (l *loop) applyProposal(b *batch, data []byte) error {
	var e entry
	if err := json.Unmarshal(data, &e); err != nil {
		return err
	}
	edits, err := metadata.DecodeEdits(e.Edits)
	if err != nil {
		return fmt.Errorf("%w; if other nodes run a newer release, upgrade this one", err)
	}
	member, _ := b.image.Member(nodeOf(e.Member))
	if member.ID != e.Member || e.Number <= member.Proposals {
		return nil
	}
	if err := b.add(metadata.CountProposal{Node: member.Node, Number: e.Number}); err != nil {
		return err
	}
	refusal := b.add(edits...)
	if l.pending != nil && e.Member == l.id && e.Nonce == l.pending.Nonce {
		b.answered, b.refusal = true, refusal
	}
	return nil
}

// resolveProposal follows the commit of a batch.
func (l *loop) resolveProposal(b *batch, installed, newLeader bool) {
	p := l.pending
	if p == nil {
		return
	}
	self, _ := l.Image().Member(l.NodeID)
	overtaken := self.ID == l.id && self.Proposals >= p.Number || p.Member != l.id
	switch {
	case b.answered:
		l.pending = nil
		p.outcome <- b.refusal
	case overtaken && (installed || p.Member != l.id):
		l.pending = nil
		p.outcome <- errUnknown
	case overtaken:
		l.number(p)
	case newLeader || b.changedMembers:
		p.due = 0
	}
	l.repeatProposal()
}
