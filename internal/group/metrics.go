package group

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/cordwood/cordwood/internal/metadata"
)

// maxLagSeries bounds the series of cordwood_group_lag_offsets. Those with the most lag are kept.
const maxLagSeries = 1000

type counters struct {
	classicRebalances, consumerRebalances, commits, expirations prometheus.Counter
}

func newCounters(registerer prometheus.Registerer) counters {
	factory := promauto.With(registerer)
	rebalances := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "cordwood_group_rebalances_total", Help: "New generations of classic groups, and new epochs of consumer groups.",
	}, []string{"type"})
	return counters{
		classicRebalances:  rebalances.WithLabelValues(classicType),
		consumerRebalances: rebalances.WithLabelValues(consumerType),
		commits: factory.NewCounter(prometheus.CounterOpts{
			Name: "cordwood_group_offset_commits_total", Help: "Offsets committed, one for each partition, with those in transactions.",
		}),
		expirations: factory.NewCounter(prometheus.CounterOpts{
			Name: "cordwood_group_offsets_expired_total", Help: "Committed offsets removed for their age.",
		}),
	}
}

var (
	groupsMetric     = prometheus.NewDesc("cordwood_groups", "Groups.", []string{"type", "state"}, nil)
	membersMetric    = prometheus.NewDesc("cordwood_group_members", "Members of all groups.", []string{"type"}, nil)
	stateBytesMetric = prometheus.NewDesc("cordwood_group_state_bytes", "Estimated memory of groups, members and offsets.", nil, nil)
	lagMetric        = prometheus.NewDesc("cordwood_group_lag_offsets",
		"Offsets between a group's commits and the high watermarks, summed over a topic's partitions.", []string{"group", "topic"}, nil)
	omittedLagMetric = prometheus.NewDesc("cordwood_group_lag_omitted_series",
		"Pairs of group and topic left out of cordwood_group_lag_offsets, which keeps the 1,000 with the most lag.", nil, nil)
)

// collector works out the gauges when they are scraped, so that requests pay nothing for them.
type collector struct{ *Coordinator }

type typeAndState struct{ kind, state string }

type groupAndTopic struct{ group, topic string }

// position is a committed offset.
type position struct {
	group     string
	topic     metadata.TopicID
	partition int32
	offset    int64
}

// Describe implements prometheus.Collector.
func (collector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range [...]*prometheus.Desc{groupsMetric, membersMetric, stateBytesMetric, lagMetric, omittedLagMetric} {
		descriptions <- description
	}
}

// Collect implements prometheus.Collector. It leaves out the shards that are not loaded.
func (c collector) Collect(metrics chan<- prometheus.Metric) {
	gauge := func(description *prometheus.Desc, value int64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, float64(value), labels...)
	}
	groups, members := map[typeAndState]int64{}, map[string]int64{classicType: 0, consumerType: 0}
	for kind, states := range map[string][]state{
		classicType:  {stateEmpty, statePreparing, stateCompleting, stateStable},
		consumerType: {stateEmpty, stateAssigning, stateReconciling, stateStable},
	} {
		for _, s := range states {
			groups[typeAndState{kind, string(s)}] = 0
		}
	}
	var positions []position
	var stateBytes int64
	c.runtime.Peek(func(s *shard) {
		stateBytes += s.share.sizeBytes.Load()
		for _, g := range s.groups {
			listed, label := g.listing(), strings.ToValidUTF8(shortened(g.id), "\uFFFD")
			groups[typeAndState{listed.GroupType, listed.GroupState}]++
			members[listed.GroupType] += int64(g.memberCount())
			for partition, o := range g.committed {
				positions = append(positions, position{label, o.topicID, partition.index, o.offset})
			}
		}
	})
	for key, total := range groups {
		gauge(groupsMetric, total, key.kind, key.state)
	}
	for kind, total := range members {
		gauge(membersMetric, total, kind)
	}
	gauge(stateBytesMetric, stateBytes)

	lags := c.lags(positions)
	worst := slices.SortedFunc(maps.Keys(lags), func(a, b groupAndTopic) int {
		return cmp.Or(cmp.Compare(lags[b], lags[a]), cmp.Compare(a.group, b.group), cmp.Compare(a.topic, b.topic))
	})
	for _, key := range worst[:min(len(worst), maxLagSeries)] {
		gauge(lagMetric, lags[key], key.group, key.topic)
	}
	gauge(omittedLagMetric, int64(max(len(worst)-maxLagSeries, 0)))
}
