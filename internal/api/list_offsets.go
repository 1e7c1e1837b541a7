// ListOffsets, versions 1 to 11. Version 2 brings the isolation level and 4 leader epochs; the later
// ones each allow another special timestamp.
//
// As in Kafka, a replica id other than -1 asks about the whole log, and -2 may ask a follower. A lone broker
// answers everyone as a consumer: it tells nobody of offsets above the high watermark.

package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/log"
)

// Timestamps that ask for something other than a time.
const (
	latestOffset                = -1
	earliestOffset              = -2
	maxTimestampOffset          = -3
	earliestLocalOffset         = -4
	latestTieredOffset          = -5
	earliestPendingUploadOffset = -6
)

const (
	consumerReplicaID, debuggingReplicaID = -1, -2
	offsetNotAvailableVersion             = 5
)

// specialTimestamps gives the first version that may use each.
var specialTimestamps = map[int64]int16{
	latestOffset: 1, earliestOffset: 1, maxTimestampOffset: 7,
	earliestLocalOffset: 8, latestTieredOffset: 9, earliestPendingUploadOffset: 11,
}

var noOffset = log.TimestampOffset{Offset: -1, Timestamp: -1, LeaderEpoch: replica.NoEpoch}

func (c call) listOffsets(request *kmsg.ListOffsetsRequest) *kmsg.ListOffsetsResponse {
	mentions := map[partitionKey]int{}
	for _, topic := range request.Topics {
		for _, asked := range topic.Partitions {
			mentions[partitionKey{topic.Topic, asked.Partition}]++
		}
	}
	response := kmsg.NewPtrListOffsetsResponse()
	for _, entry := range request.Topics {
		topic, refusal := c.replicas.Topic(entry.Topic), c.need(opDescribe, onTopic, entry.Topic)
		answers := kmsg.ListOffsetsResponseTopic{Topic: entry.Topic}
		for _, asked := range entry.Partitions {
			found, err := noOffset, cmp.Or(refusal, errRepeated)
			key := partitionKey{entry.Topic, asked.Partition}
			switch {
			case refusal != nil:
			case mentions[key] == 0: // It has had its answer.
				continue
			case mentions[key] == 1:
				found, err = c.findOffset(&topic, asked, request)
			}
			delete(mentions, key)
			if err != nil {
				found = noOffset
			}
			answers.Partitions = append(answers.Partitions, kmsg.ListOffsetsResponseTopicPartition{
				Partition: asked.Partition, ErrorCode: c.code(err),
				Timestamp: found.Timestamp, Offset: found.Offset, LeaderEpoch: found.LeaderEpoch,
			})
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}

func (c call) findOffset(topic *replica.Topic, asked kmsg.ListOffsetsRequestTopicPartition, request *kmsg.ListOffsetsRequest) (log.TimestampOffset, error) {
	if first, special := specialTimestamps[asked.Timestamp]; asked.Timestamp < 0 && (!special || c.version < first) {
		return noOffset, kerr.UnsupportedVersion
	}
	visible, known := isolation(request.IsolationLevel)
	if !known {
		return noOffset, kerr.InvalidRequest
	}
	lookUp := topic.Partition
	if request.ReplicaID == debuggingReplicaID {
		lookUp = topic.Replica
	}
	partition, err := lookUp(asked.Partition, asked.CurrentLeaderEpoch)
	if err != nil {
		return noOffset, err
	}
	if request.ReplicaID != consumerReplicaID && c.replicas.Cluster() != nil {
		return offsetFor(partition, asked.Timestamp, log.ReadAll)
	}
	// Asked first, so that the offsets which follow are no older.
	unsure := partition.CheckHighWatermark()
	if unsure != nil && c.version < offsetNotAvailableVersion {
		unsure = kerr.LeaderNotAvailable
	}
	found, err := offsetFor(partition, asked.Timestamp, visible)
	if asked.Timestamp == latestOffset || asked.Timestamp == maxTimestampOffset || asked.Timestamp >= 0 && found.Offset < 0 {
		err = cmp.Or(err, unsure)
	}
	return found, err
}

func offsetFor(partition replica.Partition, timestamp int64, visible log.Isolation) (log.TimestampOffset, error) {
	found, offsets := noOffset, partition.Log.Offsets()
	switch timestamp {
	case latestOffset:
		switch found.LeaderEpoch = partition.LeaderEpoch; visible {
		case log.ReadUncommitted:
			found.Offset = offsets.HighWatermark
		case log.ReadCommitted:
			found.Offset = offsets.LastStable
		case log.ReadAll:
			found.Offset = offsets.End
		}
	case earliestOffset, earliestLocalOffset:
		found.Offset, found.LeaderEpoch = offsets.Start, partition.Log.EpochAt(offsets.Start)
	case latestTieredOffset, earliestPendingUploadOffset:
		// Nothing is tiered.
	case maxTimestampOffset:
		return partition.Log.OffsetOfMaxTimestamp(visible)
	default:
		return partition.Log.OffsetForTime(timestamp, visible)
	}
	return found, nil
}
