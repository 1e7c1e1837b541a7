// DescribeTopicPartitions, version 0. It is Metadata in pages: an answer holds at most
// max.request.partition.size.limit partitions, and a cursor for the rest.

package api

import (
	"cmp"
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

func (c call) describeTopicPartitions(request *kmsg.DescribeTopicPartitionsRequest) *kmsg.DescribeTopicPartitionsResponse {
	response := kmsg.NewPtrDescribeTopicPartitionsResponse()
	cursor := cmp.Or(request.Cursor, new(kmsg.DescribeTopicPartitionsRequestCursor))
	if !isValidCursor(request) {
		for _, asked := range request.Topics {
			answer := kmsg.NewDescribeTopicPartitionsResponseTopic()
			answer.Topic, answer.ErrorCode = &asked.Topic, c.code(kerr.InvalidRequest)
			response.Topics = append(response.Topics, answer)
		}
		return response
	}
	image, refused := c.replicas.Image(), map[string]bool{}
	for _, asked := range request.Topics {
		if asked.Topic >= cursor.Topic && !refused[asked.Topic] && !c.may(opDescribe, onTopic, asked.Topic) {
			answer := kmsg.NewDescribeTopicPartitionsResponseTopic()
			answer.Topic, answer.ErrorCode = &asked.Topic, c.code(kerr.TopicAuthorizationFailed)
			response.Topics, refused[asked.Topic] = append(response.Topics, answer), true
		}
	}
	room := max(min(request.ResponsePartitionLimit, c.settings.MaxRequestPartitions), 1)
	for name := range namesFrom(image, request.Topics, cursor.Topic) {
		if refused[name] || len(request.Topics) == 0 && !c.holds(opDescribe, onTopic, name) {
			continue
		}
		if room == 0 {
			response.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			break
		}
		first := int32(0)
		if name == cursor.Topic {
			first = cursor.Partition
		}
		answer, next := c.topicPage(image, name, first, room)
		response.Topics = append(response.Topics, answer)
		if response.NextCursor = next; next != nil {
			break
		}
		room -= int32(len(answer.Partitions))
	}
	return response
}

func isValidCursor(request *kmsg.DescribeTopicPartitionsRequest) bool {
	cursor := request.Cursor
	isAtCursor := func(asked kmsg.DescribeTopicPartitionsRequestTopic) bool { return asked.Topic == cursor.Topic }
	return cursor == nil || cursor.Partition >= 0 && (len(request.Topics) == 0 || slices.ContainsFunc(request.Topics, isAtCursor))
}

// namesFrom yields, in order and starting at first, the topics asked for, or all if none was.
func namesFrom(image *metadata.Image, asked []kmsg.DescribeTopicPartitionsRequestTopic, first string) iter.Seq[string] {
	if len(asked) == 0 {
		return func(yield func(string) bool) {
			image.TopicsFrom(first)(func(topic metadata.Topic) bool { return yield(topic.Name) })
		}
	}
	var names []string
	for _, topic := range asked {
		if topic.Topic >= first {
			names = append(names, topic.Topic)
		}
	}
	slices.Sort(names)
	return slices.Values(slices.Compact(names))
}

// topicPage describes at most limit partitions of a topic, and returns a cursor if it has more.
func (c call) topicPage(image *metadata.Image, name string, first, limit int32) (
	kmsg.DescribeTopicPartitionsResponseTopic, *kmsg.DescribeTopicPartitionsResponseNextCursor,
) {
	answer := kmsg.DescribeTopicPartitionsResponseTopic{
		Topic: &name, IsInternal: replica.IsInternal(name), AuthorizedOperations: c.operations(onTopic, name),
	}
	topic, err := replica.TopicRef{Name: name}.In(image)
	if err != nil {
		answer.ErrorCode = c.code(cmp.Or(metadata.ValidateTopicName(name), err))
		return answer, nil
	}
	answer.TopicID = topic.ID
	for status := range c.replicas.Statuses(image, topic, first) {
		if len(answer.Partitions) == int(limit) {
			return answer, &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: status.Index}
		}
		answer.Partitions = append(answer.Partitions, kmsg.DescribeTopicPartitionsResponseTopicPartition{
			Partition: status.Index, LeaderID: status.Leader, LeaderEpoch: status.LeaderEpoch,
			Replicas: status.Replicas, ISR: status.ISR, OfflineReplicas: status.Offline,
			EligibleLeaderReplicas: append([]int32{}, status.Eligible...), LastKnownELR: []int32{},
		})
	}
	return answer, nil
}
