package differential

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

// firstKIP890 gives the version from which each request follows the second transaction protocol.
var firstKIP890 = map[kmsg.Key]int16{kmsg.Produce: 12, kmsg.TxnOffsetCommit: 5, kmsg.EndTxn: 5}

// transactor is a transactional producer.
type transactor struct {
	producer
	name   string
	kip890 bool
	// refused marks the partitions that refused its last transactional batch. It skips no sequence there,
	// and writes nothing outside a transaction, to keep clear of "After a refused transactional batch".
	refused map[partitionKey]bool
}

// transactionPlay has two producers, one for each protocol, write to the same partitions and group.
type transactionPlay struct {
	groupPlay
	transactors []*transactor
}

func newTransactionPlay(s *scene) *transactionPlay {
	p := &transactionPlay{groupPlay: newGroupPlay(s), transactors: []*transactor{{name: s.name("old")}, {name: s.name("new"), kip890: true}}}
	for _, x := range p.transactors {
		x.sequences, x.refused = map[partitionKey]int32{}, map[partitionKey]bool{}
		p.initialise(x, kmsg.NewPtrInitProducerIDRequest())
	}
	return p
}

func playTransactions(s *scene) {
	p := newTransactionPlay(s)
	s.improvise(130, p.write, p.write, p.write, p.addPartitions, p.commitOffsets, p.end, p.end, p.read, p.read, p.inspectTransactions,
		func() { p.fetchOffsets(noMember) },
		func() { s.describeProducers(p.topics[0]) },
		func() { pick(s, p.reinitialise, p.reinitialise, p.writeOutside, p.deleteOffsets)() })
	p.writeMarker()
	p.read()
}

func (p *transactionPlay) versions(x *transactor, key kmsg.Key) (least, most int16) {
	if x.kip890 {
		return firstKIP890[key], newest
	}
	if key == kmsg.Produce {
		least = firstProduce
	}
	return least, firstKIP890[key] - 1
}

// claim returns one of the producers, and what it says of itself, which is now and then wrong.
func (p *transactionPlay) claim() (x *transactor, claimed transactor) {
	x = pick(p.scene, p.transactors...)
	if claimed = *x; p.oneIn(6) {
		pick(p.scene,
			func() { claimed.epoch = max(claimed.epoch-1, 0) },
			func() { claimed.epoch = max(claimed.epoch-2, 0) },
			func() { claimed.epoch++ },
			func() { claimed.id = firstAlias - 1 },
			func() { claimed.name = pick(p.scene, p.name("unknown"), "") },
		)()
	}
	return x, claimed
}

func (x *transactor) become(id int64, epoch int16) {
	if id != x.id || epoch != x.epoch {
		x.id, x.epoch = id, epoch
		clear(x.sequences)
	}
}

// initialise asks each broker until it no longer says to wait for the abort of an open transaction.
func (p *transactionPlay) initialise(x *transactor, request *kmsg.InitProducerIDRequest) {
	request.TransactionalID, request.TransactionTimeoutMillis = &x.name, longMillis
	request.SetVersion(p.version(kmsg.InitProducerID))
	var answers [2]kmsg.Response
	for i, d := range p.sides {
		d.await(p.t, x.name+" is initialised", func() bool {
			d.send(p.client, request)
			answers[i] = d.receive(p.client, request)
			d.settle(p.t, request)
			return answers[i].(*kmsg.InitProducerIDResponse).ErrorCode != kerr.ConcurrentTransactions.Code
		})
	}
	p.compare(request, answers[0], answers[1])
	if answer := answers[1].(*kmsg.InitProducerIDResponse); answer.ErrorCode == 0 {
		x.become(answer.ProducerID, answer.ProducerEpoch)
	}
}

func (p *transactionPlay) reinitialise() {
	x, claimed := p.claim()
	if claimed.epoch != x.epoch && p.kafka.transactionState(p.t, x.name).State == "Ongoing" {
		// Kafka would abort the transaction before it looked at the epoch, as docs/compatibility.md says.
		claimed.epoch = x.epoch
	}
	request := kmsg.NewPtrInitProducerIDRequest()
	if p.oneIn(2) {
		request.ProducerID, request.ProducerEpoch = claimed.id, claimed.epoch
	}
	if p.oneIn(4) {
		request.TransactionalID, request.TransactionTimeoutMillis = new(mostly(p.scene, x.name, "")), pick[int32](p.scene, 0, -1, 900_001)
		ask(p.scene, request)
		return
	}
	p.initialise(x, request)
}

func (p *transactionPlay) add(claimed transactor, version int16, to topic, indexes ...int32) {
	askAt(p.scene, version, &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: claimed.name, ProducerID: claimed.id, ProducerEpoch: claimed.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: to.name, Partitions: indexes}},
		Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{{
			TransactionalID: claimed.name, ProducerID: claimed.id, ProducerEpoch: claimed.epoch, VerifyOnly: p.oneIn(4),
			Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: to.name, Partitions: indexes}},
		}},
	})
}

func (p *transactionPlay) addPartitions() {
	_, claimed := p.claim()
	to := mostly(p.scene, p.topics[0], p.absentTopic())
	p.add(claimed, p.version(kmsg.AddPartitionsToTxn), to, some(p.scene, 1, 2, 0, 1, mostly[int32](p.scene, 2, 9))...)
}

