package api_test

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c *conn) expectPartitions(name string, count int) {
	c.t.Helper()
	settled(c.t, "the topic had its partitions", func() bool { return len(c.metadata(name).Partitions) == count })
}

func TestCreateTopics(t *testing.T) {
	connect(t).eachVersion(kmsg.CreateTopics, func(t *testing.T, c *conn, version int16) {
		entry := creation(absent().name, 3, "retention.ms=123456789")
		trial := ask(c, &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{entry}, ValidateOnly: true, TimeoutMillis: timeoutMillis})
		expectCode(t, "only validating", trial.Topics[0].ErrorCode, nil)
		created := c.createTopics(entry)[0]
		expectCode(t, "creating", created.ErrorCode, nil)
		c.expectPartitions(entry.Topic, 3)
		expect(t, "id", created.TopicID, since(version, 7, c.metadata(entry.Topic).TopicID, [16]byte{}))
		expect(t, "counts", []int32{created.NumPartitions, int32(created.ReplicationFactor)}, since(version, 5, []int32{3, 1}, []int32{-1, -1}))
		expect(t, "settings are listed", slices.ContainsFunc(created.Configs, func(s kmsg.CreateTopicsResponseTopicConfig) bool {
			return s.Name == "retention.ms" && *s.Value == "123456789" && s.Source == int8(kmsg.ConfigSourceDynamicTopicConfig)
		}), version >= 5)
		again := c.createTopics(entry)[0]
		expectCode(t, "creating again", again.ErrorCode, kerr.TopicAlreadyExists)
		expect(t, "the message names the topic", strings.Contains(*again.ErrorMessage, entry.Topic), true)
	})
}

func TestCreateTopicsJudgesEachTopicAlone(t *testing.T) {
	c := connect(t)
	prefix := absent().name
	c.createTopics(creation(prefix+"a.b", 1))
	want := map[string]*kerr.Error{}
	var entries []kmsg.CreateTopicsRequestTopic
	add := func(code *kerr.Error, entry kmsg.CreateTopicsRequestTopic, replicationFactor int16, assignment ...[]int32) {
		entry.ReplicationFactor = replicationFactor
		for _, assigned := range assignment {
			entry.ReplicaAssignment = append(entry.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: assigned[0], Replicas: assigned[1:]})
		}
		entries, want[entry.Topic] = append(entries, entry), code
	}
	add(nil, creation(prefix+"defaults", -1), -1)
	add(nil, creation(prefix+"assigned", -1), -1, []int32{1, nodeID}, []int32{0, nodeID})
	for _, name := range []string{"", ".", "..", "a/b", "a b", "é", strings.Repeat("x", 250), prefix + "a_b"} {
		add(kerr.InvalidTopicException, creation(name, 1), 1)
	}
	add(kerr.InvalidRequest, creation("__cluster_metadata", 1), 1)
	add(kerr.InvalidRequest, creation(prefix+"twice", 1), 1)
	add(kerr.InvalidRequest, creation(prefix+"twice", 1), 1)
	add(kerr.InvalidPartitions, creation(prefix+"no-partitions", 0), 1)
	add(kerr.InvalidPartitions, creation(prefix+"negative", -2), 1)
	add(kerr.InvalidReplicationFactor, creation(prefix+"no-replicas", 1), 0)
	add(kerr.InvalidReplicationFactor, creation(prefix+"three-replicas", 1), 3)
	add(kerr.InvalidRequest, creation(prefix+"counted-and-assigned", 1), 1, []int32{0, nodeID})
	add(kerr.InvalidReplicaAssignment, creation(prefix+"stranger", -1), -1, []int32{0, 9})
	add(kerr.InvalidReplicaAssignment, creation(prefix+"nobody", -1), -1, []int32{0})
	add(kerr.InvalidReplicaAssignment, creation(prefix+"gap", -1), -1, []int32{0, nodeID}, []int32{2, nodeID})
	add(kerr.InvalidReplicaAssignment, creation(prefix+"repeat", -1), -1, []int32{0, nodeID}, []int32{0, nodeID})
	add(kerr.InvalidConfig, creation(prefix+"unknown-setting", 1, "retention=1"), 1)
	add(kerr.InvalidConfig, creation(prefix+"bad-value", 1, "retention.ms=soon"), 1)
	add(kerr.InvalidConfig, creation(prefix+"null-value", 1, "retention.ms="), 1)
	entries[len(entries)-1].Configs[0].Value = nil

	answers := c.createTopics(entries...)
	for _, answer := range answers {
		expectCode(t, answer.Topic, answer.ErrorCode, want[answer.Topic])
	}
	expect(t, "answers", len(answers), len(want))
	c.expectPartitions(prefix+"defaults", 1)
	c.expectPartitions(prefix+"assigned", 2)
	expectCode(t, "too many partitions", c.createTopics(creation(prefix+"huge", 1<<30))[0].ErrorCode, kerr.PolicyViolation)
}

