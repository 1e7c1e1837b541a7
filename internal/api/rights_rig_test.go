package api_test

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/acl"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/wire"
)

const (
	alice = "User:alice"
	bob   = "User:bob"

	allow = kmsg.ACLPermissionTypeAllow
	deny  = kmsg.ACLPermissionTypeDeny

	onTopic   = kmsg.ACLResourceTypeTopic
	onGroup   = kmsg.ACLResourceTypeGroup
	onCluster = kmsg.ACLResourceTypeCluster
	onID      = kmsg.ACLResourceTypeTransactionalId
)

// guardedSettings leave those who do not sign in free to do everything.
var guardedSettings = settings{
	"authorizer.class.name": config.StandardAuthorizer, "super.users": wire.Anonymous,
	"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1",
}

// signedIn stands in for authentication.
type signedIn struct {
	wire.Handler
	principal string
}

func (h signedIn) Connect(client *wire.Client) (wire.Session, error) {
	session, err := h.Handler.Connect(client)
	client.Principal = h.principal
	return session, err
}

func (s *server) dialAs(principal string) *conn {
	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(s.t, err)
	listeners := []wire.Listener{{Name: "PLAINTEXT", Socket: socket}}
	s.t.Cleanup(wire.Serve(signedIn{s.handler, principal}, listeners, wire.Options{MaxRequestBytes: 100 << 20}).Close)
	return dial(s.t, socket.Addr().String())
}

// right is an operation on all the resources of one type that these tests make.
type right struct {
	op   kmsg.ACLOperation
	kind kmsg.ACLResourceType
}

var prefixes = map[kmsg.ACLResourceType]string{onTopic: "topic-", onGroup: "group-", onID: "txn-"}

func (r right) acl(permission kmsg.ACLPermissionType) kmsg.CreateACLsRequestCreation {
	if r.kind == onCluster {
		return r.on(acl.Cluster, permission)
	}
	creation := r.on(prefixes[r.kind], permission)
	creation.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed
	return creation
}

// on returns alice's ACL for one resource.
func (r right) on(name string, permission kmsg.ACLPermissionType) kmsg.CreateACLsRequestCreation {
	return kmsg.CreateACLsRequestCreation{
		ResourceType: r.kind, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: alice, Host: "*", Operation: r.op, PermissionType: permission,
	}
}

func (c *conn) createACLs(creations ...kmsg.CreateACLsRequestCreation) {
	c.t.Helper()
	for _, result := range ask(c, &kmsg.CreateACLsRequest{Creations: creations}).Results {
		expectCode(c.t, "CreateAcls", result.ErrorCode, nil)
	}
}

func anyACL() kmsg.DeleteACLsRequestFilter {
	return kmsg.DeleteACLsRequestFilter{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
}

func describing(f kmsg.DeleteACLsRequestFilter) *kmsg.DescribeACLsRequest {
	return &kmsg.DescribeACLsRequest{
		ResourceType: f.ResourceType, ResourceName: f.ResourceName, ResourcePatternType: f.ResourcePatternType,
		Principal: f.Principal, Host: f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
	}
}

func deleting(filters ...kmsg.DeleteACLsRequestFilter) *kmsg.DeleteACLsRequest {
	return &kmsg.DeleteACLsRequest{Filters: filters}
}

// setACLs replaces all that there are.
func (c *conn) setACLs(creations ...kmsg.CreateACLsRequestCreation) {
	c.t.Helper()
	expectCode(c.t, "DeleteAcls", ask(c, deleting(anyACL())).Results[0].ErrorCode, nil)
	c.createACLs(creations...)
}

// ownRequestor sends Cordwood's own requests.
type ownRequestor struct{ *conn }

func (c ownRequestor) Request(_ context.Context, request kmsg.Request) (kmsg.Response, error) {
	c.send(request)
	reply, err := c.read()
	if err != nil {
		return nil, err
	}
	response := request.ResponseKind()
	return response, response.ReadFrom(reply[4:])
}

// ownAnswer has the response to one of Cordwood's own requests, or its refusal.
type ownAnswer[Response any] struct {
	Response Response
	Refusal  *extension.Error
}

func askOwn[Request, Response any](c *conn, operation extension.Operation[Request, Response], request Request) ownAnswer[Response] {
	c.t.Helper()
	response, err := operation.Send(context.Background(), ownRequestor{c}, request)
	refusal, refused := errors.AsType[*extension.Error](err)
	if !refused {
		must(c.t, err)
	}
	return ownAnswer[Response]{response, refusal}
}

// answer is a response of any type, as JSON.
type answer string

func answerOf[Response any](response Response) answer {
	text, err := json.Marshal(response)
	if err != nil {
		panic(err)
	}
	return answer(text)
}

// stage is a broker with an authorizer, and with something for each request to act on.
type stage struct {
	*server
	admin                   *conn
	orders, mirror, deleted topic
	// classic leads a group, consumer is alone in one of KIP-848, and idle has only committed an offset.
	classic, consumer, idle *member
	// producer has written to orders in a transaction that is open.
	producer *transactor
}

func startGuarded(t *testing.T, overrides settings) *server {
	all := maps.Clone(guardedSettings)
	maps.Copy(all, overrides)
	return start(t, all)
}

func newStage(t *testing.T) *stage {
	s := &stage{server: startGuarded(t, settings{"log.dirs": "/data,/more"})}
	c := s.dial()
	s.admin, s.orders, s.mirror, s.deleted = c, c.newTopic(2), c.newTopic(1, "mirror.source=elsewhere"), c.newTopic(1, "undelete.window.ms=3600000")
	expectCode(t, "DeleteTopics", c.deleteTopic(s.deleted).ErrorCode, nil)
	c.append(s.orders, 0, pair("kept"))
	s.classic, s.consumer, s.idle = c.newMember(s.orders).lead(), c.newMember(s.orders).beatUntil(2), c.newMember(s.orders)
	expectCode(t, "OffsetCommit", s.idle.commit(0, 1), nil)
	s.producer = c.newTransactor()
	s.producer.put(s.orders, 0, "open")
	return s
}

// empty returns the stage with the names of things that do not exist. Ids stay, since Kafka tells which are in use.
func (s *stage) empty() *stage {
	other := *s
	other.orders.name = absent().name
	for _, m := range []**member{&other.classic, &other.consumer, &other.idle} {
		renamed := **m
		renamed.group, renamed.of = renamed.group+"-absent", other.orders
		*m = &renamed
	}
	other.producer = s.producer.twin()
	other.producer.name += "-absent"
	return &other
}

// state changes with the metadata, with any log, the coordinators' included, and with any group's members.
func (s *stage) state() []answer {
	cut := askOwn(s.admin, extension.BackupCut, struct{}{}).Response
	if cut.Taken = (time.Time{}); reflect.ValueOf(cut).IsZero() {
		s.t.Fatal("there is no cut")
	}
	return []answer{
		answerOf(cut), answerOf(ask(s.admin, describingQuorum()).Topics[0].Partitions[0].HighWatermark),
		answerOf(askOwn(s.admin, extension.PlanRetention, extension.PlanRequest{})),
		answerOf(ask(s.admin, kmsg.NewPtrDescribeLogDirsRequest()).Dirs[0].Topics),
		answerOf(ask(s.admin, kmsg.NewPtrListGroupsRequest())), answerOf(s.classic.describeGroup()),
	}
}

func describingQuorum() *kmsg.DescribeQuorumRequest {
	return &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
	}}
}
