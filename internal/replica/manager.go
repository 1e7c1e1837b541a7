// Package replica presents partitions as clients see them. It joins the metadata, which says what
// should exist and who leads it, to the log manager, which has the files. A change is committed first, and
// each broker then brings its own logs in line, again after a crash if need be:
//
//	create: commit the topic; create its directories; commit that they are placed; serve it
//	delete: commit a tombstone; delete or shelve the directories; commit that it is forgotten
//
// So a replica that is not placed has never had a record and can be created at any time, while one
// that is placed but has no directory has lost its data. It is copied again, or else stays offline.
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

// Options are the parts that a Manager joins. The caller closes them, after the Manager.
type Options struct {
	// Logs is open but not yet loaded.
	Logs     *logmanager.Manager
	Store    *metadata.Store
	Settings *config.Broker
	// Cluster is nil for a lone broker, which commits to Store by itself.
	Cluster *Cluster
	Logger  *slog.Logger
	// Now, if set, is the clock that undelete windows go by.
	Now func() time.Time
}

// Manager owns a broker's partitions. It is safe for concurrent use. A lone broker's starts no goroutines
// and needs no closing.
type Manager struct {
	logs     *logmanager.Manager
	store    *metadata.Store
	settings *config.Broker
	logger   *slog.Logger
	nodeID   int32
	now      func() time.Time
	// node is nil for a lone broker.
	node *node

	// The locks are taken in this order. Produces and fetches never take them.
	//
	// mirroring is held from the check of a mirror's end through the append, and by Promote.
	// changing serialises this broker's changes to topics and settings.
	// settling is held while the logs are brought in line with the metadata, and guards local.
	mirroring, changing, settling lock
	local                         local
	// served lags behind the store until the logs are in line, so that clients never see half of a change.
	served atomic.Pointer[servedImage]

	producerIDs producerIDBlock
	onDeletion  atomic.Pointer[func(topic string)]
}

// lock is a mutex for holders that wait for other nodes, so that waiting for it can be given up.
type lock chan struct{}

func newLock() lock { return make(lock, 1) }

func (l lock) take(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l lock) tryTake() bool {
	select {
	case l <- struct{}{}:
		return true
	default:
		return false
	}
}

func (l lock) release() { <-l }

// Open recovers the logs and finishes the changes that a crash interrupted. In a cluster it first waits for
// the quorum, and afterwards registers the broker.
func Open(ctx context.Context, options Options) (*Manager, error) {
	m := &Manager{
		logs: options.Logs, store: options.Store, settings: options.Settings, nodeID: options.Logs.NodeID(), now: options.Now,
		logger:    cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		mirroring: newLock(), changing: newLock(), settling: newLock(), producerIDs: producerIDBlock{lock: newLock()},
		local: local{buried: map[metadata.TopicID]bool{}, unfinished: map[metadata.TopicID]error{}, withheld: map[partitionID]bool{}},
	}
	if m.now == nil {
		m.now = time.Now
	}
	if options.Cluster != nil {
		m.node = newNode(m, *options.Cluster)
		if err := m.node.arrive(ctx); err != nil {
			return nil, err
		}
	}
	image := m.store.Image()
	m.publish(image)
	configs, err := logConfigs(m.Layers(image), slices.Collect(image.Topics()))
	if err != nil {
		return nil, err
	}
	if err := m.logs.Load(ctx, m.catalog(image, configs)); err != nil {
		return nil, err
	}
	if m.withhold(image); m.node == nil {
		m.logs.ForgetDoubts() // There is no other replica to prefer.
	}
	// The other partitions can be served without those that fail, which are tried again later.
	if err := m.settle(ctx); err != nil {
		m.logger.Warn("cannot record which partitions this broker has; some may be offline for now", "error", err)
	}
	if m.node != nil {
		if err := m.node.start(ctx); err != nil {
			m.node.stop()
			return nil, err
		}
	}
	return m, nil
}

// Claim gives a node the metadata that was restored without one. It comes before anything else is committed.
func Claim(store *metadata.Store, nodeID int32) (err error) {
	if store.Image().IsUnclaimed() && nodeID != metadata.Unclaimed {
		_, err = store.Commit(metadata.Claim{Node: nodeID})
	}
	return err
}

// NoMetadataError says why a partition's directory keeps a broker with a new store from starting.
func NoMetadataError(p logmanager.Partition) error {
	return fmt.Errorf("the log directories hold partition %q but no cordwood-metadata files: "+
		"if they are Kafka's, run `broker adopt --config server.properties`; if the metadata was lost, restore those files", p.String())
}

// catalog decides the fate of each partition directory that recovery finds.
func (m *Manager) catalog(image *metadata.Image, configs map[metadata.TopicID]log.Config) logmanager.Catalog {
	return func(p logmanager.Partition, id [16]byte) (logmanager.Fate, log.Config, error) {
		if image.Sequence() == 0 {
			return logmanager.Stray, log.Config{}, NoMetadataError(p)
		}
		if tombstone, deleted := image.Tombstone(id); tombstone.Window != nil && slices.Contains(tombstone.Nodes, m.nodeID) {
			// Its high watermark is of no interest, and nothing else of a config matters to recovery.
			return logmanager.Shelve, log.Config{}, nil
		} else if deleted {
			return logmanager.Discard, log.Config{}, nil
		}
		topic, _ := image.TopicByID(id)
		switch state, found := image.Partition(id, p.Index); {
		case found && m.node != nil && !slices.Contains(state.Replicas, m.nodeID):
			return logmanager.Discard, log.Config{}, nil // It has been reassigned.
		case found && topic.Name == p.Topic:
			return logmanager.Keep, configFor(configs[id], state), nil
		case !found && m.node == nil && p.Topic != "" && id != [16]byte{} && m.store.Unread() != nil:
			return logmanager.Stray, log.Config{}, fmt.Errorf("partition %q is not in the metadata that can be read, which may be out of date, since %w; "+
				"mend that disk, or take it out of log.dirs to go on without its copy", p.String(), m.store.Unread())
		}
		return logmanager.Stray, log.Config{}, nil
	}
}

func configFor(config log.Config, state metadata.Partition) log.Config {
	config.Replicated = state.IsReplicated()
	return config
}

// servedImage is an image with the partitions of each topic in a slice, made when the topic is first
// used. Produces and fetches would otherwise search the image's tree for every partition.
type servedImage struct {
	*metadata.Image
	partitions sync.Map // From metadata.TopicID to []metadata.Partition.
	replaced   chan struct{}
}

func (s *servedImage) partitionsOf(id metadata.TopicID) []metadata.Partition {
	found, cached := s.partitions.Load(id)
	if !cached {
		found, _ = s.partitions.LoadOrStore(id, slices.Collect(s.Partitions(id)))
	}
	return found.([]metadata.Partition)
}

func (m *Manager) publish(image *metadata.Image) {
	if old := m.served.Swap(&servedImage{Image: image, replaced: make(chan struct{})}); old != nil {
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

// Latest returns the newest metadata that this broker has, on which it may not have acted yet.
func (m *Manager) Latest() *metadata.Image { return m.store.Image() }

// NodeID returns this broker's id.
func (m *Manager) NodeID() int32 { return m.nodeID }

// ClusterID returns the id of the cluster that the log directories belong to.
func (m *Manager) ClusterID() string { return m.logs.ClusterID() }

// Dirs describes the log directories.
func (m *Manager) Dirs() []logmanager.DirInfo { return m.logs.Dirs() }
