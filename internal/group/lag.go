package group

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

const (
	// lagWait is how long a scrape waits for other brokers, and lagPartitions how many it names in one request.
	lagWait       = 2 * time.Second
	lagPartitions = 5000
)

// ListOffsets takes these for timestamps.
const (
	latestOffset   = -1
	earliestOffset = -2
)

// extent is the offsets that a consumer can read.
type extent struct{ start, highWatermark int64 }

// lags does not count records that retention has removed, nor partitions whose leader is offline or silent.
func (c collector) lags(positions []position) map[groupAndTopic]int64 {
	image, wanted := c.replicas.Image(), map[int32]map[topicPartition]bool{}
	for _, p := range positions {
		topic, _ := image.TopicByID(p.topic)
		if state, found := image.Partition(p.topic, p.partition); found && state.Leader != metadata.NoLeader {
			if wanted[state.Leader] == nil {
				wanted[state.Leader] = map[topicPartition]bool{}
			}
			wanted[state.Leader][topicPartition{topic.Name, p.partition}] = true
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), lagWait)
	defer cancel()
	var asking sync.WaitGroup
	answers := make([]map[topicPartition]extent, len(wanted))
	for i, node := range sortedKeys(wanted) {
		asking.Go(func() { answers[i] = c.extentsAt(ctx, node, sortedPartitions(wanted[node])) })
	}
	asking.Wait()

	extents, lags := map[topicPartition]extent{}, map[groupAndTopic]int64{}
	for _, answer := range answers {
		maps.Copy(extents, answer)
	}
	for _, p := range positions {
		topic, _ := image.TopicByID(p.topic)
		if e, found := extents[topicPartition{topic.Name, p.partition}]; found && p.offset >= 0 {
			lags[groupAndTopic{p.group, topic.Name}] += max(e.highWatermark-max(p.offset, e.start), 0)
		}
	}
	return lags
}

func (c collector) extentsAt(ctx context.Context, node int32, partitions []topicPartition) map[topicPartition]extent {
	extents := map[topicPartition]extent{}
	if node == c.replicas.NodeID() {
		for _, p := range partitions {
			topic := c.replicas.Topic(p.topic)
			if partition, err := topic.Partition(p.index, replica.NoEpoch); err == nil {
				offsets := partition.Log.Offsets()
				extents[p] = extent{offsets.Start, offsets.HighWatermark}
			}
		}
		return extents
	}
	for some := range slices.Chunk(partitions, lagPartitions) {
		starts := c.listOffsets(ctx, node, some, earliestOffset)
		for p, end := range c.listOffsets(ctx, node, some, latestOffset) {
			if start, found := starts[p]; found {
				extents[p] = extent{start, end}
			}
		}
	}
	return extents
}

// listOffsets takes partitions in order, and leaves out those that fail.
func (c collector) listOffsets(ctx context.Context, node int32, partitions []topicPartition, timestamp int64) map[topicPartition]int64 {
	request := &kmsg.ListOffsetsRequest{Version: 6, ReplicaID: -1}
	for i, p := range partitions {
		if i == 0 || p.topic != partitions[i-1].topic {
			request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: p.topic})
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p.index, CurrentLeaderEpoch: replica.NoEpoch, Timestamp: timestamp})
	}
	response, err := replica.Ask[*kmsg.ListOffsetsResponse](ctx, c.replicas, node, request)
	if err != nil {
		return nil
	}
	offsets := map[topicPartition]int64{}
	for _, topic := range response.Topics {
		for _, answer := range topic.Partitions {
			if answer.ErrorCode == 0 {
				offsets[topicPartition{topic.Topic, answer.Partition}] = answer.Offset
			}
		}
	}
	return offsets
}
