package quorum

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/vfs"
)

const (
	maxMessageBytes     = 1 << 20
	maxInflightMessages = 64
	// maxUncommittedBytes bounds what a leader without followers takes on. One entry may be larger.
	maxUncommittedBytes = 64 << 20
)

// loop is the state that only the loop's goroutine touches. Times are in ticks.
type loop struct {
	*Node
	id      uint64
	raft    *raft.RawNode
	storage *storage

	now         int64
	leader      uint64
	leaderSince int64
	// heard has the time of each member's last message, and refused that of each node's last refusal.
	heard   map[uint64]int64
	refused map[int32]int64

	pending    *proposal
	lastNumber uint64
	reads      reads
	joining    map[int32]applicant
	// changingUntil is when the last change of members is taken to have been lost.
	changingUntil int64
}

// load starts Raft from what the store holds.
func (l *loop) load() (err error) {
	image := l.Image()
	state := image.Consensus()
	self := *l.self.Load()
	l.id, self.Member, l.leader = state.MemberID, state.MemberID, raft.None
	l.self.Store(&self)
	if l.storage, err = newStorage(l.Store); err != nil {
		return err
	}
	l.raft, err = raft.NewRawNode(&raft.Config{
		ID: l.id, ElectionTick: electionTicks, HeartbeatTick: heartbeatTicks, Storage: l.storage, Applied: state.Applied,
		MaxSizePerMsg: maxMessageBytes, MaxInflightMsgs: maxInflightMessages, MaxUncommittedEntriesSize: maxUncommittedBytes,
		MaxCommittedSizePerReady: math.MaxUint64, // The commit index is stored only as far as it has been applied.
		CheckQuorum:              true, PreVote: true, StepDownOnRemoval: true, Logger: raftLogger{l.Logger},
	})
	if err != nil {
		return err
	}
	l.post.learnMembers(image.Members())
	if slices.Equal(confState(image).GetVoters(), []uint64{l.id}) {
		return l.raft.Campaign()
	}
	return nil
}

func (l *loop) run() {
	ticker := time.NewTicker(l.tick)
	defer ticker.Stop()
	for {
		for l.raft.HasReady() && l.ctx.Err() == nil {
			// A commit can stand and yet fence the store. The node must not pass for a sound one until the next.
			if err := cmp.Or(l.handle(l.raft.Ready()), l.Store.Err()); err != nil {
				l.cancel(fmt.Errorf("this node cannot keep the cluster's metadata: %w", err))
			}
		}
		select {
		case <-l.ctx.Done():
			return
		case <-ticker.C:
			l.now++
			l.raft.Tick()
			l.repeatProposal()
			l.advanceReads(nil)
			l.steer()
			l.publish()
		case event := <-l.events:
			event(l)
			for waiting := len(l.events); waiting > 0; waiting-- { // They share a sync.
				(<-l.events)(l)
			}
		}
	}
}

// handle makes one Ready durable, in one commit, before any of its messages leave.
func (l *loop) handle(ready raft.Ready) error {
	b := &batch{image: l.Image(), state: l.Image().Consensus()}
	installed := !raft.IsEmptySnap(ready.Snapshot)
	if installed {
		if err := b.install(ready.Snapshot); err != nil {
			return err
		}
		l.Logger.Info("caught up from a snapshot of the metadata", "entry", b.state.Applied)
	}
	if err := l.storage.add(ready); err != nil {
		return err
	}
	for _, entry := range ready.CommittedEntries {
		if err := l.apply(b, entry); err != nil {
			return fmt.Errorf("entry %d: %w", entry.GetIndex(), err)
		}
	}
	if !raft.IsEmptyHardState(ready.HardState) {
		b.state.Term, b.state.Vote = ready.GetTerm(), ready.GetVote()
	}
	if ready.MustSync || installed || len(ready.CommittedEntries) > 0 {
		if err := l.save(b); err != nil {
			return err
		}
	}
	if b.changedMembers {
		l.post.learnMembers(l.Image().Members())
	}
	l.post.send(ready.Messages)
	l.raft.Advance(ready)
	if len(b.edits) > 0 {
		l.changed.Raise()
	}
	newLeader := ready.SoftState != nil && ready.Lead != l.leader
	if newLeader {
		l.follow(ready.Lead)
	}
	l.resolveProposal(b, installed, newLeader)
	l.advanceReads(ready.ReadStates)
	if newLeader || b.changedMembers {
		l.steer()
		l.publish()
	}
	return nil
}

