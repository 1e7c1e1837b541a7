package releases

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/brokertest"
	"github.com/cordwood/cordwood/internal/backup"
	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/inspect"
	"github.com/cordwood/cordwood/internal/testkit"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/log"
)

var record = flag.String("record", "", "write a set of this name with the present code")

const (
	centuryMs = "3153600000000"
	// transactionTimeout outlasts the writing of an archive.
	transactionTimeout = 10 * time.Second
)

// TestRecord writes one history, and keeps the files at several points of it.
func TestRecord(t *testing.T) {
	if *record == "" {
		t.Skip("it needs -record")
	}
	set := filepath.Join("testdata", *record)
	must(t, os.MkdirAll("testdata", 0o755))
	must(t, os.Mkdir(set, 0o755)) // It fails rather than replace a set.
	keep := func(name, dir string, seen listing) {
		must(t, os.WriteFile(filepath.Join(set, name+".txt"), []byte(strings.Join(seen, "\n")+"\n"), 0o644))
		if dir != "" {
			must(t, os.WriteFile(filepath.Join(set, name+".tar.gz"), pack(t, dir), 0o644))
		}
	}

	dir, storeDir := t.TempDir(), t.TempDir()
	hidden := recordPast(t, dir)
	b := brokertest.Start(t, brokertest.Options{DataDir: dir, Settings: timeless})
	s, store := connect(t, b.Addr()), backup.NewDirStore(vfs.OS{}, storeDir)
	must(t, s.backUp(store))
	keep("backup-1", "", s.describe())
	s.goOn("before the second backup")
	must(t, s.backUp(store))
	_, err := backup.Verify(s.ctx, store, 0, quiet)
	must(t, err)
	keep("backup", storeDir, s.describe())

	s.create("purged", 1, "undelete.window.ms=0")
	must(t, s.conn.DeleteTopic("purged"))
	seen := s.describe()
	b.Stop()
	keep("stopped", dir, slices.Concat(seen, hidden))

	b.Restart()
	seen = connect(t, b.Addr()).goOnWithANewTopic("recent")
	b.Crash()
	keep("crashed", dir, slices.Concat(seen, hidden))

	// The files of a broker that is idle are as SIGKILL would leave them.
	b.Restart()
	b.Stop()
	node, err := start(t, dir, voter)
	must(t, err)
	keep("voter", dir, slices.Concat(connect(t, node.Addr()).goOnWithANewTopic("clustered"), hidden))
}

// goOnWithANewTopic returns what it sees at the end. Some of that is in the journal only.
func (s *session) goOnWithANewTopic(name string) listing {
	s.create(name, 1)
	s.write(name, 0, "newer than the snapshot", 2)
	s.goOn("after " + name)
	return s.describe()
}

// recordPast leaves a stopped directory that the background jobs and a repair have worked on. It returns the
// records that are hidden in it.
func recordPast(t *testing.T, dir string) (hidden listing) {
	busy := map[string]string{"log.initial.task.delay.ms": "0", "log.cleaner.enable": "true", "log.cleaner.backoff.ms": "10", "log.scrub.interval.ms": "200"}
	b := brokertest.Start(t, brokertest.Options{DataDir: dir, Settings: with(timeless, busy)})
	s := connect(t, b.Addr())
	s.writeTopics()
	s.writeGroups()
	s.writeAccess()
	s.transact("first", kgo.TryCommit)
	s.transact("void: aborted", kgo.TryAbort)
	s.transact("second", kgo.TryCommit)
	s.outgrowTheMetadataJournal()

	hidden = slices.Concat(s.records("hidden", "archive", 0), s.records("hidden", "mistake", 0))
	_, err := extension.Detach.Send(s.ctx, s.client, extension.CutRequest{Topic: "archive", BeforeOffset: 20})
	must(t, errors.Join(err, s.conn.DeleteTopic("mistake")))
	testkit.Eventually(t, "the scrub has noted its place", func() bool {
		_, err := os.Stat(filepath.Join(dir, "cordwood-scrub"))
		return err == nil
	})
	b.Stop()

	path := filepath.Join(dir, "scratched-0", "00000000000000000000.log")
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, bytes.Replace(data, []byte("scratched 2"), []byte("SCRATCHED 2"), 1), 0o644))
	_, err = inspect.Repair(s.ctx, dir, inspect.Options{})
	must(t, err)

	stray, err := log.Open(filepath.Join(dir, "unknown-0"), log.Options{TopicID: [16]byte{1, 2, 3}})
	must(t, err)
	_, err = stray.AppendRecords(s.ctx, log.Record{Value: []byte("of no topic")})
	must(t, errors.Join(err, stray.Close()))
	return hidden
}

