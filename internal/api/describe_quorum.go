// DescribeQuorum, versions 0 to 2. Version 1 brings times, and 2 the voters' addresses.
//
// A lone broker is a quorum of one that has led from the start, and the offsets of its metadata count
// commits. It has no controller listener, so its address is the one that clients use.

package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	metadataTopic    = "__cluster_metadata"
	firstQuorumEpoch = 1
)

func (c call) describeQuorum(request *kmsg.DescribeQuorumRequest) *kmsg.DescribeQuorumResponse {
	response := kmsg.NewPtrDescribeQuorumResponse()
	if err := c.needOnCluster(opDescribe); err != nil {
		response.ErrorCode, response.ErrorMessage = c.failure(err)
		return response
	}
	for _, topic := range request.Topics {
		answers := kmsg.DescribeQuorumResponseTopic{Topic: topic.Topic}
		for _, asked := range topic.Partitions {
			answer := kmsg.DescribeQuorumResponseTopicPartition{Partition: asked.Partition}
			// As in Kafka, the request must name the metadata's one partition and nothing else.
			if len(request.Topics) == 1 && len(topic.Partitions) == 1 && topic.Topic == metadataTopic && asked.Partition == 0 {
				answer, response.Nodes = c.quorumState(), c.voterAddresses()
			} else {
				answer.ErrorCode = c.code(kerr.UnknownTopicOrPartition)
			}
			answers.Partitions = append(answers.Partitions, answer)
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}

func (c call) quorumState() kmsg.DescribeQuorumResponseTopicPartition {
	node, commits, nowMs := c.replicas.NodeID(), int64(c.replicas.Image().Sequence()), c.began.UnixMilli()
	return kmsg.DescribeQuorumResponseTopicPartition{
		LeaderID: node, LeaderEpoch: firstQuorumEpoch, HighWatermark: commits,
		CurrentVoters: []kmsg.DescribeQuorumResponseTopicPartitionReplicaState{
			{ReplicaID: node, LogEndOffset: commits, LastFetchTimestamp: nowMs, LastCaughtUpTimestamp: nowMs},
		},
	}
}

func (c call) voterAddresses() []kmsg.DescribeQuorumResponseNode {
	endpoint := c.endpoint()
	return []kmsg.DescribeQuorumResponseNode{{
		NodeID:    c.replicas.NodeID(),
		Listeners: []kmsg.DescribeQuorumResponseNodeListener{{Name: c.client.Listener, Host: endpoint.Host, Port: uint16(endpoint.Port)}},
	}}
}
