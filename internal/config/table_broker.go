package config

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

// brokerTable defines the broker settings that are read once, at the start. The dynamic ones come
// from topicTable. Rows are applied in order.
var brokerTable = slices.Concat(
	serverTable,
	listenerTable,
	signInTable,
	limitTable,
	clusterTable,
	throttleTable,
	internalTopicTable,
	groupTable,
	consumerGroupTable,
	transactionTable,
	aclTable,
	quotaTable,
)

var serverTable = []setting{
	{
		name: "broker.id", kind: intFrom(-1), fallback: "-1",
		doc:      "An older name for node.id.",
		toBroker: func(b *Broker, v value) { b.NodeID = int32(v.integer) },
	},
	{
		name: "node.id", kind: intFrom(0),
		doc:      "The broker's id. If it is not set, the one stored in the log directories is used, or 1 in new ones.",
		toBroker: func(b *Broker, v value) { b.NodeID = int32(v.integer) },
	},
	{
		name: "broker.rack", kind: anyText,
		doc:      "The rack that clients are told the broker is in.",
		toBroker: func(b *Broker, v value) { b.Rack = v.text },
	},
	{
		name: "listeners", kind: nonEmptyList, fallback: "PLAINTEXT://127.0.0.1:9092",
		doc: "The addresses to listen on, each NAME://HOST:PORT. An empty host means every interface, and port 0 a free port.",
	},
	{
		name: "advertised.listeners", kind: nonEmptyList,
		doc: "The address that clients of each listener are told to use. By default it is the one that the client connected to.",
	},
	{
		name: "listener.security.protocol.map", kind: anyList,
		fallback: "PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL",
		doc:      "The protocol of each listener, as NAME:PROTOCOL. The protocols are PLAINTEXT, SSL, SASL_PLAINTEXT and SASL_SSL.",
	},
	{
		name: "fetch.max.bytes", kind: intFrom(1024), fallback: "57671680",
		doc:      "The most bytes in one Fetch reply, unless its first batch is larger.",
		toBroker: func(b *Broker, v value) { b.FetchMaxBytes = int32(v.integer) },
	},
	{
		name: "max.incremental.fetch.session.cache.slots", kind: intFrom(0), fallback: "1000",
		doc:      "The most fetch sessions, which together hold at most 500,000 partitions. They are shared out by user and address; a client without one sends full requests.",
		toBroker: func(b *Broker, v value) { b.FetchSessionSlots = int(v.integer) },
	},
	{
		name: "max.request.partition.size.limit", kind: intFrom(1), fallback: "2000",
		doc:      "The most partitions in one DescribeTopicPartitions reply.",
		toBroker: func(b *Broker, v value) { b.MaxRequestPartitions = int32(v.integer) },
	},
	{
		name: "auto.create.topics.enable", kind: boolean, fallback: "true",
		doc:      "Whether a topic is created when a client that allows it asks for one that does not exist.",
		toBroker: func(b *Broker, v value) { b.AutoCreateTopics = v.boolean },
	},
	{
		name: "delete.topic.enable", kind: boolean, fallback: "true",
		doc:      "Whether topics can be deleted.",
		toBroker: func(b *Broker, v value) { b.DeleteTopics = v.boolean },
	},
	{
		name: "num.partitions", kind: intFrom(1), fallback: "1",
		doc:      "The number of partitions of a topic that is created without one.",
		toBroker: func(b *Broker, v value) { b.NumPartitions = int32(v.integer) },
	},
	{
		name: "default.replication.factor", kind: intBetween(1, math.MaxInt16), fallback: "1",
		doc:      "The replication factor of a topic that is created without one.",
		toBroker: func(b *Broker, v value) { b.DefaultReplicationFactor = int16(v.integer) },
	},
	{
		name: "log.dir", kind: nonEmptyList, fallback: "data",
		doc:      "The log directory, if log.dirs is not set.",
		toBroker: func(b *Broker, v value) { b.Storage.Dirs = v.list },
	},
	{
		name: "log.dirs", kind: nonEmptyList,
		doc:      "The log directories, normally one on each disk. They are created if need be.",
		toBroker: func(b *Broker, v value) { b.Storage.Dirs = v.list },
	},
	{
		name: "num.recovery.threads.per.data.dir", kind: intBetween(1, 1024), fallback: "16",
		doc:      "The number of partitions in each log directory that are loaded at once.",
		toBroker: func(b *Broker, v value) { b.Storage.RecoveryThreads = int(v.integer) },
	},
	{
		name: "log.journal.bytes", kind: longFrom(1 << 20), fallback: "268435456",
		doc:      "The most disk space for each log directory's journal. A small disk gives it less.",
		toBroker: func(b *Broker, v value) { b.Storage.JournalBytes = v.integer },
	},
	{
		name: "log.checkpoint.bytes", kind: longFrom(64 << 10), fallback: "134217728",
		doc:      "The bytes appended to a log directory that prompt a checkpoint. Those that are not synced count a quarter. It bounds the work of a recovery.",
		toBroker: func(b *Broker, v value) { b.Storage.CheckpointBytes = v.integer },
	},
	{
		name: "log.flush.offset.checkpoint.interval.ms", kind: intFrom(1), fallback: "60000",
		doc:      "The longest time between checkpoints of a log directory that is being written to.",
		toBroker: func(b *Broker, v value) { b.Storage.CheckpointInterval = v.duration() },
	},
	{
		name: "log.flush.start.offset.checkpoint.interval.ms", kind: intFrom(1), fallback: "60000",
		doc:      "How often the file of log start offsets is brought up to date.",
		toBroker: func(b *Broker, v value) { b.Storage.StartOffsetCheckpointInterval = v.duration() },
	},
	{
		name: "replica.high.watermark.checkpoint.interval.ms", kind: longFrom(1), fallback: "5000",
		doc:      "How often the file of high watermarks is brought up to date.",
		toBroker: func(b *Broker, v value) { b.Storage.HighWatermarkCheckpointInterval = v.duration() },
	},
	{
		name: "log.flush.scheduler.interval.ms", kind: longFrom(1), fallback: never,
		doc: "How often partitions are checked against flush.ms, and the default of log.flush.interval.ms. The broker's own interval applies while it is not set.",
		toBroker: func(b *Broker, v value) {
			// Kafka's default turns the check off, and with it every topic's flush.ms.
			if v.text != never {
				b.Storage.FlushCheckInterval = v.duration()
			}
		},
	},
	{
		name: "log.initial.task.delay.ms", kind: longFrom(0), fallback: "30000", internal: true,
		doc:      "The time from the start to the first run of the periodic jobs.",
		toBroker: func(b *Broker, v value) { b.Storage.InitialTaskDelay = v.delay() },
	},
	{
		name: "log.retention.check.interval.ms", kind: longFrom(1), fallback: "300000",
		doc:      "How often retention is applied.",
		toBroker: func(b *Broker, v value) { b.Storage.RetentionCheckInterval = v.duration() },
	},
	{
		name: "log.retention.minutes", kind: intFrom(-1).orUnlimited(),
		doc: "The default of retention.ms, in minutes, if log.retention.ms is not set.",
	},
	{
		name: "log.retention.hours", kind: intFrom(-1).orUnlimited(), fallback: "168",
		doc: "The default of retention.ms, in hours, if neither log.retention.ms nor log.retention.minutes is set.",
	},
	{
		name: "log.roll.hours", kind: intFrom(1), fallback: "168",
		doc: "The default of segment.ms, in hours, if log.roll.ms is not set.",
	},
	{
		name: "log.roll.jitter.hours", kind: intFrom(0), fallback: "0",
		doc: "The default of segment.jitter.ms, in hours, if log.roll.jitter.ms is not set.",
	},
	{
		name: "log.scrub.enable", kind: boolean, fallback: "true",
		doc:      "Whether stored segments are read in the background to find damage.",
		toBroker: func(b *Broker, v value) { b.Storage.DisableScrub = !v.boolean },
	},
	{
		name: "log.scrub.bytes.per.second", kind: longFrom(1), fallback: "8388608",
		doc:      "The rate at which the scrub reads.",
		toBroker: func(b *Broker, v value) { b.Storage.ScrubBytesPerSecond = v.integer },
	},
	{
		name: "log.scrub.interval.ms", kind: longFrom(1), fallback: "604800000",
		doc:      "The time between passes of the scrub.",
		toBroker: func(b *Broker, v value) { b.Storage.ScrubInterval = v.duration() },
	},
	{
		name: "log.cleaner.enable", kind: boolean, fallback: "true",
		doc:      "Whether compacted topics are compacted.",
		toBroker: func(b *Broker, v value) { b.Storage.DisableCleaner = !v.boolean },
	},
	{
		name: "log.cleaner.threads", kind: intBetween(0, 1024), fallback: "1",
		doc: "The number of partitions that are compacted at once; 0 turns compaction off.",
		toBroker: func(b *Broker, v value) {
			b.Storage.Cleaner.Threads = int(v.integer)
			b.Storage.DisableCleaner = b.Storage.DisableCleaner || v.integer == 0
		},
	},
	{
		name: "log.cleaner.backoff.ms", kind: longFrom(0), fallback: "15000",
		doc:      "The cleaner's pause when there is nothing to compact.",
		toBroker: func(b *Broker, v value) { b.Storage.Cleaner.Backoff = max(v.duration(), time.Millisecond) },
	},
	{
		name: "log.cleaner.dedupe.buffer.size", kind: longFrom(1024), fallback: "134217728",
		doc:      "The most memory for the cleaner's maps of keys, over all threads. It is taken only during a round.",
		toBroker: func(b *Broker, v value) { b.Storage.Cleaner.DedupeBufferBytes = v.integer },
	},
	{
		name: "log.cleaner.io.buffer.load.factor", fallback: "0.9",
		kind:     double("a number above 0 and below 1", func(x float64) bool { return 0 < x && x < 1 }),
		doc:      "How full the cleaner's map of keys may get.",
		toBroker: func(b *Broker, v value) { b.Storage.Cleaner.LoadFactor = v.real },
	},
	{
		name: "log.cleaner.io.max.bytes.per.second", fallback: "1.7976931348623157E308",
		kind:     double("a number, at least 1", func(x float64) bool { return x >= 1 }),
		doc:      "The rate of the cleaner's reads and writes together.",
		toBroker: func(b *Broker, v value) { b.Storage.Cleaner.MaxBytesPerSecond = v.real },
	},
	{
		name: "producer.id.expiration.ms", kind: intFrom(1), fallback: "86400000",
		doc:      "The time after a producer's last write at which a partition forgets it.",
		toBroker: func(b *Broker, v value) { b.Storage.ProducerExpiration = v.duration() },
	},
	{
		name: "producer.id.expiration.check.interval.ms", kind: intFrom(1), fallback: "600000", internal: true,
		doc:      "How often idle producers are looked for.",
		toBroker: func(b *Broker, v value) { b.Storage.ProducerExpirationCheckInterval = v.duration() },
	},
}

// scope holds the settings of one kind of resource, by name.
type scope map[string]*setting

var topicScope, brokerScope = indexTables()

func indexTables() (topic, broker scope) {
	topic, broker = scope{}, scope{}
	for _, row := range brokerTable {
		broker[row.name] = &row
	}
	for _, row := range topicTable {
		topic[row.name] = &row
		if row.broker == "" {
			continue
		}
		derived := setting{name: row.broker, kind: *cmp.Or(row.brokerKind, &row.kind), orElse: row.orElse, dynamic: true, doc: row.doc}
		if len(row.orElse) == 0 {
			derived.fallback = row.fallback
		}
		broker[derived.name] = &derived
	}
	return topic, broker
}

func (s scope) names() []string { return slices.Sorted(maps.Keys(s)) }
