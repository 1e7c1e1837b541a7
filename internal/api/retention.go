// Cordwood's own requests for retention and for deletion in two steps. PlanRetention and ListDeleted need
// DESCRIBE on each topic that they show, and on each group that they name. Detach, Purge and PurgeDeleted
// need DELETE on the topic, as DeleteRecords does. Attach needs ALTER on the topic, and Undelete CREATE.

package api

import (
	"context"
	"time"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
)

func (c call) planRetention(ctx context.Context, request extension.PlanRequest) (extension.CutResponse, error) {
	return c.retention.Plan(ctx, request.Topic)
}

func (c call) detach(_ context.Context, request extension.CutRequest) (extension.CutResponse, error) {
	return c.retention.Detach(request)
}

func (c call) attach(ctx context.Context, request extension.CutRequest) (extension.CutResponse, error) {
	return c.retention.Attach(ctx, request)
}

func (c call) purge(_ context.Context, request extension.CutRequest) (extension.CutResponse, error) {
	return c.retention.Purge(request)
}

func (c call) listDeleted(context.Context, struct{}) (extension.ListDeletedResponse, error) {
	topics := []extension.DeletedTopic{}
	for _, tombstone := range c.replicas.Undeletable() {
		topics = append(topics, extension.DeletedTopic{
			Name: tombstone.Name, ID: extension.TopicID(tombstone.ID), Partitions: tombstone.PartitionCount,
			Deleted: time.UnixMilli(tombstone.Window.DeletedMs).UTC(), Until: time.UnixMilli(tombstone.Window.UntilMs).UTC(),
		})
	}
	return extension.ListDeletedResponse{Topics: topics}, nil
}

func (c call) undelete(ctx context.Context, request extension.DeletedTopicRequest) (extension.UndeleteResponse, error) {
	aborted, err := c.replicas.Undelete(ctx, metadata.TopicID(request.ID))
	return extension.UndeleteResponse{Aborted: aborted}, err
}

func (c call) purgeDeleted(_ context.Context, request extension.DeletedTopicRequest) (struct{}, error) {
	return struct{}{}, c.replicas.EndWindow(metadata.TopicID(request.ID), "a client asked for it")
}
