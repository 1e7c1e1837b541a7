//go:build linux

// Bench measures Cordwood and Apache Kafka side by side, and prints Markdown tables with a verdict on each goal.
//
//	go -C interop run ./cmd/bench [-loads small,latency] [-rounds 5] [-dir /mnt/disk] [-out run.json]
//	go -C interop run ./cmd/bench -chart chart.svg -merge run.json rerun.json
//
// docs/performance.md describes the loads and the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/loopdisk"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/kafka"
)

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30
)

var (
	// coreLoads are those that have goals against Kafka.
	coreLoads    = []string{"small", "wide", "stream", "fetch", "latency"}
	extraLoads   = []string{"lz4", "zstd", "idempotent", "transactions", "commits", "tailing", "tools"}
	growthLoads  = []string{"partitions", "connections", "groups", "quiet"}
	clusterLoads = []string{"replicated", "rolling", "failover"}
	allLoads     = slices.Concat([]string{"start"}, coreLoads, extraLoads, []string{"interference"}, growthLoads, []string{"restart"}, clusterLoads)
	loadSets     = map[string][]string{"all": allLoads, "core": coreLoads, "extra": extraLoads, "growth": growthLoads, "cluster": clusterLoads}
)

type options struct {
	loads, loops         []string
	dir, binary          string
	out, chart, profiles string
	alone, merge         bool
	settings             []string
	rounds               int
	duration, warmUp     time.Duration
	restartAge           time.Duration
	roundGiB, restartGiB float64
	growth               float64
}

