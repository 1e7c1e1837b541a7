package api

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/time/rate"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/quota"
	"github.com/cordwood/cordwood/internal/wire"
)

// throttling is what a Handler keeps to enforce quotas.
type throttling struct {
	meters            *quota.Meters
	requests, seconds *prometheus.CounterVec
	// notices paces the log lines that say who is throttled, which metrics with bounded labels cannot.
	notices *rate.Limiter
}

func newThrottling(settings config.Quotas, metrics prometheus.Registerer) throttling {
	counters := func(name, help string) *prometheus.CounterVec {
		counters := promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"quota"})
		counters.WithLabelValues(string(metadata.ProducerByteRate))
		counters.WithLabelValues(string(metadata.ConsumerByteRate))
		return counters
	}
	return throttling{
		meters:   quota.NewMeters(settings, metrics),
		requests: counters("cordwood_throttled_requests_total", "Requests whose client was made to wait for a quota."),
		seconds:  counters("cordwood_throttled_seconds_total", "The time that clients were made to wait for a quota."),
		notices:  rate.NewLimiter(rate.Every(10*time.Second), 1),
	}
}

func (c call) quota(key metadata.QuotaKey) (quota.Quota, bool) {
	user := strings.TrimPrefix(c.client.Principal, "User:")
	return quota.Find(c.replicas.Image(), key, quota.Client{User: user, ID: c.client.ID})
}

// charge counts bytes against the client's quota, if it has one, and returns how long it must wait.
func (c call) charge(key metadata.QuotaKey, bytes int) time.Duration {
	if q, limited := c.quota(key); limited {
		return c.throttling.meters.Charge(q, bytes, time.Now())
	}
	return 0
}

// allowance returns how many of the wanted bytes the client may move now, or how long it must wait.
func (c call) allowance(key metadata.QuotaKey, wanted int64) (int64, time.Duration) {
	q, limited := c.quota(key)
	if !limited {
		return wanted, 0
	}
	bytes, wait := c.throttling.meters.Allowance(q, c.began)
	return min(bytes, wanted), wait
}

// throttle mutes the connection after the reply (KIP-219), and returns the reply's throttle_time_ms.
func (c call) throttle(key metadata.QuotaKey, wait time.Duration, reply *wire.Reply) int32 {
	reply.Throttle = wait
	c.countThrottle(key, wait)
	return int32(wait.Milliseconds())
}

// applyQuota keeps a fetch within what is left of its client's quota.
func (f *fetching) applyQuota() {
	wanted := f.MaxBytes
	if f.MaxBytes, f.throttled = f.allowance(metadata.ConsumerByteRate, wanted); f.MaxBytes < wanted {
		f.MinBytes = min(f.MinBytes, f.MaxBytes)
	}
}

// chargeQuota counts the records that a fetch has found, and returns how long its client must wait.
func (f *fetching) chargeQuota() time.Duration {
	q, limited := f.quota(metadata.ConsumerByteRate)
	if !limited || f.throttled > 0 {
		return f.throttled
	}
	bytes := 0
	for i := range f.Reads {
		bytes += f.Reads[i].Fetched.Batches.Len()
	}
	return f.throttling.meters.Charge(q, bytes, time.Now())
}

func (c call) countThrottle(key metadata.QuotaKey, wait time.Duration) {
	if wait == 0 {
		return
	}
	c.throttling.requests.WithLabelValues(string(key)).Inc()
	c.throttling.seconds.WithLabelValues(string(key)).Add(wait.Seconds())
	if c.throttling.notices.Allow() {
		const maxIDBytes = 200
		id := c.client.ID[:min(len(c.client.ID), maxIDBytes)]
		c.logger.Info("a client is over its quota", "quota", key, "principal", c.client.Principal, "client_id", id, "client", c.client.Remote, "wait", wait)
	}
}

// withinQuota refuses one of Cordwood's own requests while its client is over a quota, and says for how
// long. The connection is not muted, because it also carries the renewals of leases. The handler does the charging.
func withinQuota(key metadata.QuotaKey, r route) route {
	serve := r.serve
	r.serve = func(c call, ctx context.Context, body []byte, reply *wire.Reply) error {
		_, wait := c.allowance(key, 0)
		if wait == 0 {
			return serve(c, ctx, body, reply)
		}
		c.countThrottle(key, wait)
		reply.Bytes = extension.AppendRefusal(reply.Bytes, kerr.ThrottlingQuotaExceeded.Code, "the client is over its "+string(key))
		reply.Bytes = extension.AppendWait(reply.Bytes, wait)
		return nil
	}
	return r
}
