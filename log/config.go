package log

import (
	"math"
	"time"

	"github.com/cordwood/cordwood/internal/batch"
)

// Forever is the age or lag that means no limit.
const Forever time.Duration = math.MaxInt64

// Durability says where a record must be before it is acknowledged or shown to a reader.
type Durability int

const (
	// DurabilityDisk waits for the device, so the record survives a power cut.
	DurabilityDisk Durability = iota
	// DurabilityPageCache waits only for the kernel, as Kafka does, unless FlushMessages says otherwise.
	DurabilityPageCache
)

// Compression is the codec that batches are stored with.
type Compression int

// CompressionProducer keeps each batch's own codec.
const (
	CompressionProducer Compression = iota
	CompressionNone
	CompressionGzip
	CompressionSnappy
	CompressionLZ4
	CompressionZstd
)

var codecs = map[Compression]batch.Codec{
	CompressionNone: batch.None, CompressionGzip: batch.Gzip, CompressionSnappy: batch.Snappy,
	CompressionLZ4: batch.LZ4, CompressionZstd: batch.Zstd,
}

// Config holds a topic's settings, with Kafka's meanings. Values are taken as they are, so start from
// DefaultConfig.
type Config struct {
	// Delete and Compact are the parts of cleanup.policy.
	Delete, Compact bool

	Durability    Durability
	FlushMessages int64         // flush.messages
	FlushAge      time.Duration // flush.ms

	SegmentBytes       int64         // segment.bytes
	SegmentAge         time.Duration // segment.ms
	SegmentJitter      time.Duration // segment.jitter.ms
	SegmentIndexBytes  int64         // segment.index.bytes
	IndexIntervalBytes int64         // index.interval.bytes
	Preallocate        bool          // preallocate

	RetentionAge    time.Duration // retention.ms
	RetentionBytes  int64         // retention.bytes; negative for no limit
	FileDeleteDelay time.Duration // file.delete.delay.ms
	HoldMaxBytes    int64         // retention.hold.max.bytes; negative for no limit

	DeleteRetention        time.Duration // delete.retention.ms
	MinCompactionLag       time.Duration // min.compaction.lag.ms
	MaxCompactionLag       time.Duration // max.compaction.lag.ms
	MinCleanableDirtyRatio float64       // min.cleanable.dirty.ratio

	MaxMessageBytes            int64         // max.message.bytes
	MaxDecompressedRecordBytes int64         // max.decompressed.message.bytes
	MaxProducers               int           // max.producer.ids; 0 for no limit
	LogAppendTime              bool          // message.timestamp.type
	TimestampBeforeMax         time.Duration // message.timestamp.before.max.ms
	TimestampAfterMax          time.Duration // message.timestamp.after.max.ms

	Compression                    Compression // compression.type
	GzipLevel, LZ4Level, ZstdLevel int         // compression.*.level

	// The rest are for this module only.

	// Essential lets appends go on for a while on a disk that is too full for other logs.
	Essential bool
	// Replicated says that the log has copies elsewhere, so its high watermark waits for SetReplicated.
	Replicated bool
	// The log only keeps these six for its owner, who makes Holds of the first three.
	HoldGroups      string        // retention.hold.groups, with commas between the names
	HoldBackup      bool          // retention.hold.backup
	HoldReplicas    bool          // retention.hold.replicas
	UndeleteWindow  time.Duration // undelete.window.ms
	MinInSync       int           // min.insync.replicas
	UncleanElection bool          // unclean.leader.election.enable
}

// DefaultConfig returns Kafka's defaults, with DurabilityDisk.
func DefaultConfig() Config {
	const week = 7 * 24 * time.Hour
	return Config{
		Delete:        true,
		FlushMessages: math.MaxInt64, FlushAge: Forever,
		SegmentBytes: 1 << 30, SegmentAge: week, SegmentIndexBytes: 10 << 20, IndexIntervalBytes: 4096,
		RetentionAge: week, RetentionBytes: -1, FileDeleteDelay: time.Minute, HoldMaxBytes: -1, UndeleteWindow: time.Hour, MinInSync: 1,
		DeleteRetention: 24 * time.Hour, MaxCompactionLag: Forever, MinCleanableDirtyRatio: 0.5,
		MaxMessageBytes: 1<<20 + batch.PrefixBytes, MaxDecompressedRecordBytes: math.MaxInt32 - 8,
		MaxProducers: 1_000_000, TimestampBeforeMax: Forever, TimestampAfterMax: time.Hour,
		GzipLevel: -1, LZ4Level: 9, ZstdLevel: 3,
	}
}

func (c *Config) rules(now time.Time) batch.Rules {
	rules := batch.Rules{
		MaxBatchBytes: c.MaxMessageBytes, MaxRecordBytes: c.MaxDecompressedRecordBytes, RequireKeys: c.Compact,
		LogAppendTime: c.LogAppendTime, NowMs: now.UnixMilli(),
		BeforeMaxMs: milliseconds(c.TimestampBeforeMax), AfterMaxMs: milliseconds(c.TimestampAfterMax),
		Levels: batch.Levels{Gzip: c.GzipLevel, LZ4: c.LZ4Level, Zstd: c.ZstdLevel},
	}
	if c.Compression != CompressionProducer {
		rules.Codec, rules.Recompress = codecs[c.Compression]
	}
	return rules
}

// milliseconds keeps Forever above any difference of timestamps.
func milliseconds(d time.Duration) int64 {
	if d == Forever {
		return math.MaxInt64
	}
	return d.Milliseconds()
}

// Config returns the settings in force.
func (l *Log) Config() Config { return *l.config.Load() }

// SetConfig changes the settings at once. A change to DurabilityDisk returns when all that has been
// appended is durable.
func (l *Log) SetConfig(config Config) error {
	l.mu.Lock()
	old := l.config.Swap(&config)
	if old.Replicated != config.Replicated {
		l.stateMu.Lock()
		if l.replicated = math.MaxInt64; config.Replicated {
			l.replicated = l.highWatermark.offset
		}
		l.raiseHighWatermark()
		l.stateMu.Unlock()
	}
	l.mu.Unlock()
	if old.Compact && !config.Compact {
		l.turn.interrupt()
	}
	if old.Durability != config.Durability && config.Durability == DurabilityDisk {
		_, err := l.syncBatches()
		return err
	}
	return nil
}
