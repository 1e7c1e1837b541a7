package quorum

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/peer"
	"github.com/cordwood/cordwood/internal/task"
)

const (
	// An outbox drops messages beyond maxQueuedMessages, and Raft sends them again. One envelope takes them
	// until it has maxEnvelopeBytes.
	maxQueuedMessages = 256
	maxEnvelopeBytes  = 4 << 20
	// An envelope gets two election timeouts to arrive, and more for its size.
	minBytesPerSecond = 1 << 20
	collectWait       = time.Second
	collectTimeout    = time.Minute
)

// post carries Raft's messages. Each node has an outbox here. One with a controller listener is sent its
// messages; one without comes to collect them.
type post struct {
	node *Node

	mu       sync.Mutex
	outboxes map[int32]*outbox
	// refusing holds the nodes to tell the leader of.
	refusing []int32
	closed   bool
}

// outbox's fields are guarded by post.mu.
type outbox struct {
	node    int32
	address string
	queue   []*raftpb.Message
	// Its goroutine waits on toSend once it has an address, and a collector on toCollect.
	toSend, toCollect task.Signal
	sending           bool
}

func newPost(n *Node) *post { return &post{node: n, outboxes: map[int32]*outbox{}} }

func (p *post) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
}

// outbox is called with mu held.
func (p *post) outbox(node int32) *outbox {
	if p.outboxes[node] == nil {
		p.outboxes[node] = &outbox{node: node, toSend: task.NewSignal(), toCollect: task.NewSignal()}
	}
	return p.outboxes[node]
}

// learn takes a node's own word for its address.
func (p *post) learn(node int32, address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.setAddress(node, address)
}

func (p *post) setAddress(node int32, address string) {
	if node == p.node.NodeID || p.closed {
		return
	}
	o := p.outbox(node)
	if o.address = address; address != "" && !o.sending {
		o.sending = true
		p.node.running.Go(func() { p.runSender(o) })
		if p.node.Address == "" {
			p.node.running.Go(func() { p.runCollector(o) })
		}
	}
}

// learnMissing takes another node's word where it has no better.
func (p *post) learnMissing(addresses map[int32]string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for node, address := range addresses {
		if p.outboxes[node] == nil {
			p.setAddress(node, address)
		}
	}
}

// learnMembers also stops calling on nodes that have left.
func (p *post) learnMembers(members []metadata.Member) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for node, o := range p.outboxes {
		if len(members) > 0 && !slices.ContainsFunc(members, func(member metadata.Member) bool { return member.Node == node }) {
			o.address, o.queue = "", nil
		}
	}
	for _, member := range members {
		p.setAddress(member.Node, member.Address)
	}
}

func (p *post) controllers() map[int32]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	addresses := map[int32]string{}
	for node, o := range p.outboxes {
		if o.address != "" {
			addresses[node] = o.address
		}
	}
	return addresses
}

// send is called by the loop, and does not wait.
func (p *post) send(messages []*raftpb.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, message := range messages {
		o := p.outbox(nodeOf(message.GetTo()))
		// Raft waits to hear what became of a snapshot, so that is never dropped here. It sends one at a time.
		if len(o.queue) < maxQueuedMessages || message.GetType() == raftpb.MsgSnap {
			o.queue = append(o.queue, message)
		}
		o.toSend.Raise()
		o.toCollect.Raise()
	}
}

// take fills an envelope. done must be called with what became of it.
func (p *post) take(o *outbox) (envelope extension.Envelope, sizeBytes int, done func(error)) {
	p.mu.Lock()
	count := 0
	for ; count < len(o.queue) && sizeBytes < maxEnvelopeBytes; count++ {
		sizeBytes += proto.Size(o.queue[count])
	}
	messages := slices.Clone(o.queue[:count])
	if o.queue = slices.Delete(o.queue, 0, count); count > 0 && o.node == p.node.Status().Leader {
		envelope.Refusing, p.refusing = p.refusing, nil
	}
	p.mu.Unlock()
	envelope.Sender = *p.node.self.Load()
	for _, message := range messages {
		encoded, _ := proto.Marshal(message) // Raft's messages have no required fields and no text.
		envelope.Messages = append(envelope.Messages, encoded)
	}
	return envelope, sizeBytes, func(err error) {
		if err != nil || slices.ContainsFunc(messages, func(m *raftpb.Message) bool { return m.GetType() == raftpb.MsgSnap }) {
			_ = p.node.do(p.node.ctx, func(l *loop) { l.report(o.node, messages, err) }) // It fails only if the node has stopped.
		}
	}
}

func (l *loop) report(node int32, messages []*raftpb.Message, err error) {
	outcome := raft.SnapshotFinish
	if err != nil {
		outcome = raft.SnapshotFailure
		l.raft.ReportUnreachable(messages[0].GetTo())
	}
	for _, message := range messages {
		if message.GetType() == raftpb.MsgSnap {
			l.raft.ReportSnapshot(message.GetTo(), outcome)
		}
	}
	if peer.IsRefused(err) {
		l.refused[node] = l.now
	}
}

func (p *post) addressOf(o *outbox) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return o.address
}

