// DescribeLogDirs, versions 1 to 5. Version 4 reports the size of each volume, and 5 whether a
// directory is cordoned, which none ever is.

package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/logmanager"
)

func (c call) describeLogDirs(request *kmsg.DescribeLogDirsRequest) *kmsg.DescribeLogDirsResponse {
	if err := c.needOnCluster(opDescribe); err != nil {
		return &kmsg.DescribeLogDirsResponse{ErrorCode: c.code(err)}
	}
	wanted := map[logmanager.Partition]bool{}
	for _, topic := range request.Topics {
		for _, index := range topic.Partitions {
			wanted[logmanager.Partition{Topic: topic.Topic, Index: index}] = true
		}
	}
	response := kmsg.NewPtrDescribeLogDirsResponse()
	for _, dir := range c.replicas.Dirs() {
		answer := kmsg.NewDescribeLogDirsResponseDir()
		if answer.Dir = dir.Path; dir.Err != nil {
			answer.ErrorCode = c.code(kerr.KafkaStorageError)
		} else {
			answer.TotalBytes, answer.UsableBytes = dir.TotalBytes, dir.UsableBytes
			answer.Topics = dirTopics(dir, func(p logmanager.Partition) bool { return request.Topics == nil || wanted[p] })
		}
		response.Dirs = append(response.Dirs, answer)
	}
	return response
}

func dirTopics(dir logmanager.DirInfo, wanted func(logmanager.Partition) bool) (topics []kmsg.DescribeLogDirsResponseDirTopic) {
	positions := map[string]int{}
	for _, info := range dir.Partitions {
		if !wanted(info.Partition) {
			continue
		}
		name := info.Partition.Topic
		if _, listed := positions[name]; !listed {
			positions[name] = len(topics)
			topics = append(topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: name})
		}
		topic := &topics[positions[name]]
		topic.Partitions = append(topic.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{
			Partition: info.Partition.Index, Size: info.Size, OffsetLag: info.OffsetLag, IsFuture: info.Future,
		})
	}
	return topics
}
