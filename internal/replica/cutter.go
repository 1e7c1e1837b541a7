package replica

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/log"
)

const (
	// maxHoldTime bounds how long a cut keeps a broker's transactions from ending, whatever becomes of the others.
	maxHoldTime = time.Second
	// cutTimeout bounds all the steps of one cut together.
	cutTimeout = 30 * time.Second
)

var errHoldLapsed = fmt.Errorf("%w: the brokers did not all pause their transactions within %v", kerr.ConcurrentTransactions, maxHoldTime)

// Cutter describes all partitions for a backup, so that no transaction is half marked and no group is ahead of
// the records.
//
// A cluster has no one moment, and needs none. Every leader first keeps its transactions from ending. Then all
// note how far the groups' offsets reach, and only then how far the records do. If the quorum afterwards has the
// same leaders in the same epochs, no other broker can have ended a transaction or committed a record meanwhile.
type Cutter struct {
	m *Manager
	// still is that of the transaction coordinator.
	still func(ctx context.Context, look func()) error

	mu sync.Mutex
	// holds has one at most, since still admits one caller at a time.
	holds map[uint64]*heldCut
}

// heldCut is this broker's part in a cut, for as long as its transactions cannot end.
type heldCut struct {
	// image is from before they were held.
	image   *metadata.Image
	release chan struct{}
	// partitions and logs are in step, and guarded by Cutter.mu.
	partitions []extension.LedPartition
	logs       []log.Still
}

// NewCutter takes a function that calls look while each transaction of this broker's has all its markers or none.
func NewCutter(m *Manager, still func(ctx context.Context, look func()) error) *Cutter {
	return &Cutter{m: m, still: still, holds: map[uint64]*heldCut{}}
}

// Cut fails if a partition is offline. Unless it wraps KAFKA_STORAGE_ERROR, an error may pass.
func (c *Cutter) Cut(ctx context.Context) (extension.Cut, error) {
	if c.m.node != nil {
		return c.cutCluster(ctx)
	}
	var still *still
	var stillErr error
	err := c.still(ctx, func() { still, stillErr = c.m.still() })
	if err = cmp.Or(err, stillErr); err != nil {
		return extension.Cut{}, err
	}
	return still.withSegments()
}

