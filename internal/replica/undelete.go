package replica

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

// maxShelvedPartitions bounds the partitions of the topics that can be undeleted, except for the latest.
const maxShelvedPartitions = 20_000

// deletion returns the edit that deletes a topic, with a window if it can have one.
func (m *Manager) deletion(image *metadata.Image, topic metadata.Topic) metadata.DeleteTopic {
	edit := metadata.DeleteTopic{TopicID: topic.ID}
	config, err := logConfig(m.Layers(image), topic.Name, topic.Settings)
	if err != nil || config.UndeleteWindow == 0 {
		return edit
	}
	pressure := m.logs.Pressure()
	for state := range image.Partitions(topic.ID) {
		var obstacle error
		if slices.Equal(state.Replicas, []int32{m.nodeID}) {
			var p Partition
			if p, obstacle = m.open(topic, state); obstacle == nil && p.Log.Config().Durability != log.DurabilityDisk {
				obstacle = p.Log.Sync() // So that all of it can come back, whenever the power is cut.
			}
		}
		if dir := pressure.On(logmanager.Partition{Topic: topic.Name, Index: state.Index}, topic.ID); dir != "" {
			obstacle = shortOfRoom(dir)
		}
		if obstacle != nil {
			m.logger.Warn("a topic gets no undelete window, and is deleted for good", "topic", topic.Name, "reason", obstacle)
			return edit
		}
	}
	edit.DeletedMs = m.now().UnixMilli()
	edit.UntilMs = edit.DeletedMs + config.UndeleteWindow.Milliseconds()
	return edit
}

func shortOfRoom(dir string) error { return fmt.Errorf("the disk of %s is short of room", dir) }

// Undeletable returns the tombstones that have a window, the earliest deletion first.
func (m *Manager) Undeletable() []metadata.Tombstone {
	tombstones := slices.DeleteFunc(slices.Collect(m.Image().Tombstones()), func(t metadata.Tombstone) bool { return t.Window == nil })
	slices.SortFunc(tombstones, func(a, b metadata.Tombstone) int {
		return cmp.Or(cmp.Compare(a.Window.DeletedMs, b.Window.DeletedMs), cmp.Compare(a.Name, b.Name))
	})
	return tombstones
}

// Undelete durably brings a deleted topic back, with its id, settings and records. Transactions that were
// open in it have ended without it, so its leaders abort them. It counts those of the leaders that are
// running, each once for each of its partitions.
func (m *Manager) Undelete(id metadata.TopicID) (aborted int, _ error) {
	var topic metadata.Topic
	err := m.Change(func(image *metadata.Image) ([]metadata.Edit, error) {
		if _, exists := image.TopicByID(id); exists {
			return nil, nil // An earlier try has done it.
		}
		edit := metadata.UndeleteTopic{TopicID: id}
		next, err := image.Apply(edit)
		if err != nil {
			return nil, err
		}
		topic, _ = next.TopicByID(id)
		for state := range next.Partitions(id) {
			name := logmanager.Partition{Topic: topic.Name, Index: state.Index}
			if slices.Equal(state.Replicas, []int32{m.nodeID}) && !m.logs.IsShelved(name, id) {
				return nil, fmt.Errorf("partition %s: %w; if a log directory is offline, bring it back and try again", name, logmanager.ErrNotShelved)
			}
		}
		_, err = logConfig(m.Layers(next), topic.Name, topic.Settings)
		return []metadata.Edit{edit}, err
	})
	if err != nil || topic.ID != id {
		return 0, err
	}
	m.logger.Info("undeleted topic", "topic", topic.Name, "id", id)
	if err := m.awaitPlacement([]metadata.Topic{topic})[id]; err != nil {
		return 0, fmt.Errorf("the topic is back, but some of its partitions are offline: %w", err)
	}
	ctx, cancel := m.patience()
	defer cancel()
	request := func(int32) extension.DeletedTopicRequest {
		return extension.DeletedTopicRequest{ID: extension.TopicID(id)}
	}
	for _, answer := range AskEach(ctx, m, m.Running(m.Image()), extension.AwaitUndelete, request, m.AwaitUndelete) {
		aborted += answer.Value.Aborted // One that has not answered acts on the metadata all the same.
	}
	return aborted, nil
}

// AwaitUndelete returns once this broker has acted on an undeletion.
func (m *Manager) AwaitUndelete(ctx context.Context, request extension.DeletedTopicRequest) (response extension.UndeleteResponse, _ error) {
	if _, err := m.CatchUp(); err != nil {
		return response, err
	}
	if err := m.settling.take(ctx); err != nil {
		return response, err
	}
	defer m.settling.release()
	response.Aborted = m.local.aborted[metadata.TopicID(request.ID)]
	delete(m.local.aborted, metadata.TopicID(request.ID))
	return response, nil
}

// EndWindow makes a topic's deletion final and frees its space, giving the log the reason.
func (m *Manager) EndWindow(id metadata.TopicID, reason string) error {
	var tombstone metadata.Tombstone
	err := m.Change(func(image *metadata.Image) ([]metadata.Edit, error) {
		tombstone, _ = image.Tombstone(id)
		return []metadata.Edit{metadata.EndWindow{TopicID: id}}, nil
	})
	if err == nil {
		m.logger.Info("a deleted topic is gone for good", "topic", tombstone.Name, "id", id, "reason", reason)
	}
	return err
}

// EndWindows ends the undelete windows whose time is up. It ends others early, the earliest deletion first,
// while too many partitions are kept or their disk is short of room, and returns how many went for room.
func (m *Manager) EndWindows(ctx context.Context) (forRoom int, _ error) {
	var open []metadata.Tombstone
	kept := 0
	for _, tombstone := range m.Undeletable() {
		if m.now().UnixMilli() < tombstone.Window.UntilMs {
			open, kept = append(open, tombstone), kept+int(tombstone.PartitionCount)
		} else if err := m.endWindow(ctx, tombstone.ID, "undelete.window.ms has passed"); err != nil {
			return 0, err
		}
	}
	for i, tombstone := range open {
		crowded, pressure := kept > maxShelvedPartitions && i < len(open)-1, m.logs.Pressure()
		if !crowded && !pressure.Any() {
			break
		}
		reason := pressureOn(pressure, tombstone)
		switch {
		case crowded:
			reason = fmt.Errorf("deleted topics have more than %d partitions", maxShelvedPartitions)
		case reason == nil:
			continue
		}
		if err := m.endWindow(ctx, tombstone.ID, reason.Error()); err != nil {
			return forRoom, err
		}
		m.logger.Warn("ended a topic's undelete window early", "topic", tombstone.Name, "reason", reason,
			"was_until", time.UnixMilli(tombstone.Window.UntilMs))
		if kept -= int(tombstone.PartitionCount); !crowded {
			forRoom++
		}
	}
	return forRoom, nil
}

func (m *Manager) endWindow(ctx context.Context, id metadata.TopicID, reason string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return m.EndWindow(id, reason)
}

func pressureOn(pressure logmanager.Pressure, tombstone metadata.Tombstone) error {
	for _, partition := range partitionsOf(tombstone.Name, tombstone.PartitionCount) {
		if dir := pressure.On(partition, tombstone.ID); dir != "" {
			return shortOfRoom(dir)
		}
	}
	return nil
}

// Pressure says which partitions are on disks that are short of room.
func (m *Manager) Pressure() logmanager.Pressure { return m.logs.Pressure() }
