package retention

import (
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const (
	// maxPassedSeries bounds the pairs of group and topic in cordwood_retention_passed_records_total. Further
	// groups are counted under an empty name.
	maxPassedSeries = 1000
	maxLabelBytes   = 255

	deletedTopicKind = "deleted_topic"
	detachedKind     = "detached"
)

type counters struct {
	passed, yields, endedEarly *prometheus.CounterVec

	mu sync.Mutex
	// groups has the topics that have series, each with the groups that are named in them.
	groups map[string]map[string]bool
	series int
}

func newCounters(registerer prometheus.Registerer) *counters {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(registerer).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return &counters{
		passed: counter("cordwood_retention_passed_records_total",
			"Offsets that were cut before a group had committed them. After 1,000 series, further groups have an empty name.", "group", "topic"),
		yields: counter("cordwood_retention_hold_yields_total", "Times that a hold gave way to retention.hold.max.bytes.", "topic"),
		endedEarly: counter("cordwood_retention_pressure_purges_total",
			"Deleted topics, and partitions' detached records, that went early because their disk was short of room.", "kind"),
		groups: map[string]map[string]bool{},
	}
}

// track is called with mu held.
func (c *counters) track(topic string) map[string]bool {
	if c.groups[topic] == nil {
		c.groups[topic] = map[string]bool{}
	}
	return c.groups[topic]
}

func (c *counters) countYield(topic string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.track(topic)
	c.yields.WithLabelValues(topic).Inc()
}

func (c *counters) countPassed(group, topic string, records int64) {
	group = strings.ToValidUTF8(group[:min(len(group), maxLabelBytes)], "\uFFFD")
	c.mu.Lock()
	defer c.mu.Unlock()
	if named := c.track(topic); !named[group] && c.series >= maxPassedSeries {
		group = ""
	} else if !named[group] {
		named[group] = true
		c.series++
	}
	c.passed.WithLabelValues(group, topic).Add(float64(records))
}

func (c *counters) keepTopics(keep func(name string) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for topic, named := range c.groups {
		if !keep(topic) {
			c.passed.DeletePartialMatch(prometheus.Labels{"topic": topic})
			c.yields.DeleteLabelValues(topic)
			c.series -= len(named)
			delete(c.groups, topic)
		}
	}
}

var (
	heldMetric = prometheus.NewDesc("cordwood_retention_held_bytes",
		"What retention would have removed at its last check, but for holds and open transactions.", []string{"topic"}, nil)
	undeletableMetric = prometheus.NewDesc("cordwood_deleted_topics", "Deleted topics that are still on the disk, in their undelete window.", nil, nil)
	backupMetric      = prometheus.NewDesc("cordwood_backup_timestamp_seconds",
		"The moment that the last complete backup shows, or 0 if there has been none.", nil, nil)
	verifiedMetric = prometheus.NewDesc("cordwood_backup_verification_timestamp_seconds",
		"When a backup was last read back and found whole, or 0 if none has been.", nil, nil)
	leasesMetric = prometheus.NewDesc("cordwood_retention_leases", "Backups and replays that hold the records which they have yet to read.", nil, nil)
)

// collector works out the gauges when they are scraped.
type collector struct{ *Manager }

// Describe implements prometheus.Collector.
func (c collector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range [...]*prometheus.Desc{heldMetric, undeletableMetric, backupMetric, verifiedMetric, leasesMetric} {
		descriptions <- description
	}
}

// Collect implements prometheus.Collector.
func (c collector) Collect(metrics chan<- prometheus.Metric) {
	gauge := func(description *prometheus.Desc, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, labels...)
	}
	image := c.replicas.Image()
	times := image.BackupTimes()
	gauge(backupMetric, float64(times.TakenMs)/1000)
	gauge(verifiedMetric, float64(times.VerifiedMs)/1000)
	c.mu.Lock()
	leases, held := len(c.leases), map[string]int64{}
	for id, bytes := range c.held {
		if topic, exists := image.TopicByID(id.topic); exists {
			held[topic.Name] += bytes
		}
	}
	c.mu.Unlock()
	for topic, bytes := range held {
		gauge(heldMetric, float64(bytes), topic)
	}
	gauge(undeletableMetric, float64(len(c.replicas.Undeletable())))
	gauge(leasesMetric, float64(leases))
}
