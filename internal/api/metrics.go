package api

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	duration                                     *prometheus.HistogramVec
	receivedBytes, errors                        *prometheus.CounterVec
	producedBytes, producedRecords, fetchedBytes *prometheus.CounterVec
	fetchSessions                                prometheus.Gauge
	traffic                                      *traffic
}

func newMetrics(registerer prometheus.Registerer) metrics {
	factory := promauto.With(registerer)
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return metrics{
		duration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "cordwood_request_duration_seconds",
			Help: "Time from reading a request to having its answer, with any wait for the disk or for records.",
			Buckets: []float64{
				0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10,
			},
		}, []string{"request"}),
		receivedBytes: counters("cordwood_request_bytes_total", "Bytes in the bodies of requests.", "request"),
		errors: counters("cordwood_request_errors_total",
			"Errors in answers. One answer may hold an error for each partition.", "request", "error"),
		producedBytes:   counters("cordwood_produced_bytes_total", "Bytes of batches appended, as producers sent them.", "topic"),
		producedRecords: counters("cordwood_produced_records_total", "Records appended by producers.", "topic"),
		fetchedBytes:    counters("cordwood_fetched_bytes_total", "Bytes of batches returned to consumers.", "topic"),
		traffic:         new(traffic),
		fetchSessions:   factory.NewGauge(prometheus.GaugeOpts{Name: "cordwood_fetch_sessions", Help: "Incremental fetch sessions that are kept."}),
	}
}

// forgetTopic drops the series of a topic that has been deleted.
func (m *metrics) forgetTopic(name string) {
	m.producedBytes.DeleteLabelValues(name)
	m.producedRecords.DeleteLabelValues(name)
	m.fetchedBytes.DeleteLabelValues(name)
}
