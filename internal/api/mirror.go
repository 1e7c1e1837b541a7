// MirrorAppend and MirrorPromote, two of Cordwood's own requests. The first stores batches unexamined,
// as a follower does, so it needs CLUSTER_ACTION on the cluster and WRITE on each topic. The second needs
// ALTER on each topic.

package api

import (
	"context"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

func (c call) mirrorAppend(ctx context.Context, request extension.MirrorAppendRequest) (extension.MirrorAppendResponse, error) {
	if err := c.needOnCluster(opClusterAction); err != nil {
		return extension.MirrorAppendResponse{}, err
	}
	// All are appended before any is waited for, so that they share a commit.
	writes, errs := make([]replica.MirroredWrite, len(request.Partitions)), make([]error, len(request.Partitions))
	for i, partition := range request.Partitions {
		c.charge(metadata.ProducerByteRate, len(partition.Batches))
		if errs[i] = c.needOnTopicID(opWrite, metadata.TopicID(partition.TopicID)); errs[i] != nil {
			continue
		}
		if writes[i], errs[i] = c.replicas.AppendMirrored(ctx, partition); errs[i] == nil {
			c.countMirrored(partition)
		}
	}
	c.replicas.StartCommits()
	outcomes := make([]extension.MirrorOutcome, len(writes))
	for i, err := range errs {
		if err == nil {
			offsets, commitErr := writes[i].Commit(ctx)
			outcomes[i], err = extension.MirrorOutcome{End: writes[i].NextOffset(), LastStable: offsets.LastStable}, commitErr
		}
		if err != nil {
			outcomes[i] = extension.MirrorOutcome{Code: c.code(err), Message: explain(err)}
		}
	}
	return extension.MirrorAppendResponse{Partitions: outcomes}, nil
}

// countMirrored counts batches that have been appended, and so are whole, as produced.
func (c call) countMirrored(partition extension.MirrorBatches) {
	var records int64
	for b := range batch.Whole(partition.Batches) {
		records += int64(b.Count())
	}
	if name := c.replicas.TopicByID(metadata.TopicID(partition.TopicID)).Name; name != "" {
		c.metrics.countProduced(name, int64(len(partition.Batches)), records)
	}
}

func (c call) mirrorPromote(ctx context.Context, request extension.MirrorPromoteRequest) (extension.MirrorPromoteResponse, error) {
	topics, _ := distinct(request.Topics, func(id extension.TopicID) extension.TopicID { return id })
	ids := make([]metadata.TopicID, len(topics))
	for i, id := range topics {
		ids[i] = metadata.TopicID(id)
		if err := c.needOnTopicID(opAlter, ids[i]); err != nil {
			return extension.MirrorPromoteResponse{}, err
		}
	}
	aborted, err := c.replicas.Promote(ctx, ids, request.AbortOpen)
	return extension.MirrorPromoteResponse{Aborted: aborted}, err
}
