package differential

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// topic is what a scene knows of one. If it does not exist it has no partitions, and unknownTopicID.
type topic struct {
	name       string
	id         [16]byte
	partitions int32
}

var (
	unknownTopicID = [16]byte([]byte("no such topic id"))
	illegalNames   = []string{"", "..", "with space", strings.Repeat("x", 250)}
)

func (s *scene) topic(name string) topic {
	if known, found := s.topics[name]; found {
		return known
	}
	return topic{name: name, id: unknownTopicID}
}

func (s *scene) absentTopic() topic { return s.topic(s.name("absent")) }

// partition returns one of the topic's partitions, and now and then one that it lacks.
func (s *scene) partition(of topic) int32 {
	if s.oneIn(12) {
		return pick(s, of.partitions, -1)
	}
	return s.random.Int32N(max(of.partitions, 1))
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

func (s *scene) createTopics(entries ...kmsg.CreateTopicsRequestTopic) (created []topic) {
	ask(s, &kmsg.CreateTopicsRequest{Topics: entries, TimeoutMillis: timeoutMillis})
	s.refreshTopics()
	for _, entry := range entries {
		created = append(created, s.topic(entry.Topic))
	}
	return created
}

func (s *scene) newTopic(partitions int32) topic {
	return s.createTopics(creation(s.name("a"), partitions))[0]
}

func (s *scene) refreshTopics() {
	defer s.actAs(defaultClient)()
	clear(s.topics)
	const firstWithIDs = 10
	for _, found := range askAt(s, s.versionIn(kmsg.Metadata, firstWithIDs, newest), &kmsg.MetadataRequest{}).Topics {
		if strings.HasPrefix(*found.Topic, s.prefix) {
			s.topics[*found.Topic] = topic{*found.Topic, found.TopicID, int32(len(found.Partitions))}
		}
	}
}

// deleteTopics asks each broker what it has, since the scene may have ended on a difference.
func (s *scene) deleteTopics() {
	for _, d := range s.sides {
		request := &kmsg.DeleteTopicsRequest{TimeoutMillis: timeoutMillis}
		for _, found := range look(s.t, d.broker, 1, &kmsg.MetadataRequest{}).Topics {
			if strings.HasPrefix(*found.Topic, "scene-") {
				request.TopicNames = append(request.TopicNames, *found.Topic)
			}
		}
		if len(request.TopicNames) > 0 {
			look(s.t, d.broker, 5, request)
			d.awaitMetadata(s.t)
		}
	}
}

// topicPlay creates, grows, deletes and describes a few topics, two of whose names collide.
type topicPlay struct{ *scene }

func playTopics(s *scene) {
	p := topicPlay{s}
	s.createTopics(creation(s.name("a"), 3), creation(s.name("x.y"), 1))
	p.createByAsking()
	s.improvise(36, p.create, p.create, p.delete, p.grow, p.metadata, p.metadata, p.page, p.describeDirs, p.move, p.reassign, p.elect, p.elect)
}

func (p topicPlay) anyTopic() topic {
	if p.oneIn(10) {
		return p.topic(pick(p.scene, illegalNames...))
	}
	return p.topic(p.name(pick(p.scene, "a", "a", "b", "c", "x.y", "x_y")))
}

// anyTopics may name one twice.
func (p topicPlay) anyTopics() []topic {
	return []topic{p.anyTopic(), p.anyTopic(), p.anyTopic()}[:1+p.random.IntN(3)]
}

func (p topicPlay) distinctTopics() []topic {
	topics := p.anyTopics()
	slices.SortFunc(topics, func(a, b topic) int { return strings.Compare(a.name, b.name) })
	return slices.Compact(topics)
}

func (p topicPlay) create() {
	request := &kmsg.CreateTopicsRequest{TimeoutMillis: timeoutMillis, ValidateOnly: p.oneIn(5)}
	for _, topic := range p.anyTopics() {
		entry := creation(topic.name, 1+p.random.Int32N(3))
		assigned := func(partition int32, replicas ...int32) {
			entry.NumPartitions, entry.ReplicationFactor = -1, -1
			entry.ReplicaAssignment = append(entry.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: partition, Replicas: replicas})
		}
		pick(p.scene,
			func() {},
			func() { entry.NumPartitions = pick[int32](p.scene, -1, 0, -2) },
			func() { entry.ReplicationFactor = pick[int16](p.scene, -1, 0, -2, 2) },
			func() { entry = creation(topic.name, 1, pick(p.scene, topicSettings...)) },
			func() { entry.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms"}} },
			func() { assigned(0, nodeID); assigned(pick[int32](p.scene, 1, 1, 0, 2), nodeID) },
			func() { assigned(0, pick(p.scene, nil, []int32{2}, []int32{nodeID, nodeID})...) },
			func() { assigned(0, nodeID); entry.NumPartitions = 1 },
		)()
		request.Topics = append(request.Topics, entry)
	}
	ask(p.scene, request)
	p.refreshTopics()
}

func (p topicPlay) createByAsking() {
	request := &kmsg.MetadataRequest{AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new(p.name("b"))}}}
	ask(p.scene, request)
	request.AllowAutoTopicCreation = false
	p.kafka.await(p.t, "the topic exists", func() bool { return look(p.t, p.kafka, 9, request).Topics[0].ErrorCode == 0 })
	p.kafka.awaitMetadata(p.t)
	p.refreshTopics()
}