// bench is one run of the program.
type bench struct {
	options
	ctx      context.Context
	work     string
	apache   kafka.Kafka
	topics   int // How many have been made.
	results  results
	load     string // The one that samples are for.
	failures []error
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
	if o.merge {
		err = o.mergeFiles(flag.Args())
	} else {
		err = run(o)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags() (o options, err error) {
	loads := flag.String("loads", "all", fmt.Sprintf("the loads to run: all, start, core (%s),\nextra (%s),\ninterference, growth (%s), restart, cluster (%s)",
		strings.Join(coreLoads, ", "), strings.Join(extraLoads, ", "), strings.Join(growthLoads, ", "), strings.Join(clusterLoads, ", ")))
	loops := flag.String("loop", "", "run interference on loop images of these `kinds`, ext4 or xfs, made in -dir; needs root")
	flag.StringVar(&o.dir, "dir", os.TempDir(), "a directory on the disk to measure")
	flag.StringVar(&o.binary, "broker", "", "measure this Cordwood `binary` instead of building one")
	flag.StringVar(&o.out, "out", "", "write every sample to this JSON `file`, after each load (default: a new temporary file)")
	flag.StringVar(&o.chart, "chart", "", "draw the ratios in this SVG `file`")
	flag.StringVar(&o.profiles, "profile", "", "have perf record Cordwood's timed rounds in this `directory`, which slows them")
	flag.BoolVar(&o.merge, "merge", false, "measure nothing, and report on the JSON files that follow the flags; the last to have a load counts")
	flag.BoolVar(&o.alone, "alone", false, "leave Kafka out, for tuning")
	flag.Func("set", "give Cordwood a `key=value`, for tuning", func(setting string) error {
		o.settings = append(o.settings, setting)
		return nil
	})
	flag.IntVar(&o.rounds, "rounds", 3, "how often to take each measurement")
	flag.DurationVar(&o.duration, "duration", 3*time.Second, "the length of a round")
	flag.DurationVar(&o.warmUp, "warm-up", 90*time.Second,
		"the longest that Kafka runs a load untimed, while its JIT compiler is busy; an extra load that follows another gets a quarter")
	flag.Float64Var(&o.roundGiB, "round-gib", 4, "end a round early once it has written this much")
	flag.Float64Var(&o.restartGiB, "restart-gib", 8, "restart with this much stored, and with a tenth of it")
	flag.DurationVar(&o.restartAge, "restart-age", 0,
		"let at least this long pass from a start to the last part of the next fill, so that both sizes find the page cache equally cold")
	flag.Float64Var(&o.growth, "growth", 1, "multiply the counts of the growth loads by this")
	flag.Parse()
	if o.loads, err = parseLoads(*loads); err != nil {
		return o, err
	}
	o.loops = strings.FieldsFunc(*loops, func(r rune) bool { return r == ',' })
	switch {
	case o.merge && flag.NArg() == 0:
		return o, errors.New("-merge needs the files that -out wrote, after the flags")
	case !o.merge && flag.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; choose loads with -loads", flag.Arg(0))
	case o.rounds < 1 || o.duration <= 0 || o.roundGiB < 0.01 || o.restartGiB < 0.01 || o.growth < 0.01:
		return o, errors.New("-rounds and -duration must be positive, and sizes and -growth at least 0.01")
	case slices.ContainsFunc(o.loops, func(kind string) bool { return !slices.Contains(loopdisk.Kinds, kind) }):
		return o, fmt.Errorf("-loop takes %s", strings.Join(loopdisk.Kinds, " and "))
	case len(o.loops) > 0 && os.Geteuid() != 0:
		return o, errors.New("-loop needs root; or give -dir a directory on each file system in turn")
	}
	return o, nil
}

func parseLoads(list string) (loads []string, err error) {
	for name := range strings.SplitSeq(list, ",") {
		set, isSet := loadSets[name]
		switch {
		case isSet:
			loads = append(loads, set...)
		case slices.Contains(allLoads, name):
			loads = append(loads, name)
		default:
			return nil, fmt.Errorf("there is no load %q; choose from all, core, extra, growth, cluster, %s", name, strings.Join(allLoads, ", "))
		}
	}
	return loads, nil
}

func run(o options) (err error) {
	if len(o.loops) > 0 {
		if err := loopdisk.Isolate(); err != nil {
			return err
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	b := &bench{options: o, ctx: ctx}
	if b.work, err = os.MkdirTemp(o.dir, "cordwood-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.work)) }()
	if b.out == "" {
		b.out = filepath.Join(os.TempDir(), filepath.Base(b.work)+".json")
	}
	if err := b.prepare(); err != nil {
		return err
	}
	b.attempt("start", b.measureStart)
	err = b.measureTraffic()
	b.measureInterference()
	b.measureGrowth()
	b.attempt("restart", b.measureRestart)
	err = errors.Join(err, b.measureCluster())
	log.Printf("the samples are in %s", b.out)
	return errors.Join(err, errors.Join(b.failures...), b.publish(b.results))
}

func (b *bench) prepare() (err error) {
	if err := errors.Join(b.checkDisk(), b.prepareProfiles()); err != nil {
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
	if b.binary, err = filepath.Abs(b.binary); err != nil {
		return err
	}
	machine, err := b.describeMachine()
	if err != nil {
		return err
	}
	method := fmt.Sprintf("Kafka %s. Medians (lowest-highest) of %d rounds of %v or %g GiB, after up to %v of warm-up.",
		kafka.Release, b.rounds, b.duration, b.roundGiB, b.warmUp)
	if len(b.settings) > 0 {
		method += " Cordwood has " + strings.Join(b.settings, ", ") + "."
	}
	if b.restartAge > 0 {
		method += fmt.Sprintf(" Restarts have -restart-age %v.", b.restartAge)
	}
	if b.profiles != "" {
		method += " Cordwood was slowed by a profiler."
	}
	b.results = results{{Began: time.Now(), Machine: machine, Method: method}}
	return b.results.save(b.out)
}

// attempt measures a load if it is wanted. One that fails does not keep the others from running.
func (b *bench) attempt(load string, measure func() error) {
	if kind, _, _ := strings.Cut(load, " "); !b.wants(kind) || b.ctx.Err() != nil {
		return
	}
	b.load = load
	began := time.Now()
	err := measure()
	b.results[0].end(load, time.Since(began), err)
	log.Printf("%s took %v", load, time.Since(began).Round(time.Second))
	if err = errors.Join(err, b.results.save(b.out)); err != nil {
		log.Printf("%s FAILED: %v", load, err)
		b.failures = append(b.failures, fmt.Errorf("%s: %w", load, err))
	}
}

func (b *bench) record(m metric, c contender, sample float64) {
	log.Printf("%s: %v %s", m.Name, c, figure(sample))
	b.results[0].add(b.load, m, c, sample)
}

func (o options) mergeFiles(paths []string) error {
	var all results
	for _, path := range paths {
		more, err := readResults(path)
		if err != nil {
			return err
		}
		all = all.merge(more)
	}
	if o.out != "" {
		if err := all.save(o.out); err != nil {
			return err
		}
	}
	return o.publish(all)
}

func (o options) publish(r results) error {
	fmt.Print(r)
	if o.chart == "" {
		return nil
	}
	svg, err := r.table().chart()
	if err != nil {
		return err
	}
	return os.WriteFile(o.chart, []byte(svg), 0o644)
}

func (b *bench) wants(load string) bool { return slices.Contains(b.loads, load) }

func (b *bench) roundBytes() int64 { return int64(b.roundGiB * gibibyte) }

// lightBytes is the size of the machine's probes, and the memory to touch before what writes little.
func (b *bench) lightBytes() int64 { return min(gibibyte, b.roundBytes()) }
