//go:build linux

package main

import (
	"errors"
	"fmt"
	"log"
	"maps"
	"slices"
	"time"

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

// outcome has either bytes or latencies.
type outcome struct {
	valueBytes   int64
	latencies    []time.Duration
	elapsed, cpu time.Duration
	compilerCPU  time.Duration
}

func (o outcome) compilerPercent() float64 {
	return 100 * float64(o.compilerCPU) / float64(max(o.cpu, 1))
}

var loads = []load{
	{"small", small.partitions, everyone, true, small.prepare},
	{"wide", wide.partitions, everyone, true, wide.prepare},
	{"stream", stream.partitions, everyone, true, stream.prepare},
	{"fetch", stream.partitions, defaults, false, prepareFetch},
	{"latency", 1, everyone, false, prepareLatency},
}

// measureTraffic keeps one process of each product for all the loads, so that the JVM stays warm.
func (b *bench) measureTraffic() error {
	wanted := slices.DeleteFunc(slices.Clone(loads), func(l load) bool { return !b.wants(l.name) })
	if len(wanted) == 0 {
		return nil
	}
	return b.withBroker(cordwoodDefault, promptRemoval, func(cordwood *server.Server) error {
		if b.alone {
			return b.measureLoads(wanted, map[contender]*server.Server{cordwoodDefault: cordwood})
		}
		return b.withBroker(kafkaDefault, promptRemoval, func(apache *server.Server) error {
			return b.measureLoads(wanted, map[contender]*server.Server{cordwoodDefault: cordwood, kafkaDefault: apache})
		})
	})
}

func (b *bench) measureLoads(wanted []load, brokers map[contender]*server.Server) error {
	for _, broker := range brokers {
		if err := broker.Start(); err != nil {
			return err
		}
	}
	for _, l := range wanted {
		if err := b.warm(l, brokers); err != nil {
			return fmt.Errorf("%s: %w", l.name, err)
		}
		if err := b.measureLoad(l, brokers); err != nil {
			return fmt.Errorf("%s: %w", l.name, err)
		}
	}
	for c, broker := range brokers {
		_, peak, err := broker.Resident()
		if err != nil {
			return err
		}
		b.table.add(lower("peak resident memory under these loads, MiB"), c, float64(peak)/mebibyte)
	}
	return nil
}

// warm runs a load untimed: once on Cordwood, and on Kafka until its compiler has little left to do.
func (b *bench) warm(l load, brokers map[contender]*server.Server) error {
	if _, err := b.round(l, brokers[cordwoodDefault], cordwoodDefault, b.duration, b.ctx.Err); err != nil {
		return fmt.Errorf("%v: %w", cordwoodDefault, err)
	}
	for spent := time.Duration(0); spent < b.warmUp && !b.alone; {
		o, err := b.round(l, brokers[kafkaDefault], kafkaDefault, min(warmUpRound, b.warmUp), b.ctx.Err)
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

func (b *bench) measureLoad(l load, brokers map[contender]*server.Server) error {
	touchBytes := b.lightBytes()
	if l.fillsCache {
		touchBytes = b.roundBytes()
	}
	settle := func() error {
		return errors.Join(awaitQuiet(slices.Collect(maps.Values(brokers))...), b.settle(touchBytes))
	}
	return b.inTurn(l.among, func(c contender, _ int) error {
		o, err := b.round(l, brokers[c.product()], c, b.duration, settle)
		if err != nil {
			return err
		}
		if c == kafkaDefault {
			b.table.add(lower(l.name+", JIT compiler's share of broker CPU, %"), c, o.compilerPercent())
		}
		if o.latencies == nil {
			b.table.add(higher(l.name+", MiB/s"), c, float64(o.valueBytes)/mebibyte/o.elapsed.Seconds())
			b.table.add(lower(l.name+", broker CPU s per GiB"), c, o.cpu.Seconds()/(float64(o.valueBytes)/gibibyte))
			return nil
		}
		slices.Sort(o.latencies)
		for _, percent := range []int{50, 99} {
			latency := o.latencies[len(o.latencies)*percent/100]
			b.table.add(lower(fmt.Sprintf("%s p%d, µs", l.name, percent)), c, float64(latency)/float64(time.Microsecond))
		}
		return nil
	})
}

// round runs a load once, on a topic of its own. The clock starts right after settle.
func (b *bench) round(l load, broker *server.Server, c contender, duration time.Duration, settle func() error) (o outcome, err error) {
	t, err := b.newTopic(broker, c, l.partitions)
	if err != nil {
		return o, err
	}
	prepared, err := l.prepare(t, b.roundBytes())
	if err != nil {
		return o, err
	}
	if err := settle(); err != nil {
		return o, err
	}
	compilerBefore := broker.CompilerCPU()
	before, beforeErr := broker.CPU()
	began := time.Now()
	o, err = prepared.run(duration)
	o.elapsed = time.Since(began)
	after, afterErr := broker.CPU()
	o.cpu, o.compilerCPU = after-before, broker.CompilerCPU()-compilerBefore
	if err := errors.Join(beforeErr, err, afterErr, prepared.finish()); err != nil {
		return o, err
	}
	return o, t.remove()
}
