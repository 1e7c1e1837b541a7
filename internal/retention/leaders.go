package retention

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/task"
)

// Any broker takes an operator's order, and has each partition's leader carry it out.

const (
	// orderTimeout leaves a leader the time to read all that is detached, and planTimeout to look at its segments.
	orderTimeout = 6 * time.Hour
	planTimeout  = time.Minute
	// electionWait is how long an order waits for a partition to have a leader that answers.
	electionWait = 5 * time.Second
	retryDelay   = 50 * time.Millisecond
)

// Plan says what retention would cut now, in one topic or with "" in all that are shown.
func (m *Manager) Plan(ctx context.Context, name string, shown func(topic string) bool) (extension.CutResponse, error) {
	image := m.replicas.Image()
	if _, exists := image.Topic(name); name != "" && !exists {
		return extension.CutResponse{}, noTopic(name)
	}
	var ids []partitionID
	for topic := range image.Topics() {
		if topic.Name == name || name == "" && !replica.IsInternal(topic.Name) && shown(topic.Name) {
			for index := range topic.PartitionCount {
				ids = append(ids, partitionID{topic.ID, index})
			}
		}
	}
	planning, cancel := context.WithTimeout(ctx, planTimeout)
	defer cancel()
	response, _ := m.askLeaders(planning, extension.LeaderCutRequest{Action: extension.ActionPlan}, ids, 0) // Each row has its error.
	return response, ctx.Err()
}

func noTopic(name string) error {
	return fmt.Errorf("%w: there is no topic %.300q", kerr.UnknownTopicOrPartition, name)
}

// Order detaches, attaches or purges. In a cluster every leader rehearses it before any changes a partition.
func (m *Manager) Order(ctx context.Context, action extension.CutAction, request extension.CutRequest) (extension.CutResponse, error) {
	ids, err := m.chosen(action, request)
	if err != nil {
		return extension.CutResponse{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, orderTimeout)
	defer cancel()
	order := extension.LeaderCutRequest{Action: action, Cut: request}
	if m.replicas.Cluster() == nil {
		return m.askLeaders(ctx, order, ids, 0)
	}
	order.Cut.DryRun = true
	response, err := m.askLeaders(ctx, order, ids, electionWait)
	if err != nil || response.Refused || request.DryRun {
		return response, err
	}
	order.Cut.DryRun, order.Rehearsed = false, true
	response, _ = m.askLeaders(ctx, order, ids, electionWait) // Others may have acted, so the rows say who has not.
	return response, nil
}

// chosen checks a request, and returns the partitions that it names.
func (m *Manager) chosen(action extension.CutAction, request extension.CutRequest) (ids []partitionID, _ error) {
	image, err := m.replicas.CatchUp()
	if err != nil {
		return nil, err
	}
	topic, exists := image.Topic(request.Topic)
	switch index := request.Partition; {
	case action == extension.ActionDetach && request.BeforeOffset < 0:
		return nil, fmt.Errorf("%w: the offset %d is negative", kerr.InvalidRequest, request.BeforeOffset)
	case action != extension.ActionDetach && (request.BeforeOffset != 0 || !request.BeforeTime.IsZero()):
		return nil, fmt.Errorf("%w: only Detach takes an offset or a time", kerr.InvalidRequest)
	case !exists:
		return nil, noTopic(request.Topic)
	case replica.IsInternal(topic.Name):
		return nil, errInternal(topic.Name)
	case index != nil && (*index < 0 || *index >= topic.PartitionCount):
		return nil, fmt.Errorf("%w: topic %q has no partition %d; its last is %d", kerr.UnknownTopicOrPartition, topic.Name, *index, topic.PartitionCount-1)
	case index != nil:
		return []partitionID{{topic.ID, *index}}, nil
	}
	for index := range topic.PartitionCount {
		ids = append(ids, partitionID{topic.ID, index})
	}
	return ids, nil
}

func errInternal(topic string) error {
	return fmt.Errorf("%w: %s is the broker's own", kerr.InvalidTopicException, topic)
}

// askLeaders returns a row for each partition, and the first error that stands in place of a leader's answer.
// Where that may pass, it asks again for as long as patience lasts.
func (m *Manager) askLeaders(
	ctx context.Context, order extension.LeaderCutRequest, ids []partitionID, patience time.Duration,
) (response extension.CutResponse, first error) {
	for giveUp := (time.Time{}); len(ids) > 0; {
		image, shares := m.replicas.Image(), map[int32][]partitionID{}
		for _, id := range ids {
			state, _ := image.Partition(id.topic, id.index)
			if state.Replicas == nil || m.replicas.Cluster() == nil {
				state.Leader = m.replicas.NodeID() // It says itself what has become of the partition.
			}
			shares[state.Leader] = append(shares[state.Leader], id)
		}
		answers := replica.AskEach(ctx, m.replicas, slices.Sorted(maps.Keys(shares)), extension.LeaderCut, func(node int32) extension.LeaderCutRequest {
			order.Partitions = listsOf(shares[node])
			return order
		}, m.Lead)
		if ids = nil; giveUp.IsZero() {
			giveUp = time.Now().Add(patience)
		}
		for _, answer := range answers {
			switch share := shares[answer.Node]; {
			case answer.Err == nil:
				response.Partitions, response.Refused = append(response.Partitions, answer.Value.Partitions...), response.Refused || answer.Value.Refused
			case replica.MayPass(answer.Err) && time.Now().Before(giveUp) && ctx.Err() == nil:
				ids = append(ids, share...)
			default:
				response.Partitions, first = append(response.Partitions, failedRows(image, share, answer.Err)...), cmp.Or(first, answer.Err)
			}
		}
		if len(ids) > 0 {
			_ = task.Sleep(ctx, retryDelay) // If ctx has ended, the next answers say so.
		}
	}
	slices.SortFunc(response.Partitions, func(a, b extension.PartitionCut) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return response, first
}

func failedRows(image *metadata.Image, ids []partitionID, err error) (rows []extension.PartitionCut) {
	for _, id := range ids {
		topic, _ := image.TopicByID(id.topic)
		rows = append(rows, extension.PartitionCut{Topic: topic.Name, Partition: id.index, Error: extension.Reason(err)})
	}
	return rows
}
