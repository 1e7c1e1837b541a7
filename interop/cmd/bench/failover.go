//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// trickle writes one record at a time to each of three partitions, with an idempotent producer.
type trickle struct {
	stop    context.CancelFunc
	writers sync.WaitGroup

	mu           sync.Mutex
	acknowledged [trioSize]int64
	failed       int64
	longestPause time.Duration
	firstFailure error
}

func startTrickle(ctx context.Context, t *trio, topic string) *trickle {
	w := &trickle{}
	running, stop := context.WithCancel(ctx)
	w.stop = stop
	for partition := range int32(trioSize) {
		w.writers.Go(func() {
			for running.Err() == nil {
				began := time.Now()
				patience, cancel := context.WithTimeout(ctx, clusterTimeout)
				err := t.client.ProduceSync(patience, &kgo.Record{Topic: topic, Partition: partition, Value: randomValue(100)}).FirstErr()
				cancel()
				w.mu.Lock()
				if w.longestPause = max(w.longestPause, time.Since(began)); err == nil {
					w.acknowledged[partition]++
				} else if w.failed++; w.firstFailure == nil {
					w.firstFailure = err
				}
				w.mu.Unlock()
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	return w
}

// awaitFlow waits until each partition has taken several more records, and returns the longest that a write has
// taken since the last call.
func (w *trickle) awaitFlow(ctx context.Context) (longest time.Duration, _ error) {
	w.mu.Lock()
	before := w.acknowledged
	w.mu.Unlock()
	err := until(ctx, func(context.Context) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		for partition, count := range w.acknowledged {
			if count < before[partition]+10 {
				return errors.Join(fmt.Errorf("partition %d takes no writes", partition), w.firstFailure)
			}
		}
		longest, w.longestPause = w.longestPause, 0
		return nil
	})
	return longest, err
}

// withTrickle runs a disturbance on a new topic, and checks afterwards that it holds what was acknowledged.
func (b *bench) withTrickle(t *trio, c contender, disturb func(w *trickle, topic string) error) (failed int64, _ error) {
	topic, err := b.newReplicatedTopic(t, c, trioSize)
	if err != nil {
		return 0, err
	}
	w := startTrickle(b.ctx, t, topic)
	if _, err = w.awaitFlow(b.ctx); err == nil {
		err = disturb(w, topic)
	}
	w.stop()
	if w.writers.Wait(); err == nil && w.failed == 0 {
		err = until(b.ctx, func(ctx context.Context) error { return t.checkEnds(ctx, topic, sum(w.acknowledged[:])) })
	}
	if err != nil {
		return 0, err
	}
	t.client.PurgeTopicsFromClient(topic)
	return w.failed, t.remove(topic)
}

// restart returns once the node is in sync again.
func (b *bench) restart(t *trio, node int, topic string) error {
	if err := t.nodes[node].Start(); err != nil {
		return err
	}
	return t.awaitInSync(b.ctx, topic)
}

// measureRolling stops and starts each node in turn, once.
func (b *bench) measureRolling(trios map[contender]*trio) error {
	return b.inTurn(defaults, func(c contender, round int) error {
		if round > 0 {
			return nil
		}
		t := trios[c]
		var longest time.Duration
		failed, err := b.withTrickle(t, c, func(w *trickle, topic string) (err error) {
			for node := range t.nodes {
				stopErr := t.nodes[node].Stop()
				if c == kafkaDefault && !t.nodes[node].Running() {
					stopErr = nil // A JVM's exit status tells of the signal.
				}
				if err := errors.Join(stopErr, b.restart(t, node, topic)); err != nil {
					return err
				}
			}
			longest, err = w.awaitFlow(b.ctx)
			return err
		})
		if err == nil {
			b.record(lower("rolling restart, "+failedWrites), c, float64(failed))
			b.record(lower("rolling restart, slowest write, ms"), c, microseconds(longest)/1000)
		}
		return err
	})
}

// measureFailover kills a node that leads a partition: in one row the quorum's leader, and in the other not.
func (b *bench) measureFailover(trios map[contender]*trio) error {
	return b.inTurn(defaults, func(c contender, _ int) error {
		t := trios[c]
		for offset, row := range []string{"failover of the quorum's leader, ms", "failover of another leader, ms"} {
			failed, err := b.withTrickle(t, c, func(w *trickle, topic string) error {
				leader, err := t.quorumLeader(b.ctx)
				if err != nil {
					return err
				}
				victim := (leader + offset) % trioSize
				t.nodes[victim].Kill()
				pause, err := w.awaitFlow(b.ctx)
				if err != nil {
					return err
				}
				b.record(lower(row), c, microseconds(pause)/1000)
				return b.restart(t, victim, topic)
			})
			if err != nil || failed > 0 {
				return errors.Join(err, fmt.Errorf("%s: %d writes failed", row, failed))
			}
		}
		return nil
	})
}

func (t *trio) quorumLeader(ctx context.Context) (node int, _ error) {
	request := &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}},
	}}
	err := until(ctx, func(ctx context.Context) error {
		response, err := request.RequestWith(ctx, t.client)
		if err != nil || len(response.Topics) == 0 {
			return errors.Join(err, errors.New("the quorum is not described"))
		}
		node = int(response.Topics[0].Partitions[0].LeaderID)
		return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
	})
	return node, err
}
