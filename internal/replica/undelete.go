package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/logmanager"
)

// A topic with an undelete window takes these steps:
//
//	delete:   close its logs; commit a tombstone with a window; rename the directories
//	undelete: rename them back; open the logs; abort open transactions; commit the topic; serve it
//	end:      commit that the window has ended; remove the directories; commit that it is forgotten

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
		_, obstacle := m.open(topic, state)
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

// shelve succeeds once the tombstones are durable: a later start finishes the rest.
func (m *Manager) shelve(topics []metadata.Topic, deletions []metadata.Edit) error {
	if len(topics) == 0 {
		return nil
	}
	if err := m.store.Err(); err != nil {
		return err
	}
	var partitions []logmanager.Partition
	for _, topic := range topics {
		partitions = append(partitions, partitionsOf(topic.Name, topic.PartitionCount)...)
	}
	var image *metadata.Image
	err := m.logs.Shelve(partitions, func() (err error) {
		if image, err = m.store.Commit(deletions...); err == nil {
			m.publish()
		} else if m.store.Err() != nil {
			err = fmt.Errorf("%w: %w", logmanager.ErrInDoubt, err)
		}
		return err
	})
	if image == nil {
		return err
	}
	if err != nil {
		m.logger.Warn("directories of deleted topics may keep their names until the next start", "error", err)
	}
	for _, topic := range topics {
		tombstone, _ := image.Tombstone(topic.ID)
		m.logger.Info("deleted topic", "topic", topic.Name, "id", topic.ID, "undelete_until", time.UnixMilli(tombstone.Window.UntilMs))
	}
	return nil
}

// Undeletable returns the tombstones that have a window, the earliest deletion first.
func (m *Manager) Undeletable() []metadata.Tombstone {
	tombstones := slices.DeleteFunc(slices.Collect(m.Image().Tombstones()), func(t metadata.Tombstone) bool { return t.Window == nil })
	slices.SortFunc(tombstones, func(a, b metadata.Tombstone) int {
		return cmp.Or(cmp.Compare(a.Window.DeletedMs, b.Window.DeletedMs), cmp.Compare(a.Name, b.Name))
	})
	return tombstones
}

// Undelete durably brings a deleted topic back, with its id, settings and records. Transactions that were
// open in it have ended without it, so it aborts them, and counts each once for each of its partitions.
func (m *Manager) Undelete(ctx context.Context, id metadata.TopicID) (aborted int, _ error) {
	m.changing.Lock()
	defer m.changing.Unlock()
	if _, exists := m.store.Image().TopicByID(id); exists {
		return 0, nil // An earlier try has done it.
	}
	if err := m.store.Err(); err != nil {
		return 0, err
	}
	edit := metadata.UndeleteTopic{TopicID: id}
	image, err := m.store.Image().Apply(edit)
	if err != nil {
		return 0, err
	}
	topic, _ := image.TopicByID(id)
	config, err := logConfig(m.Layers(image), topic.Name, topic.Settings)
	if err != nil {
		return 0, err
	}
	var specs []logmanager.Spec
	for _, partition := range partitionsOf(topic.Name, topic.PartitionCount) {
		specs = append(specs, logmanager.Spec{Partition: partition, TopicID: id, Config: config})
	}
	err = m.logs.Unshelve(specs, func() error {
		for state := range image.Partitions(id) {
			count, err := m.revive(ctx, topic, state)
			if aborted += count; err != nil {
				return err
			}
		}
		_, err := m.store.Commit(edit)
		if err != nil && m.store.Err() != nil {
			err = fmt.Errorf("%w: %w", logmanager.ErrInDoubt, err)
		}
		return err
	})
	if errors.Is(err, logmanager.ErrNotShelved) {
		err = fmt.Errorf("%w; if a log directory is offline, bring it back and try again", err)
	}
	if err != nil {
		return 0, err
	}
	m.publish()
	m.logger.Info("undeleted topic", "topic", topic.Name, "id", id, "aborted_transactions", aborted)
	return aborted, nil
}

// revive readies a partition that has just been unshelved. A mirror's transactions are its source's to end.
func (m *Manager) revive(ctx context.Context, topic metadata.Topic, state metadata.Partition) (aborted int, _ error) {
	p, err := m.open(topic, state)
	if err != nil {
		return 0, err
	}
	p.LeaderEpoch = max(p.LeaderEpoch, p.Log.LatestEpoch())
	if err := p.Log.BeginEpoch(p.LeaderEpoch); err != nil || isMirror(topic.Settings) {
		return 0, err
	}
	if aborted, err = abortOpen(p, math.MaxInt64); err != nil || aborted == 0 {
		return 0, err
	}
	return aborted, p.Log.Commit(ctx, p.Log.Offsets().End)
}

// EndWindow makes a topic's deletion final and frees its space, giving the log the reason.
func (m *Manager) EndWindow(id metadata.TopicID, reason string) error {
	m.changing.Lock()
	defer m.changing.Unlock()
	image, err := m.store.Commit(metadata.EndWindow{TopicID: id})
	if err != nil {
		return err
	}
	defer m.publish()
	tombstone, _ := image.Tombstone(id)
	m.logger.Info("a deleted topic is gone for good", "topic", tombstone.Name, "id", id, "reason", reason)
	err = m.logs.DropShelved(partitionsOf(tombstone.Name, tombstone.PartitionCount), id)
	if err == nil && len(m.logs.Offline()) == 0 {
		_, err = m.store.Commit(metadata.ForgetTopic{TopicID: id})
	}
	if err != nil {
		m.logger.Warn("files of deleted topics may remain until the next start", "error", err)
	}
	return nil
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
