package api

import (
	"context"
	"errors"
	"math"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/wire"
)

// Limits on the size of a request. socket.request.max.bytes applies as well.
const (
	// fixedBytes is for requests that hold a few strings at most.
	fixedBytes = 128 << 10
	// listBytes and fetchBytes let a request name every partition that a broker can have.
	listBytes  = 4 << 20
	fetchBytes = 8 << 20
	anyBytes   = math.MaxInt32
)

// row describes one kind of request.
type row struct {
	key                    kmsg.Key
	minVersion, maxVersion int16
	maxBytes               int
	serve                  serveFunc
}

// serveFunc appends the answer to reply. An error closes the connection.
type serveFunc func(c call, ctx context.Context, body []byte, reply *wire.Reply) error

// table lists every request that is served, in order of key. Dispatch, the answer to ApiVersions
// and the list in docs/protocol.md all come from it.
func table() []row {
	return []row{
		{kmsg.Produce, 3, 13, anyBytes, call.produce},
		{kmsg.Fetch, 4, 18, fetchBytes, call.fetch},
		{kmsg.ListOffsets, 1, 11, listBytes, decoded(call.listOffsets)},
		{kmsg.Metadata, 0, 13, listBytes, decoded(call.metadata)},
		{kmsg.OffsetCommit, 2, 10, fetchBytes, waiting(call.offsetCommit)},
		{kmsg.OffsetFetch, 1, 10, listBytes, waiting(call.offsetFetch)},
		{kmsg.FindCoordinator, 0, 6, fixedBytes, decoded(call.findCoordinator)},
		{kmsg.JoinGroup, 0, 9, listBytes, waiting(call.joinGroup)},
		{kmsg.Heartbeat, 0, 4, fixedBytes, waiting(call.heartbeat)},
		{kmsg.LeaveGroup, 0, 5, listBytes, waiting(call.leaveGroup)},
		{kmsg.SyncGroup, 0, 5, listBytes, waiting(call.syncGroup)},
		{kmsg.DescribeGroups, 0, 6, listBytes, waiting(call.describeGroups)},
		{kmsg.ListGroups, 0, 5, fixedBytes, waiting(call.listGroups)},
		{kmsg.SASLHandshake, 0, 1, fixedBytes, call.saslHandshake},
		{kmsg.ApiVersions, 0, 5, fixedBytes, call.negotiate},
		{kmsg.CreateTopics, 2, 7, listBytes, decoded(call.createTopics)},
		{kmsg.DeleteTopics, 1, 6, listBytes, decoded(call.deleteTopics)},
		{kmsg.DeleteRecords, 0, 2, listBytes, waiting(call.deleteRecords)},
		{kmsg.InitProducerID, 0, 5, fixedBytes, waiting(call.initProducerID)},
		{kmsg.OffsetForLeaderEpoch, 2, 4, listBytes, decoded(call.offsetForLeaderEpoch)},
		{kmsg.AddPartitionsToTxn, 0, 5, listBytes, waiting(call.addPartitionsToTxn)},
		{kmsg.AddOffsetsToTxn, 0, 4, fixedBytes, waiting(call.addOffsetsToTxn)},
		{kmsg.EndTxn, 0, 5, fixedBytes, waiting(call.endTxn)},
		{kmsg.WriteTxnMarkers, 1, 2, listBytes, waiting(call.writeTxnMarkers)},
		{kmsg.TxnOffsetCommit, 0, 6, listBytes, waiting(call.txnOffsetCommit)},
		{kmsg.DescribeACLs, 1, 3, fixedBytes, decoded(call.describeACLs)},
		{kmsg.CreateACLs, 1, 3, listBytes, decoded(call.createACLs)},
		{kmsg.DeleteACLs, 1, 3, listBytes, decoded(call.deleteACLs)},
		{kmsg.DescribeConfigs, 1, 4, listBytes, decoded(call.describeConfigs)},
		{kmsg.AlterConfigs, 0, 2, listBytes, decoded(call.alterConfigs)},
		{kmsg.AlterReplicaLogDirs, 1, 2, listBytes, decoded(call.alterReplicaLogDirs)},
		{kmsg.DescribeLogDirs, 1, 5, listBytes, decoded(call.describeLogDirs)},
		{kmsg.SASLAuthenticate, 0, 2, fixedBytes, call.saslAuthenticate},
		{kmsg.CreatePartitions, 0, 3, listBytes, decoded(call.createPartitions)},
		{kmsg.DeleteGroups, 0, 3, listBytes, waiting(call.deleteGroups)},
		{kmsg.ElectLeaders, 0, 2, listBytes, decoded(call.electLeaders)},
		{kmsg.IncrementalAlterConfigs, 0, 1, listBytes, decoded(call.incrementalAlterConfigs)},
		{kmsg.AlterPartitionAssignments, 0, 1, listBytes, decoded(call.alterPartitionReassignments)},
		{kmsg.ListPartitionReassignments, 0, 0, listBytes, decoded(call.listPartitionReassignments)},
		{kmsg.OffsetDelete, 0, 0, listBytes, waiting(call.offsetDelete)},
		{kmsg.DescribeClientQuotas, 0, 1, fixedBytes, decoded(call.describeClientQuotas)},
		{kmsg.AlterClientQuotas, 0, 1, listBytes, decoded(call.alterClientQuotas)},
		{kmsg.DescribeUserSCRAMCredentials, 0, 0, fixedBytes, decoded(call.describeUserSCRAMCredentials)},
		{kmsg.AlterUserSCRAMCredentials, 0, 0, listBytes, decoded(call.alterUserSCRAMCredentials)},
		{kmsg.DescribeQuorum, 0, 2, fixedBytes, waiting(call.describeQuorum)},
		{kmsg.UpdateFeatures, 0, 2, fixedBytes, decoded(call.updateFeatures)},
		{kmsg.DescribeCluster, 0, 2, fixedBytes, decoded(call.describeCluster)},
		{kmsg.DescribeProducers, 0, 0, listBytes, decoded(call.describeProducers)},
		{kmsg.UnregisterBroker, 0, 0, fixedBytes, waiting(call.unregisterBroker)},
		{kmsg.DescribeTransactions, 0, 0, listBytes, waiting(call.describeTransactions)},
		{kmsg.ListTransactions, 0, 2, fixedBytes, waiting(call.listTransactions)},
		{kmsg.ConsumerGroupHeartbeat, 0, 1, listBytes, waiting(call.consumerGroupHeartbeat)},
		{kmsg.ConsumerGroupDescribe, 0, 1, listBytes, waiting(call.consumerGroupDescribe)},
		{kmsg.ListConfigResources, 0, 1, fixedBytes, decoded(call.listConfigResources)},
		{kmsg.DescribeTopicPartitions, 0, 0, listBytes, decoded(call.describeTopicPartitions)},
		{kmsg.AddRaftVoter, 0, 1, fixedBytes, waiting(call.addRaftVoter)},
		{kmsg.RemoveRaftVoter, 0, 0, fixedBytes, waiting(call.removeRaftVoter)},
	}
}

