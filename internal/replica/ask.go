package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/peer"
)

// Answer is what one broker made of a request.
type Answer[Out any] struct {
	Node  int32
	Value Out
	// Err wraps BROKER_NOT_AVAILABLE if the broker did not answer. It may then have acted all the same.
	Err error
}

// AskEach sends a request to each of some brokers at once, and returns their answers in order. This broker's
// own is that of local. In a cluster ctx must have a deadline, and the wait for a broker also ends when it is fenced.
func AskEach[In, Out any](
	ctx context.Context, m *Manager, nodes []int32, operation extension.Operation[In, Out],
	request func(node int32) In, local func(context.Context, In) (Out, error),
) []Answer[Out] {
	answers := make([]Answer[Out], len(nodes))
	var asking sync.WaitGroup
	for i, node := range nodes {
		answer, in := &answers[i], request(node)
		answer.Node = node
		asking.Go(func() {
			if node == m.nodeID {
				answer.Value, answer.Err = local(ctx, in)
			} else {
				answer.Value, answer.Err = ask(ctx, m, node, operation, in)
			}
		})
	}
	asking.Wait()
	return answers
}

func ask[In, Out any](ctx context.Context, m *Manager, node int32, operation extension.Operation[In, Out], request In) (Out, error) {
	return reach(ctx, m, node, func(ctx context.Context, address string) (Out, error) {
		return peer.Call(ctx, m.node.Network, address, operation, request)
	})
}

// Ask sends one of Kafka's requests to another broker, and waits and fails as AskEach does.
func Ask[Response kmsg.Response](ctx context.Context, m *Manager, node int32, request kmsg.Request) (Response, error) {
	return reach(ctx, m, node, func(ctx context.Context, address string) (Response, error) {
		return peer.Ask[Response](ctx, m.node.Network, address, request)
	})
}

func reach[Out any](ctx context.Context, m *Manager, node int32, send func(context.Context, string) (Out, error)) (out Out, _ error) {
	if node == metadata.NoLeader {
		return out, fmt.Errorf("%w: a partition has no leader", kerr.LeaderNotAvailable)
	}
	address, err := m.node.Address(m.Image(), node)
	if err != nil {
		return out, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		defer cancel()
		for ctx.Err() == nil {
			image, changed := m.Watch()
			if _, err := m.node.Address(image, node); err != nil {
				return
			}
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	})
	out, err = send(ctx, address)
	cancel()
	watching.Wait()
	if _, refused := errors.AsType[*extension.Error](err); err != nil && !refused {
		err = fmt.Errorf("%w: broker %d has not answered: %s", kerr.BrokerNotAvailable, node, err.Error())
	}
	return out, err
}

// Running returns the brokers that are not fenced, in order.
func (m *Manager) Running(image *metadata.Image) (nodes []int32) {
	if m.node == nil {
		return []int32{m.nodeID}
	}
	for _, broker := range image.Brokers() {
		if broker.State != metadata.Fenced {
			nodes = append(nodes, broker.ID)
		}
	}
	return nodes
}

// Leaders returns the brokers that lead any partition of the topics, in order.
func Leaders(image *metadata.Image, topics ...metadata.Topic) (nodes []int32) {
	for _, topic := range topics {
		for state := range image.Partitions(topic.ID) {
			if state.Leader != metadata.NoLeader && !slices.Contains(nodes, state.Leader) {
				nodes = append(nodes, state.Leader)
			}
		}
	}
	slices.Sort(nodes)
	return nodes
}

// MayPass reports whether an error is one that an election or a broker's return can end.
func MayPass(err error) bool {
	return slices.ContainsFunc([]error{
		kerr.BrokerNotAvailable, kerr.NotLeaderForPartition, kerr.LeaderNotAvailable, kerr.OffsetNotAvailable,
	}, func(passing error) bool { return errors.Is(err, passing) })
}
