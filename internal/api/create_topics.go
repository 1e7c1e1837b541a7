// CreateTopics, versions 2 to 7. Version 5 answers with the topic's settings, and 7 with its id.
//
// The timeout is not used: the answer comes when the topics are durable and being served. In a
// request for more partitions than the limit, only the topics beyond it fail.

package api

import (
	"cmp"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/replica"
)

func (c call) createTopics(request *kmsg.CreateTopicsRequest) *kmsg.CreateTopicsResponse {
	entries, repeated := distinct(request.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	response := kmsg.NewPtrCreateTopicsResponse()
	var topics []replica.NewTopic
	for _, entry := range entries {
		topic, err := newTopic(entry)
		if repeated[entry.Topic] {
			err = errRepeated
		} else if refusal := c.needToCreate(entry.Topic); refusal != nil {
			err = refusal
		} else if err != nil {
			err = cmp.Or(c.replicas.Image().CheckNewTopicName(entry.Topic), err)
		}
		if err != nil {
			response.Topics = append(response.Topics, c.createdTopic(entry.Topic, replica.Outcome{Err: err}))
		} else {
			topics = append(topics, topic)
		}
	}
	for i, outcome := range c.replicas.CreateTopics(topics, request.ValidateOnly) {
		response.Topics = append(response.Topics, c.createdTopic(topics[i].Name, outcome))
	}
	return response
}

func newTopic(entry kmsg.CreateTopicsRequestTopic) (replica.NewTopic, error) {
	topic := replica.NewTopic{
		Name: entry.Topic, Partitions: entry.NumPartitions, ReplicationFactor: entry.ReplicationFactor,
		Assignment: make([][]int32, len(entry.ReplicaAssignment)),
		Settings:   make(map[string]string, len(entry.Configs)),
	}
	for _, setting := range entry.Configs {
		if setting.Value == nil {
			return topic, fmt.Errorf("%w: %.200q needs a value", kerr.InvalidConfig, setting.Name)
		}
		topic.Settings[setting.Name] = *setting.Value
	}
	if len(topic.Assignment) > 0 && (topic.Partitions != replica.UseDefault || topic.ReplicationFactor != replica.UseDefault) {
		return topic, fmt.Errorf("%w: with an assignment, the partition count and the replication factor must be -1", kerr.InvalidRequest)
	}
	for _, assigned := range entry.ReplicaAssignment {
		index := int(assigned.Partition)
		if index < 0 || index >= len(topic.Assignment) || topic.Assignment[index] != nil {
			return topic, fmt.Errorf("%w: an assignment must name each partition from 0 to %d once",
				kerr.InvalidReplicaAssignment, len(topic.Assignment)-1)
		}
		topic.Assignment[index] = assigned.Replicas
	}
	return topic, nil
}

func (c call) createdTopic(name string, outcome replica.Outcome) kmsg.CreateTopicsResponseTopic {
	answer := kmsg.NewCreateTopicsResponseTopic()
	answer.Topic, answer.Configs = name, []kmsg.CreateTopicsResponseTopicConfig{}
	if answer.ErrorCode, answer.ErrorMessage = c.failure(c.discreet(outcome.Err)); outcome.Err != nil {
		return answer
	}
	if answer.TopicID = outcome.Topic.ID; !c.holds(opDescribeConfigs, onTopic, name) {
		answer.ConfigErrorCode = kerr.TopicAuthorizationFailed.Code
		return answer
	}
	answer.NumPartitions, answer.ReplicationFactor = outcome.Topic.PartitionCount, outcome.ReplicationFactor
	for _, entry := range c.replicas.Layers(c.replicas.Image()).DescribeTopic(outcome.Topic.Settings) {
		answer.Configs = append(answer.Configs, kmsg.CreateTopicsResponseTopicConfig{
			Name: entry.Name, Value: entry.Value, ReadOnly: entry.ReadOnly, Source: int8(entry.Source),
		})
	}
	return answer
}
