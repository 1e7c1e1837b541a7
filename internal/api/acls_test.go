package api_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/extension"
)

func (c *conn) aclCount() (count int) {
	for _, resource := range ask(c, describing(anyACL())).Resources {
		count += len(resource.ACLs)
	}
	return count
}

func TestACLsSurviveAPowerCutAndBadOnesFailAlone(t *testing.T) {
	s := startGuarded(t, nil)
	c, good := s.dial(), readTopic.acl(allow)
	creations := []kmsg.CreateACLsRequestCreation{good, good}
	for _, spoil := range []func(*kmsg.CreateACLsRequestCreation){
		func(a *kmsg.CreateACLsRequestCreation) { a.ResourceType = kmsg.ACLResourceTypeAny },
		func(a *kmsg.CreateACLsRequestCreation) { a.ResourceType = onCluster },
		func(a *kmsg.CreateACLsRequestCreation) { a.ResourcePatternType = kmsg.ACLResourcePatternTypeMatch },
		func(a *kmsg.CreateACLsRequestCreation) { a.ResourceName = "" },
		func(a *kmsg.CreateACLsRequestCreation) { a.ResourceName = "\xff" },
		func(a *kmsg.CreateACLsRequestCreation) { a.ResourceName = strings.Repeat("x", 5000) },
		func(a *kmsg.CreateACLsRequestCreation) { a.Principal = "alice" },
		func(a *kmsg.CreateACLsRequestCreation) { a.Host = "" },
		func(a *kmsg.CreateACLsRequestCreation) { a.Host = "10.0.0.0/33" },
		func(a *kmsg.CreateACLsRequestCreation) { a.Operation = 100 },
		func(a *kmsg.CreateACLsRequestCreation) { a.PermissionType = kmsg.ACLPermissionTypeAny },
	} {
		creations = append(creations, good)
		spoil(&creations[len(creations)-1])
	}
	for i, result := range ask(c, &kmsg.CreateACLsRequest{Creations: creations}).Results {
		expectCode(t, fmt.Sprint("creation ", i), result.ErrorCode, since(int16(i), 2, kerr.InvalidRequest, nil))
	}
	c = s.powerCut()
	expect(t, "ACLs", c.aclCount(), 1)

	results := ask(c, deleting(kmsg.DeleteACLsRequestFilter{}, anyACL())).Results
	expectCode(t, "a filter of unknowns", results[0].ErrorCode, kerr.InvalidRequest)
	expect(t, "the deleted ACL", results[1].MatchingACLs[0].ResourceName, good.ResourceName)
	expect(t, "ACLs", s.powerCut().aclCount(), 0)
}

func TestOneRequestDeletesAtMostTenThousandACLs(t *testing.T) {
	c := startGuarded(t, nil).dial()
	var creations []kmsg.CreateACLsRequestCreation
	for i := range 10_001 {
		creations = append(creations, readTopic.on(fmt.Sprint(i), allow))
	}
	c.createACLs(creations...)
	one := anyACL()
	one.ResourceName = new("0")
	results := ask(c, deleting(one, anyACL())).Results
	expectCode(t, "the first filter", results[0].ErrorCode, nil)
	expectCode(t, "the second", results[1].ErrorCode, kerr.InvalidRequest)
	expect(t, "deleted ACLs", len(ask(c, deleting(anyACL())).Results[0].MatchingACLs), 10_000)
}

func TestAFetchSessionLosesARevokedRightAndBelongsToItsPrincipal(t *testing.T) {
	s := startGuarded(t, nil)
	admin := s.dial()
	from := admin.newTopic(1)
	admin.createACLs(readTopic.acl(allow))
	session := s.dialAs(alice).openSession(from, 0)
	session.expectNews("at first", ask(session.conn, session.next(nil)))

	next := session.next(nil)
	expectCode(t, "as another", ask(admin, next).ErrorCode, kerr.FetchSessionIDNotFound)
	ask(admin, &kmsg.FetchRequest{ReplicaID: -1, SessionID: session.id, SessionEpoch: -1})
	session.expectNews("after another has tried to close it", ask(session.conn, next))

	admin.setACLs()
	answerOf(ask(session.conn, session.next(nil))).expectError(t, kerr.TopicAuthorizationFailed)
	admin.append(from, 0, pair("secret"))
	refused := answered(ask(session.conn, session.next(nil)))[0]
	expect(t, "the high watermark and the bytes", []int64{refused.HighWatermark, int64(len(refused.RecordBatches))}, []int64{-1, 0})

	admin.createACLs(readTopic.acl(allow))
	session.expectNews("with the right back", ask(session.conn, session.next(nil)), "0 true")
}

