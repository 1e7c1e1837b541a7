// Replicate is a follower's fetch. It needs CLUSTER_ACTION, and no quota applies to it. Introduce, which needs the
// same, comes first on every connection between brokers.

package api

import (
	"context"
	"fmt"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/wire"

	"github.com/twmb/franz-go/pkg/kerr"
)

// replicateBytes lets a request name every partition that a broker can have.
const replicateBytes = 16 << 20

// replicateRoute has the batches copied straight into the reply.
func replicateRoute() route {
	r := own(extension.Replicate, replicateBytes, nil)
	r.serve = func(c call, ctx context.Context, body []byte, reply *wire.Reply) error {
		err := c.needOnCluster(opClusterAction)
		var request extension.ReplicateRequest
		if err == nil {
			request, err = extension.Replicate.ReadRequest(body)
		}
		var answer []byte
		if err == nil {
			answer, err = c.replicas.Replicate(ctx, request, func(sizeBytes int) []byte {
				reply.Expect(sizeBytes)
				return extension.AppendRefusal(reply.Bytes, 0, "")
			})
		}
		if err != nil {
			answer = extension.AppendRefusal(reply.Bytes, c.code(err), explain(err))
		}
		reply.Bytes = answer
		return nil
	}
	return r
}

func (c call) introduce(context.Context, struct{}) (struct{}, error) {
	if !c.mayOnCluster(opClusterAction) {
		return struct{}{}, fmt.Errorf("%w: %s lacks CLUSTER_ACTION on the cluster; add it to super.users", kerr.ClusterAuthorizationFailed, c.client.Principal)
	}
	c.client.IsPeer = true
	return struct{}{}, nil
}