// name is Kafka's, from which kmsg's differs here and there.
func (r row) name() string {
	return strings.NewReplacer("ID", "Id", "ACL", "Acl", "SCRAM", "Scram", "SASL", "Sasl", "Assignments", "Reassignments").Replace(r.key.Name())
}

func (r row) serves(version int16) bool { return r.minVersion <= version && version <= r.maxVersion }

// firstFlexible returns the first version with compact lengths and tagged fields.
func (r row) firstFlexible() int16 {
	request := r.key.Request()
	for version := range r.maxVersion + 1 {
		if request.SetVersion(version); request.IsFlexible() {
			return version
		}
	}
	return math.MaxInt16
}

// decoded serves a request through kmsg. Its strings are copies, which answer may keep.
func decoded[Request kmsg.Request, Response kmsg.Response](answer func(call, Request) Response) serveFunc {
	return waiting(func(c call, _ context.Context, request Request) Response { return answer(c, request) })
}

// waiting is decoded for a request whose answer may wait. Its byte slices point into the socket's buffer.
func waiting[Request kmsg.Request, Response kmsg.Response](answer func(call, context.Context, Request) Response) serveFunc {
	return func(c call, ctx context.Context, body []byte, reply *wire.Reply) error {
		request, err := decode[Request](c, body)
		if err != nil {
			return err
		}
		return encode(reply, answer(c, ctx, request), c.version)
	}
}

func encode(reply *wire.Reply, response kmsg.Response, version int16) error {
	response.SetVersion(version)
	encoded := response.AppendTo(reply.Bytes)
	if encoded == nil {
		return errors.New("the answer would hold a string that is too long for its field")
	}
	reply.Bytes = encoded
	return nil
}
