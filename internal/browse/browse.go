// Package browse gathers what the web console shows, from whichever brokers have it, and changes nothing.
//
// Each subject has a method that gathers, and one named Local... that is a single broker's part of that. None checks
// rights: the console does for its callers, and package api for other brokers.
package browse

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/group"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/retention"
)

const (
	// peerWait is how long a broker has to say what it has in memory, and diskWait what it must read.
	peerWait = 3 * time.Second
	diskWait = 8 * time.Second
)

// Browser is safe for concurrent use.
type Browser struct {
	replicas  *replica.Manager
	groups    *group.Coordinator
	retention *retention.Manager
	history   history
	// scans has a token for each scan of records that is under way.
	scans chan struct{}
}

// New starts no goroutine.
func New(replicas *replica.Manager, groups *group.Coordinator, retention *retention.Manager) *Browser {
	return &Browser{replicas: replicas, groups: groups, retention: retention, scans: make(chan struct{}, maxScans)}
}

// Partition names one.
type Partition struct {
	Topic metadata.TopicID
	Index int32
}

// leader returns metadata.NoLeader for a partition that has none. A lone broker says itself what has become of one.
func (b *Browser) leader(image *metadata.Image, p Partition) int32 {
	if b.replicas.Cluster() == nil {
		return b.replicas.NodeID()
	}
	topic, _ := image.TopicByID(p.Topic)
	state, exists := image.Partition(p.Topic, p.Index)
	if !exists {
		return metadata.NoLeader
	}
	return b.replicas.Status(image, topic, state).Leader
}

// Measure has an entry for each partition. Those whose leader has not answered have an Error.
func (b *Browser) Measure(ctx context.Context, partitions []Partition, sizes bool) map[Partition]extension.Measure {
	ctx, cancel := context.WithTimeout(ctx, diskWait)
	defer cancel()
	image, shares := b.replicas.Image(), map[int32][]Partition{}
	for _, p := range partitions {
		leader := b.leader(image, p)
		shares[leader] = append(shares[leader], p)
	}
	measures := make(map[Partition]extension.Measure, len(partitions))
	for len(shares) > 0 {
		next := func(node int32) []Partition {
			return shares[node][:min(len(shares[node]), extension.MaxMeasuredPartitions)]
		}
		request := func(node int32) extension.MeasureRequest {
			return extension.MeasureRequest{Partitions: listsOf(next(node)), Sizes: sizes}
		}
		round, endRound := context.WithTimeout(ctx, peerWait)
		answers := replica.AskEach(round, b.replicas, slices.Collect(maps.Keys(shares)), extension.MeasurePartitions, request, b.LocalMeasure)
		endRound()
		for _, answer := range answers {
			asked := next(answer.Node)
			if answer.Err == nil && len(answer.Value.Partitions) != len(asked) {
				answer.Err = fmt.Errorf("broker %d has answered for other partitions", answer.Node)
			}
			if answer.Err != nil {
				failed := extension.Measure{Error: Explain(answer.Err)}
				for _, p := range shares[answer.Node] {
					measures[p] = failed
				}
				delete(shares, answer.Node)
				continue
			}
			for i, p := range asked {
				measures[p] = answer.Value.Partitions[i]
			}
			if shares[answer.Node] = shares[answer.Node][len(asked):]; len(shares[answer.Node]) == 0 {
				delete(shares, answer.Node)
			}
		}
	}
	return measures
}

// listsOf keeps the order.
func listsOf(partitions []Partition) (lists []extension.PartitionList) {
	for i, p := range partitions {
		if i == 0 || p.Topic != partitions[i-1].Topic {
			lists = append(lists, extension.PartitionList{TopicID: extension.TopicID(p.Topic)})
		}
		last := &lists[len(lists)-1]
		last.Indexes = append(last.Indexes, p.Index)
	}
	return lists
}

// LocalMeasure answers MeasurePartitions.
func (b *Browser) LocalMeasure(ctx context.Context, request extension.MeasureRequest) (response extension.MeasureResponse, _ error) {
	for _, list := range request.Partitions {
		if len(response.Partitions)+len(list.Indexes) > extension.MaxMeasuredPartitions {
			return response, fmt.Errorf("%w: at most %d partitions can be asked for", kerr.InvalidRequest, extension.MaxMeasuredPartitions)
		}
		topic := b.replicas.TopicByID(metadata.TopicID(list.TopicID))
		for _, index := range list.Indexes {
			if err := ctx.Err(); err != nil {
				return response, err
			}
			measure, err := measure(&topic, index, request.Sizes)
			if err != nil {
				measure = extension.Measure{Error: Explain(err)}
			}
			response.Partitions = append(response.Partitions, measure)
		}
	}
	return response, nil
}

func measure(topic *replica.Topic, index int32, size bool) (m extension.Measure, _ error) {
	partition, err := topic.Partition(index, replica.NoEpoch)
	if err != nil {
		return m, err
	}
	offsets := partition.Log.Offsets()
	if m.Start, m.HighWatermark = offsets.Start, offsets.HighWatermark; size {
		m.Bytes, err = partition.Log.Size()
	}
	return m, err
}

// Explain words an error for a page.
func Explain(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "the answer took too long"
	}
	return extension.Reason(err)
}
