package replica

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

// maxSettleRounds is enough for a replica to be reported lost, created, and then served.
const maxSettleRounds = 4

var errUnrecorded = errors.New("the metadata does not have this broker's part yet")

type partitionID = extension.PartitionID

func idOf(topic metadata.TopicID, index int32) partitionID {
	return partitionID{Topic: extension.TopicID(topic), Index: index}
}

// local is how far this broker's logs have been brought in line with the metadata.
type local struct {
	// image is the last that was applied, and logChanges the log manager's count at the time.
	image      *metadata.Image
	logChanges uint64
	// visitAll has the next pass look at every topic, whether or not it has changed.
	visitAll bool
	// unfinished holds the topics to look at again, with the reason.
	unfinished map[metadata.TopicID]error
	// buried holds the tombstones whose directories have been seen to, and whether they had a window then.
	buried map[metadata.TopicID]bool
	// withheld replicas may have a directory in a log directory that could not be read at the start. They are
	// not created, since two copies would stop the next start.
	withheld map[partitionID]bool
	// aborted counts the transactions that undeleted partitions had left open, until AwaitUndelete takes them.
	aborted map[metadata.TopicID]int
}

func (m *Manager) withhold(image *metadata.Image) {
	if len(m.logs.Offline()) == 0 {
		return
	}
	for topic := range image.Topics() {
		for state := range image.Partitions(topic.ID) {
			if slices.Contains(state.Replicas, m.nodeID) && !state.IsPlacedOn(m.nodeID) {
				m.local.withheld[idOf(topic.ID, state.Index)] = true
			}
		}
	}
}

// settle brings the logs in line with the latest metadata, commits what the metadata should know of that,
// and serves the result. An error is that of the commit; local.unfinished has those of the logs.
func (m *Manager) settle(ctx context.Context) error {
	if err := m.settling.take(ctx); err != nil {
		return err
	}
	defer m.settling.release()
	return m.settleLocked(ctx)
}

func (m *Manager) settleLocked(ctx context.Context) error {
	for round := 1; ; round++ {
		p := m.apply(m.store.Image())
		edits := p.report()
		// A lone broker shows a new topic only with its partitions ready. In a cluster, others must not wait.
		if m.node != nil || len(edits) == 0 || round == maxSettleRounds {
			m.publish(p.image)
		}
		if len(edits) == 0 || round == maxSettleRounds {
			return nil
		}
		if _, err := m.commit(ctx, edits...); err != nil {
			m.publish(p.image)
			for id, reason := range m.local.unfinished {
				if errors.Is(reason, errUnrecorded) {
					m.local.unfinished[id] = err
				}
			}
			return err
		}
	}
}

// pass is one application of an image to the logs. It does no I/O but to the disks.
type pass struct {
	*Manager
	image *metadata.Image
	// earlier holds why topics were unfinished before the pass.
	earlier map[metadata.TopicID]error
	edits   []metadata.Edit
	faults  metadata.Faults
}

func (m *Manager) apply(image *metadata.Image) *pass {
	p := &pass{Manager: m, image: image, earlier: m.local.unfinished}
	m.local.unfinished = map[metadata.TopicID]error{}
	logChanges := m.logs.Changes()
	topics := p.topicsToVisit(logChanges)
	deleted := p.deletedTopics(topics)
	p.removeVanished(deleted)
	p.bury()
	if forget := m.onDeletion.Load(); forget != nil {
		for _, topic := range deleted {
			(*forget)(topic.Name)
		}
	}
	configs, err := logConfigs(m.Layers(image), topics)
	if err != nil {
		// Each change is checked against the settings of the broker that makes it, which may be another.
		m.logger.Error("this broker's settings do not fit a topic's, whose partitions are left as they are", "error", err)
	}
	topics = slices.DeleteFunc(topics, func(topic metadata.Topic) bool {
		_, fits := configs[topic.ID]
		return !fits
	})
	p.provide(topics, configs)
	for _, topic := range topics {
		p.serve(topic, configs[topic.ID])
	}
	m.local.image, m.local.logChanges, m.local.visitAll = image, logChanges, false
	return p
}

