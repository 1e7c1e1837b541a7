package txn

import (
	"context"
	"sync"
	"time"
)

const (
	// maxTrips bounds a courier's requests in flight to one broker, so that they leave connections to replication.
	maxTrips = 16
	// A request takes no more parcels once it has this many partitions.
	fullTripPartitions = 1000
	// travelTime is what a request is given beyond the wait at the other end.
	travelTime = 3 * time.Second
)

// parcel is one transaction's part in a request to another broker.
type parcel[Content any] struct {
	content    Content
	partitions []Partition
	// ctx ends when the sender loses interest.
	ctx context.Context
	// answers has the outcome for each partition, once done is closed.
	answers map[Partition]error
	done    chan struct{}
}

func (p *parcel[Content]) fail(err error) {
	for _, partition := range p.partitions {
		p.answers[partition] = err
	}
}

// wait returns the outcome for each partition.
func (p *parcel[Content]) wait() func(Partition) error {
	select {
	case <-p.done:
		return func(partition Partition) error { return p.answers[partition] }
	case <-p.ctx.Done():
		return func(Partition) error { return p.ctx.Err() }
	}
}

// courier takes parcels of one kind to other brokers. Each broker has its own queue, so one that is dead
// holds up nothing else. A parcel leaves at once, unless maxTrips are under way: those that wait share a request.
type courier[Content any] struct {
	ctx     context.Context
	timeout time.Duration
	// carry sends one request, and sets the answers that it gets.
	carry   func(ctx context.Context, node int32, parcels []*parcel[Content]) error
	running sync.WaitGroup

	mu     sync.Mutex
	queues map[int32][]*parcel[Content]
	trips  map[int32]int
	closed bool
}

func newCourier[Content any](ctx context.Context, wait time.Duration, carry func(context.Context, int32, []*parcel[Content]) error) *courier[Content] {
	return &courier[Content]{ctx: ctx, timeout: wait + travelTime, carry: carry, queues: map[int32][]*parcel[Content]{}, trips: map[int32]int{}}
}

// send does not block.
func (c *courier[Content]) send(ctx context.Context, node int32, content Content, partitions []Partition) *parcel[Content] {
	p := &parcel[Content]{content: content, partitions: partitions, ctx: ctx, answers: map[Partition]error{}, done: make(chan struct{})}
	p.fail(errUnanswered)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		close(p.done)
		return p
	}
	if c.queues[node] = append(c.queues[node], p); c.trips[node] < maxTrips {
		c.trips[node]++
		c.running.Go(func() { c.travel(node) })
	}
	return p
}

func (c *courier[Content]) travel(node int32) {
	for parcels := c.load(node); len(parcels) > 0; parcels = c.load(node) {
		ctx, cancel := context.WithTimeout(c.ctx, c.timeout)
		err := c.carry(ctx, node, parcels)
		cancel()
		for _, p := range parcels {
			if err != nil {
				p.fail(err)
			}
			close(p.done)
		}
	}
}

// load returns nothing to a traveller that is to end.
func (c *courier[Content]) load(node int32) (parcels []*parcel[Content]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	queue := c.queues[node]
	for partitions := 0; len(queue) > 0 && partitions < fullTripPartitions; queue[0], queue = nil, queue[1:] {
		if p := queue[0]; p.ctx.Err() == nil {
			parcels, partitions = append(parcels, p), partitions+len(p.partitions)
		}
	}
	if c.queues[node] = queue; len(parcels) == 0 {
		c.trips[node]--
	}
	return parcels
}

// close waits for the requests under way. The courier's context has ended.
func (c *courier[Content]) close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.running.Wait()
}
