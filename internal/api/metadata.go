// Metadata, versions 0 to 13. Version 4 lets a client forbid the creation of topics, 7 reports
// leader epochs, 10 topic ids, and 12 can look topics up by id.
//
// As in Kafka, a topic that the request creates is unknown in its answer: clients that have deleted a topic
// check that it is gone with a request that allows creation. It is ready by the time they ask again.

package api

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

func (c call) metadata(request *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	response := kmsg.NewPtrMetadataResponse()
	image := c.replicas.Image()
	brokers := c.brokers(image, false)
	for _, b := range brokers {
		response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: b.id, Host: b.Host, Port: b.Port, Rack: b.rack})
	}
	response.ClusterID, response.ControllerID = new(c.replicas.ClusterID()), c.controllerID(brokers)
	if request.IncludeClusterAuthorizedOperations {
		response.AuthorizedOperations = c.clusterOperations()
	}
	if request.Topics == nil || c.version == 0 && len(request.Topics) == 0 {
		for topic := range image.Topics() {
			if c.holds(opDescribe, onTopic, topic.Name) {
				response.Topics = append(response.Topics, c.topicMetadata(image, topic))
			}
		}
	} else {
		response.Topics = c.chosenTopics(image, request)
	}
	for i, topic := range response.Topics {
		if request.IncludeTopicAuthorizedOperations && topic.Topic != nil && topic.ErrorCode != kerr.TopicAuthorizationFailed.Code {
			response.Topics[i].AuthorizedOperations = c.operations(onTopic, *topic.Topic)
		}
	}
	return response
}

func (c call) chosenTopics(image *metadata.Image, request *kmsg.MetadataRequest) (answers []kmsg.MetadataResponseTopic) {
	refs := make([]replica.TopicRef, len(request.Topics))
	for i, asked := range request.Topics {
		if refs[i].ID = asked.TopicID; asked.TopicID == [16]byte{} && asked.Topic != nil {
			refs[i].Name = *asked.Topic
		}
	}
	refs, _ = distinct(refs, func(ref replica.TopicRef) replica.TopicRef { return ref })
	var refusals map[string]error
	if c.settings.AutoCreateTopics && (request.AllowAutoTopicCreation || c.version < 4) {
		refusals = c.createMissing(image, refs)
	}
	for _, ref := range refs {
		answer := kmsg.NewMetadataResponseTopic()
		topic, err := ref.In(image)
		switch {
		case ref.ID != metadata.TopicID{} && c.version < 12:
			answer.Topic, answer.TopicID, answer.ErrorCode = new(""), ref.ID, c.code(kerr.InvalidRequest)
		case ref.ID != metadata.TopicID{} && err == nil && !c.may(opDescribe, onTopic, topic.Name):
			answer.TopicID, answer.ErrorCode = ref.ID, c.code(kerr.TopicAuthorizationFailed)
		case ref.ID == metadata.TopicID{} && !c.may(opDescribe, onTopic, ref.Name):
			answer.Topic, answer.ErrorCode = &ref.Name, c.code(kerr.TopicAuthorizationFailed)
		case err == nil:
			answer = c.topicMetadata(image, topic)
		case ref.ID != metadata.TopicID{}:
			answer.TopicID, answer.ErrorCode = ref.ID, c.code(err)
		default:
			answer.Topic, answer.IsInternal = &ref.Name, replica.IsInternal(ref.Name)
			answer.ErrorCode = c.code(errors.Join(refusals[ref.Name], metadata.ValidateTopicName(ref.Name), err))
		}
		answers = append(answers, answer)
	}
	return answers
}

// createMissing creates the named topics that do not exist, and returns the errors that asking again
// will not cure.
func (c call) createMissing(image *metadata.Image, refs []replica.TopicRef) map[string]error {
	var missing []replica.NewTopic
	refusals := map[string]error{}
	for _, ref := range refs {
		if _, exists := image.Topic(ref.Name); exists || ref.ID != (metadata.TopicID{}) || !c.holds(opDescribe, onTopic, ref.Name) {
			continue
		}
		if err := c.needToCreate(ref.Name); err != nil {
			refusals[ref.Name] = err
		} else if topic, ok := c.replicas.AutomaticTopic(ref.Name); ok && metadata.ValidateTopicName(ref.Name) == nil {
			missing = append(missing, topic)
		}
	}
	if len(missing) == 0 {
		return refusals
	}
	for i, outcome := range c.replicas.CreateTopics(missing, false) {
		if outcome.Err == nil || errors.Is(outcome.Err, kerr.TopicAlreadyExists) {
			continue
		}
		// The answer has no room for a message, so the log is the only place for one.
		if c.warnings.Allow() {
			c.logger.Warn("cannot create a topic that a client asked for", "topic", missing[i].Name, "error", explain(outcome.Err))
		}
		if kafkaErr, coded := errors.AsType[*kerr.Error](outcome.Err); coded && !kafkaErr.Retriable {
			refusals[missing[i].Name] = outcome.Err
		}
	}
	return refusals
}

func (c call) topicMetadata(image *metadata.Image, topic metadata.Topic) kmsg.MetadataResponseTopic {
	answer := kmsg.NewMetadataResponseTopic()
	answer.Topic, answer.TopicID, answer.IsInternal = &topic.Name, topic.ID, replica.IsInternal(topic.Name)
	answer.Partitions = make([]kmsg.MetadataResponseTopicPartition, 0, topic.PartitionCount)
	for status := range c.replicas.Statuses(image, topic, 0) {
		partition := kmsg.MetadataResponseTopicPartition{
			Partition: status.Index, Leader: status.Leader, LeaderEpoch: status.LeaderEpoch,
			Replicas: status.Replicas, ISR: status.ISR, OfflineReplicas: status.Offline,
		}
		if status.Leader == metadata.NoLeader {
			partition.ErrorCode = c.code(kerr.LeaderNotAvailable)
		} else if len(image.Brokers()) > 1 {
			if _, listens := c.broker(image, status.Leader); !listens {
				partition.Leader, partition.ErrorCode = metadata.NoLeader, c.code(kerr.ListenerNotFound)
			}
		}
		answer.Partitions = append(answer.Partitions, partition)
	}
	return answer
}