func (c *Cutter) cutCluster(ctx context.Context) (extension.Cut, error) {
	image, err := c.m.CatchUp()
	if err == nil {
		err = c.m.checkLed(image)
	}
	if err != nil {
		return extension.Cut{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, cutTimeout)
	defer cancel()
	id, leaders := rand.Uint64(), Leaders(image, slices.Collect(image.Topics())...)
	step := func(step extension.CutStep) []Answer[extension.ShareCutResponse] {
		answers := AskEach(ctx, c.m, leaders, extension.ShareCut, func(int32) extension.ShareCutRequest { return extension.ShareCutRequest{ID: id, Step: step} }, c.Step)
		for _, answer := range answers {
			err = cmp.Or(err, answer.Err)
		}
		return answers
	}
	var taken time.Time
	for _, next := range [...]extension.CutStep{extension.CutHold, extension.CutOffsets, extension.CutRecords} {
		if err == nil {
			taken = time.Now()
			step(next)
		}
	}
	answers := step(extension.CutRelease)
	if err == nil {
		image, err = c.m.CatchUp()
	}
	if err != nil {
		return extension.Cut{}, err
	}
	cut := extension.Cut{Taken: taken.UTC()}
	c.m.describeCluster(&cut, image)
	cut.Topics, err = joinLeaders(image, answers)
	return cut, err
}

// checkLed spares the transactions a pause that could lead to nothing.
func (m *Manager) checkLed(image *metadata.Image) error {
	for topic := range image.Topics() {
		for state := range image.Partitions(topic.ID) {
			if m.Status(image, topic, state).Leader == metadata.NoLeader {
				return fmt.Errorf("%w: %s-%d has no leader", kerr.LeaderNotAvailable, topic.Name, state.Index)
			}
		}
	}
	return nil
}

func joinLeaders(image *metadata.Image, answers []Answer[extension.ShareCutResponse]) (topics []extension.CutTopic, _ error) {
	led := map[partitionID]extension.CutPartition{}
	for _, answer := range answers {
		for _, p := range answer.Value.Partitions {
			id := metadata.TopicID(p.TopicID)
			if state, exists := image.Partition(id, p.Index); exists && state.Leader == answer.Node && state.LeaderEpoch == p.Cut.LeaderEpoch {
				p.Cut.Leader = &answer.Node
				led[idOf(id, p.Index)] = p.Cut
			}
		}
	}
	for topic := range image.Topics() {
		described := extension.CutTopic{Name: topic.Name, ID: extension.TopicID(topic.ID), Settings: topic.Settings}
		for index := range topic.PartitionCount {
			p, found := led[idOf(topic.ID, index)]
			if !found {
				return nil, fmt.Errorf("%w: the leader of %s-%d is new", kerr.LeaderNotAvailable, topic.Name, index)
			}
			described.Partitions = append(described.Partitions, p)
		}
		topics = append(topics, described)
	}
	return topics, nil
}

// Step does this broker's part in one step of a cut.
func (c *Cutter) Step(ctx context.Context, request extension.ShareCutRequest) (response extension.ShareCutResponse, err error) {
	switch request.Step {
	case extension.CutHold:
		err = c.hold(ctx, request.ID)
	case extension.CutOffsets, extension.CutRecords:
		err = c.note(request.ID, request.Step == extension.CutOffsets)
	case extension.CutRelease:
		response.Partitions, err = c.release(request.ID)
	default:
		err = fmt.Errorf("%w: there is no step %.40q", kerr.InvalidRequest, request.Step)
	}
	return response, err
}

// hold leaves a goroutine behind, for at most maxHoldTime.
func (c *Cutter) hold(ctx context.Context, id uint64) error {
	h, outcome := &heldCut{image: c.m.Image(), release: make(chan struct{})}, make(chan error, 1)
	go func() {
		err := c.still(ctx, func() {
			c.mu.Lock()
			c.holds[id] = h
			c.mu.Unlock()
			outcome <- nil
			select {
			case <-h.release:
			case <-time.After(maxHoldTime):
				c.take(id)
			}
		})
		if err != nil {
			outcome <- err
		}
	}()
	return <-outcome
}

// take returns nil if the hold has ended.
func (c *Cutter) take(id uint64) *heldCut {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.holds[id]
	delete(c.holds, id)
	return h
}

// note does no I/O. It passes over a partition whose leader has changed since the hold, or cannot yet tell what
// is committed.
func (c *Cutter) note(id uint64, offsets bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.holds[id]
	if h == nil {
		return errHoldLapsed
	}
	for stored := range h.image.Topics() {
		if (stored.Name == OffsetsTopic) != offsets {
			continue
		}
		topic := c.m.TopicByID(stored.ID)
		for state := range h.image.Partitions(stored.ID) {
			p, err := topic.Partition(state.Index, state.LeaderEpoch)
			if state.Leader != c.m.nodeID || err != nil || p.CheckHighWatermark() != nil {
				continue
			}
			if len(p.Log.Holes()) > 0 { // A backup would keep the filler, in place of records that can still be restored.
				return fmt.Errorf("%w: %s is damaged, and waits for another replica to restore it from", kerr.LeaderNotAvailable, p.Log.Name())
			}
			described, still, err := catch(p)
			if err != nil {
				return fmt.Errorf("%s-%d cannot be read: %w", stored.Name, state.Index, err)
			}
			h.partitions = append(h.partitions, extension.LedPartition{TopicID: extension.TopicID(stored.ID), Index: state.Index, Cut: described})
			h.logs = append(h.logs, still)
		}
	}
	return nil
}

func (c *Cutter) release(id uint64) (_ []extension.LedPartition, err error) {
	h := c.take(id)
	if h == nil {
		return nil, errHoldLapsed
	}
	close(h.release)
	for i := range h.partitions {
		if h.partitions[i].Cut.Segments, err = segmentsOf(&h.logs[i]); err != nil {
			return nil, err
		}
	}
	return h.partitions, nil
}