func (p *transactionPlay) write() {
	const lastForClients = 3
	x, claimed := p.claim()
	key := partitionKey{p.topics[0].name, p.random.Int32N(2)}
	if !x.kip890 && !p.oneIn(4) {
		p.add(*x, p.versionIn(kmsg.AddPartitionsToTxn, 0, lastForClients), p.topics[0], key.index)
	}
	batch := p.batch(kgo.CodecNone)
	batch.Attributes |= transactionalBit
	batch.ProducerID, batch.ProducerEpoch, batch.FirstSequence = claimed.id, claimed.epoch, x.sequences[key]
	if skips := mostly(p.scene, false, false, true); skips && !x.refused[key] {
		batch.FirstSequence++
	}
	request := production(p.topics[0], key.index, client.Seal(batch))
	request.TransactionID = &claimed.name
	least, most := p.versions(x, kmsg.Produce)
	if x.refused[key] = p.produce(least, most, request).ErrorCode != 0; !x.refused[key] {
		x.sequences[key] = batch.FirstSequence + batch.NumRecords
	}
	if p.oneIn(8) {
		p.produce(least, most, request)
	}
}

// writeOutside sends a batch that belongs to no transaction, perhaps from a producer that has one open.
func (p *transactionPlay) writeOutside() {
	x, batch, key := pick(p.scene, p.transactors...), p.batch(kgo.CodecNone), partitionKey{p.topics[0].name, 0}
	if p.oneIn(2) && !x.refused[key] {
		batch.ProducerID, batch.ProducerEpoch, batch.FirstSequence = x.id, x.epoch, x.sequences[key]
	}
	if p.produce(firstProduce, newest, production(p.topics[0], key.index, client.Seal(batch))).ErrorCode == 0 && batch.ProducerID == x.id {
		x.sequences[key] += batch.NumRecords
	}
}

func (p *transactionPlay) commitOffsets() {
	x, claimed := p.claim()
	if !x.kip890 && !p.oneIn(4) || p.oneIn(6) {
		ask(p.scene, &kmsg.AddOffsetsToTxnRequest{TransactionalID: claimed.name, ProducerID: claimed.id, ProducerEpoch: claimed.epoch, Group: p.group})
	}
	by := mostly(p.scene, noMember, identity{memberID: "stranger", epoch: 1})
	request := &kmsg.TxnOffsetCommitRequest{
		TransactionalID: claimed.name, ProducerID: claimed.id, ProducerEpoch: claimed.epoch, Group: p.group, Generation: by.epoch, MemberID: by.memberID,
	}
	for _, topic := range p.anyTopics() {
		request.Topics = append(request.Topics, kmsg.TxnOffsetCommitRequestTopic{
			Topic: topic.name, TopicID: topic.id, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{
				Partition: p.partition(topic), Offset: p.random.Int64N(100), LeaderEpoch: pick[int32](p.scene, -1, 0), Metadata: p.offsetMetadata(),
			}},
		})
	}
	least, most := p.versions(x, kmsg.TxnOffsetCommit)
	askAt(p.scene, p.versionIn(kmsg.TxnOffsetCommit, least, most), request)
}

// end now and then repeats itself, as after a lost answer, or contradicts itself.
func (p *transactionPlay) end() {
	x, claimed := p.claim()
	request := &kmsg.EndTxnRequest{TransactionalID: claimed.name, ProducerID: claimed.id, ProducerEpoch: claimed.epoch, Commit: p.oneIn(2)}
	least, most := p.versions(x, kmsg.EndTxn)
	for range mostly(p.scene, 1, 2) {
		if answer := askAt(p.scene, p.versionIn(kmsg.EndTxn, least, most), request); answer.ErrorCode == 0 && x.kip890 {
			x.become(answer.ProducerID, answer.ProducerEpoch)
		}
		request.Commit = p.oneIn(2)
	}
}

func (p *transactionPlay) read() {
	index, level := p.random.Int32N(2), mostly[int8](p.scene, 1, 0)
	list := listing(p.topics[0], index, mostly(p.scene, client.Latest, p.pastMs()))
	list.IsolationLevel = level
	end := ask(p.scene, list).Topics[0].Partitions[0].Offset
	fetch := fetching(p.topics[0], index, p.random.Int64N(max(end, 0)+2))
	fetch.IsolationLevel = level
	ask(p.scene, fetch)
}

func (p *transactionPlay) inspectTransactions() {
	names := []string{p.transactors[0].name, p.transactors[1].name}
	ask(p.scene, &kmsg.DescribeTransactionsRequest{TransactionalIDs: append(names, some(p.scene, 0, 1, p.name("unknown"), "")...)})
	ask(p.scene, &kmsg.ListTransactionsRequest{
		StateFilters:           pick(p.scene, nil, some(p.scene, 1, 3, "Ongoing", "Empty", "CompleteCommit", "CompleteAbort", "Asleep")),
		ProducerIDFilters:      mostly(p.scene, nil, []int64{p.transactors[0].id}),
		DurationFilterMillis:   mostly[int64](p.scene, -1, longMillis),
		TransactionalIDPattern: mostly(p.scene, nil, new(".*old"), new("old"), new(""), new("(")),
	})
}

// writeMarker aborts as an operator would. It comes last, because the coordinator does not hear of it.
func (p *transactionPlay) writeMarker() {
	for range 3 {
		_, claimed := p.claim()
		of := mostly(p.scene, p.topics[0], p.absentTopic())
		request := abortMarker(claimed.producer, of, p.partition(of))
		request.Markers[0].CoordinatorEpoch = mostly[int32](p.scene, 0, -1)
		ask(p.scene, request)
	}
}

func abortMarker(by producer, of topic, index int32) *kmsg.WriteTxnMarkersRequest {
	return &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: by.id, ProducerEpoch: by.epoch, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: of.name, Partitions: []int32{index}}},
	}}}
}
