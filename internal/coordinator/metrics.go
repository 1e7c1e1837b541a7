package coordinator

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	unloaded     prometheus.Gauge
	loadDuration prometheus.Histogram
}

func newMetrics(registerer prometheus.Registerer, topic string) metrics {
	factory, labels := promauto.With(registerer), prometheus.Labels{"topic": topic}
	return metrics{
		unloaded: factory.NewGauge(prometheus.GaugeOpts{
			Name: "cordwood_coordinator_unloaded_partitions", ConstLabels: labels,
			Help: "Partitions of an internal topic whose groups or transactions are not being served.",
		}),
		loadDuration: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "cordwood_coordinator_load_duration_seconds", ConstLabels: labels,
			Help:    "Time taken to read the state in one partition of an internal topic.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
		}),
	}
}