func with(layers ...map[string]string) map[string]string {
	all := map[string]string{}
	for _, layer := range layers {
		maps.Copy(all, layer)
	}
	return all
}

func (s *session) create(topic string, partitions int32, settings ...string) {
	values := map[string]string{"retention.ms": "-1"}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		values[key] = value
	}
	must(s.t, s.conn.CreateTopic(topic, partitions, values))
}

func (s *session) produce(topic string, partition int32, batch client.Batch) {
	_, err := s.conn.Produce(topic, partition, batch.Encode())
	must(s.t, err)
}

// write gives each record a batch of its own, and one of three keys.
func (s *session) write(topic string, partition int32, text string, count int) {
	for i := range count {
		s.produce(topic, partition, client.Batch{Records: []kmsg.Record{{Key: fmt.Appendf(nil, "key-%d", i%3), Value: fmt.Appendf(nil, "%s %d", text, i)}}})
		time.Sleep(2 * time.Millisecond) // For the time index.
	}
}

func (s *session) writeTopics() {
	const small = "internal.segment.bytes=1024"
	s.create("orders", 2, small, "index.interval.bytes=200", "retention.hold.backup=true", "retention.hold.groups="+classicGroup)
	s.write("orders", 0, "order", 30)
	s.write("orders", 1, "order", 20)
	must(s.t, s.conn.DeleteRecords("orders", 1, 15))

	s.create("codecs", 1)
	producer, err := s.conn.NewProducerID()
	must(s.t, err)
	for codec := range int32(client.Codecs) {
		s.produce("codecs", 0, client.Batch{
			Codec: kgo.CompressionCodecType(codec), Idempotent: true, ProducerID: producer, Sequence: 3 * codec,
			Records: []kmsg.Record{
				{Value: []byte("no key")},
				{Key: []byte{}, Value: []byte{0, 0xff, '\n'}, Headers: []kmsg.Header{{Key: "trace", Value: []byte("7")}, {Key: "null"}}},
				{Key: []byte("no value")},
			},
		})
	}

	s.create("prices", 1, small, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0", "delete.retention.ms="+centuryMs)
	s.produce("prices", 0, client.Batch{Records: []kmsg.Record{{Key: []byte("gone"), Value: []byte("soon")}, {Key: []byte("once"), Value: []byte("stays")}}})
	s.produce("prices", 0, client.Batch{Records: []kmsg.Record{{Key: []byte("gone")}}})
	s.write("prices", 0, "price", 30)
	testkit.Eventually(s.t, "the prices are compacted", func() bool { return len(s.records("", "prices", 0)) < 15 })

	s.create(payments, 1, "message.timestamp.type=LogAppendTime")
	s.create("cached", 1, "durability=page-cache", "compression.type=zstd")
	s.write("cached", 0, "cached", 2)
	s.create("archive", 1, small)
	s.write("archive", 0, "archived", 30)
	s.create("mistake", 1, "undelete.window.ms="+centuryMs)
	s.write("mistake", 0, "wanted back", 2)
	s.create("scratched", 1)
	s.write("scratched", 0, "scratched", 5)
}

// writeGroups leaves a member in each kind of group.
func (s *session) writeGroups() {
	join := &kmsg.JoinGroupRequest{
		Group: classicGroup, InstanceID: new("static"), SessionTimeoutMillis: 1_800_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: (&kmsg.ConsumerMemberMetadata{Topics: []string{"orders"}}).AppendTo(nil)}},
	}
	s.commit(classicGroup, 3)
	joined, err := join.RequestWith(s.ctx, s.client)
	must(s.t, err)
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "orders", Partitions: []int32{0, 1}}}}
	synced, err := (&kmsg.SyncGroupRequest{
		Group: classicGroup, Generation: joined.Generation, MemberID: joined.MemberID, InstanceID: join.InstanceID,
		ProtocolType: joined.ProtocolType, Protocol: joined.Protocol,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: assignment.AppendTo(nil)}},
	}).RequestWith(s.ctx, s.client)
	must(s.t, err)
	must(s.t, kerr.ErrorForCode(synced.ErrorCode))

	s.set(kmsg.ConfigResourceTypeGroupConfig, consumerGroup, "consumer.session.timeout.ms", "1800000")
	s.commit(consumerGroup, 5)
	beat, err := (&kmsg.ConsumerGroupHeartbeatRequest{
		Group: consumerGroup, MemberID: "member", RebalanceTimeoutMillis: 60_000, SubscribedTopicNames: []string{"orders"},
		SubscribedTopicRegex: new("pri.*"), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}).RequestWith(s.ctx, s.client)
	must(s.t, err)
	testkit.Eventually(s.t, "the member has both topics", func() bool {
		must(s.t, kerr.ErrorForCode(beat.ErrorCode))
		if beat.Assignment != nil && len(beat.Assignment.Topics) == 2 {
			return true
		}
		next := &kmsg.ConsumerGroupHeartbeatRequest{Group: consumerGroup, MemberID: "member", MemberEpoch: beat.MemberEpoch, RebalanceTimeoutMillis: -1}
		beat, err = next.RequestWith(s.ctx, s.client)
		must(s.t, err)
		return false
	})
}

