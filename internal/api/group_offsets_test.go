package api_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

func TestOffsetCommit(t *testing.T) {
	c := connect(t)
	of := c.newTopic(2)
	c.eachVersion(kmsg.OffsetCommit, func(t *testing.T, c *conn, version int16) {
		m := c.newMember(of)
		m.generation = 1
		expectCode(t, "with a generation, to no group", m.commit(0, 1), since(version, 9, kerr.GroupIDNotFound, kerr.IllegalGeneration))
		m.generation = -1
		request := m.committing(5, 0, 1, 2)
		request.Topics[0].Partitions[1].Metadata = new(strings.Repeat("x", 4097))
		codes := map[int32]int16{}
		for _, answer := range ask(c, request).Topics[0].Partitions {
			codes[answer.Partition] = answer.ErrorCode
		}
		expect(t, "the codes", codes, map[int32]int16{0: 0, 1: kerr.OffsetMetadataTooLarge.Code, 2: kerr.UnknownTopicOrPartition.Code})
		expect(t, "what is stored", m.fetchOffsets(m.fetchingOffsets(0, 1)), []kmsg.OffsetFetchResponseTopicPartition{
			{Partition: 0, Offset: 5, LeaderEpoch: since[int32](version, 6, 7, -1), Metadata: new("note")},
			{Partition: 1, Offset: -1, LeaderEpoch: -1, Metadata: new("")},
		})
		stranger := m.peer()
		expectCode(t, "from a member", m.lead().commit(0, 6), nil)
		expectCode(t, "from outside a group with members", stranger.commit(0, 7), kerr.UnknownMemberID)
		m.of = absent()
		expectCode(t, "to an unknown topic", m.commit(0, 1), since(version, 10, kerr.UnknownTopicID, kerr.UnknownTopicOrPartition))
		expectCode(t, "from a KIP-848 member", c.newMember(of).beatUntil(2).commit(0, 1), since(version, 9, nil, kerr.UnsupportedVersion))
	})
}

func TestOffsetFetch(t *testing.T) {
	c := connect(t)
	of := c.newTopic(2)
	c.eachVersion(kmsg.OffsetFetch, func(t *testing.T, c *conn, version int16) {
		m := c.newMember(of)
		expect(t, "from an unknown group", m.committed(1), -1)
		m.beatUntil(2).commit(1, 5)
		want := []kmsg.OffsetFetchResponseTopicPartition{{Partition: 1, Offset: 5, LeaderEpoch: since[int32](version, 5, 7, -1), Metadata: new("note")}}
		request := m.fetchingOffsets(1)
		expect(t, "one", m.fetchOffsets(request), want)
		if request.Topics, request.Groups[0].Topics = nil, nil; version >= 2 {
			expect(t, "all", m.fetchOffsets(request), want)
		}
		if version >= 9 {
			request.Groups[0].MemberID, request.Groups[0].MemberEpoch = &m.id, m.generation+1
			expectCode(t, "with a wrong epoch", ask(c, request).Groups[0].ErrorCode, kerr.StaleMemberEpoch)
			request.Groups[0].MemberID = new("stranger")
			expectCode(t, "from a stranger", ask(c, request).Groups[0].ErrorCode, kerr.UnknownMemberID)
		}
		m.of = absent()
		expectCode(t, "for an unknown topic", m.fetchOffsets(m.fetchingOffsets(0))[0].ErrorCode, since(version, 10, kerr.UnknownTopicID, nil))
	})
}

func TestOffsetDelete(t *testing.T) {
	c := connect(t)
	subscribed, other := c.newTopic(1), c.newTopic(1)
	for name, join := range map[string]func(*member){"classic": func(m *member) { m.lead() }, "KIP-848": func(m *member) { m.beatUntil(1) }} {
		m := c.newMember(subscribed)
		deleteOffset := func(of topic) int16 {
			response := ask(c, &kmsg.OffsetDeleteRequest{Group: m.group, Topics: []kmsg.OffsetDeleteRequestTopic{
				{Topic: of.name, Partitions: make([]kmsg.OffsetDeleteRequestTopicPartition, 1)},
			}})
			if response.ErrorCode != 0 {
				return response.ErrorCode
			}
			return response.Topics[0].Partitions[0].ErrorCode
		}
		expectCode(t, "from an unknown group", deleteOffset(other), kerr.GroupIDNotFound)
		join(m)
		m.of = other
		expectCode(t, name+": the commit", m.commit(0, 1), nil)
		expectCode(t, name+": a subscribed topic", deleteOffset(subscribed), kerr.GroupSubscribedToTopic)
		expectCode(t, name+": an unknown topic", deleteOffset(absent()), kerr.UnknownTopicOrPartition)
		expectCode(t, name+": another topic", deleteOffset(other), nil)
		expect(t, name+": its offset", m.committed(0), -1)
	}
}

