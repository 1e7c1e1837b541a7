package logmanager

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cordwood/cordwood/log"
)

// maxLossSeries bounds the ranges of lost offsets that one partition shows. Its total counts them all.
const maxLossSeries = 100

// metrics is a prometheus.Collector of the manager's counters, and of its state at the time of a scrape.
type metrics struct {
	manager *Manager

	syncSeconds                           *prometheus.HistogramVec
	remainingLogs                         *prometheus.GaugeVec
	recoverySeconds                       prometheus.Gauge
	journalProblems, scrubbedBytes        prometheus.Counter
	scrubPasses, scrubFaults, jobFailures *prometheus.CounterVec
}

func newMetrics(m *Manager) *metrics {
	byDir := []string{"dir"}
	return &metrics{
		manager: m,
		syncSeconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "cordwood_sync_duration_seconds", Help: "How long each sync of a file or directory took.",
			Buckets: prometheus.ExponentialBuckets(50e-6, 2, 18),
		}, byDir),
		remainingLogs: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "cordwood_recovery_remaining_logs", Help: "Logs that the start has yet to open.",
		}, byDir),
		recoverySeconds: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "cordwood_recovery_duration_seconds", Help: "How long the start took to load and recover the logs.",
		}),
		journalProblems: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "cordwood_journal_faults_total", Help: "Damaged or missing commits and snapshots that recovery passed over.",
		}),
		scrubbedBytes: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "cordwood_scrub_read_bytes_total", Help: "Bytes of batches that the scrub has checked.",
		}),
		scrubPasses: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "cordwood_scrub_passes_total", Help: "Passes of the scrub that have ended.",
		}, byDir),
		scrubFaults: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "cordwood_scrub_faults_total", Help: "Segments that the scrub found damaged or could not read.",
		}, byDir),
		jobFailures: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "cordwood_job_failures_total", Help: "Failures of background work, which the log explains.",
		}, []string{"job_name"}),
	}
}

// label makes a path fit for a label's value.
func label(path string) string { return strings.ToValidUTF8(path, "\uFFFD") }

// Describe sends nothing, which tells the registry that the set of metrics varies.
func (*metrics) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c *metrics) Collect(out chan<- prometheus.Metric) {
	for _, collector := range []prometheus.Collector{
		c.syncSeconds, c.remainingLogs, c.recoverySeconds, c.journalProblems, c.scrubbedBytes, c.scrubPasses, c.scrubFaults, c.jobFailures,
	} {
		collector.Collect(out)
	}
	s := &scrape{out: out, descs: map[string]*prometheus.Desc{}}
	s.add("cordwood_open_segment_files", "Descriptors held for segments and their indexes.", float64(c.manager.cache.OpenFiles()))
	for _, d := range c.manager.dirs {
		s.addDirectory(d)
	}
	for _, p := range c.manager.list(nil) {
		if p.dir.volume.Err() == nil {
			s.addPartition(p)
		}
	}
}

// scrape sends metrics with the labels that are set at the time.
type scrape struct {
	out            chan<- prometheus.Metric
	descs          map[string]*prometheus.Desc
	labels, values []string
}

func (s *scrape) add(name, help string, value float64) {
	if s.descs[name] == nil {
		s.descs[name] = prometheus.NewDesc(name, help, s.labels, nil)
	}
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	s.out <- prometheus.MustNewConstMetric(s.descs[name], kind, value, s.values...)
}

func (s *scrape) addFlag(name, help string, set bool) {
	if set {
		s.add(name, help, 1)
	} else {
		s.add(name, help, 0)
	}
}

func (s *scrape) addDirectory(d *directory) {
	s.labels, s.values = []string{"dir"}, []string{label(d.path)}
	info := d.describe(nil)
	s.addFlag("cordwood_log_dir_offline", "1 if the directory has failed.", info.Err != nil)
	s.addFlag("cordwood_log_dir_full", "1 while producers are refused for lack of room.", info.Full)
	if info.Err == nil && info.TotalBytes >= 0 {
		s.add("cordwood_log_dir_capacity_bytes", "The size of the directory's disk.", float64(info.TotalBytes))
		s.add("cordwood_log_dir_free_bytes", "The free space on the directory's disk.", float64(info.UsableBytes))
	}
	d.manager.mu.RLock()
	j := d.journal
	d.manager.mu.RUnlock()
	if j == nil {
		return
	}
	s.add("cordwood_journal_commits_total", "Commits written to the journal.", float64(j.Stats.Commits.Load()))
	s.add("cordwood_journal_written_bytes_total", "Bytes written to the journal, with padding.", float64(j.Stats.JournaledBytes.Load()))
	s.add("cordwood_journal_size_bytes", "The disk space of the journal's files.", float64(j.Stats.FileBytes.Load()))
	s.add("cordwood_direct_syncs_total", "Times that a log synced its own files instead of using the journal.", float64(j.Stats.DirectSyncs.Load()))
	s.add("cordwood_checkpoints_total", "Checkpoints that have ended.", float64(j.Stats.Checkpoints.Load()))
	s.add("cordwood_checkpoint_seconds_total", "The time that checkpoints have taken.", time.Duration(j.Stats.CheckpointNanoseconds.Load()).Seconds())
}

func (s *scrape) addRepairs(l *log.Log) {
	var missing int64
	for _, hole := range l.Holes() {
		missing += hole.NextOffset - hole.FirstOffset
	}
	if missing > 0 {
		s.add("cordwood_partition_damaged_offsets", "Offsets that wait to be restored from another replica.", float64(missing))
	}
	for source, records := range l.Restored() {
		bySource := scrape{out: s.out, descs: s.descs, labels: append(slices.Clip(s.labels), "source"), values: append(slices.Clip(s.values), source)}
		bySource.add("cordwood_partition_restored_records_total", "Damaged records that were restored, by the broker that had them.", float64(records))
	}
}

func (s *scrape) addPartition(p partition) {
	s.labels, s.values = []string{"topic", "partition"}, []string{p.id.Topic, strconv.Itoa(int(p.id.Index))}
	offsets := p.log.Offsets()
	s.add("cordwood_partition_start_offset", "The first offset that can be read.", float64(offsets.Start))
	s.add("cordwood_partition_last_stable_offset", "Where read_committed consumers stop: at the oldest open transaction, or the high watermark.", float64(offsets.LastStable))
	s.add("cordwood_partition_high_watermark", "The offset after the last committed record.", float64(offsets.HighWatermark))
	s.add("cordwood_partition_end_offset", "The offset that the next record gets.", float64(offsets.End))
	if size, err := p.log.Size(); err == nil {
		s.add("cordwood_partition_size_bytes", "The bytes of batches in the partition's segments.", float64(size))
	}

	s.addRepairs(p.log)

	var ranges [][2]int64
	var lost int64
	seen := map[[2]int64]bool{}
	for _, loss := range p.log.Losses() {
		if r := [2]int64{loss.FirstOffset, loss.NextOffset}; !seen[r] {
			seen[r], ranges, lost = true, append(ranges, r), lost+r[1]-r[0]
		}
	}
	if lost == 0 {
		return
	}
	s.add("cordwood_partition_lost_offsets", "Offsets lost to damage, for as long as the files that keep it are there.", float64(lost))
	s.labels = append(s.labels, "first_offset", "last_offset")
	for _, r := range ranges[:min(len(ranges), maxLossSeries)] {
		s.values = append(s.values[:2], strconv.FormatInt(r[0], 10), strconv.FormatInt(r[1]-1, 10))
		s.add("cordwood_partition_lost_range_info", "Always 1; the labels name a range of offsets lost to damage.", 1)
	}
}
