// Lease and RecordBackup, two of Cordwood's own requests. The first needs READ on each topic. The second
// lets go of what retention.hold.backup keeps, so it needs ALTER on the cluster.

package api

import (
	"context"

	"github.com/cordwood/cordwood/internal/extension"
)

// positionsBytes has room for a position in each of metadata.MaxPartitions.
const positionsBytes = 20 << 20

func (c call) lease(_ context.Context, request extension.LeaseRequest) (extension.LeaseResponse, error) {
	return c.retention.Lease(request)
}

func (c call) recordBackup(_ context.Context, request extension.RecordBackupRequest) (struct{}, error) {
	return struct{}{}, c.retention.RecordBackup(request)
}
