package cleaner

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	rounds                  *prometheus.CounterVec
	roundSeconds            prometheus.Histogram
	readBytes, writtenBytes prometheus.Counter
	removedRecords          *prometheus.CounterVec
	mapFilled               prometheus.Counter

	uncleanable                    prometheus.Gauge
	failures                       *prometheus.GaugeVec
	maxDirtyRatio, maxDelaySeconds prometheus.Gauge
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	const prefix = "cordwood_cleaner_"
	factory := promauto.With(registerer)
	counter := func(name, help string) prometheus.CounterOpts {
		return prometheus.CounterOpts{Name: prefix + name, Help: help}
	}
	gauge := func(name, help string) prometheus.GaugeOpts {
		return prometheus.GaugeOpts{Name: prefix + name, Help: help}
	}
	m := &metrics{
		rounds: factory.NewCounterVec(counter("rounds_total", "Rounds of compaction, by how they ended."), []string{"result"}),
		roundSeconds: factory.NewHistogram(prometheus.HistogramOpts{
			Name: prefix + "round_duration_seconds", Help: "Time that a completed round took.",
			Buckets: prometheus.ExponentialBuckets(0.01, 4, 10),
		}),
		readBytes:    factory.NewCounter(counter("read_bytes_total", "Bytes of batches that compaction has read.")),
		writtenBytes: factory.NewCounter(counter("written_bytes_total", "Bytes of batches that compaction has written.")),
		removedRecords: factory.NewCounterVec(
			counter("removed_records_total", "Records that compaction has removed, by reason."), []string{"reason"}),
		mapFilled: factory.NewCounter(counter("map_filled_total",
			"Rounds that ended early because there were more keys than log.cleaner.dedupe.buffer.size holds.")),

		uncleanable: factory.NewGauge(gauge("uncleanable_partitions", "Partitions whose last round failed.")),
		failures: factory.NewGaugeVec(
			gauge("consecutive_failures", "Rounds that have failed in a row, for each uncleanable partition."), []string{"topic", "partition"}),
		maxDirtyRatio: factory.NewGauge(gauge("max_dirty_ratio", "Highest dirty ratio among the logs that wait for a round.")),
		maxDelaySeconds: factory.NewGauge(gauge("max_compaction_delay_seconds",
			"How far the most overdue log is past its max.compaction.lag.ms.")),
	}
	// An alert on a rate needs the series to exist before the first event.
	for _, result := range [...]string{"completed", "interrupted", "failed"} {
		m.rounds.WithLabelValues(result)
	}
	return m
}

// partitionLabels splits the name of a log, such as "orders-3", into the labels that other metrics of partitions have.
func partitionLabels(logName string) []string {
	dash := strings.LastIndexByte(logName, '-')
	if dash < 0 {
		return []string{logName, ""}
	}
	return []string{logName[:dash], logName[dash+1:]}
}
