package differential

import "github.com/twmb/franz-go/pkg/kmsg"

const (
	// userClient signs in as userPrincipal.
	userClient    = "user"
	userPrincipal = "User:alice"

	literal, prefixed = kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed
	allow, deny       = kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny
	// anything is ANY, in each field of a filter.
	anything = 1
)

// actAs has another client send the scene's requests, until undo is called.
func (s *scene) actAs(clientID string) (undo func()) {
	before := s.client
	s.client = clientID
	return func() { s.client = before }
}

var everyACL = kmsg.DeleteACLsRequestFilter{ResourceType: anything, ResourcePatternType: anything, Operation: anything, PermissionType: anything}

// clearACLs compares nothing, since the scene may have ended on a difference.
func (s *scene) clearACLs() {
	for _, d := range s.sides {
		look(s.t, d.broker, 3, &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{everyACL}})
		d.awaitMetadata(s.t)
	}
}

// aclPlay creates, describes and deletes ACLs.
type aclPlay struct{ *scene }

func playACLs(s *scene) {
	p := aclPlay{s}
	s.t.Cleanup(s.clearACLs)
	s.improvise(8, p.create, p.describe, p.describe, p.delete)
}

func (p aclPlay) anyACL() kmsg.CreateACLsRequestCreation {
	return kmsg.CreateACLsRequestCreation{
		ResourceType:        mostly(p.scene, kmsg.ACLResourceTypeTopic, 3, 4, 5, 6, 7),
		ResourceName:        mostly(p.scene, pick(p.scene, "or", "orders", "*"), "kafka-cluster", ""),
		ResourcePatternType: pick(p.scene, literal, prefixed),
		Principal:           mostly(p.scene, "User:bob", "User:*", "Team:ops", "bob", ":"),
		Host:                mostly(p.scene, "*", "10.1.2.3", "name", "", "10.0.0.0/8", "10.1.2.3/8", "10.0.0.0/33", "2001:db8::/32", "::ffff:10.0.0.0/104"),
		Operation:           mostly(p.scene, kmsg.ACLOperationRead, 2, 8, 14, 15),
		PermissionType:      mostly(p.scene, allow, deny),
	}
}

func (p aclPlay) create() {
	request := &kmsg.CreateACLsRequest{}
	for range p.random.IntN(12) {
		request.Creations = append(request.Creations, p.anyACL())
	}
	ask(p.scene, request)
}

func (p aclPlay) anyFilter() kmsg.DeleteACLsRequestFilter {
	like := p.anyACL()
	return kmsg.DeleteACLsRequestFilter{
		ResourceType: pick(p.scene, anything, like.ResourceType), ResourceName: mostly(p.scene, &like.ResourceName, nil),
		ResourcePatternType: pick(p.scene, anything, kmsg.ACLResourcePatternTypeMatch, like.ResourcePatternType),
		Principal:           pick(p.scene, nil, &like.Principal), Host: pick(p.scene, nil, &like.Host),
		Operation: pick(p.scene, anything, like.Operation), PermissionType: pick(p.scene, anything, like.PermissionType),
	}
}

func (p aclPlay) describe() {
	f := mostly(p.scene, p.anyFilter(), everyACL)
	ask(p.scene, &kmsg.DescribeACLsRequest{
		ResourceType: f.ResourceType, ResourceName: f.ResourceName, ResourcePatternType: f.ResourcePatternType,
		Principal: f.Principal, Host: f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
	})
}

func (p aclPlay) delete() {
	ask(p.scene, &kmsg.DeleteACLsRequest{Filters: some(p.scene, 0, 2, p.anyFilter(), p.anyFilter())})
}

// playRights has a user with a few rights, which change now and then, take the steps of the other scenes.
func playRights(s *scene) {
	s.t.Cleanup(s.clearACLs)
	steps := []func(*scene) []func(){userOfTopics, userOfTransactions, userOfGroups, userOfTheCluster}[s.round%4](s)
	defer s.actAs(userClient)()
	for range 3 {
		s.grantAnew()
		s.improvise(len(steps), steps...)
	}
}

