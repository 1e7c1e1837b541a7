package config

import (
	"slices"

	"github.com/cordwood/cordwood/log"
)

const (
	never = "9223372036854775807"

	minuteMs = 60_000
	hourMs   = 60 * minuteMs

	noTieredData = "there is no tiered storage"
)

var compressions = map[string]log.Compression{
	"producer": log.CompressionProducer, "uncompressed": log.CompressionNone, "gzip": log.CompressionGzip,
	"snappy": log.CompressionSnappy, "lz4": log.CompressionLZ4, "zstd": log.CompressionZstd,
}

var durabilities = map[string]log.Durability{"disk": log.DurabilityDisk, "page-cache": log.DurabilityPageCache}

// topicTable defines the topic settings, and with each the broker key that gives its default. Rows
// are applied in order.
var topicTable = []setting{
	{
		name: "durability", broker: "log.durability", kind: oneOf("disk", "page-cache"), fallback: "disk",
		doc:   "With disk, a record is acknowledged and shown to consumers only once it would survive a power cut. With page-cache it need not have been synced, as in Kafka.",
		toLog: func(c *log.Config, v value) { c.Durability = durabilities[v.text] },
	},
	{
		name: "flush.messages", broker: "log.flush.interval.messages", kind: longFrom(1), fallback: never,
		doc:   "With durability=page-cache, the number of records after which a partition is synced.",
		toLog: func(c *log.Config, v value) { c.FlushMessages = v.integer },
	},
	{
		name: "flush.ms", broker: "log.flush.interval.ms", kind: longFrom(0), fallback: never,
		orElse: []synonym{{"log.flush.scheduler.interval.ms", 1}},
		doc:    "With durability=page-cache, the time after which a partition is synced.",
		toLog:  func(c *log.Config, v value) { c.FlushAge = v.duration() },
	},
	{
		name: "cleanup.policy", broker: "log.cleanup.policy", kind: listOf("delete", "compact"), fallback: "delete",
		doc: "With delete, old segments go by the retention settings. With compact, only the latest record of each key stays. An empty list keeps everything.",
		toLog: func(c *log.Config, v value) {
			c.Delete, c.Compact = slices.Contains(v.list, "delete"), slices.Contains(v.list, "compact")
		},
	},
	{
		name: "retention.ms", broker: "log.retention.ms", kind: longFrom(-1), fallback: "604800000",
		brokerKind: new(longFrom(-1).orUnlimited()),
		orElse:     []synonym{{"log.retention.minutes", minuteMs}, {"log.retention.hours", hourMs}},
		doc:        "The age of a segment's newest record at which the segment is deleted; -1 for never.",
		toLog:      func(c *log.Config, v value) { c.RetentionAge = v.duration() },
	},
	{
		name: "retention.bytes", broker: "log.retention.bytes", kind: longFrom(-1), fallback: "-1",
		doc:   "The size down to which a partition's oldest segments are deleted; -1 for no limit.",
		toLog: func(c *log.Config, v value) { c.RetentionBytes = v.integer },
	},
	{
		name: "retention.hold.groups", broker: "log.retention.hold.groups", kind: anyList,
		doc:   "The groups whose unread records retention keeps, or * for all that have offsets on the topic.",
		toLog: func(c *log.Config, v value) { c.HoldGroups = v.text },
	},
	{
		name: "retention.hold.backup", broker: "log.retention.hold.backup", kind: boolean, fallback: "false",
		doc:   "Whether retention keeps the records that the last backup lacks.",
		toLog: func(c *log.Config, v value) { c.HoldBackup = v.boolean },
	},
	{
		name: "retention.hold.replicas", broker: "log.retention.hold.replicas", kind: boolean, fallback: "false",
		doc:   "Whether retention keeps the records that an absent or lagging replica lacks, so that it can catch up.",
		toLog: func(c *log.Config, v value) { c.HoldReplicas = v.boolean },
	},
	{
		name: "retention.hold.max.bytes", broker: "log.retention.hold.max.bytes", kind: longFrom(-1), fallback: "-1",
		doc:   "The most that holds may keep in a partition beyond what retention would; -1 for no limit.",
		toLog: func(c *log.Config, v value) { c.HoldMaxBytes = v.integer },
	},
	{
		name: "undelete.window.ms", broker: "log.undelete.window.ms", kind: longFrom(0), fallback: "3600000",
		doc:   "How long a deleted topic is kept for broker topic undelete, unless its disk runs short of room.",
		toLog: func(c *log.Config, v value) { c.UndeleteWindow = v.duration() },
	},
	{
		name: "file.delete.delay.ms", broker: "log.segment.delete.delay.ms", kind: longFrom(0), fallback: "60000",
		doc:   "How long a deleted segment's files stay on the disk.",
		toLog: func(c *log.Config, v value) { c.FileDeleteDelay = v.duration() },
	},
	{
		name: "delete.retention.ms", broker: "log.cleaner.delete.retention.ms", kind: longFrom(0), fallback: "86400000",
		doc:   "How long compaction keeps a tombstone after first meeting it.",
		toLog: func(c *log.Config, v value) { c.DeleteRetention = v.duration() },
	},
	{
		name: "min.cleanable.dirty.ratio", broker: "log.cleaner.min.cleanable.ratio", fallback: "0.5",
		kind:  double("a number from 0 to 1", func(x float64) bool { return 0 <= x && x <= 1 }),
		doc:   "The share of a partition that must be uncompacted before it is compacted.",
		toLog: func(c *log.Config, v value) { c.MinCleanableDirtyRatio = v.real },
	},
	{
		name: "min.compaction.lag.ms", broker: "log.cleaner.min.compaction.lag.ms", kind: longFrom(0), fallback: "0",
		doc:   "The age below which a record is never compacted away.",
		toLog: func(c *log.Config, v value) { c.MinCompactionLag = v.duration() },
	},
	{
		name: "max.compaction.lag.ms", broker: "log.cleaner.max.compaction.lag.ms", kind: longFrom(1), fallback: never,
		doc:   "The age of an uncompacted record at which its partition is compacted, whatever the ratio.",
		toLog: func(c *log.Config, v value) { c.MaxCompactionLag = v.duration() },
	},
	{
		name: "segment.bytes", broker: "log.segment.bytes", kind: intFrom(1 << 20), fallback: "1073741824",
		doc:   "The size at which a new segment is begun.",
		toLog: func(c *log.Config, v value) { c.SegmentBytes = v.integer },
	},
	{
		name: "internal.segment.bytes", kind: intFrom(1024), internal: true,
		doc:   "Overrides segment.bytes, and may be smaller. For tests.",
		toLog: func(c *log.Config, v value) { c.SegmentBytes = v.integer },
	},
	{
		name: "segment.ms", broker: "log.roll.ms", kind: longFrom(1), fallback: "604800000",
		orElse: []synonym{{"log.roll.hours", hourMs}},
		doc:    "The age at which a new segment is begun.",
		toLog:  func(c *log.Config, v value) { c.SegmentAge = v.duration() },
	},
	{
		name: "segment.jitter.ms", broker: "log.roll.jitter.ms", kind: longFrom(0), fallback: "0",
		orElse: []synonym{{"log.roll.jitter.hours", hourMs}},
		doc:    "The most that is taken off segment.ms at random, so that partitions do not all roll at once.",
		toLog:  func(c *log.Config, v value) { c.SegmentJitter = v.duration() },
	},
	{
		name: "segment.index.bytes", broker: "log.index.size.max.bytes", kind: intFrom(12), fallback: "10485760",
		doc:   "The size of an index at which a new segment is begun.",
		toLog: func(c *log.Config, v value) { c.SegmentIndexBytes = v.integer },
	},
	{
		name: "index.interval.bytes", broker: "log.index.interval.bytes", kind: intFrom(0), fallback: "4096",
		doc:   "The distance between index entries.",
		toLog: func(c *log.Config, v value) { c.IndexIntervalBytes = v.integer },
	},
	{
		name: "preallocate", broker: "log.preallocate", kind: boolean, fallback: "false",
		doc:   "Whether a new segment takes all its disk space at once, rather than in steps.",
		toLog: func(c *log.Config, v value) { c.Preallocate = v.boolean },
	},
	{
		name: "max.producer.ids", broker: "log.max.producer.ids", kind: intFrom(1), fallback: "1000000",
		doc:   "The most producer ids that a partition remembers. Until some expire, a further one gets POLICY_VIOLATION.",
		toLog: func(c *log.Config, v value) { c.MaxProducers = int(v.integer) },
	},
	{
		name: "max.message.bytes", broker: "message.max.bytes", kind: intFrom(0), fallback: "1048588",
		doc:   "The largest batch that is accepted, after compression.",
		toLog: func(c *log.Config, v value) { c.MaxMessageBytes = v.integer },
	},
	{
		name: "max.decompressed.message.bytes", broker: "max.decompressed.message.bytes",
		kind: intBetween(1, 2147483639), fallback: "2147483639",
		doc:   "The largest record that is accepted in a compressed batch.",
		toLog: func(c *log.Config, v value) { c.MaxDecompressedRecordBytes = v.integer },
	},
	{
		name: "message.timestamp.type", broker: "log.message.timestamp.type",
		kind: oneOf("CreateTime", "LogAppendTime"), fallback: "CreateTime",
		doc:   "Whether records carry the producer's time or the broker's.",
		toLog: func(c *log.Config, v value) { c.LogAppendTime = v.text == "LogAppendTime" },
	},
	{
		name: "message.timestamp.before.max.ms", broker: "log.message.timestamp.before.max.ms",
		kind: longFrom(0), fallback: never,
		doc:   "How far a producer's timestamp may lie behind the broker's clock.",
		toLog: func(c *log.Config, v value) { c.TimestampBeforeMax = v.duration() },
	},
	{
		name: "message.timestamp.after.max.ms", broker: "log.message.timestamp.after.max.ms",
		kind: longFrom(0), fallback: "3600000",
		doc:   "How far a producer's timestamp may lie ahead of the broker's clock.",
		toLog: func(c *log.Config, v value) { c.TimestampAfterMax = v.duration() },
	},
	{
		name: "compression.type", broker: "compression.type", fallback: "producer",
		kind:  oneOf("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"),
		doc:   "The codec that batches are stored in. With producer they stay as they were sent.",
		toLog: func(c *log.Config, v value) { c.Compression = compressions[v.text] },
	},
	{
		name: "compression.gzip.level", broker: "compression.gzip.level", fallback: "-1",
		kind:  intBetween(-1, 9).where("1 to 9, or -1 for gzip's default", func(v value) bool { return v.integer != 0 }),
		doc:   "The level for compression.type=gzip.",
		toLog: func(c *log.Config, v value) { c.GzipLevel = int(v.integer) },
	},
	{
		name: "compression.lz4.level", broker: "compression.lz4.level", kind: intBetween(1, 17), fallback: "9",
		doc:   "The level for compression.type=lz4.",
		toLog: func(c *log.Config, v value) { c.LZ4Level = int(v.integer) },
	},
	{
		name: "compression.zstd.level", broker: "compression.zstd.level", kind: intBetween(-131072, 22), fallback: "3",
		doc:   "The level for compression.type=zstd.",
		toLog: func(c *log.Config, v value) { c.ZstdLevel = int(v.integer) },
	},
	{
		name: "mirror.source", kind: anyText, internal: true,
		doc: "Set by broker mirror, to the id of the topic that this one copies. Producers are refused until broker mirror promote removes it.",
	},
	{
		name: "min.insync.replicas", broker: "min.insync.replicas", kind: intFrom(1), fallback: "1",
		doc:   "With fewer replicas in sync than this, or than there are, nothing is committed and producers are refused.",
		toLog: func(c *log.Config, v value) { c.MinInSync = int(v.integer) },
	},
	{
		name: "unclean.leader.election.enable", broker: "unclean.leader.election.enable", kind: boolean, fallback: "false",
		doc:   "Whether a replica that is out of sync may become leader if no other can, at the cost of the records that it lacks.",
		toLog: func(c *log.Config, v value) { c.UncleanElection = v.boolean },
	},
	{
		name: LeaderThrottle.replicasKey(), kind: throttledReplicas,
		doc: "The replicas that leader.replication.throttled.rate applies to when they lead.",
	},
	{
		name: FollowerThrottle.replicasKey(), kind: throttledReplicas,
		doc: "The replicas that follower.replication.throttled.rate applies to.",
	},
	unavailable("remote.storage.enable", boolean, "false", noTieredData),
	unavailable("remote.log.copy.disable", boolean, "false", noTieredData),
	unavailable("remote.log.delete.on.disable", boolean, "false", noTieredData),
	unavailable("remote.copy.lag.ms", longFrom(-1), "0", noTieredData),
	unavailable("remote.copy.lag.bytes", longFrom(-1), "-1", noTieredData),
	unavailable("local.retention.ms", longFrom(-2), "-2", noTieredData),
	unavailable("local.retention.bytes", longFrom(-2), "-2", noTieredData),
	unavailable("errors.deadletterqueue.group.enable", boolean, "false", "there are no share groups"),
}

// unavailable defines a topic key of a feature that Cordwood lacks. It takes Kafka's default, so that
// tools can copy a topic's settings from a Kafka cluster.
func unavailable(name string, k kind, fallback, reason string) setting {
	return setting{
		name: name, kind: k.only(fallback, reason), fallback: fallback,
		doc: "Only the default is accepted, because " + reason + ".",
	}
}
