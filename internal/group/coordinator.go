// Package group is the group coordinator: committed offsets, classic groups, and the consumer groups of
// KIP-848.
//
// The state of each partition of __consumer_offsets is a shard, a machine with no I/O that package
// coordinator runs. A Coordinator only passes each request to the right one. A group is classic or
// consumer, and keeps its offsets when it changes from one to the other.
//
// Errors wrap the Kafka error that the client should get.
package group

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/coordinator"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/uuid"
	"github.com/cordwood/cordwood/log"
)

// Options configures a Coordinator. Logger and Metrics may be nil.
type Options struct {
	Replicas *replica.Manager
	Settings config.Groups
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// Client says who sent a request.
type Client struct {
	ID string
	// Host is in Java's notation, as in "/127.0.0.1".
	Host string
}

// Coordinator serves a broker's groups. It is safe for concurrent use. No method returns before what it
// changed or reports is durable, and none keeps a byte slice of its request.
type Coordinator struct {
	replicas *replica.Manager
	usage    *usage
	runtime  *coordinator.Runtime[*shard]
	stop     context.CancelFunc
	watching sync.WaitGroup
}

// Start begins to load the groups, and does not wait for them.
func Start(options Options) *Coordinator {
	shared := &environment{
		settings:      options.Settings,
		image:         options.Replicas.Image,
		groupSettings: options.Replicas.GroupSettings,
		newID:         uuid.New,
		logger:        cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		counters:      newCounters(options.Metrics),
		warnings:      rate.Sometimes{Interval: 10 * time.Second},
	}
	ctx, stop := context.WithCancel(context.Background())
	c := &Coordinator{replicas: options.Replicas, usage: &shared.usage, stop: stop}
	image, changed := c.replicas.Watch()
	c.runtime = coordinator.Start(coordinator.Options[*shard]{
		Replicas: options.Replicas, Topic: replica.OffsetsTopic, Logger: options.Logger, Metrics: options.Metrics,
		New:   func(partition, _ int32) *shard { return newShard(shared, partition) },
		Moved: func(partition int32) { shared.usage.startAgain(partition) },
	})
	c.watching.Go(func() { c.watchTopics(ctx, image, changed) })
	if options.Metrics != nil {
		options.Metrics.MustRegister(collector{c})
	}
	return c
}

// Close fails the requests that are waiting, and all later ones.
func (c *Coordinator) Close() {
	c.stop()
	c.runtime.Close()
	c.watching.Wait()
}

// Partition returns the partition of __consumer_offsets that holds a group, wherever it is led. It creates
// the topic on first use.
func (c *Coordinator) Partition(groupID string) (int32, error) { return c.runtime.Partition(groupID) }

// Find returns the broker that coordinates a group. It creates the topic on first use.
func (c *Coordinator) Find(groupID string) (int32, error) { return c.runtime.Find(groupID) }

// WriteMarker applies or discards the offsets that a producer's transaction has in one partition.
func (c *Coordinator) WriteMarker(ctx context.Context, partition int32, marker log.Marker) error {
	return c.runtime.WriteMarker(ctx, partition, marker)
}

// watchTopics has the offsets of deleted topics removed. They are hidden from the moment of the deletion,
// so one that this misses only takes room until the next regular sweep.
func (c *Coordinator) watchTopics(ctx context.Context, image *metadata.Image, changed <-chan struct{}) {
	for {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
		before := image
		if image, changed = c.replicas.Watch(); lostTopic(before, image) {
			_ = c.runtime.Each(ctx, func(s *shard, step *coordinator.Step) error { // A shard that fails sweeps when it loads.
				if !step.ReadOnly {
					s.sweep(step, visit.purgeDeletedTopics)
				}
				return nil
			})
		}
	}
}

func lostTopic(before, after *metadata.Image) bool {
	for topic := range before.Topics() {
		if _, exists := after.TopicByID(topic.ID); !exists {
			return true
		}
	}
	for tombstone := range before.Tombstones() {
		if tombstone.Window != nil && !(storedOffset{topicID: tombstone.ID}).isWanted(after) {
			return true
		}
	}
	return false
}
