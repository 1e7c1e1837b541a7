package client

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The special timestamps of ListOffsets.
const (
	Latest   int64 = -1
	Earliest int64 = -2
)

var errShape = errors.New("the reply does not answer exactly what was asked")

// describe turns an error code into an error that wraps its *kerr.Error and names the operation.
func describe(code int16, message *string, format string, args ...any) error {
	if code == 0 {
		return nil
	}
	operation := fmt.Sprintf(format, args...)
	if message != nil {
		operation += " (" + *message + ")"
	}
	return fmt.Errorf("%s: %w", operation, kerr.ErrorForCode(code))
}

// CreateTopic creates a topic with one replica.
func (c *Conn) CreateTopic(name string, partitions int32, settings map[string]string) error {
	return c.CreateReplicatedTopic(name, partitions, 1, settings)
}

// CreateReplicatedTopic creates a topic with the given replication factor.
func (c *Conn) CreateReplicatedTopic(name string, partitions int32, factor int16, settings map[string]string) error {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: factor}
	for key, value := range settings {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	var response kmsg.CreateTopicsResponse
	request := &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topic}, TimeoutMillis: timeoutMillis}
	if err := c.Call(request, &response); err != nil {
		return err
	}
	if len(response.Topics) != 1 {
		return errShape
	}
	return describe(response.Topics[0].ErrorCode, response.Topics[0].ErrorMessage, "create topic %s", name)
}

// DeleteTopic deletes a topic.
func (c *Conn) DeleteTopic(name string) error {
	var response kmsg.DeleteTopicsResponse
	if err := c.Call(&kmsg.DeleteTopicsRequest{TopicNames: []string{name}, TimeoutMillis: timeoutMillis}, &response); err != nil {
		return err
	}
	if len(response.Topics) != 1 {
		return errShape
	}
	return describe(response.Topics[0].ErrorCode, response.Topics[0].ErrorMessage, "delete topic %s", name)
}

// Set changes one setting of a topic.
func (c *Conn) Set(topic, key, value string) error {
	request := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Op: kmsg.IncrementalAlterConfigOpSet, Value: &value}},
	}}}
	var response kmsg.IncrementalAlterConfigsResponse
	if err := c.Call(request, &response); err != nil {
		return err
	}
	if len(response.Resources) != 1 {
		return errShape
	}
	return describe(response.Resources[0].ErrorCode, response.Resources[0].ErrorMessage, "set %s of %s", key, topic)
}

// Setting returns the value of one setting of a topic.
func (c *Conn) Setting(topic, key string) (string, error) {
	request := &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{key},
	}}}
	var response kmsg.DescribeConfigsResponse
	if err := c.Call(request, &response); err != nil {
		return "", err
	}
	if len(response.Resources) != 1 {
		return "", errShape
	}
	answer := response.Resources[0]
	if err := describe(answer.ErrorCode, answer.ErrorMessage, "describe topic %s", topic); err != nil {
		return "", err
	}
	if len(answer.Configs) != 1 || answer.Configs[0].Value == nil {
		return "", errShape
	}
	return *answer.Configs[0].Value, nil
}

// Offsets answers ListOffsets for the partitions below count, in their order. It fails if any of them does.
func (c *Conn) Offsets(topic string, count int32, timestamp int64) ([]int64, error) {
	wanted := make([]kmsg.ListOffsetsRequestTopicPartition, count)
	for i := range wanted {
		wanted[i].Default()
		wanted[i].Partition, wanted[i].Timestamp = int32(i), timestamp
	}
	var response kmsg.ListOffsetsResponse
	request := &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: wanted}}}
	if err := c.Call(request, &response); err != nil {
		return nil, err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != len(wanted) {
		return nil, errShape
	}
	offsets := make([]int64, count)
	for _, answer := range response.Topics[0].Partitions {
		if answer.Partition < 0 || answer.Partition >= count {
			return nil, errShape
		}
		if answer.ErrorCode != 0 {
			return nil, describe(answer.ErrorCode, nil, "list offsets of %s-%d", topic, answer.Partition)
		}
		offsets[answer.Partition] = answer.Offset
	}
	return offsets, nil
}

// Leads succeeds if the broker leads a partition, and shows all that earlier leaders committed.
func (c *Conn) Leads(topic string, partition int32) error {
	wanted := kmsg.NewListOffsetsRequestTopicPartition()
	wanted.Partition, wanted.Timestamp = partition, Latest
	var response kmsg.ListOffsetsResponse
	request := &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{wanted},
	}}}
	if err := c.Call(request, &response); err != nil {
		return err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return errShape
	}
	return describe(response.Topics[0].Partitions[0].ErrorCode, nil, "list offsets of %s-%d", topic, partition)
}

// DeleteRecords moves a partition's start up to offset.
func (c *Conn) DeleteRecords(topic string, partition int32, offset int64) error {
	request := &kmsg.DeleteRecordsRequest{TimeoutMillis: timeoutMillis, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: offset}},
	}}}
	var response kmsg.DeleteRecordsResponse
	if err := c.Call(request, &response); err != nil {
		return err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return errShape
	}
	return describe(response.Topics[0].Partitions[0].ErrorCode, nil, "delete records of %s-%d below %d", topic, partition, offset)
}

// NewProducerID asks for the id of a new idempotent producer.
func (c *Conn) NewProducerID() (int64, error) {
	var response kmsg.InitProducerIDResponse
	if err := c.Call(kmsg.NewPtrInitProducerIDRequest(), &response); err != nil {
		return 0, err
	}
	return response.ProducerID, describe(response.ErrorCode, nil, "ask for a producer id")
}

// Ping succeeds once the broker lists itself in its metadata, which is when a client can begin.
func (c *Conn) Ping() error {
	var response kmsg.MetadataResponse
	if err := c.Call(&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}, &response); err != nil {
		return err
	}
	if len(response.Brokers) == 0 {
		return kerr.BrokerNotAvailable
	}
	return nil
}
