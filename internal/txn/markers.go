package txn

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/log"
)

// markerTimeout is how long the disks are given to commit a transaction's markers.
const markerTimeout = 30 * time.Second

// ErrOwnTopic is the error for the one topic that no transaction can include.
var ErrOwnTopic = fmt.Errorf("%w: %s takes no part in transactions", kerr.InvalidTopicException, replica.TransactionsTopic)

// Groups is the group coordinator, whose state must follow the markers in its topic.
type Groups interface {
	// WriteMarker returns once the marker is durable.
	WriteMarker(ctx context.Context, partition int32, marker log.Marker) error
}

// WriteMarkers makes a marker durable in each partition, and returns each one's error. It takes no
// notice of what the coordinator knows of the producer.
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
		return replica.Write{}, ErrOwnTopic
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
