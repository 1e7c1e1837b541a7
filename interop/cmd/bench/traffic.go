//go:build linux

package main

import (
	"errors"
	"fmt"
	"log"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/e2e/server"
)

const (
	warmUpRound = 8 * time.Second
	// warmCompilerPercent of its CPU is the most that a warm JVM spends compiling.
	warmCompilerPercent = 5
)

// promptRemoval keeps one round's files from being deleted during another's.
var promptRemoval = []string{"log.initial.task.delay.ms=0", "log.segment.delete.delay.ms=200"}

// load is traffic that a running broker is timed on.
type load struct {
	name       string
	partitions int32
	among      []contender
	// fillsCache says that the timed part writes much to the page cache.
	fillsCache bool
	// prepare does what is not to be timed, and returns the rest.
	prepare func(t topic, maxBytes int64) (trial, error)
}

// trial is a prepared round.
type trial interface {
	run(duration time.Duration) (outcome, error)
	// finish checks the broker's state against the client's, and closes the connections.
	finish() error
}

// outcome has one of bytes, operations and latencies.
type outcome struct {
	valueBytes, operations int64
	latencies              []time.Duration
	elapsed, cpu           time.Duration
	compilerCPU            time.Duration
}

func (o outcome) compilerPercent() float64 {
	return 100 * float64(o.compilerCPU) / float64(max(o.cpu, 1))
}

func (o outcome) rate() float64 { return float64(o.operations) / o.elapsed.Seconds() }

func (o outcome) cpuMicroseconds() float64 { return microseconds(o.cpu) / float64(o.operations) }

// percentile returns the least latency that so many percent do not exceed. It sorts its argument.
func percentile(latencies []time.Duration, percent int) time.Duration {
	slices.Sort(latencies)
	return latencies[(len(latencies)*percent+99)/100-1]
}

var (
	peakResident = lower("peak resident memory under the core loads, MiB")

	lz4, zstd = compressed(kgo.CodecLz4), compressed(kgo.CodecZstd)

	loads = []load{
		{"small", small.partitions, everyone, true, small.prepare},
		{"wide", wide.partitions, everyone, true, wide.prepare},
		{"stream", stream.partitions, everyone, true, stream.prepare},
		{"fetch", stream.partitions, defaults, false, prepareFetch},
		{"latency", 1, everyone, false, prepareLatency},
		{"lz4", lz4.partitions, defaults, false, lz4.prepare},
		{"zstd", zstd.partitions, defaults, false, zstd.prepare},
		{"idempotent", small.partitions, defaults, false, prepareIdempotent},
		{"transactions", small.partitions, defaults, false, prepareTransactions},
		{"commits", commitPartitions, defaults, false, prepareCommits},
		{"tailing", small.partitions, defaults, false, prepareTailing},
	}
)

// rivals holds a running process for each product.
type rivals map[contender]*server.Server

func (b *bench) settleRivals(brokers rivals, touchBytes int64) error {
	return errors.Join(awaitQuiet(slices.Collect(maps.Values(brokers))...), b.settle(touchBytes))
}

// measureTraffic keeps one process of each product for all the loads, so that the JVM stays warm.
func (b *bench) measureTraffic() error {
	if !slices.ContainsFunc(slices.Concat(coreLoads, extraLoads), b.wants) {
		return nil
	}
	return b.withCordwood(func(cordwood *server.Server) error {
		if b.alone {
			b.measureLoads(rivals{cordwoodDefault: cordwood})
			return nil
		}
		return b.withBroker(kafkaDefault, promptRemoval, func(apache *server.Server) error {
			err := apache.Start()
			if err == nil {
				b.measureLoads(rivals{cordwoodDefault: cordwood, kafkaDefault: apache})
			}
			return err
		})
	})
}

func (b *bench) measureLoads(brokers rivals) {
	first := true
	for _, l := range loads {
		b.attempt(l.name, func() error {
			// An extra load shares most of its code with whatever came before it.
			limit, isCore := b.warmUp, slices.Contains(coreLoads, l.name)
			if !first && !isCore {
				limit /= 4
			}
			first = false
			measure := func() error {
				if err := b.warm(l, brokers, limit); err != nil {
					return err
				}
				return b.measureLoad(l, brokers)
			}
			if isCore {
				return b.measurePeak(brokers, measure)
			}
			return measure()
		})
	}
	b.attempt("tools", func() error { return b.measureTools(brokers) })
}

