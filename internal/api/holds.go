// Lease and RecordBackup, two of Cordwood's own requests. The first is for whoever may read the topics. The
// second lets go of what retention.hold.backup keeps, so it needs the right that a backup does.

package api

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
)

// positionsBytes has room for a position in each of metadata.MaxPartitions.
const positionsBytes = 20 << 20

func (c call) lease(ctx context.Context, request extension.LeaseRequest) (extension.LeaseResponse, error) {
	if c.authorizer != nil {
		if err := c.needToLease(&request); err != nil {
			return extension.LeaseResponse{}, err
		}
		request.Name = leaseOf(c.client.Principal, request.Name)
	}
	return c.retention.Lease(ctx, request, c.holdsOnCluster(opClusterAction))
}

// needToLease drops the positions in topics that do not exist, so that a caller without rights cannot take up
// one of the few leases.
func (c call) needToLease(request *extension.LeaseRequest) (refusal error) {
	if c.holdsOnCluster(opClusterAction) {
		return nil
	}
	request.From = slices.DeleteFunc(request.From, func(position extension.Position) bool {
		if refusal != nil {
			return true
		}
		err := c.needOnTopicID(opRead, metadata.TopicID(position.TopicID))
		if !errors.Is(err, kerr.UnknownTopicID) {
			refusal = err
		}
		return err != nil
	})
	return refusal
}

// leaseOf gives each principal names of its own, so that none can replace or drop another's lease.
func leaseOf(principal, name string) string {
	digest := sha256.Sum256([]byte(principal))
	return fmt.Sprintf("%s-%x", name, digest[:8])
}

func (c call) recordBackup(_ context.Context, request extension.RecordBackupRequest) (struct{}, error) {
	if err := c.needOnCluster(opClusterAction); err != nil {
		return struct{}{}, err
	}
	return struct{}{}, c.retention.RecordBackup(request)
}
