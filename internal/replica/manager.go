// Package replica presents partitions as clients see them. It joins the metadata, which says what
// should exist, to the log manager, which has the files, and keeps the two in step across crashes:
//
//	create: commit the topic; create its directories; commit that they are placed; serve it
//	delete: commit a tombstone; stop serving; delete the directories; commit that it is forgotten
//
// undelete.go has the steps for a topic that is kept for a while after its deletion.
//
// So a partition that is not placed has never been served and can be created at any time, while one
// that is placed but has no directory has lost its data, and stays offline.
//
// Errors that have a Kafka code wrap it. Any other error is a storage failure.
package replica

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

// Options are the parts that a Manager joins. The caller closes them; a Manager needs no closing.
type Options struct {
	// Logs is open but not yet loaded.
	Logs     *logmanager.Manager
	Store    *metadata.Store
	Settings *config.Broker
	Logger   *slog.Logger
	// Now, if set, is the clock that undelete windows go by.
	Now func() time.Time
}

// Manager owns a broker's partitions. It starts no goroutines and is safe for concurrent use.
type Manager struct {
	logs     *logmanager.Manager
	store    *metadata.Store
	settings *config.Broker
	logger   *slog.Logger
	nodeID   int32
	now      func() time.Time
	// startedBlind says that a log directory was offline from the start, so its partitions are unknown.
	startedBlind bool

	// changing serialises changes to topics and settings. Produces and fetches never take it.
	changing sync.Mutex
	// mirroring is held from the check of a mirror's end through the append, and by Promote, before changing.
	mirroring sync.Mutex
	// served lags behind the store while a change is under way, so that clients never see half of it.
	served atomic.Pointer[servedImage]

	producerIDs producerIDBlock
}

// Open recovers the logs and finishes the topic changes that a crash interrupted.
func Open(ctx context.Context, options Options) (*Manager, error) {
	m := &Manager{
		logs:     options.Logs,
		store:    options.Store,
		settings: options.Settings,
		logger:   cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		nodeID:   options.Logs.NodeID(),
		now:      options.Now,
	}
	if m.now == nil {
		m.now = time.Now
	}
	if m.store.Image().IsUnclaimed() && m.nodeID != metadata.Unclaimed {
		if _, err := m.store.Commit(metadata.Claim{Node: m.nodeID}); err != nil {
			return nil, err
		}
	}
	m.publish()
	image := m.Image()
	topics := slices.Collect(image.Topics())
	configs, err := logConfigs(m.Layers(image), topics)
	if err != nil {
		return nil, err
	}
	if err := m.logs.Load(ctx, catalog(image, configs)); err != nil {
		return nil, err
	}
	m.startedBlind = len(m.logs.Offline()) > 0
	m.lead(image, topics)
	// The other partitions can be served without these two steps, and both are tried again later.
	if err := m.forgetDeleted(); err != nil {
		m.logger.Warn("cannot record that deleted topics are gone", "error", err)
	}
	if err := m.placeAgain(topics); err != nil {
		m.logger.Error("cannot finish creating partitions; they are offline for now", "error", err)
	}
	m.publish()
	return m, nil
}

// catalog decides the fate of each partition directory that recovery finds.
func catalog(image *metadata.Image, configs map[metadata.TopicID]log.Config) logmanager.Catalog {
	return func(p logmanager.Partition, id [16]byte) (logmanager.Fate, log.Config, error) {
		if image.Sequence() == 0 {
			return logmanager.Stray, log.Config{}, fmt.Errorf(
				"the log directories hold partition %q but no cordwood-metadata files: "+
					"if they are Kafka's, run `broker adopt --config server.properties`; if the metadata was lost, restore those files", p.String())
		}
		if tombstone, deleted := image.Tombstone(id); tombstone.Window != nil {
			return logmanager.Shelve, log.Config{}, nil
		} else if deleted {
			return logmanager.Discard, log.Config{}, nil
		}
		if topic, found := image.TopicByID(id); found && topic.Name == p.Topic && p.Index < topic.PartitionCount {
			return logmanager.Keep, configs[topic.ID], nil
		}
		return logmanager.Stray, log.Config{}, nil
	}
}

// lead begins the leader epoch of every placed partition. A lone broker is the only one that can
// have written to them, so the epoch stays the same from one start to the next.
func (m *Manager) lead(image *metadata.Image, topics []metadata.Topic) {
	for _, topic := range topics {
		for state := range image.Partitions(topic.ID) {
			if !state.IsPlacedOn(m.nodeID) {
				continue
			}
			partition, err := m.open(topic, state)
			if err == nil {
				err = partition.Log.BeginEpoch(state.LeaderEpoch)
			}
			if err != nil {
				m.logger.Error("partition is offline", "topic", topic.Name, "partition", state.Index, "error", err)
			}
		}
	}
}

// forgetDeleted drops the tombstones that have no window, unless an offline directory may still need one.
func (m *Manager) forgetDeleted() error {
	var edits []metadata.Edit
	for tombstone := range m.store.Image().Tombstones() {
		if tombstone.Window == nil {
			edits = append(edits, metadata.ForgetTopic{TopicID: tombstone.ID})
		}
	}
	if len(edits) == 0 || len(m.logs.Offline()) > 0 {
		return nil
	}
	_, err := m.store.Commit(edits...)
	return err
}

func (m *Manager) publish() {
	if old := m.served.Swap(&servedImage{Image: m.store.Image(), replaced: make(chan struct{})}); old != nil {
		close(old.replaced)
	}
}

// Watch is Image, with a channel that is closed when there may be a newer one.
func (m *Manager) Watch() (*metadata.Image, <-chan struct{}) {
	served := m.served.Load()
	return served.Image, served.replaced
}

// Image returns the metadata as clients may see it.
func (m *Manager) Image() *metadata.Image { return m.served.Load().Image }

// NodeID returns this broker's id.
func (m *Manager) NodeID() int32 { return m.nodeID }

// ClusterID returns the id of the cluster that the log directories belong to.
func (m *Manager) ClusterID() string { return m.logs.ClusterID() }

// Dirs describes the log directories.
func (m *Manager) Dirs() []logmanager.DirInfo { return m.logs.Dirs() }
