package txn

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	outcomes      *prometheus.CounterVec
	markerRetries prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer, census *census) metrics {
	factory := promauto.With(registerer)
	gauge := func(name, help string, value func() float64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
	}
	gauge("cordwood_transactional_ids", "Transactional ids, as they count toward transactional.id.max.count.",
		func() float64 { return float64(census.countedIDs()) })
	gauge("cordwood_open_transactions", "Transactions that have begun and whose markers are not all written.",
		func() float64 { return float64(census.openTransactions()) })
	gauge("cordwood_oldest_open_transaction_age_seconds", "Age of the oldest open transaction, which read_committed consumers wait for, or 0.",
		func() float64 { return census.oldestAge(time.Now()).Seconds() })
	m := metrics{
		outcomes: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "cordwood_transactions_total",
			Help: "Transactions by outcome: committed or aborted by their producer, fenced by InitProducerId, or timed_out.",
		}, []string{"outcome"}),
		markerRetries: factory.NewCounter(prometheus.CounterOpts{
			Name: "cordwood_transaction_marker_retries_total",
			Help: "Attempts to finish a transaction that failed, as when one of its partitions is offline.",
		}),
	}
	for _, how := range []outcome{committed, aborted, fenced, timedOut} {
		m.outcomes.WithLabelValues(string(how))
	}
	return m
}
