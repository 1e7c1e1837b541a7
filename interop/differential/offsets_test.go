package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// identity is what a request says of the member that sends it.
type identity struct {
	memberID   string
	instanceID *string
	// epoch is a classic group's generation, or a consumer's member epoch.
	epoch int32
}

// maxMetadataBytes is the default of offset.metadata.max.bytes.
const maxMetadataBytes = 4096

var noMember = identity{epoch: -1}

// groupPlay has the requests that apply to any kind of group.
type groupPlay struct {
	*scene
	group string
	// topics are those that the group reads.
	topics []topic
}

func newGroupPlay(s *scene) groupPlay {
	return groupPlay{s, s.name("group"), s.createTopics(creation(s.name("a"), 4), creation(s.name("b"), 3))}
}

// playOffsets uses a group that has no members.
func playOffsets(s *scene) {
	p := newGroupPlay(s)
	commit := func() { p.commit(p.garble(noMember)) }
	s.improvise(48, commit, commit, commit, func() { p.fetchOffsets(noMember) }, func() { p.fetchOffsets(noMember) }, p.deleteOffsets, p.inspect,
		func() { pick(s, p.deleteGroups, p.deleteGroups, p.recreateTopic)() })
}

func (p groupPlay) anyGroup() string { return mostly(p.scene, p.group, p.group, p.name("unknown"), "") }

func (p groupPlay) anyTopics() []topic {
	return some(p.scene, 1, 2, p.topics[0], p.topics[1], mostly(p.scene, p.absentTopic(), topic{name: "with space", id: unknownTopicID}))
}

// garble now and then gets one part of an identity wrong.
func (p groupPlay) garble(i identity) identity {
	if p.oneIn(4) {
		pick(p.scene,
			func() { i.memberID = pick(p.scene, "stranger", "") },
			func() { i.instanceID = pick(p.scene, new("stranger"), nil) },
			func() { i.epoch += pick[int32](p.scene, -1, 1) },
			func() { i = noMember },
		)()
	}
	return i
}

func (p groupPlay) offsetMetadata() *string {
	return mostly(p.scene, new("note"), nil, new(""), new(strings.Repeat("x", maxMetadataBytes+1)))
}

func (p groupPlay) commit(by identity) {
	request := &kmsg.OffsetCommitRequest{
		Group: mostly(p.scene, p.group, p.group, p.name("other")), Generation: by.epoch, MemberID: by.memberID, InstanceID: by.instanceID,
		RetentionTimeMillis: mostly[int64](p.scene, -1, 999_999_999),
	}
	for _, topic := range p.anyTopics() {
		partitions := []kmsg.OffsetCommitRequestTopicPartition{{
			Partition: p.partition(topic), Offset: p.random.Int64N(100) - 2, LeaderEpoch: pick[int32](p.scene, -1, 0, 3), Metadata: p.offsetMetadata(),
		}}
		if first := partitions[0]; first.Metadata != nil && len(*first.Metadata) > maxMetadataBytes {
			// Kafka does not list a group that a commit created without storing anything, until some later write.
			partitions = append(partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: 1 - min(max(first.Partition, 0), 1)})
		}
		request.Topics = append(request.Topics, kmsg.OffsetCommitRequestTopic{Topic: topic.name, TopicID: topic.id, Partitions: partitions})
	}
	ask(p.scene, request)
}

func (p groupPlay) fetchOffsets(by identity) {
	request := &kmsg.OffsetFetchRequest{Group: p.anyGroup(), RequireStable: p.oneIn(2)}
	group := kmsg.OffsetFetchRequestGroup{Group: request.Group, MemberEpoch: by.epoch}
	if by.memberID != "" || by.epoch >= 0 {
		group.MemberID = &by.memberID
	}
	const firstWithAll = 2
	version := p.version(kmsg.OffsetFetch)
	if version < firstWithAll || p.oneIn(2) {
		for _, topic := range p.anyTopics() {
			partitions := some[int32](p.scene, 1, 4, 0, 1, 2, 9)
			request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: topic.name, Partitions: partitions})
			group.Topics = append(group.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: topic.name, TopicID: topic.id, Partitions: partitions})
		}
	}
	request.Groups = []kmsg.OffsetFetchRequestGroup{group, {Group: p.name("other"), MemberEpoch: -1}}[:1+p.random.IntN(2)]
	askAt(p.scene, version, request)
}

func (p groupPlay) deleteOffsets() {
	request := &kmsg.OffsetDeleteRequest{Group: p.anyGroup()}
	for _, topic := range p.anyTopics() {
		request.Topics = append(request.Topics, kmsg.OffsetDeleteRequestTopic{
			Topic: topic.name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: p.partition(topic)}},
		})
	}
	ask(p.scene, request)
}

func (p groupPlay) deleteGroups() {
	ask(p.scene, &kmsg.DeleteGroupsRequest{Groups: some(p.scene, 1, 3, p.group, p.group, p.name("other"), p.name("unknown"), "")})
}

// recreateTopic takes the topic's offsets with it.
func (p groupPlay) recreateTopic() {
	old := p.topics[1]
	ask(p.scene, &kmsg.DeleteTopicsRequest{
		TimeoutMillis: timeoutMillis, TopicNames: []string{old.name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &old.name}},
	})
	p.topics[1] = p.createTopics(creation(old.name, old.partitions))[0]
}

func (p groupPlay) inspect() {
	groups := append([]string{p.group}, some(p.scene, 0, 1, p.name("unknown"), "")...)
	ask(p.scene, &kmsg.DescribeGroupsRequest{Groups: groups, IncludeAuthorizedOperations: p.oneIn(2)})
	ask(p.scene, &kmsg.ConsumerGroupDescribeRequest{Groups: groups, IncludeAuthorizedOperations: p.oneIn(2)})
	ask(p.scene, &kmsg.ListGroupsRequest{
		StatesFilter: mostly(p.scene, nil, some(p.scene, 1, 3, "Stable", "empty", "PreparingRebalance", "Reconciling", "Asleep")),
		TypesFilter:  mostly(p.scene, nil, some(p.scene, 1, 2, "classic", "Consumer", "share", "secret")),
	})
}
