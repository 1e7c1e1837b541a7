// DeleteTopics, versions 1 to 6. Version 6 can name topics by id.
//
// The timeout is not used: the answer comes when the deletion is durable and the name is free. A
// topic that is given once by name and once by id is deleted, where Kafka refuses.

package api

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/replica"
)

var errNameOrID = fmt.Errorf("%w: give a topic's name or its id, and not both", kerr.InvalidRequest)

func (c call) deleteTopics(request *kmsg.DeleteTopicsRequest) *kmsg.DeleteTopicsResponse {
	for i := range request.TopicNames {
		request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &request.TopicNames[i]})
	}
	entries, repeated := distinct(request.Topics, deletionRef)
	response := kmsg.NewPtrDeleteTopicsResponse()
	var accepted []kmsg.DeleteTopicsRequestTopic
	var refs []replica.TopicRef
	for _, entry := range entries {
		switch ref := deletionRef(entry); {
		case (entry.Topic == nil) == (entry.TopicID == [16]byte{}):
			response.Topics = append(response.Topics, c.deletedTopic(entry, replica.Outcome{Err: errNameOrID}))
		case repeated[ref]:
			response.Topics = append(response.Topics, c.deletedTopic(entry, replica.Outcome{Err: errRepeated}))
		default:
			if err := c.needToDelete(&entry); err != nil {
				response.Topics = append(response.Topics, c.deletedTopic(entry, replica.Outcome{Err: err}))
			} else {
				accepted, refs = append(accepted, entry), append(refs, ref)
			}
		}
	}
	for i, outcome := range c.replicas.DeleteTopics(refs) {
		response.Topics = append(response.Topics, c.deletedTopic(accepted[i], outcome))
	}
	return response
}

// needToDelete tells only a caller that may describe a topic whether it exists. For such a caller, it adds the
// name to an entry that it refuses.
func (c call) needToDelete(entry *kmsg.DeleteTopicsRequestTopic) error {
	if !c.settings.DeleteTopics || c.holdsOnCluster(opDelete) {
		return nil
	}
	if entry.Topic != nil {
		if err := c.need(opDescribe, onTopic, *entry.Topic); err != nil {
			return err
		}
	}
	topic, err := deletionRef(*entry).In(c.replicas.Image())
	if err != nil {
		return err
	}
	if err = c.need(opDelete, onTopic, topic.Name); err != nil && c.holds(opDescribe, onTopic, topic.Name) {
		entry.Topic = &topic.Name
	}
	return err
}

func deletionRef(entry kmsg.DeleteTopicsRequestTopic) replica.TopicRef {
	ref := replica.TopicRef{ID: entry.TopicID}
	if entry.Topic != nil {
		ref.Name = *entry.Topic
	}
	return ref
}

func (c call) deletedTopic(entry kmsg.DeleteTopicsRequestTopic, outcome replica.Outcome) kmsg.DeleteTopicsResponseTopic {
	if outcome.Err == nil {
		return kmsg.DeleteTopicsResponseTopic{Topic: &outcome.Topic.Name, TopicID: outcome.Topic.ID}
	}
	if c.version < 3 && errors.Is(outcome.Err, kerr.TopicDeletionDisabled) {
		outcome.Err = kerr.InvalidRequest
	}
	answer := kmsg.DeleteTopicsResponseTopic{Topic: entry.Topic, TopicID: entry.TopicID}
	answer.ErrorCode, answer.ErrorMessage = c.failure(outcome.Err)
	return answer
}
