//go:build linux

// Bench measures Cordwood and Apache Kafka side by side and prints a Markdown table.
//
//	go -C interop run ./cmd/bench [-loads small,latency] [-rounds 5] [-dir /mnt/disk]
//
// Both brokers get the same disk, the same client and the same prebuilt requests: acks=all, five in
// flight on each connection, random values, every reply checked. Rates count only the bytes of values.
// Kafka has the heap and collector of its own start script, and both brokers their default settings,
// except that between rounds a deleted topic is removed at once.
//
// The brokers take turns, and the order rotates from round to round. Each runs a load before it is
// timed on it, Kafka until its JIT compiler takes under 5% of its CPU; the table shows that share for the
// timed rounds. Each round has a new topic.
//
// Before the clock starts, every partition has been
// written to, both brokers are idle, the file system is synced, and memory is touched and freed, because
// on a virtual machine the first use of a page can cost ten times the write into it.
//
// The loads:
//
//	start    launch to the first answer on an empty directory, without Kafka's format step; memory 5 s later
//	small    8 connections; a request has 10 x 100 B for each of 10 of 100 partitions
//	wide     8 connections; a request has 4 x 1 KiB for each of 50 of 1,000 partitions
//	stream   2 connections; a request has 250 x 1 KiB for the one partition
//	fetch    2 connections read a stream back from the page cache, 1 MiB at a time
//	latency  one 200 B record at a time, from the producer's send to a waiting consumer
//	restart  SIGKILL after the wide load; launch until every partition has served its last record
//
// For restart, Kafka waits only 2 s for its old registration to lapse, and the page cache stays warm.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/kafka"
)

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30
)

var allLoads = []string{"start", "small", "wide", "stream", "fetch", "latency", "restart"}

type options struct {
	loads                []string
	dir, binary          string
	alone                bool
	settings             []string
	rounds               int
	duration, warmUp     time.Duration
	roundGiB, restartGiB float64
}

// bench is one run of the program.
type bench struct {
	options
	ctx    context.Context
	work   string
	apache kafka.Kafka
	topics int // How many have been made.
	table  table
}

func main() {
	log.SetFlags(log.Ltime)
	o, err := parseFlags()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	// The client shares the cores with the broker, so it should spend little on garbage.
	debug.SetGCPercent(400)
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags() (o options, err error) {
	loads := flag.String("loads", strings.Join(allLoads, ","), "the loads to run")
	flag.StringVar(&o.dir, "dir", os.TempDir(), "a directory on the disk to measure")
	flag.StringVar(&o.binary, "broker", "", "measure this Cordwood `binary` instead of building one")
	flag.BoolVar(&o.alone, "alone", false, "leave Kafka out, for tuning")
	flag.Func("set", "give Cordwood a `key=value`, for tuning", func(setting string) error {
		o.settings = append(o.settings, setting)
		return nil
	})
	flag.IntVar(&o.rounds, "rounds", 3, "how often to take each measurement")
	flag.DurationVar(&o.duration, "duration", 3*time.Second, "the length of a round")
	flag.DurationVar(&o.warmUp, "warm-up", 90*time.Second, "the longest that Kafka runs a load untimed, while its JIT compiler is busy")
	flag.Float64Var(&o.roundGiB, "round-gib", 4, "end a round early once it has written this much")
	flag.Float64Var(&o.restartGiB, "restart-gib", 8, "restart with this much stored, and with a tenth of it")
	flag.Parse()
	o.loads = strings.Split(*loads, ",")
	for _, name := range o.loads {
		if !slices.Contains(allLoads, name) {
			return o, fmt.Errorf("there is no load %q; choose from %s", name, strings.Join(allLoads, ", "))
		}
	}
	switch {
	case flag.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; choose loads with -loads", flag.Arg(0))
	case o.rounds < 1 || o.duration <= 0 || o.roundGiB < 0.01 || o.restartGiB < 0.01:
		return o, errors.New("-rounds and -duration must be positive, and sizes at least 0.01 GiB")
	}
	return o, nil
}

func run(o options) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	b := &bench{options: o, ctx: ctx}
	if b.work, err = os.MkdirTemp(o.dir, "cordwood-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.work)) }()
	if err := b.checkDisk(); err != nil {
		return err
	}
	if !b.alone {
		if b.apache, err = kafka.Install(); err != nil {
			return err
		}
	}
	if b.binary == "" {
		if b.binary, err = server.Build(b.work); err != nil {
			return err
		}
	}
	machine, err := b.describeMachine()
	if err != nil {
		return err
	}
	if len(b.settings) > 0 {
		machine += "\nCordwood has " + strings.Join(b.settings, ", ") + "."
	}
	began := time.Now()
	// What was measured before a failure is still printed.
	defer func() {
		fmt.Printf("%s\nKafka %s. Medians (lowest-highest) of %d rounds of %v or %g GiB, after up to %v of warm-up. The run took %v.\n\n%s",
			machine, kafka.Release, b.rounds, b.duration, b.roundGiB, b.warmUp, time.Since(began).Round(time.Second), &b.table)
	}()
	for _, part := range []func() error{b.measureStart, b.measureTraffic, b.measureRestart} {
		if err := part(); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) wants(load string) bool { return slices.Contains(b.loads, load) }

func (b *bench) roundBytes() int64 { return int64(b.roundGiB * gibibyte) }

// lightBytes is the size of the machine's probes, and the memory to touch before what writes little.
func (b *bench) lightBytes() int64 { return min(gibibyte, b.roundBytes()) }
