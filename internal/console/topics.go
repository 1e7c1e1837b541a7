package console

import (
	"net/http"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/browse"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/retention"
)

type topicRow struct {
	id         metadata.TopicID
	Name       string `json:"name"`
	Internal   bool   `json:"internal"`
	Partitions int32  `json:"partitions"`
	Replicas   int    `json:"replicas"`
	// Offsets and Bytes are those of the leaders, and lack the Unmeasured partitions.
	Offsets    int64 `json:"offsets,string"`
	Bytes      int64 `json:"bytes"`
	Unmeasured int   `json:"unmeasured"`
	health
}

func (v visit) topicRow(topic metadata.Topic) topicRow {
	first, _ := v.image.Partition(topic.ID, 0)
	return topicRow{id: topic.ID, Name: topic.Name, Internal: replica.IsInternal(topic.Name), Partitions: topic.PartitionCount, Replicas: replicationFactor(first)}
}

// measure completes rows, and returns what it has learned of their partitions.
func (v visit) measure(rows []topicRow) map[browse.Partition]extension.Measure {
	var partitions []browse.Partition
	for _, row := range rows {
		for index := range row.Partitions {
			partitions = append(partitions, browse.Partition{Topic: row.id, Index: index})
		}
	}
	measures := v.Browser.Measure(v.Context(), partitions, true)
	for i := range rows {
		row := &rows[i]
		topic, _ := v.image.TopicByID(row.id)
		for state := range v.image.Partitions(row.id) {
			row.count(v.Replicas.Status(v.image, topic, state))
			m := measures[browse.Partition{Topic: row.id, Index: state.Index}]
			if row.Offsets, row.Bytes = row.Offsets+m.HighWatermark-m.Start, row.Bytes+m.Bytes; m.Error != "" {
				row.Unmeasured++
			}
		}
	}
	return measures
}

// topics measures only the page that it shows, unless it sorts by what it measures.
func (v visit) topics() (table[topicRow], error) {
	var rows []topicRow
	matches, withInternal := v.search(), v.query.Get("internal") != ""
	for topic := range v.image.Topics() {
		if (withInternal || !replica.IsInternal(topic.Name)) && matches(topic.Name) && v.seesTopic(topic.Name) {
			rows = append(rows, v.topicRow(topic))
		}
	}
	measureAll := v.sortColumn() == "offsets" || v.sortColumn() == "bytes"
	if measureAll {
		v.measure(rows)
	}
	sortRows(v, rows, map[string]func(a, b topicRow) int{
		"name":       by(func(r topicRow) string { return r.Name }),
		"partitions": by(func(r topicRow) int32 { return r.Partitions }),
		"replicas":   by(func(r topicRow) int { return r.Replicas }),
		"offsets":    by(func(r topicRow) int64 { return r.Offsets }),
		"bytes":      by(func(r topicRow) int64 { return r.Bytes }),
	})
	page := pageOf(v, rows)
	if !measureAll {
		v.measure(page.Rows)
	}
	return page, nil
}

type partitionsAnswer struct {
	Topic topicRow `json:"topic"`
	table[partitionRow]
}

type partitionRow struct {
	placement
	extension.Measure
}

type placement struct {
	Index       int32   `json:"index"`
	Leader      int32   `json:"leader"`
	LeaderEpoch int32   `json:"leader_epoch"`
	Replicas    []int32 `json:"replicas"`
	InSync      []int32 `json:"in_sync,omitempty"`
}

func (v visit) placement(topic metadata.Topic, state metadata.Partition) placement {
	status := v.Replicas.Status(v.image, topic, state)
	return placement{Index: state.Index, Leader: status.Leader, LeaderEpoch: state.LeaderEpoch, Replicas: state.Replicas, InSync: status.ISR}
}

