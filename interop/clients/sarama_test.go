package clients

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/IBM/sarama"

	"github.com/cordwood/cordwood/interop/internal/rig"
)

// saramaTrip is the round trip in Sarama.
type saramaTrip struct {
	t       *testing.T
	addrs   []string
	version sarama.KafkaVersion // It picks the versions of requests by this setting.
	printed strings.Builder
}

func runSarama(version sarama.KafkaVersion) program {
	return func(t *testing.T, addr, _ string) string {
		trip := &saramaTrip{t: t, addrs: []string{addr}, version: version}
		trip.produceAndRead(1, 0, 30)
		trip.produceAndRead(2, 30, 40)
		manual := trip.config()
		manual.Consumer.Offsets.AutoCommit.Enable = false
		trip.read(3, "copiers", "input", 40, manual, trip.copy)
		committed := trip.config()
		committed.Consumer.IsolationLevel = sarama.ReadCommitted
		trip.read(4, "auditors", "output", 80, committed, markRead)
		return trip.printed.String()
	}
}

func (s *saramaTrip) config() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = s.version
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Producer.Return.Successes = true // A SyncProducer needs it.
	return config
}

func (s *saramaTrip) produceAndRead(step, from, to int) {
	producer, err := sarama.NewSyncProducer(s.addrs, s.config())
	rig.Check(s.t, err)
	var messages []*sarama.ProducerMessage
	for key := from; key < to; key++ {
		messages = append(messages, &sarama.ProducerMessage{Topic: "input", Key: sarama.StringEncoder(strconv.Itoa(key)), Value: sarama.StringEncoder("new")})
	}
	rig.Check(s.t, producer.SendMessages(messages))
	rig.Check(s.t, producer.Close())
	s.read(step, "readers", "input", to-from, s.config(), markRead)
}

func markRead(session sarama.ConsumerGroupSession, records []*sarama.ConsumerMessage) {
	for _, record := range records {
		session.MarkMessage(record, "")
	}
}

func (s *saramaTrip) copy(session sarama.ConsumerGroupSession, records []*sarama.ConsumerMessage) {
	config := s.config()
	config.Producer.Transaction.ID, config.Producer.Idempotent = "copier", true
	config.Producer.RequiredAcks, config.Net.MaxOpenRequests = sarama.WaitForAll, 1
	producer, err := sarama.NewSyncProducer(s.addrs, config)
	rig.Check(s.t, err)
	begin := func(value string) {
		rig.Check(s.t, producer.BeginTxn())
		var messages []*sarama.ProducerMessage
		for _, record := range records {
			messages = append(messages, &sarama.ProducerMessage{Topic: "output", Key: sarama.ByteEncoder(record.Key), Value: sarama.StringEncoder(value)})
		}
		rig.Check(s.t, producer.SendMessages(messages))
	}
	member := &sarama.ConsumerGroupMetadata{GroupID: "copiers", GenerationID: session.GenerationID(), MemberID: session.MemberID()}

	begin("first")
	for _, record := range records {
		rig.Check(s.t, producer.AddMessageToTxnWithGroupMetadata(record, member, nil))
	}
	rig.Check(s.t, producer.CommitTxn())
	begin("aborted")
	starts := map[string][]*sarama.PartitionOffsetMetadata{}
	for partition := range int32(partitions) {
		starts["input"] = append(starts["input"], &sarama.PartitionOffsetMetadata{Partition: partition})
	}
	rig.Check(s.t, producer.AddOffsetsToTxnWithGroupMetadata(starts, member))
	rig.Check(s.t, producer.AbortTxn())
	begin("last")
	rig.Check(s.t, producer.CommitTxn())
	rig.Check(s.t, producer.Close())
}

// read calls use while the consumer is still a member of the group.
func (s *saramaTrip) read(step int, group, topic string, count int, config *sarama.Config, use func(sarama.ConsumerGroupSession, []*sarama.ConsumerMessage)) {
	consumer, err := sarama.NewConsumerGroup(s.addrs, group, config)
	rig.Check(s.t, err)
	ctx, cancel := context.WithTimeout(s.t.Context(), tripTimeout)
	defer cancel()
	claims, ended := &saramaClaims{records: make(chan *sarama.ConsumerMessage)}, make(chan error, 1)
	go func() { ended <- consumer.Consume(ctx, []string{topic}, claims) }()
	var records []*sarama.ConsumerMessage
	for len(records) < count {
		select {
		case record := <-claims.records:
			fmt.Fprintf(&s.printed, "%d %s %s\n", step, record.Key, record.Value)
			records = append(records, record)
		case err := <-ended:
			s.t.Fatalf("step %d ended after %d records: %v", step, len(records), err)
		}
	}
	use(claims.session, records)
	cancel()
	rig.Check(s.t, <-ended)
	rig.Check(s.t, consumer.Close())
}

// saramaClaims gathers the records of all partitions.
type saramaClaims struct {
	session sarama.ConsumerGroupSession // It is set before the first record is sent.
	records chan *sarama.ConsumerMessage
}

func (c *saramaClaims) Setup(session sarama.ConsumerGroupSession) error {
	c.session = session
	return nil
}

func (c *saramaClaims) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (c *saramaClaims) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for record := range claim.Messages() {
		select {
		case c.records <- record:
		case <-session.Context().Done():
		}
	}
	return nil
}