func (s *scene) grantAnew() {
	defer s.actAs(defaultClient)()
	request := &kmsg.CreateACLsRequest{}
	grant := func(kind kmsg.ACLResourceType, pattern kmsg.ACLResourcePatternType, name string, most int) {
		for _, operation := range some[kmsg.ACLOperation](s, 0, most, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 10, 11, 12) {
			request.Creations = append(request.Creations, kmsg.CreateACLsRequestCreation{
				ResourceType: kind, ResourceName: name, ResourcePatternType: pattern, Operation: operation, PermissionType: mostly(s, allow, deny),
				Principal: mostly(s, userPrincipal, "User:*", "User:bob"), Host: mostly(s, "*", "127.0.0.1", "127.0.0.0/8", "10.0.0.0/8"),
			})
		}
	}
	grant(kmsg.ACLResourceTypeCluster, literal, "kafka-cluster", 4)
	for i, names := range [][]string{{"a", "b", "c", "x.y", "x_y", "absent"}, {"group", "other"}, {"old", "new"}} {
		kind := []kmsg.ACLResourceType{kmsg.ACLResourceTypeTopic, kmsg.ACLResourceTypeGroup, kmsg.ACLResourceTypeTransactionalId}[i]
		grant(kind, prefixed, s.prefix, 3)
		for _, name := range names {
			grant(kind, literal, s.name(name), 4)
		}
	}
	ask(s, &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{everyACL}})
	ask(s, request)
}

func userOfTopics(s *scene) []func() {
	p := topicPlay{s}
	s.createTopics(creation(s.name("a"), 3), creation(s.name("x.y"), 1))
	return []func(){p.create, p.delete, p.grow, p.metadata, p.metadata, p.page, p.describeDirs, p.move, p.reassign, p.elect, func() {
		// Kafka would create a topic with a legal name some time after its answer.
		ask(s, &kmsg.MetadataRequest{
			Topics: []kmsg.MetadataRequestTopic{{Topic: new(s.name("not legal"))}}, AllowAutoTopicCreation: true, IncludeTopicAuthorizedOperations: true,
		})
	}}
}

func userOfTransactions(s *scene) []func() {
	p := newTransactionPlay(s)
	records := &recordPlay{scene: s, plain: p.topics[1], special: p.topics[1], ends: map[partitionKey]int64{}}
	return []func(){
		p.write, p.write, p.addPartitions, p.commitOffsets, p.end, p.read, p.inspectTransactions, p.reinitialise,
		func() {
			// In later versions Kafka names the leader to a follower that it does not know.
			const firstWithReplicaState = 15
			request, version := fetching(p.topics[0], 0, 0), s.versionIn(kmsg.Fetch, 0, firstWithReplicaState)
			if request.ReplicaID = 2; version >= firstWithReplicaState {
				request.ReplicaState.ID = 2
			}
			askAt(s, version, request)
		},
		records.write, records.read, records.list, records.findEpochEnd, records.deleteRecords,
		func() { ask(s, kmsg.NewPtrInitProducerIDRequest()) },
		func() { s.describeProducers(records.anyTopic()) },
		func() { ask(s, abortMarker(producer{id: firstAlias - 1}, s.absentTopic(), 0)) },
	}
}

func userOfGroups(s *scene) []func() {
	p := &consumerPlay{groupPlay: newGroupPlay(s)}
	p.join()
	p.acknowledge()
	other := s.name("other")
	return []func(){
		p.join, p.acknowledge, p.inspect, p.deleteGroups, p.deleteOffsets,
		func() { p.commit(p.anyMember().identity) },
		func() { p.fetchOffsets(noMember) },
		func() { p.heartbeat(p.anyMember().identity) },
		func() { ask(s, &kmsg.JoinGroupRequest{Group: other, MemberID: "stranger", ProtocolType: "consumer"}) },
		func() {
			ask(s, &kmsg.SyncGroupRequest{Group: other, MemberID: "stranger", ProtocolType: new("consumer"), Protocol: new("range")})
		},
		func() {
			ask(s, &kmsg.LeaveGroupRequest{Group: other, MemberID: "stranger", Members: []kmsg.LeaveGroupRequestMember{{MemberID: "stranger"}}})
		},
	}
}

func userOfTheCluster(s *scene) []func() {
	p, acls, settings := clusterPlay{s}, aclPlay{s}, newSettingsPlay(s)
	session := &sessionPlay{scene: s, fetchVersion: s.versionIn(kmsg.Fetch, 7, newest), from: s.createTopics(creation(s.name("b"), 3))[0]}
	return []func(){
		p.describeCluster, p.findCoordinator, p.describeQuorum, p.updateFeatures, p.quotas, acls.describe,
		settings.replace, settings.change, settings.describe, settings.list, session.fetch, session.fetch,
		func() { ask(s, &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{acls.anyACL()}}) },
		acls.delete,
		// When it refuses, Kafka loses the names of the users, and never answers for a null list.
		func() {
			ask(s, &kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{}})
		},
	}
}
