package differential

import "github.com/twmb/franz-go/pkg/kmsg"

// clusterPlay sends the requests that need no topic or group.
type clusterPlay struct{ *scene }

func playCluster(s *scene) {
	p := clusterPlay{s}
	s.improvise(32, p.greet, p.describeCluster, p.findCoordinator, p.describeQuorum, p.changeMembers, p.updateFeatures, p.quotas, p.alterQuotas, p.users)
}

func greeting() *kmsg.ApiVersionsRequest {
	return &kmsg.ApiVersionsRequest{ClientSoftwareName: "differential", ClientSoftwareVersion: "1.0", NodeID: -1}
}

func (p clusterPlay) greet() {
	request := greeting()
	request.ClientSoftwareName = mostly(p.scene, request.ClientSoftwareName, "", "with space", "dash-")
	if p.oneIn(2) {
		request.ClusterID, request.NodeID = pick(p.scene, new(clusterAlias), new("another"), nil), pick[int32](p.scene, nodeID, 2, -1)
	}
	ask(p.scene, request)
}

func (p clusterPlay) describeCluster() {
	ask(p.scene, &kmsg.DescribeClusterRequest{
		IncludeClusterAuthorizedOperations: p.oneIn(2), IncludeFencedBrokers: p.oneIn(2), EndpointType: mostly[int8](p.scene, 1, 0, 2, 3),
	})
}

func (p clusterPlay) findCoordinator() {
	keys := some(p.scene, 1, 3, p.name("a"), p.name("b"), "", p.name("a"))
	ask(p.scene, &kmsg.FindCoordinatorRequest{CoordinatorKey: keys[0], CoordinatorKeys: keys, CoordinatorType: pick[int8](p.scene, 0, 1)})
}

func quorumQuery(topic string, partitions ...int32) *kmsg.DescribeQuorumRequest {
	entry := kmsg.DescribeQuorumRequestTopic{Topic: topic}
	for _, index := range partitions {
		entry.Partitions = append(entry.Partitions, kmsg.DescribeQuorumRequestTopicPartition{Partition: index})
	}
	return &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{entry}}
}

func (p clusterPlay) describeQuorum() {
	ask(p.scene, quorumQuery(mostly(p.scene, "__cluster_metadata", "other"), mostly(p.scene, []int32{0}, []int32{1}, []int32{0, 1}, nil)...))
}

// changeMembers asks only for what must fail.
func (p clusterPlay) changeMembers() {
	ask(p.scene, &kmsg.AddRaftVoterRequest{ClusterID: new("another"), VoterID: 9, TimeoutMillis: timeoutMillis})
	ask(p.scene, &kmsg.RemoveRaftVoterRequest{ClusterID: new("another"), VoterID: 9})
	ask(p.scene, &kmsg.UnregisterBrokerRequest{BrokerID: 9})
}

func featureUpdate(name string, level int16, upgradeType int8) *kmsg.UpdateFeaturesRequest {
	return &kmsg.UpdateFeaturesRequest{TimeoutMillis: timeoutMillis, FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{
		{Feature: name, MaxVersionLevel: level, UpgradeType: upgradeType},
	}}
}

// updateFeatures never allows a downgrade, which Kafka would carry out.
func (p clusterPlay) updateFeatures() {
	name := pick(p.scene, "group.version", "transaction.version", "no.such.version")
	request := featureUpdate(name, pick[int16](p.scene, 1, 2, 1, 2, 0, 3, -1), mostly[int8](p.scene, 1, 0, 4))
	request.ValidateOnly = p.oneIn(2)
	ask(p.scene, request)
}

func (p clusterPlay) quotas() {
	request := &kmsg.DescribeClientQuotasRequest{Strict: p.oneIn(2)}
	for _, entity := range some(p.scene, 0, 2, "user", "user", "client-id", "ip", "", "planet") {
		component := kmsg.DescribeClientQuotasRequestComponent{EntityType: entity, MatchType: kmsg.QuotasMatchType(p.random.IntN(4))}
		if (component.MatchType == kmsg.QuotasMatchTypeExact) != p.oneIn(6) {
			component.Match = new("name")
		}
		request.Components = append(request.Components, component)
	}
	ask(p.scene, request)
}

func (p clusterPlay) users() {
	type user = kmsg.DescribeUserSCRAMCredentialsRequestUser
	users := some(p.scene, 0, 3, user{Name: "a"}, user{Name: "a"}, user{Name: "b"}, user{})
	ask(p.scene, &kmsg.DescribeUserSCRAMCredentialsRequest{Users: mostly(p.scene, users, nil)})
}