func (p *pass) topicsToVisit(logChanges uint64) []metadata.Topic {
	last := p.local.image
	if last == nil || p.local.visitAll || logChanges != p.local.logChanges || p.node.isBehind(last) ||
		!maps.Equal(last.BrokerSettings(p.nodeID), p.image.BrokerSettings(p.nodeID)) ||
		!maps.Equal(last.BrokerSettings(metadata.ClusterDefault), p.image.BrokerSettings(metadata.ClusterDefault)) {
		return slices.Collect(p.image.Topics())
	}
	topics := slices.Collect(p.image.ChangedSince(last.Sequence()))
	for id := range p.earlier {
		if topic, exists := p.image.TopicByID(id); exists {
			topics = append(topics, topic)
		}
	}
	slices.SortFunc(topics, func(a, b metadata.Topic) int { return cmp.Compare(a.Name, b.Name) })
	return slices.CompactFunc(topics, func(a, b metadata.Topic) bool { return a.ID == b.ID })
}

// fail has a topic looked at again, and logs a reason that is new.
func (p *pass) fail(topic metadata.Topic, err error) {
	if known := p.local.unfinished[topic.ID]; known != nil && !errors.Is(known, errUnrecorded) {
		return
	}
	p.local.unfinished[topic.ID] = err
	if earlier := p.earlier[topic.ID]; !errors.Is(err, errUnrecorded) && (earlier == nil || errors.Is(earlier, errUnrecorded)) {
		p.logger.Error("some partitions of a topic are offline for now", "topic", topic.Name, "error", err)
	}
}

// report returns what the metadata should be told.
func (p *pass) report() []metadata.Edit {
	if p.node == nil {
		return p.edits
	}
	if p.node.faults = p.faults; p.faults.IsZero() || !p.node.isRegistered(p.image) {
		return p.edits
	}
	return append(p.edits, metadata.ReportFaults{Node: p.nodeID, Epoch: p.node.epoch.Load(), Faults: p.faults})
}

// held returns those of a topic's first partitions that the log manager has, online or not.
func (m *Manager) held(name string, id metadata.TopicID, count int32) (partitions []logmanager.Partition) {
	for index := range count {
		if partition := (logmanager.Partition{Topic: name, Index: index}); m.logs.Has(partition, id) {
			partitions = append(partitions, partition)
		}
	}
	return partitions
}

// deletedTopics returns the topics that the last pass had and this one does not. visited has all that are new.
func (p *pass) deletedTopics(visited []metadata.Topic) (deleted []metadata.Topic) {
	last := p.local.image
	if last == nil {
		return nil
	}
	expected := last.TopicCount()
	for _, topic := range visited {
		if _, known := last.TopicByID(topic.ID); !known {
			expected++
		}
	}
	if expected == p.image.TopicCount() {
		return nil
	}
	for topic := range last.Topics() {
		if _, exists := p.image.TopicByID(topic.ID); !exists {
			deleted = append(deleted, topic)
		}
	}
	return deleted
}

// removeVanished is for the topics that are gone without a tombstone for this broker, which happens if it
// sees their reassignment and their deletion at once.
func (p *pass) removeVanished(deleted []metadata.Topic) {
	for _, topic := range deleted {
		if tombstone, _ := p.image.Tombstone(topic.ID); p.node != nil && !slices.Contains(tombstone.Nodes, p.nodeID) {
			p.remove(topic.ID, p.held(topic.Name, topic.ID, topic.PartitionCount))
		}
	}
}

func (p *pass) remove(id metadata.TopicID, partitions []logmanager.Partition) {
	for _, partition := range partitions {
		p.node.resign(idOf(id, partition.Index))
	}
	if err := p.logs.Delete(partitions...); err != nil {
		p.logger.Warn("files of replicas that have moved to other brokers may remain until the next start", "error", err)
	}
}

