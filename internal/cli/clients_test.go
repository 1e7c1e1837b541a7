package cli

import (
	"context"
	"hash/crc32"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// longSession outlasts any script.
const longSession = 10 * time.Minute

func scriptClient(ts *testscript.TestScript, options ...kgo.Opt) (context.Context, *kgo.Client) {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(ts.Getenv("ADDR")), kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }))...)
	ts.Check(err)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	ts.Defer(func() {
		cancel()
		client.Close()
	})
	return ctx, client
}

// scriptJoin adds a static member that then says nothing more: join classic|consumer|connect GROUP INSTANCE TOPIC.
func scriptJoin(ts *testscript.TestScript, _ bool, args []string) {
	ctx, client := scriptClient(ts, kgo.ClientID("app"))
	kind, group, instance, topics := args[0], args[1], args[2], args[3:]
	if kind == consumerGroup {
		request := kmsg.NewPtrConsumerGroupHeartbeatRequest()
		request.Group, request.MemberID, request.InstanceID, request.SubscribedTopicNames = group, "member-1", &instance, topics
		request.RebalanceTimeoutMillis, request.Topics = int32(longSession.Milliseconds()), []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		response, err := request.RequestWith(ctx, client)
		ts.Check(err)
		ts.Check(kerr.ErrorForCode(response.ErrorCode))
		return
	}
	join := kmsg.NewPtrJoinGroupRequest()
	join.Group, join.InstanceID, join.ProtocolType = group, &instance, map[string]string{classicGroup: consumerProtocol, "connect": "connect"}[kind]
	join.SessionTimeoutMillis, join.RebalanceTimeoutMillis = int32(longSession.Milliseconds()), int32(longSession.Milliseconds())
	join.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: (&kmsg.ConsumerMemberMetadata{Topics: topics}).AppendTo(nil)}}
	joined, err := join.RequestWith(ctx, client)
	ts.Check(err)
	ts.Check(kerr.ErrorForCode(joined.ErrorCode))
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: topics[0], Partitions: []int32{0, 1}}}}
	sync := kmsg.SyncGroupRequest{
		Group: group, Generation: joined.Generation, MemberID: joined.MemberID, InstanceID: &instance, ProtocolType: &join.ProtocolType, Protocol: joined.Protocol,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: assignment.AppendTo(nil)}},
	}
	synced, err := sync.RequestWith(ctx, client)
	ts.Check(err)
	ts.Check(kerr.ErrorForCode(synced.ErrorCode))
}

// scriptBegin leaves a transaction open in partition 0 of each topic: begin ID TOPIC...
func scriptBegin(ts *testscript.TestScript, _ bool, args []string) {
	ctx, client := scriptClient(ts, kgo.TransactionalID(args[0]), kgo.TransactionTimeout(longSession), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	ts.Check(client.BeginTransaction())
	for _, topic := range args[1:] {
		ts.Check(client.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: []byte("open")}).FirstErr())
	}
}

// scriptHang opens a transaction of producer 4242 that no coordinator knows of, in partition 0: hang TOPIC.
// The broker must not verify transactions.
func scriptHang(ts *testscript.TestScript, _ bool, args []string) {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.Produce.Int16(), 11)
	ctx, client := scriptClient(ts, kgo.MaxVersions(versions))
	const transactional, lengthEnd, crcEnd = 1 << 4, 12, 21
	record := kmsg.Record{Value: []byte("hanging")}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	now := time.Now().UnixMilli()
	batch := kmsg.RecordBatch{Magic: 2, Attributes: transactional, FirstTimestamp: now, MaxTimestamp: now, ProducerID: 4242, NumRecords: 1, Records: record.AppendTo(nil)}
	draft := batch.AppendTo(nil)
	batch.Length, batch.CRC = int32(len(draft)-lengthEnd), int32(crc32.Checksum(draft[crcEnd:], crc32.MakeTable(crc32.Castagnoli)))
	request := kmsg.ProduceRequest{TransactionID: new("lost"), Acks: -1, TimeoutMillis: int32(patience.Milliseconds()), Topics: []kmsg.ProduceRequestTopic{
		{Topic: args[0], Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch.AppendTo(nil)}}},
	}}
	response, err := request.RequestWith(ctx, client)
	ts.Check(err)
	ts.Check(kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode))
}
