// CreatePartitions, versions 0 to 3.
//
// The timeout is not used: the answer comes when the partitions are durable and being served.

package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/replica"
)

func (c call) createPartitions(request *kmsg.CreatePartitionsRequest) *kmsg.CreatePartitionsResponse {
	response := kmsg.NewPtrCreatePartitionsResponse()
	answer := func(topic string, err error) {
		code, message := c.failure(err)
		response.Topics = append(response.Topics, kmsg.CreatePartitionsResponseTopic{Topic: topic, ErrorCode: code, ErrorMessage: message})
	}
	entries, repeated := distinct(request.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })
	var growths []replica.Growth
	for _, entry := range entries {
		if repeated[entry.Topic] {
			answer(entry.Topic, errRepeated)
			continue
		}
		if err := c.need(opAlter, onTopic, entry.Topic); err != nil {
			answer(entry.Topic, err)
			continue
		}
		growth := replica.Growth{Topic: entry.Topic, Total: entry.Count}
		for _, assigned := range entry.Assignment {
			growth.Assignment = append(growth.Assignment, assigned.Replicas)
		}
		growths = append(growths, growth)
	}
	for i, outcome := range c.replicas.CreatePartitions(growths, request.ValidateOnly) {
		answer(growths[i].Topic, outcome.Err)
	}
	return response
}