// bury deletes or shelves the directories of deleted topics. What fails is left to the next start.
func (p *pass) bury() {
	var shelved, deleted []logmanager.Partition
	var ended []metadata.Tombstone
	buried := map[metadata.TopicID]bool{}
	for tombstone := range p.image.Tombstones() {
		if !slices.Contains(tombstone.Nodes, p.nodeID) {
			continue
		}
		hasWindow := tombstone.Window != nil
		buried[tombstone.ID] = hasWindow
		if had, done := p.local.buried[tombstone.ID]; done && had == hasWindow {
			continue
		}
		partitions := p.held(tombstone.Name, tombstone.ID, tombstone.PartitionCount)
		for _, partition := range partitions {
			p.node.resign(idOf(tombstone.ID, partition.Index))
		}
		if hasWindow {
			shelved = append(shelved, partitions...)
		} else {
			deleted, ended = append(deleted, partitions...), append(ended, tombstone)
		}
	}
	err := p.logs.Delete(deleted...) // Those that make room go first.
	for _, tombstone := range ended {
		err = errors.Join(err, p.logs.DropShelved(partitionsOf(tombstone.Name, tombstone.PartitionCount), tombstone.ID))
	}
	// An offline directory may hold more of the topics, and will need the tombstones when it is back.
	if err == nil && len(p.logs.Offline()) == 0 {
		for _, tombstone := range ended {
			p.edits = append(p.edits, metadata.ForgetTopic{TopicID: tombstone.ID, Node: p.nodeID})
			delete(buried, tombstone.ID) // So that it is said again if the commit fails.
		}
	}
	if err = errors.Join(err, p.logs.Shelve(shelved...)); err != nil {
		p.logger.Warn("files of deleted topics may remain until the next start", "error", err)
	}
	p.local.buried = buried
}

// provide removes, unshelves and creates logs, so that the broker has those that it is assigned.
func (p *pass) provide(topics []metadata.Topic, configs map[metadata.TopicID]log.Config) {
	var missing []logmanager.Spec
	for _, topic := range topics {
		var unwanted []logmanager.Partition
		var shelved []logmanager.Spec
		for state := range p.image.Partitions(topic.ID) {
			spec := logmanager.Spec{
				Partition: logmanager.Partition{Topic: topic.Name, Index: state.Index}, TopicID: topic.ID, Config: configFor(configs[topic.ID], state),
			}
			switch has, wanted := p.logs.Has(spec.Partition, topic.ID), slices.Contains(state.Replicas, p.nodeID); {
			case has && !wanted && p.node != nil:
				unwanted = append(unwanted, spec.Partition)
			case has || !wanted:
			case state.UndeletedEpoch > 0 && p.logs.IsShelved(spec.Partition, topic.ID):
				shelved = append(shelved, spec)
			case !state.IsPlacedOn(p.nodeID) && !p.local.withheld[idOf(topic.ID, state.Index)]:
				missing = append(missing, spec)
			}
		}
		if len(unwanted) > 0 {
			p.remove(topic.ID, unwanted)
			p.logger.Info("removed replicas that have moved to other brokers", "topic", topic.Name, "partitions", len(unwanted))
		}
		if err := p.logs.Unshelve(shelved...); err != nil {
			p.fail(topic, err)
		}
	}
	if len(missing) == 0 {
		return
	}
	// One call shares its syncs among the topics. If it fails, they need not all have to.
	together := p.logs.Create(missing...)
	for rest := missing; together != nil && len(rest) > 0; {
		count := slices.IndexFunc(rest, func(spec logmanager.Spec) bool { return spec.TopicID != rest[0].TopicID })
		if count < 0 {
			count = len(rest)
		}
		err := together
		if count < len(missing) {
			err = p.logs.Create(rest[:count]...)
		}
		if topic, _ := p.image.TopicByID(rest[0].TopicID); err != nil {
			p.fail(topic, err)
		}
		rest = rest[count:]
	}
}

// serve gives each of a topic's logs its settings and its role, and notes those that the metadata should hear of.
func (p *pass) serve(topic metadata.Topic, config log.Config) {
	placement := metadata.PlacePartitions{TopicID: topic.ID, Node: p.nodeID}
	for state := range p.image.Partitions(topic.ID) {
		if !slices.Contains(state.Replicas, p.nodeID) {
			continue
		}
		name := logmanager.Partition{Topic: topic.Name, Index: state.Index}
		l, err := p.logs.Log(name)
		if err != nil || l.TopicID() != topic.ID {
			p.lack(topic, state)
			continue
		}
		if !state.IsPlacedOn(p.nodeID) {
			p.node.resign(idOf(topic.ID, state.Index))
			if err := p.emptyIfStale(state, l); err != nil {
				p.fail(topic, err)
			} else {
				placement.Indexes = append(placement.Indexes, state.Index)
			}
			continue
		}
		if wanted := configFor(config, state); l.Config() != wanted {
			err = p.logs.SetConfig(name, wanted)
		}
		p.noteDamage(topic, state, l)
		if err = errors.Join(err, p.takeRole(topic, state, l)); err != nil {
			p.fail(topic, err)
		}
	}
	if len(placement.Indexes) > 0 {
		p.edits = append(p.edits, placement)
		p.fail(topic, errUnrecorded)
	}
}

