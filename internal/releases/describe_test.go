package releases

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/backup"
	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/extension"
)

const (
	patience = time.Minute

	// payments is the one topic with transactions. The values of those that did not commit start with "void".
	payments = "payments"
	// The groups. That of the consumer protocol has a setting too.
	classicGroup, consumerGroup = "classic-group", "consumer-group"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// session is clients of one broker, whatever address that advertises.
type session struct {
	t      *testing.T
	ctx    context.Context
	addr   string
	client *kgo.Client
	admin  *kadm.Client
	conn   *client.Conn
}

func connect(t *testing.T, addr string) *session {
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	conn, err := client.Dial(addr)
	must(t, err)
	t.Cleanup(conn.Close)
	s := &session{t: t, ctx: ctx, addr: addr, conn: conn}
	s.client = s.newClient()
	s.admin = kadm.NewClient(s.client)
	return s
}

func (s *session) newClient(options ...kgo.Opt) *kgo.Client {
	c, err := kgo.NewClient(slices.Concat(extension.ClientOptions(), backup.ClientOptions(), options, []kgo.Opt{
		kgo.SeedBrokers(s.addr), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(10 * time.Millisecond),
		kgo.Dialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, s.addr)
		}),
	})...)
	must(s.t, err)
	s.t.Cleanup(c.Close)
	return c
}

// listing is a line for each thing that clients can see. The form of a line is as fixed as the sets are.
type listing []string

func (l *listing) add(format string, values ...any) { *l = append(*l, fmt.Sprintf(format, values...)) }

func (s *session) describe() (l listing) {
	cluster, err := s.admin.BrokerMetadata(s.ctx)
	must(s.t, err)
	l.add("cluster %s", cluster.Cluster)
	topics, err := kadm.NewClient(s.newClient()).ListTopics(s.ctx) // It has nothing cached.
	must(s.t, err)
	for _, topic := range topics.Sorted() {
		l.add("topic %s id=%s", topic.Topic, topic.ID)
		l = append(l, s.settings(kmsg.ConfigResourceTypeTopic, topic.Topic, kmsg.ConfigSourceDynamicTopicConfig)...)
		for partition := range int32(len(topic.Partitions)) {
			l = append(l, s.partition(topic.Topic, partition)...)
		}
	}
	return slices.Concat(l, s.hidden(), s.groups(), s.access(),
		s.settings(kmsg.ConfigResourceTypeBroker, "", kmsg.ConfigSourceDynamicDefaultBrokerConfig),
		s.settings(kmsg.ConfigResourceTypeGroupConfig, consumerGroup, kmsg.ConfigSourceGroupConfig))
}

// settings leaves out the defaults, to which later versions will add.
func (s *session) settings(kind kmsg.ConfigResourceType, name string, source kmsg.ConfigSource) (l listing) {
	request := kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name}}}
	response, err := request.RequestWith(s.ctx, s.client)
	must(s.t, err)
	must(s.t, kerr.ErrorForCode(response.Resources[0].ErrorCode))
	for _, setting := range response.Resources[0].Configs {
		if setting.Source == source {
			l.add("setting type=%d %q %s=%s", int8(kind), name, setting.Name, *setting.Value)
		}
	}
	slices.Sort(l)
	return l
}

func (s *session) offset(topic string, partition int32, which int64) int64 {
	offsets, err := s.conn.Offsets(topic, partition+1, which)
	must(s.t, err)
	return offsets[partition]
}

// isOpen reports whether a partition has an open transaction.
func (s *session) isOpen(topic string, partition int32) bool {
	fetched, err := s.conn.FetchOne(topic, partition, s.offset(topic, partition, client.Earliest))
	must(s.t, err)
	return fetched.LastStableOffset < fetched.HighWatermark
}

// partition gives the end that the partition has once an open transaction has been aborted.
func (s *session) partition(topic string, partition int32) (l listing) {
	end := s.offset(topic, partition, client.Latest)
	if s.isOpen(topic, partition) {
		end++
	}
	l.add("partition %s-%d start=%d end=%d", topic, partition, s.offset(topic, partition, client.Earliest), end)
	l = append(l, s.records("record", topic, partition)...)
	if topic == payments {
		return l // An abort changes its producers.
	}
	described, err := s.admin.DescribeProducers(s.ctx, kadm.TopicsSet{topic: {partition: {}}})
	must(s.t, err)
	must(s.t, described[topic].Partitions[partition].Err)
	for _, p := range described.SortedProducers() {
		l.add("producer %s-%d id=%d epoch=%d sequence=%d", topic, partition, p.ProducerID, p.ProducerEpoch, p.LastSequence)
	}
	return l
}