// save waits for room on a full disk. Meanwhile the node is silent, and the others go on without it.
func (l *loop) save(b *batch) (err error) {
	if b.state.Tail, err = l.storage.after(b.state.Applied); err != nil {
		return err
	}
	for warned := false; ; warned = true {
		_, err := l.Store.Commit(append(slices.Clip(b.edits), b.state)...)
		if err == nil {
			return l.storage.compact(b.state.Applied)
		}
		if !vfs.IsFull(err) || l.Store.Err() != nil || !l.sleep(l.ElectionTimeout) {
			return err
		}
		if !warned {
			l.Logger.Error("this node takes no part in the quorum until its disk has room", "error", err)
		}
	}
}

func (l *loop) follow(leader uint64) {
	l.leader, l.leaderSince, l.changingUntil = leader, l.now, 0
	clear(l.joining)
	if leader == raft.None {
		l.Logger.Warn("the quorum has no leader that this node can hear")
	} else {
		l.Logger.Info("the quorum has a leader", "node", nodeOf(leader), "term", l.raft.BasicStatus().GetTerm())
	}
}

// step gives Raft a message from another node.
func (l *loop) step(message *raftpb.Message) {
	if message.GetTo() != l.id || raft.IsLocalMsg(message.GetType()) {
		return // It is for the member that this node was before.
	}
	last, _ := l.storage.LastIndex()
	if message.GetType() == raftpb.MsgHeartbeat && message.GetCommit() > last && message.GetTerm() >= l.raft.BasicStatus().GetTerm() {
		l.startOver()
		return
	}
	_ = l.raft.Step(message) // Raft refuses strangers and proposals that it cannot take. Their senders try again.
}

// startOver is for a node that lacks entries which it has acknowledged, as after a restore of an old disk.
func (l *loop) startOver() {
	l.Logger.Error("this node's metadata is older than it has been; it rejoins the quorum as a new member")
	_, err := l.Store.Commit(NewIdentity(l.NodeID, true))
	if err == nil {
		err = l.load()
	}
	if err != nil {
		l.cancel(err)
	}
}

// batch is the commit that a Ready leads to.
type batch struct {
	// image is what the edits so far would lead to.
	image          *metadata.Image
	edits          []metadata.Edit
	state          metadata.Consensus
	changedMembers bool
	// answered says that this node's pending proposal is among the entries, and refusal why it had no effect.
	answered bool
	refusal  error
}

func (b *batch) add(edits ...metadata.Edit) error {
	next, err := b.image.Apply(edits...)
	if err == nil {
		b.image, b.edits = next, append(b.edits, edits...)
	}
	return err
}

func (b *batch) install(snapshot *raftpb.Snapshot) error {
	b.state.Applied, b.state.AppliedTerm = snapshot.GetMetadata().GetIndex(), snapshot.GetMetadata().GetTerm()
	b.changedMembers = true
	return b.add(metadata.Install{State: snapshot.GetData()})
}

// apply fails only for an entry that this release cannot read. Edits that are refused are so on every node.
func (l *loop) apply(b *batch, entry *raftpb.Entry) error {
	b.state.Applied, b.state.AppliedTerm = entry.GetIndex(), entry.GetTerm()
	switch {
	case len(entry.GetData()) == 0:
		return nil
	case entry.GetType() == raftpb.EntryNormal:
		return l.applyProposal(b, entry.GetData())
	}
	return l.applyMemberChange(b, entry.GetData())
}
