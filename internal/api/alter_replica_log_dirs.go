// AlterReplicaLogDirs, versions 1 and 2. The answer comes once a move has begun; DescribeLogDirs
// shows its progress.
//
// Kafka remembers a directory for a partition that does not exist yet. This broker does not.

package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/replica"
)

func (c call) alterReplicaLogDirs(request *kmsg.AlterReplicaLogDirsRequest) *kmsg.AlterReplicaLogDirsResponse {
	response := kmsg.NewPtrAlterReplicaLogDirsResponse()
	positions, refusal := map[string]int{}, c.needOnCluster(opAlter)
	for _, dir := range request.Dirs {
		for _, entry := range dir.Topics {
			if _, listed := positions[entry.Topic]; !listed {
				positions[entry.Topic] = len(response.Topics)
				response.Topics = append(response.Topics, kmsg.AlterReplicaLogDirsResponseTopic{Topic: entry.Topic})
			}
			topic, answers := c.replicas.Topic(entry.Topic), &response.Topics[positions[entry.Topic]]
			if refusal != nil {
				topic = replica.NoTopic(refusal)
			}
			for _, index := range entry.Partitions {
				answers.Partitions = append(answers.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{
					Partition: index, ErrorCode: c.code(topic.Move(index, dir.Dir)),
				})
			}
		}
	}
	return response
}