func TestARequestGetsWhatItMayHaveOfSeveralTopics(t *testing.T) {
	s := newStage(t)
	open, c := s.admin.newTopic(1), s.dialAs(alice)
	s.admin.createACLs(writeTopic.on(open.name, allow), readTopic.on(open.name, allow), readGroup.acl(allow), writeID.acl(allow))

	writing := s.producer.production(open, 0, "new")
	writing.Topics = append(writing.Topics, s.producer.production(s.orders, 1, "new").Topics...)
	written := ask(c, writing).Topics
	expectCode(t, "the open topic", written[0].Partitions[0].ErrorCode, nil)
	expectCode(t, "the other", written[1].Partitions[0].ErrorCode, kerr.TopicAuthorizationFailed)
	expect(t, "partitions in the transaction", strings.Count(string(answerOf(s.producer.status())), `"Partitions":[0]`), 2)

	committing := s.idle.committing(2, 0)
	committing.Topics = append(committing.Topics, (&member{of: open}).committing(1, 0).Topics...)
	committed := ask(c, committing).Topics
	expectCode(t, "the open topic", committed[1].Partitions[0].ErrorCode, nil)
	expect(t, "the other's offset", s.idle.committed(0), 1)

	for _, got := range []answer{
		answerOf(ask(c.at(kmsg.OffsetFetch, 7), &kmsg.OffsetFetchRequest{Group: s.idle.group})),
		answerOf(ask(c, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{s.producer.name}})),
		// With room for one partition, a cursor would name the next topic.
		answerOf(ask(c, &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 1})),
	} {
		if got.expectError(t, nil); !strings.Contains(string(got), open.name) || strings.Count(string(got), "topic-") != 1 {
			t.Errorf("want %s alone in %s", open.name, got)
		}
	}
}

func TestAnswersShowTheCallersOwnOperations(t *testing.T) {
	s := newStage(t)
	c := s.dialAs(alice)
	s.admin.createACLs(writeTopic.acl(allow), deleteGroup.acl(allow), createAny.acl(allow))
	const describe = 1 << kmsg.ACLOperationDescribe
	metadata := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &s.orders.name}}, IncludeTopicAuthorizedOperations: true}
	expect(t, "on the topic", ask(c, metadata).Topics[0].AuthorizedOperations, describe|1<<kmsg.ACLOperationWrite)
	group := &kmsg.DescribeGroupsRequest{Groups: []string{s.idle.group}, IncludeAuthorizedOperations: true}
	expect(t, "on the group", ask(c, group).Groups[0].AuthorizedOperations, describe|1<<kmsg.ACLOperationDelete)
	cluster := &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true}
	expect(t, "on a cluster that she may not describe", ask(c, cluster).ClusterAuthorizedOperations, 0)
	s.admin.createACLs(describeCluster.acl(allow))
	expect(t, "on the cluster", ask(c, cluster).ClusterAuthorizedOperations, describe|1<<kmsg.ACLOperationCreate)
}

func TestCreatingATopicShowsNeitherItsSettingsNorItsRival(t *testing.T) {
	s := startGuarded(t, nil)
	admin, c := s.dial(), s.dialAs(alice)
	admin.createACLs(createAny.acl(allow))
	created := c.createTopics(creation("topic-a.b", 1))[0]
	expectCode(t, "its settings", created.ConfigErrorCode, kerr.TopicAuthorizationFailed)
	expect(t, "how many are shown", len(created.Configs), 0)
	namesRival := func() bool {
		return strings.Contains(*c.createTopics(creation("topic-a_b", 1))[0].ErrorMessage, "topic-a.b")
	}
	expect(t, "whether the rival is named", namesRival(), false)
	admin.createACLs(describeTopic.acl(allow))
	expect(t, "whether it is named to one who may describe it", namesRival(), true)
}

