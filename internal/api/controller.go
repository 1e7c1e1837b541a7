// Greet, Deliver and QuorumProgress carry the quorum's traffic. They are all that a controller listener serves once
// a client has signed in, and no other listener does. Each needs CLUSTER_ACTION.

package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/quorum"
)

// NewController returns the handler of a controller listener, which needs no log to be loaded. Options has none of
// the parts that do.
func NewController(node *quorum.Node, options Options) *Handler {
	var rows []row
	for _, r := range table() {
		if r.key == kmsg.SASLHandshake || r.key == kmsg.SASLAuthenticate {
			rows = append(rows, r)
		}
	}
	h := newHandler(options, rows, controllerTable())
	h.quorum, h.image = node, node.Image
	return h
}

func controllerTable() []route {
	return []route{
		own(extension.Greet, listBytes, call.greet),
		own(extension.Deliver, anyBytes, call.deliver),
		own(extension.QuorumProgress, fixedBytes, call.quorumProgress),
	}
}

func (c call) greet(ctx context.Context, from extension.Greeting) (extension.Greeting, error) {
	if err := c.needOnCluster(opClusterAction); err != nil {
		return extension.Greeting{}, err
	}
	return c.quorum.Greet(ctx, from)
}

func (c call) deliver(ctx context.Context, envelope extension.Envelope) (extension.Envelope, error) {
	if err := c.needOnCluster(opClusterAction); err != nil {
		return extension.Envelope{}, err
	}
	return c.quorum.Deliver(ctx, envelope)
}

func (c call) quorumProgress(context.Context, struct{}) (extension.Quorum, error) {
	if err := c.needOnCluster(opClusterAction); err != nil {
		return extension.Quorum{}, err
	}
	return viewOf(c.quorum), nil
}
