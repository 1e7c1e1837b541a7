package txn

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/log"
)

// markerTimeout is how long the disks are given to commit a transaction's markers.
const markerTimeout = 30 * time.Second

// errOwnTopic is the error for the one topic that no transaction can include.
var errOwnTopic = fmt.Errorf("%w: %s takes no part in transactions", kerr.InvalidTopicException, replica.TransactionsTopic)

// Groups is the group coordinator, whose state must follow the markers in its topic.
type Groups interface {
	// WriteMarker returns once the marker is durable.
	WriteMarker(ctx context.Context, partition int32, marker log.Marker) error
}

// WriteMarkers makes a marker durable in partitions that this broker leads, and returns each one's error. It
// takes no notice of what the coordinator knows of the producer.
func (c *Coordinator) WriteMarkers(ctx context.Context, marker log.Marker, partitions []Partition) []error {
	ctx, cancel := context.WithTimeout(ctx, markerTimeout)
	defer cancel()
	errs, writes := make([]error, len(partitions)), make(map[int]replica.Write, len(partitions))
	// All are appended before any is waited for, so that they share a commit.
	for i, partition := range partitions {
		if partition.Topic != replica.OffsetsTopic {
			writes[i], errs[i] = c.appendMarker(marker, partition)
		}
	}
	if len(writes) > 1 {
		c.replicas.StartCommits()
	}
	for i, partition := range partitions {
		if partition.Topic == replica.OffsetsTopic {
			errs[i] = c.groups.WriteMarker(ctx, partition.Index, marker)
		}
	}
	for i := range partitions {
		if write, appended := writes[i]; appended && errs[i] == nil {
			errs[i] = write.Commit(ctx)
		}
	}
	return errs
}

func (c *Coordinator) appendMarker(marker log.Marker, to Partition) (replica.Write, error) {
	if to.Topic == replica.TransactionsTopic {
		return replica.Write{}, errOwnTopic
	}
	topic := c.replicas.Topic(to.Topic)
	partition, err := topic.Partition(to.Index, replica.NoEpoch)
	if err != nil {
		return replica.Write{}, err
	}
	if topic.IsMirror() {
		return partition.MirrorMarker(marker.ProducerID)
	}
	return partition.AppendMarker(marker)
}

// mark writes the markers that a job still lacks, each through its partition's leader, and returns the first failure.
func (c *Coordinator) mark(ctx context.Context, j *job, marker log.Marker, partitions []Partition) (failure error) {
	if j.epoch != marker.CoordinatorEpoch {
		// Another coordinator may have finished the transaction that the job began with, and this be a later one.
		j.epoch, j.marked = marker.CoordinatorEpoch, map[Partition]bool{}
	}
	note := func(partition Partition, err error) {
		// A partition gets to a later epoch only through a marker, such as an operator's, or with no transaction open.
		if err == nil || errors.Is(err, kerr.InvalidProducerEpoch) {
			j.marked[partition] = true
		} else if failure == nil {
			failure = fmt.Errorf("%s: %w", partition, err)
		}
		j.slow = j.slow || errors.Is(err, kerr.RequestTimedOut) || errors.Is(err, context.DeadlineExceeded)
	}
	courier, wait := c.remote.markers, briefWait
	if j.slow || c.replicas.Cluster() == nil {
		courier, wait = c.remote.slowMarkers, markerTimeout
	}
	byLeader := c.byLeader(j, partitions)
	var parcels []*parcel[log.Marker]
	for _, node := range slices.Sorted(maps.Keys(byLeader)) {
		if node == metadata.NoLeader {
			note(byLeader[node][0], kerr.LeaderNotAvailable)
		} else if node != c.replicas.NodeID() {
			parcels = append(parcels, courier.send(ctx, node, marker, byLeader[node]))
		}
	}
	here, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	local := byLeader[c.replicas.NodeID()]
	for i, err := range c.WriteMarkers(here, marker, local) {
		note(local[i], err)
	}
	for _, p := range parcels {
		answer := p.wait()
		for _, partition := range p.partitions {
			note(partition, answer(partition))
		}
	}
	return failure
}

// byLeader sorts the partitions that a job has yet to mark. A deleted topic has taken the transaction's records
// with it. Only this broker's metadata can say that one is deleted, since another's may not have it yet.
func (c *Coordinator) byLeader(j *job, partitions []Partition) map[int32][]Partition {
	byLeader := map[int32][]Partition{}
	for _, partition := range partitions {
		topic := c.replicas.Topic(partition.Topic)
		if state, err := topic.State(partition.Index); err == nil && !j.marked[partition] {
			byLeader[state.Leader] = append(byLeader[state.Leader], partition)
		}
	}
	return byLeader
}
