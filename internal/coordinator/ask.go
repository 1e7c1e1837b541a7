package coordinator

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/peer"
	"github.com/cordwood/cordwood/internal/replica"
)

// Ask sends a request to another broker of a cluster. It gives up when ctx ends, which must have a deadline,
// and as soon as that broker is fenced or has registered again.
func Ask[Response kmsg.Response](ctx context.Context, replicas *replica.Manager, node int32, request kmsg.Request) (none Response, _ error) {
	cluster := replicas.Cluster()
	image, changed := replicas.Watch()
	address, err := cluster.Address(image, node)
	if err != nil {
		return none, err
	}
	asked, _ := image.Broker(node)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		for {
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
			image, changed = replicas.Watch()
			broker, _ := image.Broker(node)
			if _, err := cluster.Address(image, node); err != nil || broker.Epoch != asked.Epoch {
				return
			}
		}
	}()
	return peer.Ask[Response](ctx, cluster.Network, address, request)
}
