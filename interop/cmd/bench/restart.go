//go:build linux

package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/kafka"
)

const (
	idleTime = 5 * time.Second
	// checkpointBytes is Cordwood's default for log.checkpoint.bytes.
	checkpointBytes = 128 * mebibyte
)

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func (b *bench) measureStart() error {
	return b.inTurn(defaults, func(c contender, _ int) error {
		return b.withBroker(c, nil, func(broker *server.Server) error {
			if err := b.settle(b.lightBytes()); err != nil {
				return err
			}
			began := time.Now()
			if err := broker.Start(); err != nil {
				return err
			}
			b.record(lower("first start, ms"), c, milliseconds(time.Since(began)))
			time.Sleep(idleTime)
			resident, _, err := broker.Resident()
			if err == nil {
				b.record(lower("idle resident memory, MiB"), c, float64(resident)/mebibyte)
			}
			return err
		})
	})
}

// measureRestart gives each round a new directory, since a second kill straight after a recovery would
// leave Cordwood nothing to replay.
func (b *bench) measureRestart() error {
	return b.inTurn(defaults, func(c contender, round int) error {
		settings := [contenders][]string{kafkaDefault: kafka.QuickRejoin}
		return b.withBroker(c, settings[c], func(broker *server.Server) error {
			if err := broker.Start(); err != nil {
				return err
			}
			t, err := b.newTopic(broker, c, wide.partitions)
			if err != nil {
				return err
			}
			var requests int64
			for _, sizeGiB := range []float64{b.restartGiB / 10, b.restartGiB} {
				p, err := wide.connect(t, 0)
				if err != nil {
					return err
				}
				p.requests.Add(requests)
				// Cordwood's work depends on how long ago its last checkpoint was, so the rounds spread the kill
				// evenly over one interval.
				sizeBytes := int64(sizeGiB * gibibyte)
				took, err := b.fillAndRestart(p, sizeBytes+min(checkpointBytes, sizeBytes/4)*int64(round)/int64(b.rounds))
				if err != nil {
					return err
				}
				readBytes, err := diskReadBytes(broker)
				if err != nil {
					return err
				}
				label := fmt.Sprintf("restart with %.3g GiB in 1,000 partitions", sizeGiB)
				b.record(lower(label+", ms"), c, milliseconds(took))
				b.record(lower(label+", MiB read from the disk"), c, float64(readBytes)/mebibyte)
				requests = p.requests.Load()
			}
			return nil
		})
	})
}

// fillAndRestart neither waits nor syncs between the kill and the launch. A real restart does not either.
func (b *bench) fillAndRestart(p *producers, totalBytes int64) (time.Duration, error) {
	defer p.lanes.close()
	aged := time.Now().Add(b.restartAge)
	if err := p.fill(totalBytes - min(totalBytes/2, 4*checkpointBytes)); err != nil {
		return 0, err
	}
	time.Sleep(time.Until(aged))
	if err := errors.Join(b.ctx.Err(), p.fill(totalBytes)); err != nil {
		return 0, err
	}
	ends, err := p.ends()
	if err != nil {
		return 0, err
	}
	broker := p.topic.broker
	broker.Kill()
	began := time.Now()
	if err := broker.Launch(); err != nil {
		return 0, err
	}
	// ListOffsets is the cheaper question to repeat at a broker that is still busy.
	if _, err := p.ends(); err != nil {
		return 0, err
	}
	err = broker.Await(func(conn *client.Conn) error { return readLastRecords(conn, p.topic.name, ends) })
	return time.Since(began), err
}

func readLastRecords(conn *client.Conn, topic string, ends []int64) error {
	offsets := map[int32]int64{}
	for partition, end := range ends {
		offsets[int32(partition)] = end - 1
	}
	partitions, err := conn.Fetch(topic, offsets, 0)
	if err != nil {
		return err
	}
	for _, fetched := range partitions {
		_, next, _, err := fetched.Span()
		if err != nil {
			return err
		}
		if next != ends[fetched.Partition] {
			return fmt.Errorf("partition %d does not serve its last record", fetched.Partition)
		}
	}
	return nil
}
