package replica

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
	"github.com/cordwood/cordwood/internal/task"
	"github.com/cordwood/cordwood/log"
)

const (
	// promoteTimeout bounds each round of requests to the mirrors' leaders, and promoteRetryDelay is the wait
	// before one is repeated for an election.
	promoteTimeout    = 10 * time.Second
	promoteRetryDelay = 100 * time.Millisecond
)

// Promote makes ordinary topics of mirrors, all in one commit. No coordinator here would ever end a
// transaction that is open in them, so it refuses if there is one, or with abort aborts them first and
// returns their number.
func (m *Manager) Promote(ctx context.Context, ids []metadata.TopicID, abort bool) (aborted int, _ error) {
	end := m.EndMirrored
	if m.node == nil { // It can keep a running mirror out until the commit.
		if err := m.mirroring.take(ctx); err != nil {
			return 0, err
		}
		defer m.mirroring.release()
		end = m.endMirrored
	}
	image, err := m.CatchUp()
	if err != nil {
		return 0, err
	}
	var topics []metadata.Topic
	for _, id := range ids {
		if topic, exists := image.TopicByID(id); !exists {
			return 0, kerr.UnknownTopicID
		} else if isMirror(topic.Settings) { // Otherwise an earlier try has done it.
			topics = append(topics, topic)
		}
	}
	if aborted, err = m.endAtLeaders(ctx, topics, abort, end); err != nil {
		return aborted, err
	}
	err = m.Change(func(image *metadata.Image) (edits []metadata.Edit, _ error) {
		for _, topic := range topics {
			latest, _ := image.TopicByID(topic.ID)
			settings := maps.Clone(latest.Settings)
			delete(settings, extension.MirrorSetting)
			edits = append(edits, metadata.SetTopicSettings{TopicID: topic.ID, Settings: settings})
		}
		return edits, nil
	})
	if err != nil {
		return aborted, err
	}
	for _, topic := range topics {
		m.logger.Info("promoted a mirror", "topic", topic.Name)
	}
	if m.node == nil {
		return aborted, nil
	}
	late, err := m.endAtLeaders(ctx, topics, true, end) // A running mirror may have begun one in between.
	if err != nil {
		err = fmt.Errorf(`%w; the topics are promoted, but if "broker mirror" was still running, look for a transaction that it left open, `+
			"with broker transaction list", err)
	}
	return aborted + late, err
}

// endAtLeaders has each partition's leader see to the source's transactions, and waits out an election.
func (m *Manager) endAtLeaders(
	ctx context.Context, topics []metadata.Topic, abort bool,
	local func(context.Context, extension.EndMirroredRequest) (extension.MirrorPromoteResponse, error),
) (aborted int, _ error) {
	ctx, cancel := context.WithTimeout(ctx, promoteTimeout)
	defer cancel()
	for {
		image, shares := m.Image(), map[int32][]extension.PartitionList{}
		for _, topic := range topics {
			indexes := map[int32][]int32{}
			for state := range image.Partitions(topic.ID) {
				indexes[state.Leader] = append(indexes[state.Leader], state.Index)
			}
			for node, led := range indexes {
				shares[node] = append(shares[node], extension.PartitionList{TopicID: extension.TopicID(topic.ID), Indexes: led})
			}
		}
		request := func(node int32) extension.EndMirroredRequest {
			return extension.EndMirroredRequest{Partitions: shares[node], AbortOpen: abort}
		}
		var err error
		for _, answer := range AskEach(ctx, m, slices.Sorted(maps.Keys(shares)), extension.EndMirrored, request, local) {
			aborted, err = aborted+answer.Value.Aborted, cmp.Or(err, answer.Err)
		}
		if !MayPass(err) || task.Sleep(ctx, promoteRetryDelay) != nil {
			return aborted, err
		}
	}
}

// EndMirrored is this broker's part in a Promote.
func (m *Manager) EndMirrored(ctx context.Context, request extension.EndMirroredRequest) (response extension.MirrorPromoteResponse, _ error) {
	if _, err := m.CatchUp(); err != nil {
		return response, err
	}
	if err := m.mirroring.take(ctx); err != nil {
		return response, err
	}
	defer m.mirroring.release()
	return m.endMirrored(ctx, request)
}

// endMirrored is called with mirroring held.
func (m *Manager) endMirrored(ctx context.Context, request extension.EndMirroredRequest) (response extension.MirrorPromoteResponse, _ error) {
	var partitions []Partition
	for _, list := range request.Partitions {
		topic := m.TopicByID(metadata.TopicID(list.TopicID))
		for _, index := range list.Indexes {
			p, err := topic.Partition(index, NoEpoch)
			if err != nil {
				return response, err
			}
			if open := openAtSource(p); len(open) > 0 && !request.AbortOpen {
				return response, fmt.Errorf("%w: %s has a transaction that began at offset %d and is still open; "+
					"let it end at the source and try again, or abort it with --force", kerr.InvalidTxnState, p.Log.Name(), open[0].TxnFirstOffset)
			}
			partitions = append(partitions, p)
		}
	}
	for _, p := range partitions {
		open := openAtSource(p)
		for _, producer := range open {
			if _, err := p.AppendMarker(log.Marker{ProducerID: producer.ID, ProducerEpoch: producer.Epoch, CoordinatorEpoch: max(producer.CoordinatorEpoch, 0)}); err != nil {
				return response, err
			}
			response.Aborted++
		}
		if err := p.Leader().Commit(ctx, p.Log.Offsets().End); err != nil {
			return response, err
		}
		if len(open) > 0 {
			m.logger.Warn("aborted the transactions that a mirror's source left open", "partition", p.Log.Name(), "count", len(open))
		}
	}
	return response, nil
}

func openAtSource(p Partition) []log.Producer {
	return slices.DeleteFunc(openTransactions(p), func(producer log.Producer) bool { return producer.ID&foreignProducer == 0 })
}
