// ElectLeaders, versions 0 to 2. Version 1 can ask for an unclean election.
//
// The timeout is not used: the answer comes when the elections are committed.

package api

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
)

const (
	preferredElection = 0
	uncleanElection   = 1
)

func (c call) electLeaders(request *kmsg.ElectLeadersRequest) *kmsg.ElectLeadersResponse {
	response := kmsg.NewPtrElectLeadersResponse()
	refusal, unclean := c.needOnCluster(opAlter), request.ElectionType == uncleanElection
	if refusal == nil && request.ElectionType != preferredElection && !unclean {
		refusal = fmt.Errorf("%w: %d is no type of election", kerr.InvalidRequest, request.ElectionType)
	}
	topics := request.Topics
	var before *metadata.Image
	if refusal == nil {
		refusal = c.replicas.Change(func(image *metadata.Image) ([]metadata.Edit, error) {
			if before = image; request.Topics == nil {
				topics = c.needingElections(image, unclean)
			}
			return c.planElections(image, topics, unclean), nil
		})
	}
	response.ErrorCode = c.code(refusal)
	for _, entry := range topics {
		answers := kmsg.ElectLeadersResponseTopic{Topic: entry.Topic}
		for _, index := range entry.Partitions {
			err := refusal
			if err == nil {
				err = c.electionOutcome(before, partitionKey{entry.Topic, index}, unclean)
			}
			// The code says it all, and a message for each would be many times the size of the request.
			answers.Partitions = append(answers.Partitions, kmsg.ElectLeadersResponseTopicPartition{Partition: index, ErrorCode: c.code(err)})
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}

// needingElections lists every topic, with those of its partitions that need one.
func (c call) needingElections(image *metadata.Image, unclean bool) (topics []kmsg.ElectLeadersRequestTopic) {
	for topic := range image.Topics() {
		entry := kmsg.ElectLeadersRequestTopic{Topic: topic.Name}
		for index := range topic.PartitionCount {
			if !errors.Is(c.checkElection(image, partitionKey{topic.Name, index}, unclean), kerr.ElectionNotNeeded) {
				entry.Partitions = append(entry.Partitions, index)
			}
		}
		topics = append(topics, entry)
	}
	return topics
}

func (c call) planElections(image *metadata.Image, topics []kmsg.ElectLeadersRequestTopic, unclean bool) []metadata.Edit {
	edit := metadata.ElectLeaders{Unclean: unclean}
	for _, entry := range topics {
		topic, _ := image.Topic(entry.Topic)
		for _, index := range entry.Partitions {
			if c.checkElection(image, partitionKey{entry.Topic, index}, unclean) == nil {
				edit.Partitions.Add(topic.ID, index)
			}
		}
	}
	if len(edit.Partitions) == 0 {
		return nil
	}
	return []metadata.Edit{edit}
}

// checkElection returns why an election would change nothing.
func (c call) checkElection(image *metadata.Image, key partitionKey, unclean bool) error {
	topic, _ := image.Topic(key.topic)
	state, exists := image.Partition(topic.ID, key.index)
	switch {
	case !exists:
		return kerr.UnknownTopicOrPartition
	case !state.IsReplicated() && c.replicas.Status(image, topic, state).Leader == metadata.NoLeader:
		return noCandidate(unclean)
	}
	_, err := image.Candidate(state, unclean)
	return err
}

// electionOutcome looks at the result too, since the candidate may have dropped out before the commit.
func (c call) electionOutcome(before *metadata.Image, key partitionKey, unclean bool) error {
	if err := c.checkElection(before, key, unclean); err != nil {
		return err
	}
	if err := c.checkElection(c.replicas.Latest(), key, unclean); !errors.Is(err, kerr.ElectionNotNeeded) {
		return cmp.Or(err, noCandidate(unclean))
	}
	if unclean {
		c.logger.Warn("elected a leader that may lack committed records", "topic", key.topic, "partition", key.index, "principal", c.client.Principal)
	}
	return nil
}

func noCandidate(unclean bool) error {
	if unclean {
		return kerr.EligibleLeadersNotAvailable
	}
	return kerr.PreferredLeaderNotAvailable
}
