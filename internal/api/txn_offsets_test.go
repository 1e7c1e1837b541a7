package api_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (p *transactor) addGroup(group string) int16 {
	p.t.Helper()
	return p.patiently(func() int16 {
		return ask(p.conn, &kmsg.AddOffsetsToTxnRequest{TransactionalID: p.name, ProducerID: p.ID, ProducerEpoch: p.Epoch, Group: group}).ErrorCode
	})
}

// offsetCommit is for partition 0, in the group that has the producer's name.
func (p *transactor) offsetCommit(of topic, offset int64) *kmsg.TxnOffsetCommitRequest {
	return &kmsg.TxnOffsetCommitRequest{
		TransactionalID: p.name, ProducerID: p.ID, ProducerEpoch: p.Epoch, Group: p.name, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{
			Topic: of.name, TopicID: of.id, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}},
		}},
	}
}

func (p *transactor) tryOffset(request *kmsg.TxnOffsetCommitRequest) int16 {
	p.t.Helper()
	return p.patiently(func() int16 { return ask(p.conn, request).Topics[0].Partitions[0].ErrorCode })
}

func (p *transactor) putOffset(of topic, offset int64) {
	p.t.Helper()
	if p.addsItself(kmsg.TxnOffsetCommit) {
		expectCode(p.t, "AddOffsetsToTxn", p.addGroup(p.name), nil)
	}
	expectCode(p.t, "TxnOffsetCommit", p.tryOffset(p.offsetCommit(of, offset)), nil)
}

// groupOffset returns what putOffset has committed.
func (p *transactor) groupOffset(of topic, requireStable bool) (offset int64, code int16) {
	p.t.Helper()
	settled(p.t, "the group's coordinator was ready", func() bool {
		ask(p.conn, &kmsg.FindCoordinatorRequest{CoordinatorKey: p.name, CoordinatorKeys: []string{p.name}})
		response := ask(p.at(kmsg.OffsetFetch, 7), &kmsg.OffsetFetchRequest{
			Group: p.name, RequireStable: requireStable, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: of.name, Partitions: []int32{0}}},
		})
		if response.ErrorCode == 0 {
			offset, code = response.Topics[0].Partitions[0].Offset, response.Topics[0].Partitions[0].ErrorCode
		}
		return response.ErrorCode == 0
	})
	return offset, code
}

func (p *transactor) expectOffset(of topic, requireStable bool, want int64, wantErr *kerr.Error) {
	p.t.Helper()
	offset, code := p.groupOffset(of, requireStable)
	expect(p.t, "the group's offset", offset, want)
	expectCode(p.t, "fetching it", code, wantErr)
}

func TestTxnOffsetCommit(t *testing.T) {
	c := connect(t)
	of := c.newTopic(1)
	c.eachVersion(kmsg.TxnOffsetCommit, func(t *testing.T, c *conn, version int16) {
		p := c.newTransactor()
		if version < 5 {
			p.classic().expectOffset(of, true, -1, nil)
			expectCode(t, "before AddOffsetsToTxn", p.tryOffset(p.offsetCommit(of, 1)), since(version, 4, kerr.TransactionAbortable, kerr.InvalidTxnState))
		}
		expectCode(t, "an unknown topic", p.tryOffset(p.offsetCommit(absent(), 1)), since(version, 6, kerr.UnknownTopicID, kerr.UnknownTopicOrPartition))
		nameless := p.offsetCommit(of, 1)
		nameless.Group = ""
		expectCode(t, "no group", p.tryOffset(nameless), kerr.InvalidGroupID)
		expect(t, "the state after those", p.status().State, "Empty")
		p.putOffset(of, 10)
		p.expectOffset(of, false, -1, nil)
		p.expectOffset(of, true, -1, kerr.UnstableOffsetCommit)
		p.finish(true)
		p.expectOffset(of, true, 10, nil)

		p.putOffset(of, 20)
		p.expectOffset(of, false, 10, nil)
		if stranger := p.offsetCommit(of, 30); version >= 3 {
			stranger.MemberID, stranger.Generation = "stranger", 4
			expectCode(t, "an unknown member", p.tryOffset(stranger), kerr.UnknownMemberID)
		}
		expectCode(t, "a successor", c.transactor(p.name).initialise(), nil)
		expectCode(t, "the fenced producer", p.tryOffset(p.offsetCommit(of, 30)), kerr.InvalidProducerEpoch)
		p.expectOffset(of, true, 10, nil)
	})
}

func TestAddOffsetsToTxn(t *testing.T) {
	connect(t).eachVersion(kmsg.AddOffsetsToTxn, func(t *testing.T, c *conn, version int16) {
		p := c.newTransactor()
		expectCode(t, "adding", p.addGroup("group"), nil)
		expect(t, "the topic", p.status().Topics[0].Topic, "__consumer_offsets")
		expectCode(t, "adding it by name", p.add(topic{name: "__consumer_offsets"}, 0)[0], kerr.TopicAuthorizationFailed)
		p.Epoch++
		expectCode(t, "another epoch", p.addGroup("group"), since(version, 2, kerr.ProducerFenced, kerr.InvalidProducerEpoch))
		p.ID++
		expectCode(t, "another producer", p.addGroup("group"), kerr.InvalidProducerIDMapping)
	})
}

func TestFranzGoTransformsEachRecordOnceThoughItAborts(t *testing.T) {
	const count = 40
	c := connect(t)
	from, to := c.newTopic(1), c.newTopic(1)
	var want []string
	for n := range count / 2 {
		c.append(from, 0, pair("value"))
		want = append(want, fmt.Sprint(2*n), fmt.Sprint(2*n+1))
	}
	_, ctx := newClient(t, c.addr)
	session, err := kgo.NewGroupTransactSession(kgo.SeedBrokers(c.addr), kgo.TransactionalID(to.name), kgo.ConsumerGroup(to.name),
		kgo.ConsumeTopics(from.name), kgo.DefaultProduceTopic(to.name), kgo.FetchMaxWait(10*time.Millisecond))
	must(t, err)
	defer session.Close()
	for round, done := 0, 0; done < count; round++ {
		fetches := session.PollRecords(ctx, 15)
		must(t, fetches.Err())
		must(t, session.Begin())
		for _, record := range fetches.Records() {
			must(t, session.ProduceSync(ctx, kgo.StringRecord(fmt.Sprint(record.Offset))).FirstErr())
		}
		committed, err := session.End(ctx, round != 1)
		if must(t, err); committed {
			done += fetches.NumRecords()
		}
	}
	settled(t, "the output was visible", func() bool { return len(c.committedValues(to, 0, 0)) >= count })
	expect(t, "values", c.committedValues(to, 0, 0), want)
}
