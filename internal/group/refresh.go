package group

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// refreshWait bounds each of the two waits of refresh.
const refreshWait = time.Second

var errBehind = fmt.Errorf("%w: this broker has yet to act on a change to the topic", kerr.CoordinatorLoadInProgress)

// refresh sees to it that this broker knows the offsets' topics as well as any other does. An offset for a
// topic that was created again a moment ago would otherwise be taken for one of the old topic, and go with it.
// Nil offsets stand for all topics.
func (c *Coordinator) refresh(ctx context.Context, offsets []Offset, byID bool) error {
	cluster := c.replicas.Cluster()
	if cluster == nil {
		return nil
	}
	if offsets != nil && !slices.ContainsFunc(offsets, func(o Offset) bool {
		_, known := c.replicas.Image().Partition(o.TopicID, o.Partition)
		return o.Err == nil && (!byID || !known) // An id never changes its meaning.
	}) {
		return nil
	}
	asking, cancel := context.WithTimeout(ctx, refreshWait)
	_ = cluster.Quorum.Refresh(asking) // Groups go on without a quorum, and topics cannot change then.
	cancel()
	for patience, plans := time.After(refreshWait), cluster.Quorum.Image().Expect().Plans; ; {
		served, changed := c.replicas.Watch()
		latest := cluster.Quorum.Image()
		if served.Expect().Plans >= plans || offsets != nil && !slices.ContainsFunc(offsets, func(o Offset) bool {
			was, _ := topicOf(served, &o, byID)
			is, _ := topicOf(latest, &o, byID)
			return was.ID != is.ID || was.PartitionCount != is.PartitionCount
		}) {
			return nil
		}
		select {
		case <-changed:
		case <-patience:
			return errBehind
		case <-ctx.Done():
			return errBehind
		}
	}
}