// lack is for a replica of this broker's that has no log that can be used.
func (p *pass) lack(topic metadata.Topic, state metadata.Partition) {
	id, failed := idOf(topic.ID, state.Index), p.local.unfinished[topic.ID]
	p.node.resign(id)
	isFailing := failed != nil && !errors.Is(failed, errUnrecorded)
	switch {
	case p.node == nil:
		if state.IsPlacedOn(p.nodeID) && !isFailing && p.local.image == nil {
			_, err := p.open(topic, state)
			p.logger.Error("partition is offline", "topic", topic.Name, "partition", state.Index, "error", err)
		}
		return
	case isFailing && state.IsComplete(p.nodeID) && len(state.ISR)+len(state.Eligible) > 1:
		p.faults.Doubtful.Add(topic.ID, state.Index) // It may come about later. The others must not wait for it.
	case isFailing:
		return
	case state.IsReplicated() && len(p.logs.Offline()) == 0:
		if p.earlier[topic.ID] == nil {
			p.logger.Warn("a replica's directory is missing; it will be copied from the leader", "topic", topic.Name, "partition", state.Index)
		}
		p.faults.Lost.Add(topic.ID, state.Index)
	case !slices.Contains(state.Offline, p.nodeID) || !p.node.isRegistered(p.image):
		p.faults.Offline.Add(topic.ID, state.Index)
	default:
		return
	}
	p.fail(topic, errUnrecorded)
}

// takeRole has a log lead or follow.
func (p *pass) takeRole(topic metadata.Topic, state metadata.Partition, l *log.Log) error {
	id := idOf(topic.ID, state.Index)
	switch {
	case !state.IsReplicated():
		p.node.resign(id)
		// No other replica can have seen what a crash took back, so the epoch outlasts a restart.
		return p.beginEpoch(topic, state, l, max(state.LeaderEpoch, l.LatestEpoch()))
	case !p.node.isRegistered(p.image) || state.Leader == metadata.NoLeader || slices.Contains(state.Offline, p.nodeID):
		p.node.resign(id)
		l.Follow()
	case state.Leader != p.nodeID:
		p.node.follow(id, state, l)
	case !p.node.keepLeading(id, state, l, p.image):
		p.node.resign(id)
		l.SetReplicated(0) // Until the followers have been heard.
		if err := p.beginEpoch(topic, state, l, state.LeaderEpoch); err != nil {
			return err
		}
		p.node.lead(id, state, l, p.image)
	}
	return nil
}

// beginEpoch also aborts the transactions that were open when the topic was deleted, since they have ended
// without it. A mirror's are its source's to end.
func (p *pass) beginEpoch(topic metadata.Topic, state metadata.Partition, l *log.Log, epoch int32) error {
	if err := l.BeginEpoch(epoch); err != nil || isMirror(topic.Settings) || l.EpochAt(l.Offsets().Kept()) >= state.UndeletedEpoch {
		return err
	}
	if state.UndeletedEpoch == 0 {
		return nil
	}
	_, undeletedAt := l.EpochEnd(state.UndeletedEpoch - 1)
	aborted, err := abortOpen(Partition{Log: l, LeaderEpoch: epoch}, undeletedAt, math.MaxInt64)
	if aborted == 0 || err != nil {
		return err
	}
	if p.local.aborted == nil {
		p.local.aborted = map[metadata.TopicID]int{}
	}
	p.local.aborted[topic.ID] += aborted
	p.logger.Warn("aborted the transactions that were open when the topic was deleted", "partition", l.Name(), "count", aborted)
	return l.CommitLocally(context.Background())
}
