// The requests by which a broker has the others do their part of a client's order about retention, a backup or a
// mirror. The client's own rights were checked where the order came in, so these need CLUSTER_ACTION on the cluster.

package api

import (
	"context"

	"github.com/cordwood/cordwood/internal/extension"
)

// fromBroker is own with the check of that right.
func fromBroker[Request, Response any](
	operation extension.Operation[Request, Response], maxBytes int, answer func(call, context.Context, Request) (Response, error),
) route {
	return own(operation, maxBytes, func(c call, ctx context.Context, request Request) (none Response, _ error) {
		if err := c.needOnCluster(opClusterAction); err != nil {
			return none, err
		}
		return answer(c, ctx, request)
	})
}

func (c call) groupPositions(ctx context.Context, request extension.GroupPositionsRequest) (extension.GroupPositionsResponse, error) {
	return c.groups.Survey(ctx, request)
}

func (c call) shareLease(ctx context.Context, request extension.LeaseRequest) (extension.LeaseResponse, error) {
	return c.retention.ShareLease(ctx, request)
}

func (c call) leaderCut(ctx context.Context, request extension.LeaderCutRequest) (extension.CutResponse, error) {
	return c.retention.Lead(ctx, request)
}

func (c call) awaitUndelete(ctx context.Context, request extension.DeletedTopicRequest) (extension.UndeleteResponse, error) {
	return c.replicas.AwaitUndelete(ctx, request)
}

func (c call) endMirrored(ctx context.Context, request extension.EndMirroredRequest) (extension.MirrorPromoteResponse, error) {
	return c.replicas.EndMirrored(ctx, request)
}

func (c call) shareCut(ctx context.Context, request extension.ShareCutRequest) (extension.ShareCutResponse, error) {
	return c.cutter.Step(ctx, request)
}
