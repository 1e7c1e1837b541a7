// Cordwood's own requests for retention and for deletion in two steps. PlanRetention and ListDeleted need
// DESCRIBE on each topic that they show, and on each group that they name. Detach, Purge and PurgeDeleted
// need DELETE on the topic, as DeleteRecords does. Attach needs ALTER on the topic, and Undelete CREATE.

package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/retention"
)

func (c call) planRetention(ctx context.Context, request extension.PlanRequest) (extension.CutResponse, error) {
	if request.Topic != "" && !c.may(opDescribe, onTopic, request.Topic) {
		return extension.CutResponse{}, kerr.TopicAuthorizationFailed
	}
	return c.screened(c.retention.Plan(ctx, request.Topic, func(topic string) bool { return c.holds(opDescribe, onTopic, topic) }))
}

func (c call) detach(ctx context.Context, request extension.CutRequest) (extension.CutResponse, error) {
	if err := c.need(opDelete, onTopic, request.Topic); err != nil {
		return extension.CutResponse{}, err
	}
	return c.screened(c.retention.Order(ctx, extension.ActionDetach, request))
}

func (c call) attach(ctx context.Context, request extension.CutRequest) (extension.CutResponse, error) {
	if err := c.need(opAlter, onTopic, request.Topic); err != nil {
		return extension.CutResponse{}, err
	}
	return c.screened(c.retention.Order(ctx, extension.ActionAttach, request))
}

func (c call) purge(ctx context.Context, request extension.CutRequest) (extension.CutResponse, error) {
	if err := c.need(opDelete, onTopic, request.Topic); err != nil {
		return extension.CutResponse{}, err
	}
	return c.screened(c.retention.Order(ctx, extension.ActionPurge, request))
}

// screened leaves out the names of groups that ListGroups would not show. That they hold records still shows.
func (c call) screened(response extension.CutResponse, err error) (extension.CutResponse, error) {
	if c.holdsOnCluster(opDescribe) {
		return response, err
	}
	for _, partition := range response.Partitions {
		for _, holders := range [][]extension.Holder{partition.Blockers, partition.Passed} {
			for i, holder := range holders {
				if id, isGroup := retention.GroupOf(holder.Name); isGroup && !c.holds(opDescribe, onGroup, id) {
					holders[i].Name = "a group that you may not describe"
				}
			}
		}
	}
	return response, err
}

func (c call) listDeleted(context.Context, struct{}) (extension.ListDeletedResponse, error) {
	topics := []extension.DeletedTopic{}
	for _, tombstone := range c.replicas.Undeletable() {
		if !c.holds(opDescribe, onTopic, tombstone.Name) {
			continue
		}
		topics = append(topics, extension.DeletedTopic{
			Name: tombstone.Name, ID: extension.TopicID(tombstone.ID), Partitions: tombstone.PartitionCount,
			Deleted: time.UnixMilli(tombstone.Window.DeletedMs).UTC(), Until: time.UnixMilli(tombstone.Window.UntilMs).UTC(),
		})
	}
	return extension.ListDeletedResponse{Topics: topics}, nil
}

func (c call) undelete(_ context.Context, request extension.DeletedTopicRequest) (extension.UndeleteResponse, error) {
	if err := c.needOnDeleted(request.ID, c.needToCreate); err != nil {
		return extension.UndeleteResponse{}, err
	}
	aborted, err := c.replicas.Undelete(metadata.TopicID(request.ID))
	return extension.UndeleteResponse{Aborted: aborted}, c.discreet(err)
}

func (c call) purgeDeleted(_ context.Context, request extension.DeletedTopicRequest) (struct{}, error) {
	if err := c.needOnDeleted(request.ID, func(name string) error { return c.need(opDelete, onTopic, name) }); err != nil {
		return struct{}{}, err
	}
	return struct{}{}, c.replicas.EndWindow(metadata.TopicID(request.ID), "a client asked for it")
}

// needOnDeleted checks a right on a deleted topic, which an earlier try may have brought back.
func (c call) needOnDeleted(id extension.TopicID, need func(name string) error) error {
	if c.authorizer == nil {
		return nil
	}
	image := c.replicas.Image()
	if tombstone, found := image.Tombstone(metadata.TopicID(id)); found {
		return need(tombstone.Name)
	}
	if topic, found := image.TopicByID(metadata.TopicID(id)); found {
		return need(topic.Name)
	}
	return kerr.UnknownTopicID
}
