// Restore and Cleaned pass between the replicas of a partition. They need CLUSTER_ACTION, and no quota applies.

package api

import (
	"context"

	"github.com/cordwood/cordwood/internal/extension"
)

// repairBytes holds the most epochs or partitions that either may name.
const repairBytes = 128 << 10

func (c call) restore(_ context.Context, request extension.RestoreRequest) (none extension.RestoreResponse, _ error) {
	if err := c.needOnCluster(opClusterAction); err != nil {
		return none, err
	}
	return c.replicas.Offer(request)
}

func (c call) cleaned(_ context.Context, request extension.CleanedRequest) (none extension.CleanedResponse, _ error) {
	if err := c.needOnCluster(opClusterAction); err != nil {
		return none, err
	}
	return c.replicas.Cleaned(request)
}
