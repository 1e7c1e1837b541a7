package api_test

import (
	"slices"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

func TestElectLeaders(t *testing.T) {
	connect(t).eachVersion(kmsg.ElectLeaders, func(t *testing.T, c *conn, _ int16) {
		got := ask(c, &kmsg.ElectLeadersRequest{TimeoutMillis: timeoutMillis, Topics: []kmsg.ElectLeadersRequestTopic{
			{Topic: c.newTopic(1).name, Partitions: []int32{0, 1}}, {Topic: absent().name, Partitions: []int32{0}},
		}}).Topics
		expectCode(t, "a led partition", got[0].Partitions[0].ErrorCode, kerr.ElectionNotNeeded)
		expectCode(t, "no such partition", got[0].Partitions[1].ErrorCode, kerr.UnknownTopicOrPartition)
		expectCode(t, "no such topic", got[1].Partitions[0].ErrorCode, kerr.UnknownTopicOrPartition)
	})
}

func TestNoLeaderCanBeElectedOnAFailedDisk(t *testing.T) {
	s := start(t, twoDirs)
	c := s.dial()
	to := c.newTopic(2)
	s.fail("/second", crashfs.Sync, syscall.EIO)
	ask(c, production(to, pair("value"), pair("value")))
	for electionType, want := range []*kerr.Error{kerr.PreferredLeaderNotAvailable, kerr.EligibleLeadersNotAvailable} {
		got := ask(c, &kmsg.ElectLeadersRequest{ElectionType: int8(electionType)}).Topics[0].Partitions
		expect(t, "partitions that need an election", len(got), 1)
		expectCode(t, "outcome", got[0].ErrorCode, want)
	}
}

func TestDescribeQuorum(t *testing.T) {
	connect(t).eachVersion(kmsg.DescribeQuorum, func(t *testing.T, c *conn, _ int16) {
		describe := func(topic string) kmsg.DescribeQuorumResponseTopicPartition {
			return ask(c, &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
				{Topic: topic, Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
			}}).Topics[0].Partitions[0]
		}
		before := describe("__cluster_metadata")
		expectCode(t, "an ordinary topic", describe(c.newTopic(1).name).ErrorCode, kerr.UnknownTopicOrPartition)
		after := describe("__cluster_metadata")
		expect(t, "leader and voter", []int32{after.LeaderID, after.CurrentVoters[0].ReplicaID}, []int32{nodeID, nodeID})
		expect(t, "the metadata moved on", after.HighWatermark > before.HighWatermark, true)
	})
}

func TestListConfigResources(t *testing.T) {
	c := start(t, nil).dial()
	topic := c.newTopic(1)
	expectCode(t, "set", c.alter(resource{kmsg.ConfigResourceTypeGroupConfig, "billing"}, set, "consumer.session.timeout.ms", "50000"), nil)
	list := func(c *conn, types ...int8) (found []resource) {
		for _, r := range ask(c, &kmsg.ListConfigResourcesRequest{ResourceTypes: types}).ConfigResources {
			found = append(found, resource{kmsg.ConfigResourceType(r.Type), r.Name})
		}
		return found
	}
	expect(t, "all", list(c), []resource{{kmsg.ConfigResourceTypeGroupConfig, "billing"}, thisBroker, topic.resource()})
	expect(t, "topics", list(c, int8(kmsg.ConfigResourceTypeTopic)), []resource{topic.resource()})
	expect(t, "client metrics", list(c.at(kmsg.ListConfigResources, 0)), nil)
	expectCode(t, "unknown type", ask(c, &kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{3}}).ErrorCode, kerr.UnsupportedVersion)
}

func TestFeaturesCanBeSetOnlyToTheirLevels(t *testing.T) {
	start(t, nil).dial().eachVersion(kmsg.UpdateFeatures, func(t *testing.T, c *conn, _ int16) {
		update := func(name string, level int16) int16 {
			return ask(c, &kmsg.UpdateFeaturesRequest{FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{
				{Feature: name, MaxVersionLevel: level, AllowDowngrade: true, UpgradeType: 2},
			}}).ErrorCode
		}
		versions := ask(c, greeting())
		expect(t, "has metadata.version", slices.ContainsFunc(versions.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
			return f.Name == "metadata.version"
		}), true)
		expect(t, "epoch", versions.FinalizedFeaturesEpoch, 0)
		for _, feature := range versions.FinalizedFeatures {
			expectCode(t, feature.Name, update(feature.Name, feature.MaxVersionLevel), nil)
			expectCode(t, feature.Name, update(feature.Name, feature.MaxVersionLevel-1), kerr.InvalidUpdateVersion)
		}
		expectCode(t, "a missing feature", update("share.version", 1), kerr.InvalidUpdateVersion)
	})
}

func TestThereAreNoACLsQuotasOrUsers(t *testing.T) {
	c := connect(t)
	const anything, topics, literal, read, allow = 1, 2, 3, 3, 3
	expectCode(t, "describing", ask(c, &kmsg.DescribeACLsRequest{
		ResourceType: anything, ResourcePatternType: anything, Operation: anything, PermissionType: anything,
	}).ErrorCode, kerr.SecurityDisabled)
	expectCode(t, "creating", ask(c, &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{
		{ResourceType: topics, ResourceName: "orders", ResourcePatternType: literal, Principal: "User:a", Host: "*", Operation: read, PermissionType: allow},
	}}).Results[0].ErrorCode, kerr.SecurityDisabled)
	expectCode(t, "deleting", ask(c, &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{
		{ResourceType: anything, ResourcePatternType: anything, Operation: anything, PermissionType: anything},
	}}).Results[0].ErrorCode, kerr.SecurityDisabled)

	expect(t, "users", ask(c, &kmsg.DescribeUserSCRAMCredentialsRequest{}).Results, nil)
	expectCode(t, "one user", ask(c, &kmsg.DescribeUserSCRAMCredentialsRequest{
		Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: "a"}},
	}).Results[0].ErrorCode, kerr.ResourceNotFound)
}
