package differential

import (
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

// Each function here brings about one of the differences. None leaves a mark on later scenes.

func greet(s *scene) { askAt(s, 4, greeting()) }

func downgradeFeature(s *scene) {
	const safeDowngrade = 2
	request := featureUpdate("transaction.version", 1, safeDowngrade)
	request.ValidateOnly = true
	askAt(s, 2, request)
}

func describeQuorum(s *scene) { askAt(s, 2, quorumQuery("__cluster_metadata", 0)) }

func findShareCoordinator(s *scene) {
	// The key is not a share partition's, so Kafka does not create the coordinator's topic.
	askAt(s, 6, &kmsg.FindCoordinatorRequest{CoordinatorType: 2, CoordinatorKeys: []string{s.name("group")}})
}

func createTooManyPartitions(s *scene) {
	askAt(s, 4, &kmsg.CreateTopicsRequest{
		Topics:        []kmsg.CreateTopicsRequestTopic{creation(s.name("small"), 1), creation(s.name("large"), 10_000)},
		TimeoutMillis: timeoutMillis, ValidateOnly: true,
	})
}

func deleteByNameAndID(s *scene) {
	topic := s.newTopic(1)
	askAt(s, 6, &kmsg.DeleteTopicsRequest{TimeoutMillis: timeoutMillis, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &topic.name}, {TopicID: topic.id}}})
}

func growInternalTopic(s *scene) {
	ask(s, &kmsg.CreatePartitionsRequest{
		Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "__consumer_offsets", Count: 3}}, TimeoutMillis: timeoutMillis, ValidateOnly: true,
	})
}

func describeTopicSettings(s *scene) {
	ask(s, &kmsg.DescribeConfigsRequest{IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: s.newTopic(1).name},
	}})
}

func askForMoreCopies(s *scene) {
	ask(s, change(kmsg.ConfigResourceTypeTopic, s.newTopic(1).name, "min.insync.replicas", "2"))
}

func setBadBrokerSetting(s *scene) {
	ask(s, change(kmsg.ConfigResourceTypeBroker, "1", "log.retention.ms", "soon"))
}

func listResources(s *scene) { askAt(s, 1, &kmsg.ListConfigResourcesRequest{}) }

func repeatBatch(s *scene) {
	batch := s.batch(kgo.CodecNone)
	batch.ProducerID, batch.ProducerEpoch, batch.FirstSequence = ask(s, kmsg.NewPtrInitProducerIDRequest()).ProducerID, 0, 0
	request := production(s.newTopic(1), 0, client.Seal(batch))
	s.produce(firstProduce, newest, request)
	s.produce(firstProduce, newest, request)
}

func deleteLargestTimestamp(s *scene) {
	topic, later, earlier := s.newTopic(1), s.batch(kgo.CodecNone), s.batch(kgo.CodecNone)
	later.FirstTimestamp, later.MaxTimestamp = later.FirstTimestamp+2*timeSpanMs, later.MaxTimestamp+2*timeSpanMs
	s.produce(firstProduce, newest, production(topic, 0, client.Seal(later)))
	s.produce(firstProduce, newest, production(topic, 0, client.Seal(earlier)))
	ask(s, recordDeletion(topic, 0, int64(later.NumRecords)))
	askAt(s, 7, listing(topic, 0, maxTimestamp))
}

func openEmptySession(s *scene) {
	request := fetching(s.absentTopic(), 0, 0)
	request.Topics, request.SessionEpoch = nil, 0
	askAt(s, 12, request)
}

func describeTwice(s *scene) {
	ask(s, &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: s.newTopic(1).name, Partitions: []int32{0, 0}}}})
	ask(s, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{s.name("id"), s.name("id")}})
	ask(s, &kmsg.DescribeGroupsRequest{Groups: []string{s.name("group"), s.name("group")}})
}

func joinTwice(s *scene) {
	p := &consumerPlay{groupPlay: newGroupPlay(s)}
	m := &consumer{identity: identity{memberID: "member", instanceID: new("instance")}, topics: []string{p.topics[0].name}}
	p.beat(m, p.joinRequest(m))
	p.beat(m, p.joinRequest(m))
}

// downgradeMidway has the classic member hold one partition while its target is two.
func downgradeMidway(s *scene) {
	classic := &classicPlay{groupPlay: newGroupPlay(s), protocolType: "consumer"}
	classic.add()
	modern := &consumerPlay{groupPlay: classic.groupPlay}
	m := &consumer{identity: identity{memberID: "member"}, topics: []string{modern.topics[0].name}}
	modern.beat(m, modern.joinRequest(m))
	m.epoch = leaveEpoch
	modern.beat(m, modern.request(m))
	modern.inspect()
}

func initialiseOverTransaction(s *scene) {
	p := newTransactionPlay(s)
	x := p.transactors[0]
	p.add(*x, 0, p.topics[0], 0)
	askAt(s, 2, &kmsg.InitProducerIDRequest{TransactionalID: &x.name, TransactionTimeoutMillis: longMillis})
}

func writeAfterRefusal(s *scene) {
	p := newTransactionPlay(s)
	x := p.transactors[0]
	write := func(attributes int16, sequence int32) (next int32) {
		batch := s.batch(kgo.CodecNone)
		batch.Attributes |= attributes
		batch.ProducerID, batch.ProducerEpoch, batch.FirstSequence = x.id, x.epoch, sequence
		request := production(p.topics[0], 0, client.Seal(batch))
		request.TransactionID = &x.name
		s.produce(11, 11, request)
		return sequence + batch.NumRecords
	}
	// The partition is not in the transaction yet.
	write(transactionalBit, 0)
	next := write(0, 0)
	p.add(*x, 0, p.topics[0], 0)
	write(transactionalBit, next)
}

func writeTransactionFromNobody(s *scene) {
	batch := s.batch(kgo.CodecNone)
	batch.Attributes |= transactionalBit
	request := production(s.newTopic(1), 0, client.Seal(batch))
	request.TransactionID = new(s.name("id"))
	s.produce(11, 11, request)
}

func tripKafka(s *scene) {
	ask(s, &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 1, Topics: make([]kmsg.DescribeTopicPartitionsRequestTopic, 1)})
	ask(s, &kmsg.DescribeACLsRequest{})
	ask(s, abortMarker(producer{id: -1, epoch: -1}, s.newTopic(1), 0))
}