// measurePeak counts for each load by itself, so that a rerun of the load replaces its peak.
func (b *bench) measurePeak(brokers rivals, during func() error) error {
	for _, broker := range brokers {
		if err := resetPeak(broker); err != nil {
			return err
		}
	}
	if err := during(); err != nil {
		return err
	}
	for c, broker := range brokers {
		_, peak, err := broker.Resident()
		if err != nil {
			return err
		}
		b.record(peakResident, c, float64(peak)/mebibyte)
	}
	return nil
}

// warm runs a load untimed: once on Cordwood, and on Kafka until its compiler has little left to do.
func (b *bench) warm(l load, brokers rivals, limit time.Duration) error {
	if _, err := b.round(l, brokers[cordwoodDefault], cordwoodDefault, b.duration, nil); err != nil {
		return fmt.Errorf("%v: %w", cordwoodDefault, err)
	}
	for spent := time.Duration(0); spent < limit && !b.alone; {
		o, err := b.round(l, brokers[kafkaDefault], kafkaDefault, min(warmUpRound, limit), nil)
		if err != nil {
			return fmt.Errorf("%v: %w", kafkaDefault, err)
		}
		spent += o.elapsed
		log.Printf("%s: warming up Kafka for %v, compiler at %.0f%% of its CPU", l.name, spent.Round(time.Second), o.compilerPercent())
		if o.compilerPercent() < warmCompilerPercent {
			break
		}
	}
	return nil
}

func (b *bench) measureLoad(l load, brokers rivals) error {
	touchBytes := b.lightBytes()
	if l.fillsCache {
		touchBytes = b.roundBytes() * 3 / 2 // With headers, indexes and the journal.
	}
	return b.inTurn(l.among, func(c contender, _ int) error {
		o, err := b.round(l, brokers[c.product()], c, b.duration, func() error { return b.settleRivals(brokers, touchBytes) })
		if err != nil {
			return err
		}
		switch {
		case o.latencies != nil:
			for _, percent := range []int{50, 99} {
				b.record(lower(fmt.Sprintf("%s p%d, µs", l.name, percent)), c, microseconds(percentile(o.latencies, percent)))
			}
		case o.operations > 0:
			b.record(higher(l.name+", per second"), c, o.rate())
			b.record(lower(l.name+", broker CPU µs each"), c, o.cpuMicroseconds())
		default:
			b.record(higher(l.name+", MiB/s"), c, float64(o.valueBytes)/mebibyte/o.elapsed.Seconds())
			b.record(lower(l.name+", broker CPU s per GiB"), c, o.cpu.Seconds()/(float64(o.valueBytes)/gibibyte))
		}
		if c == kafkaDefault {
			b.record(lower(l.name+", JIT compiler's share of broker CPU, %"), c, o.compilerPercent())
		}
		return nil
	})
}

// round runs a load once, on a topic of its own. The clock starts right after settle, which is nil for a warm-up.
func (b *bench) round(l load, broker *server.Server, c contender, duration time.Duration, settle func() error) (o outcome, err error) {
	t, err := b.newTopic(broker, c, l.partitions)
	if err := errors.Join(err, b.ctx.Err()); err != nil {
		return o, err
	}
	prepared, err := l.prepare(t, b.roundBytes())
	if err != nil {
		return o, err
	}
	label := ""
	if settle != nil {
		if err := settle(); err != nil {
			return o, err
		}
		if c.product() == cordwoodDefault {
			label = l.name + " " + c.String()
		}
	}
	o, err = b.timed(broker, label, func() (outcome, error) { return prepared.run(duration) })
	if err := errors.Join(err, prepared.finish()); err != nil {
		return o, err
	}
	return o, t.remove()
}

// timed adds the time and the broker's CPU to an outcome. With a label, it is profiled if the user asked for that.
func (b *bench) timed(broker *server.Server, label string, run func() (outcome, error)) (outcome, error) {
	stopProfile, err := b.startProfile(broker, label)
	if err != nil {
		return outcome{}, err
	}
	compilerBefore := broker.CompilerCPU()
	before, beforeErr := broker.CPU()
	began := time.Now()
	o, err := run()
	o.elapsed = time.Since(began)
	after, afterErr := broker.CPU()
	o.cpu, o.compilerCPU = after-before, broker.CompilerCPU()-compilerBefore
	return o, errors.Join(beforeErr, err, afterErr, stopProfile())
}
