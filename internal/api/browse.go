// The requests by which a broker's web console reads from the others. Its caller's rights were checked where the console
// runs, so these need CLUSTER_ACTION on the cluster.

package api

import (
	"context"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/browse"
	"github.com/cordwood/cordwood/internal/extension"
)

// browsing serves one broker's part of what a console shows.
func browsing[Request, Response any](
	operation extension.Operation[Request, Response], maxBytes int, answer func(*browse.Browser, context.Context, Request) (Response, error),
) route {
	return fromBroker(operation, maxBytes, func(c call, ctx context.Context, request Request) (Response, error) {
		return answer(c.browser, ctx, request)
	})
}

// Browser returns the browser that answers those requests.
func (h *Handler) Browser() *browse.Browser { return h.browser }

// traffic sums up what the metrics count for each topic.
type traffic struct{ producedBytes, producedRecords, fetchedBytes atomic.Int64 }

func (m *metrics) countProduced(topic string, bytes, records int64) {
	m.producedBytes.WithLabelValues(topic).Add(float64(bytes))
	m.producedRecords.WithLabelValues(topic).Add(float64(records))
	m.traffic.producedBytes.Add(bytes)
	m.traffic.producedRecords.Add(records)
}

func (m *metrics) countFetched(topic string, bytes int64) {
	m.fetchedBytes.WithLabelValues(topic).Add(float64(bytes))
	m.traffic.fetchedBytes.Add(bytes)
}

// Traffic returns a reading without its disks.
func (h *Handler) Traffic() browse.Reading {
	var durations dto.Metric
	_ = h.routes[kmsg.Produce].duration.(prometheus.Metric).Write(&durations) // That of a histogram cannot fail.
	t := h.metrics.traffic
	reading := browse.Reading{
		ProducedBytes: t.producedBytes.Load(), ProducedRecords: t.producedRecords.Load(), FetchedBytes: t.fetchedBytes.Load(),
		Produces: durations.GetHistogram().GetSampleCount(),
	}
	for _, bucket := range durations.GetHistogram().GetBucket() {
		reading.Latency = append(reading.Latency, browse.Bucket{Seconds: bucket.GetUpperBound(), Count: bucket.GetCumulativeCount()})
	}
	return reading
}
