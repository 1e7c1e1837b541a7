//go:build linux

package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/internal/volume"
)

const (
	growthFactor  = 10
	growthWorkers = 8
)

// growth is a load that Cordwood alone runs at two sizes, with as many requests in flight at both.
type growth struct {
	name, noun string
	usual      int
	// partitions gives the size of the topic.
	partitions func(count int) int32
	prepare    func(t topic, count int) (trial, error)
}

var growths = []growth{
	{"partitions", "partitions", 1000, func(count int) int32 { return int32(count) }, prepareManyPartitions},
	{"connections", "connections", 1000, func(int) int32 { return small.partitions }, prepareManyConnections},
	{"groups", "groups", 100, func(int) int32 { return commitPartitions }, prepareManyGroups},
	{"quiet", "quiet partitions", 500, func(count int) int32 { return int32(count) }, prepareQuiet},
}

// cost is what one size of a growth load takes.
type cost struct{ cpuMicroseconds, residentMiB float64 }

func (b *bench) measureGrowth() {
	for _, g := range growths {
		b.attempt(g.name, func() error {
			usual := b.usualCount(g)
			var costs [2]cost
			for i, count := range []int{usual, usual * growthFactor} {
				err := b.withCordwood(func(broker *server.Server) (err error) {
					costs[i], err = b.measureSize(g, broker, count)
					return err
				})
				if err != nil {
					return fmt.Errorf("%d %s: %w", count, g.noun, err)
				}
			}
			label := fmt.Sprintf("%d to %d %s, ", usual, usual*growthFactor, g.noun)
			b.record(lower(label+costGrowth), cordwoodDefault, costs[1].cpuMicroseconds/costs[0].cpuMicroseconds)
			b.record(lower(label+memoryGrowth), cordwoodDefault, costs[1].residentMiB/costs[0].residentMiB)
			return nil
		})
	}
}

// usualCount returns a multiple of ten. It is lowered if ulimit -n has no room for the connections.
func (b *bench) usualCount(g growth) int {
	count := int(float64(g.usual) * b.growth)
	if _, spare := volume.SplitDescriptors(); g.name == "connections" {
		count = min(count, (spare-growthWorkers)/growthFactor)
	}
	return max(10, count/10*10)
}

func (b *bench) measureSize(g growth, broker *server.Server, count int) (c cost, err error) {
	label := fmt.Sprintf("%d %s", count, g.noun)
	record := func(m func(string) metric, name string, sample float64) {
		b.record(m(label+", "+name), cordwoodDefault, sample)
	}
	began := time.Now()
	t, err := b.newTopicWith(broker, g.partitions(count), nil)
	if err != nil {
		return c, err
	}
	prepared, err := g.prepare(t, count)
	if err != nil {
		return c, err
	}
	defer func() { err = errors.Join(err, prepared.finish()) }()
	record(lower, "time to set up, s", time.Since(began).Seconds())
	var cpu []float64
	for range b.rounds {
		if err := b.settleRivals(rivals{cordwoodDefault: broker}, b.lightBytes()); err != nil {
			return c, err
		}
		o, err := b.timed(broker, label, func() (outcome, error) { return prepared.run(b.duration) })
		if err != nil {
			return c, err
		}
		cpu = append(cpu, o.cpuMicroseconds())
		record(higher, "requests per second", o.rate())
		record(lower, "broker CPU µs per request", o.cpuMicroseconds())
	}
	_, peak, err := broker.Resident()
	if err := errors.Join(err, awaitQuiet(broker)); err != nil {
		return c, err
	}
	c = cost{median(cpu), float64(peak) / mebibyte}
	record(lower, "peak resident memory, MiB", c.residentMiB)
	// Two rounds' time takes in the periodic jobs that run every few seconds.
	idle, err := b.timed(broker, label+" idle", func() (outcome, error) {
		if waiting, waits := prepared.(*quiet); waits {
			return outcome{}, waiting.idle(2 * b.duration)
		}
		time.Sleep(2 * b.duration)
		return outcome{}, nil
	})
	record(lower, idleCPU, 100*idle.cpu.Seconds()/idle.elapsed.Seconds())
	return c, err
}

// manyPartitions is the small load, spread over all the partitions.
type manyPartitions struct{ *producers }

func prepareManyPartitions(t topic, count int) (trial, error) {
	spread := small
	spread.partitions, spread.framesPerConnection = t.partitions, count/small.batches
	p, err := spread.connect(t, gibibyte)
	return manyPartitions{p}, err
}

