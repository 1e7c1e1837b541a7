package api_test

import (
	"crypto/rand"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/batch"
)

const (
	timeoutMillis = int32(testTimeout / time.Millisecond)
	latest        = -1
	earliest      = -2
)

type topic struct {
	name string
	id   [16]byte
}

// absent returns a topic that does not exist.
func absent() topic {
	text := rand.Text()
	return topic{name: "topic-" + text, id: [16]byte([]byte(text))}
}

// creation takes settings as name=value.
func creation(name string, partitions int32, settings ...string) kmsg.CreateTopicsRequestTopic {
	entry := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		entry.Configs = append(entry.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	return entry
}

func (c *conn) createTopics(entries ...kmsg.CreateTopicsRequestTopic) []kmsg.CreateTopicsResponseTopic {
	c.t.Helper()
	return ask(c, &kmsg.CreateTopicsRequest{Topics: entries, TimeoutMillis: timeoutMillis}).Topics
}

func (c *conn) newTopic(partitions int32, settings ...string) topic {
	c.t.Helper()
	created := c.createTopics(creation(absent().name, partitions, settings...))[0]
	expectCode(c.t, "creating a topic", created.ErrorCode, nil)
	to := topic{created.Topic, created.TopicID}
	for partition := range partitions {
		settled(c.t, "the topic was served", func() bool { return c.listOffset(to, partition, latest).ErrorCode == 0 })
	}
	return to
}

func (c *conn) deleteTopic(t topic) kmsg.DeleteTopicsResponseTopic {
	c.t.Helper()
	return ask(c, &kmsg.DeleteTopicsRequest{
		TopicNames: []string{t.name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &t.name}}, TimeoutMillis: timeoutMillis,
	}).Topics[0]
}

func (c *conn) metadata(name string) kmsg.MetadataResponseTopic {
	c.t.Helper()
	return ask(c, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}).Topics[0]
}

// build returns a batch with one keyless record for each timestamp.
func build(fields batch.Fields, value string, timestamps ...int64) batch.Batch {
	builder := batch.NewBuilder(fields)
	for _, timestamp := range timestamps {
		builder.Add(timestamp, nil, []byte(value))
	}
	built, err := builder.Build()
	if err != nil {
		panic(err)
	}
	return built
}

// epoch is a time recent enough for retention to leave alone.
var epoch = time.Now().Add(-time.Minute).UnixMilli()

// pair returns a batch of two records.
func pair(value string) batch.Batch { return build(batch.Plain(), value, epoch, epoch) }

func sequenced(producerID int64, producerEpoch int16, sequence int32) batch.Batch {
	return build(batch.Fields{LeaderEpoch: -1, ProducerID: producerID, ProducerEpoch: producerEpoch, BaseSequence: sequence}, "value", epoch, epoch)
}

// stored returns a batch as a consumer gets it.
func stored(b batch.Batch, offset int64) []byte {
	b = append(batch.Batch(nil), b...)
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(0)
	return b
}

// production sends the batches to partitions 0, 1 and so on.
func production(to topic, batches ...[]byte) *kmsg.ProduceRequest {
	entry := kmsg.ProduceRequestTopic{Topic: to.name, TopicID: to.id}
	for partition, records := range batches {
		entry.Partitions = append(entry.Partitions, kmsg.ProduceRequestTopicPartition{Partition: int32(partition), Records: records})
	}
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: timeoutMillis, Topics: []kmsg.ProduceRequestTopic{entry}}
}

func (c *conn) produce(to topic, partition int32, records []byte) kmsg.ProduceResponseTopicPartition {
	c.t.Helper()
	request := production(to, records)
	request.Topics[0].Partitions[0].Partition = partition
	return ask(c, request).Topics[0].Partitions[0]
}

// append produces a batch that must be accepted, and returns it as a consumer gets it.
func (c *conn) append(to topic, partition int32, records []byte) []byte {
	c.t.Helper()
	answer := c.produce(to, partition, records)
	expectCode(c.t, "producing", answer.ErrorCode, nil)
	return stored(records, answer.BaseOffset)
}

// fetching reads partitions 0, 1 and so on from the given offsets, without waiting.
func fetching(from topic, offsets ...int64) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID, request.MinBytes, request.MaxBytes = -1, 1, 50<<20
	request.Topics = []kmsg.FetchRequestTopic{{Topic: from.name, TopicID: from.id}}
	for partition, offset := range offsets {
		wanted := kmsg.NewFetchRequestTopicPartition()
		wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = int32(partition), offset, 1<<20
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, wanted)
	}
	return request
}

func (c *conn) fetch(from topic, partition int32, offset int64) kmsg.FetchResponseTopicPartition {
	c.t.Helper()
	request := fetching(from, offset)
	request.Topics[0].Partitions[0].Partition = partition
	return ask(c, request).Topics[0].Partitions[0]
}

func listing(of topic, partition int32, timestamp int64) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{ReplicaID: -1, TimeoutMillis: timeoutMillis, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic:      of.name,
		Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: -1, Timestamp: timestamp}},
	}}}
}

func (c *conn) listOffset(of topic, partition int32, timestamp int64) kmsg.ListOffsetsResponseTopicPartition {
	c.t.Helper()
	return ask(c, listing(of, partition, timestamp)).Topics[0].Partitions[0]
}

func (c *conn) deleteRecords(of topic, partition int32, offset int64) kmsg.DeleteRecordsResponseTopicPartition {
	c.t.Helper()
	return ask(c, &kmsg.DeleteRecordsRequest{TimeoutMillis: timeoutMillis, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: of.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: offset}},
	}}}).Topics[0].Partitions[0]
}

func (c *conn) newProducerID() int64 {
	c.t.Helper()
	var answer *kmsg.InitProducerIDResponse
	settled(c.t, "a producer id was ready", func() bool {
		answer = ask(c, kmsg.NewPtrInitProducerIDRequest())
		return answer.ErrorCode == 0
	})
	return answer.ProducerID
}

type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

func (t topic) resource() resource { return resource{kmsg.ConfigResourceTypeTopic, t.name} }

func (c *conn) alter(r resource, op kmsg.IncrementalAlterConfigOp, name, value string) int16 {
	c.t.Helper()
	return ask(c, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: r.kind, ResourceName: r.name,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Op: op, Value: &value}},
	}}}).Resources[0].ErrorCode
}

func (c *conn) describe(r resource, names ...string) kmsg.DescribeConfigsResponseResource {
	c.t.Helper()
	return ask(c, &kmsg.DescribeConfigsRequest{
		Resources:       []kmsg.DescribeConfigsRequestResource{{ResourceType: r.kind, ResourceName: r.name, ConfigNames: names}},
		IncludeSynonyms: true, IncludeDocumentation: true,
	}).Resources[0]
}

func (c *conn) expectSetting(r resource, name, value string, source kmsg.ConfigSource) {
	c.t.Helper()
	settled(c.t, name+" was "+value, func() bool {
		found := c.describe(r, name).Configs
		return len(found) == 1 && found[0].Value != nil && *found[0].Value == value && found[0].Source == source
	})
}