func (p *post) runSender(o *outbox) {
	n := p.node
	for {
		select {
		case <-o.toSend:
		case <-n.ctx.Done():
			return
		}
		for address := p.addressOf(o); address != "" && n.ctx.Err() == nil; address = p.addressOf(o) {
			envelope, sizeBytes, done := p.take(o)
			if len(envelope.Messages) == 0 {
				break
			}
			ctx, cancel := context.WithTimeout(n.ctx, 2*n.ElectionTimeout+time.Duration(sizeBytes)*time.Second/minBytesPerSecond)
			_, err := peer.Call(ctx, n.Network, address, extension.Deliver, envelope)
			cancel()
			done(err)
		}
	}
}

// runCollector fetches this node's messages from one controller. An answer that is late may be a snapshot, or
// may never come. So one request at a time is given long, and the next does not wait for it.
func (p *post) runCollector(o *outbox) {
	n, usual := p.node, collectWait+2*p.node.ElectionTimeout
	var waitingLong atomic.Bool
	for pause := time.Duration(0); n.sleep(pause); {
		pause = heartbeatTicks * n.tick
		address := p.addressOf(o)
		if address == "" {
			continue
		}
		outcome, late := make(chan error, 1), time.NewTimer(usual)
		n.running.Go(func() {
			if waitingLong.Swap(true) {
				outcome <- n.collect(address, usual)
				return
			}
			err := n.collect(address, collectTimeout)
			waitingLong.Store(false)
			outcome <- err
		})
		select {
		case err := <-outcome:
			if err == nil {
				pause = 0
			}
		case <-late.C:
		}
		late.Stop()
	}
}

func (n *Node) collect(address string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(n.ctx, timeout)
	defer cancel()
	envelope, err := peer.Call(ctx, n.Network, address, extension.Deliver, extension.Envelope{Sender: *n.self.Load(), Collect: true})
	if err != nil {
		return err
	}
	return n.receive(n.ctx, envelope)
}

// Deliver answers extension.Deliver.
func (n *Node) Deliver(ctx context.Context, envelope extension.Envelope) (extension.Envelope, error) {
	if err := n.receive(ctx, envelope); err != nil || !envelope.Collect {
		return extension.Envelope{}, err
	}
	timer := time.NewTimer(collectWait)
	defer timer.Stop()
	n.post.mu.Lock()
	o := n.post.outboxes[envelope.Node]
	n.post.mu.Unlock()
	if member, _ := n.Image().Member(envelope.Node); o == nil || member.ID != envelope.Member {
		return extension.Envelope{}, fmt.Errorf("%w: node %d is not a member yet", kerr.VoterNotFound, envelope.Node)
	}
	for {
		if answer, _, done := n.post.take(o); len(answer.Messages) > 0 {
			done(nil)
			return answer, nil
		}
		select {
		case <-o.toCollect:
			continue
		case <-timer.C:
		case <-ctx.Done():
		}
		return extension.Envelope{Sender: *n.self.Load()}, nil
	}
}

func (n *Node) receive(ctx context.Context, envelope extension.Envelope) error {
	if own := n.self.Load().ClusterID; own == "" || envelope.ClusterID != own {
		return fmt.Errorf("%w: this node is in cluster %q, not %.64q", kerr.InconsistentClusterID, own, envelope.ClusterID)
	}
	messages := make([]*raftpb.Message, len(envelope.Messages))
	for i, encoded := range envelope.Messages {
		messages[i] = new(raftpb.Message)
		if err := proto.Unmarshal(encoded, messages[i]); err != nil {
			return fmt.Errorf("%w: %w", kerr.InvalidRequest, err)
		}
	}
	if len(messages) == 0 {
		return nil
	}
	return n.do(ctx, func(l *loop) {
		// A member that is far behind hears from a leader that it does not know.
		if member, known := l.Image().Member(envelope.Node); !known && envelope.Address != "" || member.ID == envelope.Member || !l.leads() {
			l.post.learn(envelope.Node, envelope.Address)
		}
		if slices.ContainsFunc(messages, showsContact) {
			l.heard[envelope.Member] = l.now
		}
		for _, node := range envelope.Refusing {
			if _, known := l.Image().Member(node); known {
				l.refused[node] = l.now
			}
		}
		for _, message := range messages {
			l.step(message)
		}
	})
}

// showsContact is false for the messages that a node goes on sending when nothing reaches it.
func showsContact(message *raftpb.Message) bool {
	kind := message.GetType()
	return kind != raftpb.MsgPreVote && kind != raftpb.MsgProp && kind != raftpb.MsgReadIndex
}

// Suspect tells the leader that a node's port has refused a connection. If that node is silent too, it can
// be fenced without waiting for its session to end.
func (n *Node) Suspect(node int32) {
	if n.Status().Leader == n.NodeID {
		_ = n.do(n.ctx, func(l *loop) { l.refused[node] = l.now }) // It fails only if this node has stopped.
		return
	}
	n.post.mu.Lock()
	defer n.post.mu.Unlock()
	if !slices.Contains(n.post.refusing, node) {
		n.post.refusing = append(n.post.refusing, node)
	}
}