func (m manyPartitions) run(duration time.Duration) (outcome, error) {
	o, err := m.producers.run(duration)
	return outcome{operations: o.valueBytes / m.requestBytes()}, err
}

// manyConnections send the small load's requests, a few at a time and each connection in its turn.
type manyConnections struct {
	*producers
	frames [growthWorkers][][]byte
	turns  [growthWorkers]int
}

func prepareManyConnections(t topic, count int) (trial, error) {
	opened, err := dialLanes(t.broker.Addr, count, noFrames)
	if err != nil {
		return nil, err
	}
	m := &manyConnections{producers: &producers{shape: small, topic: t, lanes: opened}}
	for worker := range m.frames {
		m.frames[worker] = small.frames(t.name, worker)
	}
	for m.requests.Load() < int64(count) && err == nil {
		_, err = m.run(0)
	}
	return m, err
}

// nextOf returns the index of a worker's next item. Each item belongs to one worker.
func nextOf(items, worker int, turns *[growthWorkers]int) int {
	own := (items - worker + growthWorkers - 1) / growthWorkers
	turns[worker]++
	return worker + growthWorkers*(turns[worker]%own)
}

func (m *manyConnections) run(duration time.Duration) (outcome, error) {
	return repeat(growthWorkers, duration, func(worker int) error {
		conn, frames := m.lanes[nextOf(len(m.lanes), worker, &m.turns)].conn, m.frames[worker]
		if err := conn.Send(frames[m.turns[worker]%len(frames)]); err != nil {
			return err
		}
		return m.receive(conn, 0)
	})
}

// manyGroups have a member each. They share a few connections, and take turns to send a heartbeat and a commit.
type manyGroups struct {
	lanes   lanes
	members []member
	commits [][]byte
	turns   [growthWorkers]int
}

func prepareManyGroups(t topic, count int) (trial, error) {
	opened, err := dialLanes(t.broker.Addr, growthWorkers, noFrames)
	m := &manyGroups{lanes: opened, members: make([]member, count)}
	for i := 0; i < count && err == nil; i++ {
		err = t.broker.Await(func(conn *client.Conn) (err error) {
			m.members[i], err = join(t, conn, fmt.Sprintf("group%d", i))
			return err
		})
		m.commits = append(m.commits, m.members[i].commitFrame(t, 1))
	}
	return m, err
}

func (m *manyGroups) run(duration time.Duration) (outcome, error) {
	o, err := repeat(growthWorkers, duration, func(worker int) error {
		conn, i := m.lanes[worker].conn, nextOf(len(m.members), worker, &m.turns)
		who := m.members[i]
		beat, err := call[*kmsg.HeartbeatResponse](conn, &kmsg.HeartbeatRequest{Version: 4, Group: who.group, MemberID: who.id, Generation: who.generation})
		if err := errors.Join(err, kerr.ErrorForCode(beat.ErrorCode), conn.Send(m.commits[i])); err != nil {
			return err
		}
		return receiveCommit(conn)
	})
	o.operations *= 2
	return o, err
}

func (m *manyGroups) finish() error {
	m.lanes.close()
	return nil
}

// quiet is a consumer of every partition, of which only the first gets records, one at a time.
type quiet struct {
	*reader
	producer *client.Conn
	batch    []byte
}

func prepareQuiet(t topic, _ int) (trial, error) {
	r, err := newReader(t, 0, 1)
	if err != nil {
		return nil, err
	}
	if _, _, err := r.poll(0); err != nil {
		return nil, err
	}
	producer, err := client.Dial(t.broker.Addr)
	return &quiet{r, producer, single.batch()}, err
}

func (q *quiet) run(duration time.Duration) (outcome, error) {
	o, err := repeat(1, duration, func(int) error {
		if err := q.ask(fetchWait); err != nil {
			return err
		}
		if _, err := q.producer.Produce(q.topic, 0, q.batch); err != nil {
			return err
		}
		records, _, err := q.take()
		if err == nil && records != 1 {
			err = fmt.Errorf("a fetch returned %d records for the one that was sent", records)
		}
		return err
	})
	o.operations *= 2
	return o, err
}

// idle keeps polling, as a consumer does when there is nothing to read.
func (q *quiet) idle(duration time.Duration) error {
	_, err := repeat(1, duration, func(int) error {
		_, _, err := q.poll(min(tailingWait, duration))
		return err
	})
	return err
}

func (q *quiet) finish() error {
	q.conn.Close()
	q.producer.Close()
	return nil
}
