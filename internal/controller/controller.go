// Package controller is what the quorum's leader does of its own accord: it fences the brokers that it cannot
// hear, and holds the elections that nobody asks for. Every other decision follows from the metadata's edits.
//
// Any node may run it. All that it commits is safe from a leader that has been deposed, since fencing a broker
// never loses a record, and an election is judged when it is applied.
package controller

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/quorum"
)

const (
	uncleanCheckInterval = time.Second
	commitTimeout        = 2 * time.Second
	// maxElections bounds the partitions that change their leader at once, as in Kafka.
	maxElections = 1000
)

// Controller runs until it is closed.
type Controller struct {
	quorum   *quorum.Node
	settings *config.Broker
	logger   *slog.Logger
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

// Start needs no log to be loaded.
func Start(node *quorum.Node, settings *config.Broker, logger *slog.Logger) *Controller {
	ctx, cancel := context.WithCancel(context.Background())
	c := &Controller{quorum: node, settings: settings, logger: logger, cancel: cancel}
	c.running.Go(func() { c.run(ctx) })
	return c
}

// Close waits for the work in progress.
func (c *Controller) Close() {
	c.cancel()
	c.running.Wait()
}

func (c *Controller) run(ctx context.Context) {
	cluster := c.settings.Cluster
	ticker := time.NewTicker(cluster.ElectionTimeout / 10)
	defer ticker.Stop()
	var checked *metadata.Image
	for uncleanAt, balanceAt := time.Now(), time.Now(); ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		status, image := c.quorum.Status(), c.quorum.Image()
		if status.Leader != c.settings.NodeID {
			continue
		}
		c.fence(ctx, status, image)
		if time.Since(uncleanAt) >= uncleanCheckInterval && image != checked {
			if uncleanAt = time.Now(); c.elect(ctx, image, true) {
				checked = image
			}
		}
		if cluster.BalanceLeaders && time.Since(balanceAt) >= cluster.BalanceInterval && c.elect(ctx, image, false) {
			balanceAt = time.Now()
		}
	}
}

func (c *Controller) commit(ctx context.Context, edit metadata.Edit) bool {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	_, err := c.quorum.Commit(ctx, edit)
	return err == nil // If it is still needed, it is tried again.
}

func (c *Controller) fence(ctx context.Context, status *quorum.Status, image *metadata.Image) {
	members := map[uint64]quorum.MemberStatus{}
	for _, member := range status.Members {
		members[member.ID] = member
	}
	for _, broker := range image.Brokers() {
		var reason string
		switch member, known := members[broker.Member]; {
		case broker.State == metadata.Fenced, known && member.BrokerEpoch != broker.Epoch:
			continue
		case !known:
			if current, _ := image.Member(broker.ID); current.ID == broker.Member {
				continue // The status is older than the image.
			}
			reason = "its node has come back with other disks"
		case member.Gone:
			reason = "its port refuses connections"
		case member.Silence >= c.settings.Cluster.SessionTimeout:
			reason = "it has been silent for broker.session.timeout.ms"
		default:
			continue
		}
		if c.commit(ctx, metadata.SetBrokerState{Node: broker.ID, Epoch: broker.Epoch, State: metadata.Fenced}) {
			c.logger.Warn("fenced a broker", "broker", broker.ID, "because", reason)
		}
	}
}

// elect reports whether it has held all the elections that are due.
func (c *Controller) elect(ctx context.Context, image *metadata.Image, unclean bool) (done bool) {
	edit, count := metadata.ElectLeaders{Unclean: unclean}, 0
	for topic := range image.Topics() {
		due := dueForElection(image, topic, unclean, maxElections-count)
		if len(due) == 0 || unclean && !c.allowsUnclean(image, topic) {
			continue
		}
		edit.Partitions, count = append(edit.Partitions, metadata.PartitionSet{TopicID: topic.ID, Indexes: due}), count+len(due)
		if unclean {
			for _, index := range due {
				c.logger.Error("electing a leader that may lack committed records, as unclean.leader.election.enable allows",
					"topic", topic.Name, "partition", index)
			}
		}
	}
	if count == 0 {
		return true
	}
	if !c.commit(ctx, edit) {
		return false
	}
	if !unclean {
		c.logger.Info("gave partitions back to their preferred leaders", "partitions", count)
	}
	return count < maxElections
}

// dueForElection returns up to limit of a topic's partitions that an election would give another leader.
func dueForElection(image *metadata.Image, topic metadata.Topic, unclean bool, limit int) (indexes []int32) {
	for state := range image.Partitions(topic.ID) {
		if _, err := image.Candidate(state, unclean); err == nil && len(indexes) < limit {
			indexes = append(indexes, state.Index)
		}
	}
	return indexes
}

func (c *Controller) allowsUnclean(image *metadata.Image, topic metadata.Topic) bool {
	settings, err := image.Layers(c.settings, c.settings.NodeID).LogConfig(topic.Settings)
	return err == nil && settings.UncleanElection
}
