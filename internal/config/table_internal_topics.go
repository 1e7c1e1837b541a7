package config

// InternalTopic says how a coordinator's topic is created. Later changes do not affect it.
type InternalTopic struct {
	Partitions   int32
	SegmentBytes int64
}

var internalTopicTable = []setting{
	{
		name: "offsets.topic.num.partitions", kind: intBetween(1, 10_000), fallback: "50",
		doc:      "The number of partitions that __consumer_offsets is created with.",
		toBroker: func(b *Broker, v value) { b.OffsetsTopic.Partitions = int32(v.integer) },
	},
	{
		name: "offsets.topic.segment.bytes", kind: intFrom(1 << 20), fallback: "104857600",
		doc:      "The segment.bytes that __consumer_offsets is created with.",
		toBroker: func(b *Broker, v value) { b.OffsetsTopic.SegmentBytes = v.integer },
	},
	{
		name: "transaction.state.log.num.partitions", kind: intBetween(1, 10_000), fallback: "50",
		doc:      "The number of partitions that __transaction_state is created with.",
		toBroker: func(b *Broker, v value) { b.TransactionsTopic.Partitions = int32(v.integer) },
	},
	{
		name: "transaction.state.log.segment.bytes", kind: intFrom(1 << 20), fallback: "104857600",
		doc:      "The segment.bytes that __transaction_state is created with.",
		toBroker: func(b *Broker, v value) { b.TransactionsTopic.SegmentBytes = v.integer },
	},
}