func TestAnExpressionMatchesOnlyWhatEachMemberMayDescribe(t *testing.T) {
	s := startGuarded(t, nil)
	admin := s.dial()
	open, secret := admin.newTopic(2), admin.newTopic(2)
	admin.createACLs(readGroup.acl(allow), describeTopic.on(open.name, allow))
	few := &member{conn: s.dialAs(alice), group: admin.newMember(open).group, generation: -1}
	every := &member{conn: admin, group: few.group, generation: -1}
	held, forbidden := map[*member][]kmsg.ConsumerGroupHeartbeatRequestTopic{}, secret
	// settle returns how many partitions each member ends with.
	settle := func(members ...*member) (counts []int) {
		for _, m := range slices.Repeat(members, 4) {
			request := m.beating()
			request.SubscribedTopicNames, request.SubscribedTopicRegex, request.Topics = nil, new("topic-.*"), append(request.Topics[:0], held[m]...)
			response := m.beat(request)
			expectCode(t, "ConsumerGroupHeartbeat", response.ErrorCode, nil)
			held[m], counts = nil, append(counts, 0)
			for _, assigned := range response.Assignment.Topics {
				held[m], counts[len(counts)-1] = append(held[m], kmsg.ConsumerGroupHeartbeatRequestTopic(assigned)), counts[len(counts)-1]+len(assigned.Partitions)
				if m == few && assigned.TopicID == forbidden.id {
					t.Fatalf("alice was given %s", forbidden.name)
				}
			}
		}
		return counts[len(counts)-len(members):]
	}
	expect(t, "alone", settle(few), []int{2})
	epoch := few.generation
	admin.deleteTopic(secret)
	forbidden = admin.newTopic(4)
	expect(t, "beside a new topic", settle(few), []int{2})
	expect(t, "her epoch", few.generation, epoch)
	expect(t, "with a member that sees all", settle(every, few), []int{4, 2})
	forbidden = admin.newTopic(2)
	expect(t, "after he has seen a new topic first", settle(every, few), []int{6, 2})

	every.conn = s.powerCut()
	admin, few.conn = every.conn, s.dialAs(alice)
	expect(t, "after a restart", settle(every, few), []int{6, 2})
	admin.setACLs(readGroup.acl(allow))
	expect(t, "without her right", settle(few, every), []int{0, 8})
	forbidden = absent()
	admin.createACLs(describeTopic.acl(allow))
	expect(t, "with all rights", settle(few, every), []int{4, 4})
}

func TestAPlanNamesNoHiddenGroupAndALeaseIsItsOwners(t *testing.T) {
	s := startGuarded(t, nil)
	admin, c := s.dial(), s.dialAs(alice)
	of := admin.newTopic(1, "segment.ms=1", "retention.hold.groups=group-behind")
	for i := range int64(3) {
		admin.append(of, 0, build(batch.Plain(), "old", epoch+i*1000))
		time.Sleep(2 * time.Millisecond)
	}
	behind := admin.newMember(of)
	behind.group = "group-behind"
	expectCode(t, "OffsetCommit", behind.commit(0, 1), nil)
	admin.createACLs(deleteTopic.acl(allow))
	askOwn(admin, extension.Lease, extension.LeaseRequest{Name: "reader", Millis: 60_000, From: []extension.Position{{TopicID: of.id}}})
	askOwn(c, extension.Lease, extension.LeaseRequest{Name: "reader"})

	plan := func() string {
		return string(answerOf(askOwn(c, extension.Detach, extension.CutRequest{Topic: of.name, BeforeOffset: 3, DryRun: true})))
	}
	if got := plan(); strings.Contains(got, behind.group) || !strings.Contains(got, "a group that you may not describe") || !strings.Contains(got, "lease reader") {
		t.Errorf("want a nameless group and the lease in %s", got)
	}
	admin.createACLs(describeGroup.acl(allow))
	if got := plan(); !strings.Contains(got, behind.group) {
		t.Errorf("want %s in %s", behind.group, got)
	}
}

func TestAReaderCannotTakeTheLeasesThatABackupNeeds(t *testing.T) {
	s := startGuarded(t, nil)
	admin, c := s.dial(), s.dialAs(alice)
	from := []extension.Position{{TopicID: admin.newTopic(1).id}}
	admin.createACLs(readTopic.acl(allow))
	granted := 0
	for i := range 129 {
		if _, err := extension.Lease.Send(t.Context(), ownRequestor{c}, extension.LeaseRequest{Name: strings.Repeat("r", i+1), Millis: 60_000, From: from}); err == nil {
			granted++
		}
	}
	_, err := extension.Lease.Send(t.Context(), ownRequestor{admin}, extension.LeaseRequest{Name: "backup", Millis: 60_000, From: from})
	if must(t, err); granted != 128 {
		t.Errorf("the reader got %d leases", granted)
	}
}
