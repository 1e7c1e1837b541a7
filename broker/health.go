package broker

import (
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cordwood/cordwood/internal/console"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/quorum"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/version"
	"github.com/cordwood/cordwood/logmanager"
)

// health answers probes and scrapes, which come at any point of a start or a stop.
type health struct {
	// storage is nil until recovery has ended.
	storage  atomic.Pointer[storage]
	stopping atomic.Bool
	// quorum is nil for a lone broker. caughtUp is set once, so a follower that lags later does not fail a probe.
	quorum   atomic.Pointer[quorum.Node]
	caughtUp atomic.Bool
}

type storage struct {
	logs     *logmanager.Manager
	store    *metadata.Store
	replicas *replica.Manager
}

func (h *health) status() console.Status {
	status, _ := h.examine()
	return status
}

// examine returns no survey before recovery has ended, or during a stop.
func (h *health) examine() (console.Status, *replica.Survey) {
	s, node := h.storage.Load(), h.quorum.Load()
	switch {
	case h.stopping.Load():
		return console.Status{Phase: console.Stopping}, nil
	case s == nil && node != nil && node.Status().Leader == metadata.NoLeader:
		return console.Status{Phase: console.Waiting, Problems: []string{"this node hears no leader of the quorum; its log says why"}}, nil
	case s == nil:
		return console.Status{Phase: console.Recovering}, nil
	}
	status, survey := console.Status{Phase: console.Serving, Problems: describeOffline(s.logs)}, s.replicas.Survey()
	if survey.Offline > 0 {
		status.Problems = append(status.Problems, fmt.Sprintf("offline partitions: %d", survey.Offline))
	}
	if node != nil {
		h.examineCluster(&status, node, &survey)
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
	return status, &survey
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
	status, survey := h.examine()
	gauge("cordwood_ready", "1 while /readyz answers 200.", oneIf(status.Phase == console.Serving), nil)
	if node := h.quorum.Load(); node != nil {
		collectCluster(metrics, node, survey)
	}
	if survey == nil {
		return
	}
	s := h.storage.Load()
	image := s.replicas.Image()
	gauge("cordwood_topics", "Topics that exist.", image.TopicCount(), nil)
	gauge("cordwood_partitions", "Partitions that exist, online or not.", image.PartitionCount(), nil)
	gauge("cordwood_offline_partitions", "Partitions whose copy on this broker cannot be read or written.", survey.Offline, nil)
	gauge("cordwood_metadata_copies_behind", "Log directories whose copy of the metadata is no longer kept up to date.",
		len(s.store.Behind()), nil)
	gauge("cordwood_metadata_failed", "1 if a disk error has stopped changes to topics and settings.",
		oneIf(s.store.Err() != nil), nil)
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