func (s *session) records(label, topic string, partition int32) (l listing) {
	must(s.t, s.conn.ReadAll(topic, partition, s.offset(topic, partition, client.Earliest), func(r *kgo.Record) {
		var headers []string
		for _, header := range r.Headers {
			headers = append(headers, header.Key+":"+quote(header.Value))
		}
		l.add("%s %s-%d offset=%d time=%d/%d epoch=%d codec=%d producer=%d key=%s value=%s headers=%v", label, topic, partition, r.Offset,
			r.Timestamp.UnixMilli(), r.Attrs.TimestampType(), r.LeaderEpoch, r.Attrs.CompressionType(), r.ProducerID, quote(r.Key), quote(r.Value), headers)
	}))
	return l
}

func quote(data []byte) string {
	if data == nil {
		return "null"
	}
	return fmt.Sprintf("%+q", data)
}

// hidden lists what can be brought back.
func (s *session) hidden() (l listing) {
	plan, err := extension.PlanRetention.Send(s.ctx, s.client, extension.PlanRequest{})
	must(s.t, err)
	for _, p := range plan.Partitions {
		if p.Kept < p.Start {
			l.add("detached %s-%d from=%d until=%d", p.Topic, p.Partition, p.Kept, p.Start)
		}
	}
	deleted, err := extension.ListDeleted.Send(s.ctx, s.client, struct{}{})
	must(s.t, err)
	for _, topic := range deleted.Topics {
		l.add("deleted %s id=%x partitions=%d until=%d", topic.Name, [16]byte(topic.ID), topic.Partitions, topic.Until.UnixMilli())
	}
	return l
}

func (s *session) groups() (l listing) {
	listed, err := s.admin.ListGroups(s.ctx)
	must(s.t, err)
	for _, group := range listed.Sorted() {
		l.add("group %s protocol=%q state=%s", group.Group, group.ProtocolType, group.State)
		offsets, err := s.admin.FetchOffsets(s.ctx, group.Group)
		must(s.t, err)
		for _, o := range offsets.Sorted() {
			l.add("offset %s %s-%d at=%d epoch=%d metadata=%q", group.Group, o.Topic, o.Partition, o.At, o.LeaderEpoch, o.Metadata)
		}
	}
	classic, err := (&kmsg.DescribeGroupsRequest{Groups: []string{classicGroup}}).RequestWith(s.ctx, s.client)
	must(s.t, err)
	for _, m := range classic.Groups[0].Members {
		l.add("member %s %s protocol=%s metadata=%x assignment=%x", classicGroup, m.MemberID, classic.Groups[0].Protocol, m.ProtocolMetadata, m.MemberAssignment)
	}
	consumer, err := (&kmsg.ConsumerGroupDescribeRequest{Groups: []string{consumerGroup}}).RequestWith(s.ctx, s.client)
	must(s.t, err)
	for _, m := range consumer.Groups[0].Members {
		for _, assigned := range m.Assignment.TopicPartitions {
			l.add("member %s %s epoch=%d subscribed=%v assigned=%s%v", consumerGroup, m.MemberID, m.MemberEpoch, m.SubscribedTopics, assigned.Topic, assigned.Partitions)
		}
	}
	return l
}

func (s *session) access() (l listing) {
	users, err := s.admin.DescribeUserSCRAMs(s.ctx)
	must(s.t, err)
	for _, user := range users {
		for _, credential := range user.CredInfos {
			l.add("user %s mechanism=%d iterations=%d", user.User, int8(credential.Mechanism), credential.Iterations)
		}
	}
	acls, err := (&kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}).RequestWith(s.ctx, s.client)
	must(s.t, err)
	for _, r := range acls.Resources {
		for _, acl := range r.ACLs {
			l.add("acl type=%d %s pattern=%d %s host=%s operation=%d permission=%d", int8(r.ResourceType), r.ResourceName,
				int8(r.ResourcePatternType), acl.Principal, acl.Host, int8(acl.Operation), int8(acl.PermissionType))
		}
	}
	quotas, err := s.admin.DescribeClientQuotas(s.ctx, false, nil)
	must(s.t, err)
	for _, quota := range quotas {
		var entity []string
		for _, part := range quota.Entity {
			name := "(default)"
			if part.Name != nil {
				name = *part.Name
			}
			entity = append(entity, part.Type+"="+name)
		}
		slices.Sort(entity)
		for _, value := range quota.Values {
			l.add("quota %s %s=%.0f", strings.Join(entity, ","), value.Key, value.Value)
		}
	}
	slices.Sort(l)
	return l
}
