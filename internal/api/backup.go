// BackupCut, BackupRead, BackupLocate and PauseCompaction, four of Cordwood's own requests. The first three show
// every setting and every byte, aborted and deleted records and the coordinators' state included, so they need
// CLUSTER_ACTION on the cluster, as a follower's fetch does. The last needs the same, so that a backup job
// has no use for a right that can change ACLs.

package api

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/wire"
	"github.com/cordwood/cordwood/segment"
)

func (c call) backupCut(ctx context.Context, _ struct{}) (extension.Cut, error) {
	if err := c.needOnCluster(opClusterAction); err != nil {
		return extension.Cut{}, err
	}
	cut, err := c.cutter.Cut(ctx)
	if err == nil {
		cut.Access, err = json.Marshal(c.replicas.Image().Access())
	}
	return cut, err
}

// backupReadRoute differs from what own makes in that the bytes go by sendfile.
func backupReadRoute() route {
	r := own(extension.BackupRead, fixedBytes, nil)
	r.serve = func(c call, ctx context.Context, body []byte, reply *wire.Reply) error {
		slice, err := c.backupRead(ctx, body)
		if err != nil {
			reply.Bytes = extension.AppendRefusal(reply.Bytes, c.code(err), explain(err))
			return nil
		}
		c.charge(metadata.ConsumerByteRate, slice.Len())
		reply.Bytes = extension.AppendRefusal(reply.Bytes, 0, "")
		return wire.AppendRange(reply, slice)
	}
	return r
}

func (c call) backupRead(ctx context.Context, body []byte) (segment.Slice, error) {
	if err := c.needOnCluster(opClusterAction); err != nil {
		return segment.Slice{}, err
	}
	request, err := extension.BackupRead.ReadRequest(body)
	if err != nil {
		return segment.Slice{}, err
	}
	if request.Length > extension.MaxReadBytes {
		return segment.Slice{}, fmt.Errorf("%w: at most %d bytes can be read at once", kerr.InvalidRequest, extension.MaxReadBytes)
	}
	topic := c.replicas.TopicByID(metadata.TopicID(request.TopicID))
	partition, err := topic.Partition(request.Partition, replica.NoEpoch)
	if err == nil && request.Check {
		_, err = partition.Log.Verify(request.Base, func(int64) error { return ctx.Err() })
	}
	if err != nil {
		return segment.Slice{}, err
	}
	return partition.Log.ReadExtent(request.Base, request.Stamp, request.Position, request.Length)
}

func (c call) backupLocate(_ context.Context, request extension.BackupLocateRequest) (response extension.BackupLocateResponse, _ error) {
	if err := c.needOnCluster(opClusterAction); err != nil {
		return response, err
	}
	topic := c.replicas.TopicByID(metadata.TopicID(request.TopicID))
	partition, err := topic.Partition(request.Partition, replica.NoEpoch)
	if err == nil {
		response.Position, err = partition.Log.LocateInExtent(request.Base, request.Stamp, request.Offset)
	}
	return response, err
}

func (c call) pauseCompaction(_ context.Context, request extension.PauseCompactionRequest) (response extension.PauseCompactionResponse, _ error) {
	if err := c.needOnCluster(opClusterAction); err != nil {
		return response, err
	}
	if request.Millis < 0 || request.Millis > extension.MaxPause.Milliseconds() {
		return response, fmt.Errorf("%w: a pause lasts from 0 to %v", kerr.InvalidRequest, extension.MaxPause)
	}
	response.Running = c.replicas.PauseCompaction(time.Duration(request.Millis) * time.Millisecond)
	return response, nil
}
