package broker

import (
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cordwood/cordwood/internal/console"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/version"
	"github.com/cordwood/cordwood/logmanager"
)

// health answers probes and scrapes, which come at any point of a start or a stop.
type health struct {
	// storage is nil until recovery has ended.
	storage  atomic.Pointer[storage]
	stopping atomic.Bool
}

type storage struct {
	logs     *logmanager.Manager
	store    *metadata.Store
	replicas *replica.Manager
}

func (h *health) status() console.Status {
	s := h.storage.Load()
	switch {
	case h.stopping.Load():
		return console.Status{Phase: console.Stopping}
	case s == nil:
		return console.Status{Phase: console.Recovering}
	}
	status := console.Status{Phase: console.Serving, Problems: describeOffline(s.logs)}
	if count := countOffline(s.replicas); count > 0 {
		status.Problems = append(status.Problems, fmt.Sprintf("offline partitions: %d", count))
	}
	for _, err := range s.store.Behind() {
		status.Problems = append(status.Problems, err.Error())
	}
	if s.store.Err() != nil {
		status.Problems = append(status.Problems, metadata.ErrFenced.Error())
	}
	select {
	case <-s.logs.Failed():
		status.Phase = console.Failed
	default:
	}
	return status
}

func describeOffline(logs *logmanager.Manager) []string {
	var lines []string
	for path, cause := range logs.Offline() {
		lines = append(lines, fmt.Sprintf("%s is offline: %v", path, cause))
	}
	slices.Sort(lines)
	return lines
}

// Describe sends nothing, which tells the registry that the set of metrics varies.
func (*health) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (h *health) Collect(metrics chan<- prometheus.Metric) {
	gauge := func(name, help string, value int, labels prometheus.Labels) {
		metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), prometheus.GaugeValue, float64(value))
	}
	gauge("cordwood_build_info", "Always 1; the labels say what is running.", 1,
		prometheus.Labels{"version": version.String(), "go_version": runtime.Version()})
	ready := h.status().Phase == console.Serving
	gauge("cordwood_ready", "1 while clients are being served.", oneIf(ready), nil)

	s := h.storage.Load()
	if s == nil || h.stopping.Load() {
		return
	}
	image := s.replicas.Image()
	gauge("cordwood_topics", "Topics that exist.", image.TopicCount(), nil)
	gauge("cordwood_partitions", "Partitions that exist, online or not.", image.PartitionCount(), nil)
	gauge("cordwood_offline_partitions", "Partitions that cannot be read or written.", countOffline(s.replicas), nil)
	gauge("cordwood_metadata_copies_behind", "Log directories whose copy of the metadata is no longer kept up to date.",
		len(s.store.Behind()), nil)
	gauge("cordwood_metadata_failed", "1 if a disk error has stopped changes to topics and settings.",
		oneIf(s.store.Err() != nil), nil)
}

func countOffline(replicas *replica.Manager) (offline int) {
	for known := range replicas.Image().Topics() {
		topic := replicas.TopicByID(known.ID)
		for index := range topic.PartitionCount {
			_, err := topic.Partition(index, replica.NoEpoch)
			offline += oneIf(err != nil)
		}
	}
	return offline
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