func (s *session) commit(group string, offset int64) {
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: "orders", Partition: 0, At: offset, LeaderEpoch: 0, Metadata: "of " + group})
	must(s.t, s.admin.CommitAllOffsets(s.ctx, group, offsets))
}

func (s *session) set(kind kmsg.ConfigResourceType, name, key, value string) {
	response, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kind, ResourceName: name, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Value: &value}},
	}}}).RequestWith(s.ctx, s.client)
	must(s.t, err)
	must(s.t, kerr.ErrorForCode(response.Resources[0].ErrorCode))
}

func (s *session) writeAccess() {
	users, err := s.admin.AlterUserSCRAMs(s.ctx, nil, []kadm.UpsertSCRAM{
		{User: "alice", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: password},
		{User: "bob", Mechanism: kadm.ScramSha512, Iterations: 5000, Password: password},
	})
	must(s.t, cmp.Or(err, users.Error()))
	for _, acls := range []*kadm.ACLBuilder{
		kadm.NewACLs().Topics("ord").ResourcePatternType(kadm.ACLPatternPrefixed).Allow("User:alice").Operations(kadm.OpRead),
		kadm.NewACLs().Groups(classicGroup).ResourcePatternType(kadm.ACLPatternLiteral).Deny("User:bob").DenyHosts("192.0.2.1").Operations(kadm.OpAll),
	} {
		created, err := s.admin.CreateACLs(s.ctx, acls)
		must(s.t, err)
		must(s.t, created[0].Err)
	}
	altered, err := s.admin.AlterClientQuotas(s.ctx, []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user", Name: new("alice")}, {Type: "client-id"}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 1 << 20}, {Key: "consumer_byte_rate", Value: 2 << 20}},
	}})
	must(s.t, err)
	must(s.t, altered[0].Err)
	s.set(kmsg.ConfigResourceTypeBroker, "", "message.max.bytes", "2000000")
}

// outgrowTheMetadataJournal brings about a snapshot of the metadata.
func (s *session) outgrowTheMetadataJournal() {
	s.create("padding", 1, "undelete.window.ms=0")
	for i := range 160 {
		must(s.t, s.conn.Set("padding", "retention.hold.groups", fmt.Sprint(i, strings.Repeat(","+strings.Repeat("x", 199), 35))))
	}
	must(s.t, s.conn.DeleteTopic("padding"))
}

// begin leaves a transaction open.
func (s *session) begin(id, value string) *kgo.Client {
	c := s.newClient(kgo.TransactionalID(id), kgo.TransactionTimeout(transactionTimeout))
	must(s.t, c.BeginTransaction())
	must(s.t, c.ProduceSync(s.ctx, &kgo.Record{Topic: payments, Value: []byte(value)}).FirstErr())
	return c
}

func (s *session) transact(value string, end kgo.TransactionEndTry) {
	must(s.t, s.begin("teller", value).EndTransaction(s.ctx, end))
	testkit.Eventually(s.t, "the transaction has its marker", func() bool { return !s.isOpen(payments, 0) })
}

// goOn adds to the history, and leaves one transaction open with a committed one behind it.
func (s *session) goOn(text string) {
	s.write("orders", 0, text, 3)
	s.commit("no-members", s.offset("orders", 0, client.Latest))
	s.begin("slow", "void: open "+text)
	end := s.offset(payments, 0, client.Latest) + 2
	must(s.t, s.begin("teller", text).EndTransaction(s.ctx, kgo.TryCommit))
	testkit.Eventually(s.t, "the transaction has its marker", func() bool { return s.offset(payments, 0, client.Latest) == end })
}

func (s *session) backUp(store backup.Store) error {
	writer, err := backup.NewWriter(s.ctx, backup.Options{Broker: backup.Broker{Client: s.client, Timeout: patience}, Store: store, Reporter: quiet})
	if err != nil {
		return err
	}
	_, err = writer.Backup(s.ctx)
	return errors.Join(err, writer.Close())
}