func TestCreatePartitions(t *testing.T) {
	connect(t).eachVersion(kmsg.CreatePartitions, func(t *testing.T, c *conn, _ int16) {
		of := c.newTopic(1, "max.message.bytes=200")
		request := &kmsg.CreatePartitionsRequest{TimeoutMillis: timeoutMillis}
		grow := func(name string, total int32, replicas ...int32) int16 {
			request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: total}}
			for _, replica := range replicas {
				request.Topics[0].Assignment = append(request.Topics[0].Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: []int32{replica}})
			}
			return ask(c, request).Topics[0].ErrorCode
		}
		request.ValidateOnly = true
		expectCode(t, "only validating", grow(of.name, 5), nil)
		request.ValidateOnly = false
		expectCode(t, "growing", grow(of.name, 2), nil)
		expectCode(t, "with an assignment", grow(of.name, 3, nodeID), nil)
		expectCode(t, "no more", grow(of.name, 3), kerr.InvalidPartitions)
		expectCode(t, "fewer", grow(of.name, 1), kerr.InvalidPartitions)
		expectCode(t, "too few assigned", grow(of.name, 5, nodeID), kerr.InvalidReplicaAssignment)
		expectCode(t, "another broker", grow(of.name, 4, 9), kerr.InvalidReplicaAssignment)
		expectCode(t, "no such topic", grow(absent().name, 4), kerr.UnknownTopicOrPartition)
		request.Topics = append(request.Topics, request.Topics...)
		expectCode(t, "named twice", ask(c, request).Topics[0].ErrorCode, kerr.InvalidRequest)
		c.expectPartitions(of.name, 3)
		settled(t, "the new partition had the topic's settings", func() bool {
			return c.produce(of, 2, pair(strings.Repeat("x", 100))).ErrorCode == kerr.MessageTooLarge.Code
		})
	})
}

func TestDeleteTopics(t *testing.T) {
	connect(t).eachVersion(kmsg.DeleteTopics, func(t *testing.T, c *conn, version int16) {
		doomed := c.newTopic(2)
		answer := c.deleteTopic(doomed)
		expect(t, "answer", answer, kmsg.DeleteTopicsResponseTopic{Topic: &doomed.name, TopicID: since(version, 6, doomed.id, [16]byte{})})
		c.expectPartitions(doomed.name, 0)
		expectCode(t, "again", c.deleteTopic(doomed).ErrorCode, kerr.UnknownTopicOrPartition)
	})
}

func TestDeleteTopicsByID(t *testing.T) {
	type entry = kmsg.DeleteTopicsRequestTopic
	c := connect(t)
	doomed := c.newTopic(1)
	remove := func(entries ...entry) kmsg.DeleteTopicsResponseTopic {
		return ask(c, &kmsg.DeleteTopicsRequest{Topics: entries, TimeoutMillis: timeoutMillis}).Topics[0]
	}
	expectCode(t, "neither name nor id", remove(entry{}).ErrorCode, kerr.InvalidRequest)
	expectCode(t, "both", remove(entry{Topic: &doomed.name, TopicID: doomed.id}).ErrorCode, kerr.InvalidRequest)
	expectCode(t, "twice", remove(entry{TopicID: doomed.id}, entry{TopicID: doomed.id}).ErrorCode, kerr.InvalidRequest)
	expect(t, "answer", remove(entry{TopicID: doomed.id}), kmsg.DeleteTopicsResponseTopic{Topic: &doomed.name, TopicID: doomed.id})
	expectCode(t, "again", remove(entry{TopicID: doomed.id}).ErrorCode, kerr.UnknownTopicID)
}

func TestDeletionCanBeDisabled(t *testing.T) {
	c := start(t, settings{"delete.topic.enable": "false"}).dial()
	kept := c.newTopic(1)
	c.eachVersion(kmsg.DeleteTopics, func(t *testing.T, c *conn, version int16) {
		expectCode(t, "error", c.deleteTopic(kept).ErrorCode, since(version, 3, kerr.TopicDeletionDisabled, kerr.InvalidRequest))
	})
	c.expectPartitions(kept.name, 1)
}

func TestErrorMessagesAreBoundedWhateverTheyQuote(t *testing.T) {
	c := start(t, nil).dial().at(kmsg.CreateTopics, 4)
	hostile := strings.Repeat("\x00\xff", 15_000)
	for _, answer := range c.createTopics(creation(hostile, 1), creation("a", 1, hostile+"=1"), creation("b", 1, "retention.ms="+hostile)) {
		if message := *answer.ErrorMessage; len(message) > 1000 || strings.Contains(message, "\x00") || !utf8.ValidString(message) {
			t.Errorf("got a message of %d bytes: %.100q", len(message), message)
		}
	}
}
