//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
)

// lanesPerNode makes nine connections, the nearest to the small load's eight that loads the nodes alike.
const lanesPerNode = 3

// measureReplicated is the small load on three replicas.
func (b *bench) measureReplicated(trios map[contender]*trio) error {
	if _, err := b.replicatedRound(trios[cordwoodDefault], cordwoodDefault, b.duration, nil); err != nil {
		return err
	}
	for spent := time.Duration(0); spent < b.warmUp && !b.alone; {
		o, err := b.replicatedRound(trios[kafkaDefault], kafkaDefault, min(2*warmUpRound, b.warmUp), nil)
		if err != nil {
			return fmt.Errorf("%v: %w", kafkaDefault, err)
		}
		spent += o.elapsed
		log.Printf("replicated: warming up Kafka for %v, compiler at %.0f%% of its CPU", spent.Round(time.Second), o.compilerPercent())
		if o.compilerPercent() < warmCompilerPercent {
			break
		}
	}
	var nodes []*server.Server
	for _, t := range trios {
		nodes = append(nodes, t.nodes...)
	}
	return b.inTurn(everyone, func(c contender, _ int) error {
		o, err := b.replicatedRound(trios[c.product()], c, b.duration, func() error { return errors.Join(awaitQuiet(nodes...), b.settle(b.lightBytes())) })
		if err != nil {
			return err
		}
		b.record(higher("replicated, MiB/s"), c, float64(o.valueBytes)/mebibyte/o.elapsed.Seconds())
		b.record(lower("replicated, brokers' CPU s per GiB"), c, o.cpu.Seconds()/(float64(o.valueBytes)/gibibyte))
		if c == kafkaDefault {
			b.record(lower("replicated, JIT compiler's share of broker CPU, %"), c, o.compilerPercent())
		}
		return nil
	})
}

// replicatedRound is round for a cluster.
func (b *bench) replicatedRound(t *trio, c contender, duration time.Duration, settle func() error) (o outcome, err error) {
	name, err := b.newReplicatedTopic(t, c, small.partitions)
	if err != nil {
		return o, err
	}
	// A leader that cannot serve a partition yet would refuse the first write.
	if err := until(b.ctx, func(ctx context.Context) error { return t.checkEnds(ctx, name, 0) }); err != nil {
		return o, err
	}
	p := &producers{shape: small, maxBytes: b.roundBytes() / trioSize}
	defer func() { p.lanes.close() }()
	for id, node := range t.nodes {
		more, err := dialLanes(node.Addr, lanesPerNode, func(lane int) [][]byte { return ledFrames(name, id, lane) })
		if p.lanes = append(p.lanes, more...); err != nil {
			return o, err
		}
	}
	if err := p.lanes.pump(func(l *lane) bool { return l.sent < int(small.partitions)/small.batches }, p.receive); err != nil {
		return o, err
	}
	label := ""
	if settle != nil {
		if err := settle(); err != nil {
			return o, err
		}
		if c.product() == cordwoodDefault {
			label = "replicated " + c.String()
		}
	}
	before, compilerBefore, beforeErr := t.cpu()
	o, err = b.timed(t.nodes[0], label, func() (outcome, error) { return p.run(duration) })
	after, compilerAfter, afterErr := t.cpu()
	o.cpu, o.compilerCPU = after-before, compilerAfter-compilerBefore
	if err := errors.Join(beforeErr, err, afterErr, t.checkEnds(b.ctx, name, p.writtenRecords())); err != nil {
		return o, err
	}
	if err := t.awaitInSync(b.ctx, name); err != nil {
		return o, err
	}
	return o, t.remove(name)
}

// ledFrames is shape.frames over the partitions that one node leads.
func ledFrames(topic string, node, lane int) (frames [][]byte) {
	random := rand.New(rand.NewPCG(uint64(node), uint64(lane)))
	var led []int32
	for partition := int32(node); partition < small.partitions; partition += trioSize {
		led = append(led, partition)
	}
	random.Shuffle(len(led), func(i, j int) { led[i], led[j] = led[j], led[i] })
	for request := range led {
		parts := make([]client.Part, small.batches)
		for i := range parts {
			parts[i] = client.Part{Topic: topic, Partition: led[(request*small.batches+i)%len(led)], Batch: small.batch()}
		}
		frames = append(frames, client.Encode(client.ProduceRequest(parts...)))
	}
	return frames
}

// checkEnds fails unless every leader answers, and the topic holds just what was acknowledged.
func (t *trio) checkEnds(ctx context.Context, topic string, acknowledged int64) error {
	ends, err := kadm.NewClient(t.client).ListEndOffsets(ctx, topic)
	if err := errors.Join(err, ends.Error()); err != nil {
		return err
	}
	var stored int64
	ends.Each(func(end kadm.ListedOffset) { stored += end.Offset })
	if stored != acknowledged {
		return fmt.Errorf("%d records were acknowledged, but the topic holds %d", acknowledged, stored)
	}
	return nil
}
