package retention

import (
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	backupAgeMetric = prometheus.NewDesc("cordwood_backup_age_seconds",
		"The age of what the last complete backup shows, or +Inf if there has been none.", nil, nil)
	verifiedAgeMetric = prometheus.NewDesc("cordwood_backup_verification_age_seconds",
		"The time since a backup was last read back and found whole, or +Inf if none has been.", nil, nil)
	leasesMetric = prometheus.NewDesc("cordwood_retention_leases", "Backups and replays that hold the records which they have yet to read.", nil, nil)
)

// collector works out the gauges when they are scraped.
type collector struct{ *Manager }

// Describe implements prometheus.Collector.
func (c collector) Describe(descriptions chan<- *prometheus.Desc) {
	prometheus.DescribeByCollect(c, descriptions)
}

// Collect implements prometheus.Collector.
func (c collector) Collect(metrics chan<- prometheus.Metric) {
	gauge := func(description *prometheus.Desc, value float64) {
		metrics <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value)
	}
	times := c.replicas.Image().BackupTimes()
	gauge(backupAgeMetric, ageSeconds(times.TakenMs))
	gauge(verifiedAgeMetric, ageSeconds(times.VerifiedMs))
	c.mu.Lock()
	leases := len(c.leases)
	c.mu.Unlock()
	gauge(leasesMetric, float64(leases))
}

func ageSeconds(ms int64) float64 {
	if ms == 0 {
		return math.Inf(1)
	}
	return max(time.Since(time.UnixMilli(ms)).Seconds(), 0)
}
