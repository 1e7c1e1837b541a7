package config

import "math"

// InternalTopic says how a coordinator's topic is created. Later changes do not affect it.
type InternalTopic struct {
	Partitions   int32
	SegmentBytes int64
	// ReplicationFactor and MinInSync are 0 if they are left to the size of the cluster.
	ReplicationFactor int16
	MinInSync         int
}

var internalTopicTable = []setting{
	{
		name: "offsets.topic.num.partitions", kind: intBetween(1, 10_000), fallback: "50",
		doc:      "The number of partitions that __consumer_offsets is created with.",
		toBroker: func(b *Broker, v value) { b.OffsetsTopic.Partitions = int32(v.integer) },
	},
	{
		name: "offsets.topic.replication.factor", kind: intBetween(1, math.MaxInt16),
		doc:      "The replication factor that __consumer_offsets is created with. By default 3, or the number of brokers if that is less.",
		toBroker: func(b *Broker, v value) { b.OffsetsTopic.ReplicationFactor = int16(v.integer) },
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
		name: "transaction.state.log.replication.factor", kind: intBetween(1, math.MaxInt16),
		doc:      "The replication factor that __transaction_state is created with. By default 3, or the number of brokers if that is less.",
		toBroker: func(b *Broker, v value) { b.TransactionsTopic.ReplicationFactor = int16(v.integer) },
	},
	{
		name: "transaction.state.log.min.isr", kind: intFrom(1),
		doc:      "The min.insync.replicas that __transaction_state is created with. By default, as for __consumer_offsets, 2 if it has 3 replicas or more.",
		toBroker: func(b *Broker, v value) { b.TransactionsTopic.MinInSync = int(v.integer) },
	},
	{
		name: "transaction.state.log.segment.bytes", kind: intFrom(1 << 20), fallback: "104857600",
		doc:      "The segment.bytes that __transaction_state is created with.",
		toBroker: func(b *Broker, v value) { b.TransactionsTopic.SegmentBytes = v.integer },
	},
}
