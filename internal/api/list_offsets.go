// ListOffsets, versions 1 to 11. Version 2 brings the isolation level and 4 leader epochs; the later
// ones each allow another special timestamp.
//
// Every caller is answered as a consumer: nobody is told of offsets above the high watermark.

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
				found, err = c.findOffset(&topic, asked, request.IsolationLevel)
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

func (c call) findOffset(topic *replica.Topic, asked kmsg.ListOffsetsRequestTopicPartition, level int8) (log.TimestampOffset, error) {
	if first, special := specialTimestamps[asked.Timestamp]; asked.Timestamp < 0 && (!special || c.version < first) {
		return noOffset, kerr.UnsupportedVersion
	}
	visible, known := isolation(level)
	if !known {
		return noOffset, kerr.InvalidRequest
	}
	partition, err := topic.Partition(asked.Partition, asked.CurrentLeaderEpoch)
	if err != nil {
		return noOffset, err
	}
	found, offsets := noOffset, partition.Log.Offsets()
	switch asked.Timestamp {
	case latestOffset:
		found.Offset, found.LeaderEpoch = offsets.HighWatermark, partition.LeaderEpoch
		if visible == log.ReadCommitted {
			found.Offset = offsets.LastStable
		}
	case earliestOffset, earliestLocalOffset:
		found.Offset, found.LeaderEpoch = offsets.Start, partition.Log.EpochAt(offsets.Start)
	case latestTieredOffset, earliestPendingUploadOffset:
		// Nothing is tiered.
	case maxTimestampOffset:
		return partition.Log.OffsetOfMaxTimestamp(visible)
	default:
		return partition.Log.OffsetForTime(asked.Timestamp, visible)
	}
	return found, nil
}