func TestNewTopicDoesNotInheritTheOffsetsOfItsName(t *testing.T) {
	s := start(t, settings{"log.undelete.window.ms": "1"})
	c := s.dial().at(kmsg.OffsetFetch, 8)
	m := c.newMember(c.newTopic(1))
	m.commit(0, 5)
	withOffset := s.metric("cordwood_group_state_bytes")
	c.deleteTopic(m.of)
	c.createTopics(creation(m.of.name, 1))
	expect(t, "the offset", m.committed(0), -1)
	eventually(t, "the offset is removed", func() bool { return s.metric("cordwood_group_state_bytes") < withOffset })
}

func TestCommitIsNeitherAcknowledgedNorShownBeforeItIsOnTheDisk(t *testing.T) {
	s := start(t, nil)
	c := s.dial()
	m := c.newMember(c.newTopic(1))
	reader := m.peer()
	m.commit(0, 1)
	stalled, release := s.stallSyncs()
	committing, fetching := m.committing(2, 0), reader.fetchingOffsets(0)
	m.send(committing)
	<-stalled
	m.expectSilence()
	reader.send(fetching)
	reader.expectSilence()
	expect(t, "groups in a scrape, which does not wait", s.metric("cordwood_groups"), 1)
	release()
	expectCode(t, "the commit", receive(m.conn, committing).Topics[0].Partitions[0].ErrorCode, nil)
	m.conn = s.powerCut()
	expect(t, "the offset after a power cut", m.committed(0), 2)
}

func TestGroupsWorkOnAFullDisk(t *testing.T) {
	t.Parallel()
	s := start(t, nil)
	c := s.dial()
	m, records := c.newMember(c.newTopic(1)), pair(strings.Repeat("x", 256<<10))
	eventually(t, "the disk is full", func() bool { return c.produce(m.of, 0, records).ErrorCode != 0 })
	m.lead()
	for offset := range int64(100) {
		expectCode(t, "a commit", m.commit(0, offset), nil)
	}
	m.conn = s.powerCut()
	expect(t, "the offset", m.committed(0), 99)
}

func TestCommitThatCannotBeWrittenIsRetriableAndNotShown(t *testing.T) {
	s := start(t, nil)
	c := s.dial()
	m := c.newMember(c.newTopic(1))
	m.commit(0, 1)
	s.fail("/data", crashfs.Sync, syscall.EIO)
	expectCode(t, "the commit", m.commit(0, 2), kerr.NotCoordinator)
	expect(t, "offsets shown", len(m.fetchOffsets(m.fetchingOffsets(0))), 0)
	m.conn = s.powerCut()
	expect(t, "the offset", m.committed(0), 1)
}

func TestGroupMetrics(t *testing.T) {
	s := start(t, nil)
	c := s.dial()
	of := c.newTopic(2)
	for range 3 {
		c.append(of, 0, pair("value"))
		c.append(of, 1, pair("value"))
	}
	classic, modern := c.newMember(of).lead(), c.newMember(of).beatUntil(2)
	ask(c, classic.committing(1, 0, 1))
	modern.commit(0, 100)
	expect(t, "the lag", s.metric("cordwood_group_lag_offsets", classic.group, of.name), 10)
	expect(t, "the lag of a group that is ahead", s.metric("cordwood_group_lag_offsets", modern.group), 0)
	c.deleteRecords(of, 0, 4)
	expect(t, "the lag in records that remain", s.metric("cordwood_group_lag_offsets", classic.group), 7)
	expect(t, "commits", s.metric("cordwood_group_offset_commits_total"), 3)
	for _, kind := range []string{"classic", "consumer"} {
		expect(t, kind+" groups", s.metric("cordwood_groups", kind, "Stable"), 1)
		expect(t, kind+" members", s.metric("cordwood_group_members", kind), 1)
		expect(t, kind+" rebalances", s.metric("cordwood_group_rebalances_total", kind), 1)
	}

	outsider := classic.peer()
	for i := range 1002 {
		outsider.group = fmt.Sprint("not UTF-8 \xff\n\"", i)
		outsider.commit(0, 6)
	}
	expect(t, "series left out", s.metric("cordwood_group_lag_omitted_series"), 4)
	expect(t, "the worst lag is kept", s.metric("cordwood_group_lag_offsets", classic.group), 7)
}
