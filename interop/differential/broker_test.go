package differential

import (
	"context"
	"net/netip"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

const (
	// patience bounds each wait for an answer or a state. Only a failing test waits that long.
	patience      = time.Minute
	timeoutMillis = int32(patience / time.Millisecond)
	nodeID        = 1
	// barrierGroup's settings are changed to find out how far Kafka has got.
	barrierGroup = "barrier"
)

// broker is one of the two, with a connection for the questions whose answers are not compared.
type broker struct {
	name, addr, clusterID, dir string
	// userAddr is where userClient signs in.
	userAddr string
	port     int32
	conn     *client.Conn
	// lags is set for Kafka, which applies a change of the metadata after it has answered.
	lags     bool
	barriers int
}

func newBroker(t *testing.T, name, addr, userAddr string) *broker {
	conn, err := client.Dial(addr)
	rig.Check(t, err)
	t.Cleanup(conn.Close)
	b := &broker{name: name, addr: addr, userAddr: userAddr, port: portOf(addr), conn: conn}
	b.clusterID = look(t, b, 0, kmsg.NewPtrDescribeClusterRequest()).ClusterID
	b.dir = look(t, b, 1, kmsg.NewPtrDescribeLogDirsRequest()).Dirs[0].Dir
	return b
}

func portOf(addr string) int32 { return int32(netip.MustParseAddrPort(addr).Port()) }

func (b *broker) dial(t *testing.T, clientID string) *client.Conn {
	if clientID != userClient {
		conn, err := client.Dial(b.addr)
		rig.Check(t, err)
		return conn
	}
	conn, err := client.Dial(b.userAddr)
	rig.Check(t, err)
	user := &broker{conn: conn}
	look(t, user, 1, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
	rig.Check(t, kerr.ErrorForCode(look(t, user, 1, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00alice\x00secret")}).ErrorCode))
	return conn
}

// typed is a request that knows the type of its answer.
type typed[Response kmsg.Response] interface {
	kmsg.Request
	RequestWith(context.Context, kmsg.Requestor) (Response, error)
}

// look asks one broker, in its own terms.
func look[Response kmsg.Response](t *testing.T, b *broker, version int16, request typed[Response]) Response {
	t.Helper()
	request.SetVersion(version)
	response := request.ResponseKind()
	rig.Check(t, b.conn.SendExactly(request, "observer"))
	rig.Check(t, b.conn.ReceiveExactly(response))
	return response.(Response)
}

func (b *broker) await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s never got to where %s", b.name, what)
		}
	}
}

// awaitCoordinators creates the internal topics, and waits until both partitions of each are loaded.
func (b *broker) awaitCoordinators(t *testing.T) {
	keys := []string{"a", "b"}
	for kind := range int8(2) {
		b.await(t, "it has coordinators", func() bool {
			return look(t, b, 3, &kmsg.FindCoordinatorRequest{CoordinatorKey: keys[0], CoordinatorType: kind}).ErrorCode == 0
		})
	}
	for i, key := range keys {
		b.await(t, "its coordinators have loaded", func() bool {
			return look(t, b, 5, &kmsg.DescribeGroupsRequest{Groups: keys}).Groups[i].ErrorCode == 0 &&
				b.transactionState(t, key).ErrorCode == kerr.TransactionalIDNotFound.Code
		})
	}
	b.await(t, "it has producer ids", func() bool { return look(t, b, 4, kmsg.NewPtrInitProducerIDRequest()).ErrorCode == 0 })
}

// awaitMetadata returns once every change that has been answered is in effect. Kafka applies changes
// in order, in batches, and shows each batch before it has acted on it. So it has acted on everything
// once it shows a change that was made after it showed an earlier one.
func (b *broker) awaitMetadata(t *testing.T) {
	for i := 0; b.lags && i < 2; i++ {
		b.barriers++
		const name = "consumer.session.timeout.ms"
		value := strconv.Itoa(100_000 + b.barriers%100_000)
		look(t, b, 1, change(kmsg.ConfigResourceTypeGroupConfig, barrierGroup, name, value))
		b.await(t, "it shows a changed setting", func() bool {
			return *look(t, b, 4, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{
				ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: barrierGroup, ConfigNames: []string{name},
			}}}).Resources[0].Configs[0].Value == value
		})
	}
}

func (b *broker) transactionState(t *testing.T, id string) kmsg.DescribeTransactionsResponseTransactionState {
	return look(t, b, 0, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}}).TransactionStates[0]
}

// awaitMarkers returns once a transaction that is being ended has ended.
func (b *broker) awaitMarkers(t *testing.T, id string) {
	b.await(t, id+" has ended", func() bool {
		return !slices.Contains([]string{"PrepareCommit", "PrepareAbort", "PrepareEpochFence"}, b.transactionState(t, id).State)
	})
}

// settle waits for what a request goes on doing after its answer.
func (b *broker) settle(t *testing.T, request kmsg.Request) {
	switch request := request.(type) {
	case *kmsg.CreateTopicsRequest, *kmsg.DeleteTopicsRequest, *kmsg.CreatePartitionsRequest,
		*kmsg.AlterConfigsRequest, *kmsg.IncrementalAlterConfigsRequest, *kmsg.AlterClientQuotasRequest,
		*kmsg.CreateACLsRequest, *kmsg.DeleteACLsRequest, *kmsg.AlterUserSCRAMCredentialsRequest:
		b.awaitMetadata(t)
	case *kmsg.EndTxnRequest:
		b.awaitMarkers(t, request.TransactionalID)
	case *kmsg.InitProducerIDRequest:
		if request.TransactionalID != nil {
			b.awaitMarkers(t, *request.TransactionalID)
		}
	}
}
