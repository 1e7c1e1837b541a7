// ElectLeaders, versions 0 to 2. Version 1 can ask for an unclean election.
//
// Each partition has one replica, which leads it whenever it is online, so no election ever changes
// anything.

package api

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

const (
	preferredElection = 0
	uncleanElection   = 1
)

func (c call) electLeaders(request *kmsg.ElectLeadersRequest) *kmsg.ElectLeadersResponse {
	response := kmsg.NewPtrElectLeadersResponse()
	refusal := c.needOnCluster(opAlter)
	if refusal == nil && request.ElectionType != preferredElection && request.ElectionType != uncleanElection {
		refusal = fmt.Errorf("%w: %d is no type of election", kerr.InvalidRequest, request.ElectionType)
	}
	if response.ErrorCode = c.code(refusal); request.Topics == nil && refusal == nil {
		request.Topics = c.leaderless(c.replicas.Image())
	}
	for _, entry := range request.Topics {
		topic := c.replicas.Topic(entry.Topic)
		answers := kmsg.ElectLeadersResponseTopic{Topic: entry.Topic}
		for _, index := range entry.Partitions {
			err := refusal
			if err == nil {
				err = electionOutcome(&topic, index, request.ElectionType)
			}
			// The code says it all, and a message for each would be many times the size of the request.
			answers.Partitions = append(answers.Partitions, kmsg.ElectLeadersResponseTopicPartition{Partition: index, ErrorCode: c.code(err)})
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}

// leaderless lists every topic, with those of its partitions that need an election.
func (c call) leaderless(image *metadata.Image) (topics []kmsg.ElectLeadersRequestTopic) {
	for topic := range image.Topics() {
		entry := kmsg.ElectLeadersRequestTopic{Topic: topic.Name}
		for status := range c.replicas.Statuses(image, topic, 0) {
			if status.Leader == metadata.NoLeader {
				entry.Partitions = append(entry.Partitions, status.Index)
			}
		}
		topics = append(topics, entry)
	}
	return topics
}

func electionOutcome(topic *replica.Topic, index int32, electionType int8) error {
	switch _, offline := topic.Partition(index, replica.NoEpoch); {
	case index < 0 || index >= topic.PartitionCount:
		return kerr.UnknownTopicOrPartition
	case offline == nil:
		return kerr.ElectionNotNeeded
	case electionType == preferredElection:
		return kerr.PreferredLeaderNotAvailable
	}
	return kerr.EligibleLeadersNotAvailable
}