func (p topicPlay) delete() {
	request, byID := &kmsg.DeleteTopicsRequest{TimeoutMillis: timeoutMillis}, p.oneIn(2)
	for _, topic := range p.anyTopics() {
		entry := kmsg.DeleteTopicsRequestTopic{Topic: &topic.name}
		if byID {
			entry = kmsg.DeleteTopicsRequestTopic{TopicID: topic.id}
		}
		request.TopicNames = append(request.TopicNames, topic.name)
		request.Topics = append(request.Topics, entry)
	}
	if p.oneIn(4) {
		request.Topics = append(request.Topics, pick(p.scene, kmsg.DeleteTopicsRequestTopic{}, kmsg.DeleteTopicsRequestTopic{Topic: new("both"), TopicID: unknownTopicID}))
	}
	ask(p.scene, request)
	p.refreshTopics()
}

func (p topicPlay) grow() {
	request := &kmsg.CreatePartitionsRequest{TimeoutMillis: timeoutMillis, ValidateOnly: p.oneIn(5)}
	for _, topic := range p.anyTopics() {
		entry := kmsg.CreatePartitionsRequestTopic{Topic: topic.name, Count: topic.partitions + pick[int32](p.scene, 1, 1, 2, 0, -1)}
		if p.oneIn(3) {
			entry.Assignment = []kmsg.CreatePartitionsRequestTopicAssignment{{Replicas: pick(p.scene, []int32{nodeID}, []int32{nodeID}, []int32{2}, nil)}}
		}
		request.Topics = append(request.Topics, entry)
	}
	ask(p.scene, request)
	p.refreshTopics()
}

func (p topicPlay) metadata() {
	const firstWithoutCreation, firstByID = 4, 12
	version := p.version(kmsg.Metadata)
	request := &kmsg.MetadataRequest{IncludeClusterAuthorizedOperations: p.oneIn(2), IncludeTopicAuthorizedOperations: p.oneIn(2)}
	byID := version >= firstByID && p.oneIn(2)
	for _, topic := range p.anyTopics() {
		if byID {
			request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{TopicID: topic.id})
		} else if version >= firstWithoutCreation || topic.partitions > 0 || slices.Contains(illegalNames, topic.name) {
			request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic.name})
		}
	}
	request.Topics = mostly(p.scene, request.Topics, nil, []kmsg.MetadataRequestTopic{})
	askAt(p.scene, version, request)
}

func (p topicPlay) page() {
	request := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: pick[int32](p.scene, 0, 1, 2, 100)}
	for _, topic := range p.anyTopics() {
		request.Topics = append(request.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: cmp.Or(topic.name, ".")})
	}
	if p.oneIn(4) {
		request.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: p.anyTopic().name, Partition: pick[int32](p.scene, 0, 1, 9, -1)}
	}
	for next := ask(p.scene, request).NextCursor; next != nil; next = ask(p.scene, request).NextCursor {
		request.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: next.Topic, Partition: next.Partition}
	}
}

func (p topicPlay) describeDirs() {
	request := &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}}
	for _, topic := range p.distinctTopics() {
		request.Topics = append(request.Topics, kmsg.DescribeLogDirsRequestTopic{Topic: topic.name, Partitions: []int32{p.partition(topic)}})
	}
	ask(p.scene, request)
}

func (p topicPlay) move() {
	if len(p.topics) == 0 {
		return
	}
	topic := p.topic(pick(p.scene, slices.Sorted(maps.Keys(p.topics))...))
	ask(p.scene, moving(topic, pick(p.scene, dirAlias, "/no/such/directory")))
}

func moving(topic topic, dir string) *kmsg.AlterReplicaLogDirsRequest {
	return &kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{{
		Dir: dir, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: topic.name, Partitions: []int32{0}}},
	}}}
}

func (p topicPlay) reassign() {
	topic := p.anyTopic()
	index := p.partition(topic)
	ask(p.scene, &kmsg.AlterPartitionAssignmentsRequest{
		TimeoutMillis: timeoutMillis, AllowReplicationFactorChange: p.oneIn(2),
		Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: topic.name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{
			{Partition: index, Replicas: pick(p.scene, nil, []int32{}, []int32{nodeID}, []int32{2}, []int32{nodeID, nodeID})},
		}}},
	})
	ask(p.scene, &kmsg.ListPartitionReassignmentsRequest{
		TimeoutMillis: timeoutMillis, Topics: pick(p.scene, nil, []kmsg.ListPartitionReassignmentsRequestTopic{{Topic: topic.name, Partitions: []int32{index}}}),
	})
}

func (p topicPlay) elect() {
	request := &kmsg.ElectLeadersRequest{TimeoutMillis: timeoutMillis, ElectionType: mostly(p.scene, int8(p.random.IntN(2)), 2)}
	for _, topic := range mostly(p.scene, p.distinctTopics(), nil) {
		request.Topics = append(request.Topics, kmsg.ElectLeadersRequestTopic{Topic: topic.name, Partitions: []int32{p.partition(topic)}})
	}
	ask(p.scene, request)
}