func (v visit) partitions() (none partitionsAnswer, _ error) {
	topic, err := v.topic(kmsg.ACLOperationDescribe)
	if err != nil {
		return none, err
	}
	summary, rows := []topicRow{v.topicRow(topic)}, make([]partitionRow, 0, topic.PartitionCount)
	measures := v.measure(summary)
	for state := range v.image.Partitions(topic.ID) {
		rows = append(rows, partitionRow{v.placement(topic, state), measures[browse.Partition{Topic: topic.ID, Index: state.Index}]})
	}
	sortRows(v, rows, map[string]func(a, b partitionRow) int{
		"index":   by(func(r partitionRow) int32 { return r.Index }),
		"leader":  by(func(r partitionRow) int32 { return r.Leader }),
		"missing": by(func(r partitionRow) int { return len(r.Replicas) - len(r.InSync) }),
		"offsets": by(func(r partitionRow) int64 { return r.HighWatermark - r.Start }),
		"bytes":   by(func(r partitionRow) int64 { return r.Bytes }),
	})
	return partitionsAnswer{summary[0], pageOf(v, rows)}, nil
}

type settingRow struct {
	Name  string  `json:"name"`
	Value *string `json:"value"`
	// Source is topic, broker or default.
	Source string `json:"source"`
	Doc    string `json:"doc"`
}

func (v visit) settings() (rows []settingRow, _ error) {
	topic, err := v.topic(kmsg.ACLOperationDescribeConfigs)
	if err != nil {
		return nil, err
	}
	entries, err := v.Replicas.DescribeSettings(v.image, replica.Scope{Topic: topic.Name})
	for _, entry := range entries {
		row := settingRow{Name: entry.Name, Value: entry.Value, Source: "broker", Doc: entry.Doc}
		switch entry.Source {
		case kmsg.ConfigSourceDynamicTopicConfig:
			row.Source = "topic"
		case kmsg.ConfigSourceDefaultConfig:
			row.Source = "default"
		}
		rows = append(rows, row)
	}
	return rows, err
}

type segmentsAnswer struct {
	Placement placement `json:"placement"`
	extension.SegmentsResponse
	PerPage int `json:"per_page"`
	// Groups has those that are furthest behind, of GroupCount.
	Groups     []positionRow `json:"groups"`
	GroupCount int           `json:"group_count"`
	Problems   []string      `json:"problems,omitempty"`
}

type positionRow struct {
	groupName
	Offset int64 `json:"offset,string"`
	Lag    int64 `json:"lag,string"`
}

func (v visit) segments() (answer segmentsAnswer, _ error) {
	topic, err := v.topic(kmsg.ACLOperationDescribe)
	if err != nil {
		return answer, err
	}
	index, err := v.partitionIn(topic)
	if err != nil {
		return answer, err
	}
	state, _ := v.image.Partition(topic.ID, index)
	answer = segmentsAnswer{Placement: v.placement(topic, state), PerPage: extension.SegmentsPerPage}
	// The groups come first, so that none seems to be beyond the high watermark.
	groups, problems := v.Browser.Groups(v.Context(), extension.SummaryRequest{TopicID: extension.TopicID(topic.ID), Partition: &index, Offsets: true})
	if answer.SegmentsResponse, err = v.Browser.Segments(v.Context(), browse.Partition{Topic: topic.ID, Index: index}, v.pageNumber()-1); err != nil {
		return answer, err
	}
	if answer.Cut != nil {
		for i, holder := range answer.Cut.Blockers {
			if id, isGroup := retention.GroupOf(holder); isGroup && !v.seesGroup(id) {
				answer.Cut.Blockers[i] = "a group that you may not describe"
			}
		}
	}
	positions := []positionRow{}
	for _, g := range groups {
		if offset, found := g.Offsets[extension.TopicID(topic.ID)][index]; found && v.holds(describeGroup(string(g.ID))) {
			lag := browse.Lag(offset, extension.Measure{Start: answer.Start, HighWatermark: answer.HighWatermark})
			positions = append(positions, positionRow{nameOf(g.ID), offset, lag})
		}
	}
	slices.SortStableFunc(positions, by(func(r positionRow) int64 { return r.Offset }))
	answer.Groups, answer.GroupCount, answer.Problems = positions[:min(len(positions), rowsPerPage)], len(positions), problems
	return answer, nil
}

// partitionIn returns the partition that the request names, or 0.
func (v visit) partitionIn(topic metadata.Topic) (int32, error) {
	index, err := v.number("partition", int64(topic.PartitionCount-1))
	if err != nil {
		return 0, refuse(http.StatusNotFound, "There is no partition %.20q; the topic's last is %d.", v.query.Get("partition"), topic.PartitionCount-1)
	}
	return int32(index), nil
}
