package logmanager

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cordwood/cordwood/cleaner"
	"github.com/cordwood/cordwood/internal/task"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/log"
)

// Options configures a Manager. Only Dirs is required: zero stands for the default that a field names.
// An interval of log.Forever turns its job off.
type Options struct {
	// Dirs are the log directories, which are created if need be.
	Dirs []string
	// NodeID must match the directories' meta.properties files. With -1 it is taken from them, or is 1.
	NodeID int32
	// RecoveryThreads is how many logs of each directory are opened at once: 16.
	RecoveryThreads int
	// MaxOpenFiles bounds the descriptors of segment files: half of the process's limit.
	MaxOpenFiles int

	// JournalBytes bounds each directory's journal: 256 MiB, and never more than an eighth of the disk.
	JournalBytes int64
	// A checkpoint follows CheckpointBytes of appends to a directory (128 MiB), which so bounds the work
	// of a recovery, or any change after CheckpointInterval (a minute).
	CheckpointBytes    int64
	CheckpointInterval time.Duration

	// InitialTaskDelay comes before the first run of the jobs below: 30 seconds, or none if negative.
	InitialTaskDelay time.Duration
	// RetentionCheckInterval is 5 minutes. A full disk brings the next check forward.
	RetentionCheckInterval time.Duration
	// Retain, if set, is called at each check in place of a log's ApplyRetention, by several goroutines.
	Retain func(Partition, *log.Log) error
	// FlushCheckInterval is how often logs are checked against their FlushAge: a second.
	FlushCheckInterval time.Duration
	// These say how often two of Kafka's checkpoint files are brought up to date: a minute and 5 seconds.
	StartOffsetCheckpointInterval, HighWatermarkCheckpointInterval time.Duration
	// A producer is forgotten after ProducerExpiration (a day), checked every 10 minutes.
	ProducerExpiration, ProducerExpirationCheckInterval time.Duration
	// DeleteDelay is how long a deleted partition's directory stays: a minute, or not at all if negative.
	DeleteDelay time.Duration

	// The scrub reads each directory's segments to find damage, at ScrubBytesPerSecond (8 MiB). A pass
	// begins ScrubInterval (a week) after the last one began.
	DisableScrub        bool
	ScrubInterval       time.Duration
	ScrubBytesPerSecond int64

	DisableCleaner bool
	// Cleaner gets the manager's logger, metrics and clock.
	Cleaner cleaner.Options

	Logger  *slog.Logger
	Metrics prometheus.Registerer
	// Now is the clock that ages go by.
	Now func() time.Time

	// The rest are for this module only.

	// AwaitClusterID keeps new directories from getting a cluster id of their own: call SetClusterID before Load.
	AwaitClusterID bool
	FS             vfs.FS
	Tasks          *task.Runner
}

func (o Options) withDefaults() Options {
	o.RecoveryThreads = cmp.Or(max(o.RecoveryThreads, 0), 16)
	o.InitialTaskDelay = max(cmp.Or(o.InitialTaskDelay, 30*time.Second), 0)
	o.DeleteDelay = max(cmp.Or(o.DeleteDelay, time.Minute), 0)
	o.JournalBytes, o.CheckpointBytes = max(o.JournalBytes, 0), max(o.CheckpointBytes, 0)
	o.ScrubBytesPerSecond = cmp.Or(max(o.ScrubBytesPerSecond, 0), 8<<20)
	for field, fallback := range map[*time.Duration]time.Duration{
		&o.CheckpointInterval:              time.Minute,
		&o.RetentionCheckInterval:          5 * time.Minute,
		&o.FlushCheckInterval:              time.Second,
		&o.StartOffsetCheckpointInterval:   time.Minute,
		&o.HighWatermarkCheckpointInterval: 5 * time.Second,
		&o.ProducerExpiration:              24 * time.Hour,
		&o.ProducerExpirationCheckInterval: 10 * time.Minute,
		&o.ScrubInterval:                   7 * 24 * time.Hour,
	} {
		*field = cmp.Or(max(*field, 0), fallback)
	}
	o.Logger, o.FS = cmp.Or(o.Logger, slog.New(slog.DiscardHandler)), vfs.OrOS(o.FS)
	if o.Now == nil {
		o.Now = time.Now
	}
	if o.Retain == nil {
		o.Retain = func(_ Partition, l *log.Log) error { return l.ApplyRetention() }
	}
	if o.Tasks == nil {
		o.Tasks = task.New()
	}
	o.Cleaner.Logger, o.Cleaner.Metrics, o.Cleaner.Now = o.Logger, o.Metrics, o.Now
	return o
}
