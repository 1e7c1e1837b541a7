package quorum

import (
	"bytes"
	"context"
	"encoding/binary"
	"math/rand/v2"

	"go.etcd.io/raft/v3"

	"github.com/cordwood/cordwood/internal/metadata"
)

// readTicks is how long the leader is given to say how far it has committed.
const readTicks = electionTicks / 2

// reads serves Refresh with Raft's ReadIndex. One is in flight, and those who come meanwhile share the next.
type reads struct {
	asking, next []chan error
	nonce        []byte
	// index is 0 until the leader has answered.
	index    uint64
	deadline int64
}

// Refresh waits until Image has every change that was committed before the call. It writes nothing, and fails
// at once if the quorum has no leader.
func (n *Node) Refresh(ctx context.Context) error {
	outcome := make(chan error, 1)
	if err := n.do(ctx, func(l *loop) {
		l.reads.next = append(l.reads.next, outcome)
		l.advanceReads(nil)
	}); err != nil {
		return err
	}
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return errNoQuorum
	case <-n.ctx.Done():
		return errStopped
	}
}

// CatchUp is Refresh for a caller that would wait out an election, and returns the image. It commits an empty
// proposal only then, or to rule out that one which has timed out is still applied.
func (n *Node) CatchUp(ctx context.Context) (*metadata.Image, error) {
	if n.abandoned.Load() == nil && n.Refresh(ctx) == nil {
		return n.Image(), nil
	}
	return n.Commit(ctx)
}

func (l *loop) advanceReads(answers []raft.ReadState) {
	r := &l.reads
	for _, answer := range answers {
		if bytes.Equal(answer.RequestCtx, r.nonce) {
			r.index = answer.Index
		}
	}
	switch {
	case len(r.asking) == 0:
	case r.index != 0 && r.index <= l.Image().Consensus().Applied:
		r.finish(nil)
	case l.now > r.deadline || l.leader == raft.None:
		r.finish(errNoQuorum)
	}
	if len(r.asking) > 0 || len(r.next) == 0 {
		return
	}
	*r = reads{asking: r.next, nonce: binary.BigEndian.AppendUint64(nil, rand.Uint64()), deadline: l.now + readTicks}
	if l.leader == raft.None {
		r.finish(errNoQuorum)
	} else {
		l.raft.ReadIndex(r.nonce)
	}
}

func (r *reads) finish(err error) {
	for _, outcome := range r.asking {
		outcome <- err
	}
	r.asking = nil
}
