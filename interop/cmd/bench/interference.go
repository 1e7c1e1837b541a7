//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/cordwood/cordwood/internal/e2e/loopdisk"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/internal/journal"
)

const (
	loopImageBytes = 16 * gibibyte // It is sparse.
	cleanerBackoff = 20 * time.Millisecond
	// runUp lets the open loop reach its stride before anything counts.
	runUp = 300 * time.Millisecond
	// aftermath is the time after a checkpoint that does not count as undisturbed either.
	aftermath    = 100 * time.Millisecond
	watchPeriod  = 10 * time.Millisecond
	eventTimeout = 2 * time.Minute
)

// stage is a Cordwood on which producers at half their top rate, with tailing consumers, are disturbed.
type stage struct {
	*bench
	broker      *server.Server
	metricsAddr string
	disk        string
	perSecond   float64 // Requests.
	old         topic   // What a catch-up read reads.
	spent       []topic // To be removed when the scene is over.
}

// scene is one run of the open loop, on a topic of its own.
type scene struct {
	requests    []interval
	window      interval // When the disturbance was under way.
	checkpoints []interval
}

// disturbance runs beside the open loop. It fails unless it can show that it happened within the window
// that it returns.
type disturbance func(checkpointed <-chan struct{}) (interval, error)

func (b *bench) measureInterference() {
	var stat unix.Statfs_t
	if err := unix.Statfs(b.work, &stat); len(b.loops) == 0 {
		b.attempt("interference on "+fileSystem(stat), func() error { return errors.Join(err, b.interfere(fileSystem(stat))) })
	}
	for _, kind := range b.loops {
		b.attempt("interference on "+kind+" image", func() error {
			disk, err := loopdisk.New(b.work, kind, loopImageBytes)
			if err != nil {
				return err
			}
			outer := b.work
			if b.work, err = disk.Dir(), bypassCache(disk); err == nil {
				err = b.interfere(kind + " image")
			}
			b.work = outer
			return errors.Join(err, disk.Close())
		})
	}
}

// bypassCache keeps the image itself out of the page cache, where a cold read would find it.
func bypassCache(disk *loopdisk.Disk) error {
	var stat unix.Stat_t
	if err := unix.Stat(disk.Dir(), &stat); err != nil {
		return err
	}
	link, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev)))
	if err != nil {
		return err
	}
	device, err := os.Open("/dev/" + filepath.Base(link))
	if err != nil {
		return err
	}
	return errors.Join(os.NewSyscallError("LOOP_SET_DIRECT_IO", unix.IoctlSetInt(int(device.Fd()), unix.LOOP_SET_DIRECT_IO, 1)), device.Close())
}

func (b *bench) interfere(disk string) error {
	settings := append([]string{fmt.Sprint("log.cleaner.backoff.ms=", cleanerBackoff.Milliseconds())}, promptRemoval...)
	return b.withBroker(cordwoodDefault, settings, func(broker *server.Server) (err error) {
		s := &stage{bench: b, broker: broker, disk: disk}
		if s.metricsAddr, err = server.FreeAddr(); err != nil {
			return err
		}
		broker.Command[slices.Index(broker.Command, "--http")+1] = s.metricsAddr
		if err := broker.Start(); err != nil {
			return err
		}
		if err := errors.Join(s.storeOldRecords(), s.findRate()); err != nil {
			return err
		}
		for range b.rounds {
			if err := s.playRound(); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *stage) note(m func(string) metric, name string, sample float64) {
	s.record(m("on "+s.disk+", "+name), cordwoodDefault, sample)
}

func (s *stage) calm() error {
	return s.settleRivals(rivals{cordwoodDefault: s.broker}, s.lightBytes())
}

func (s *stage) findRate() error {
	var rates []float64
	for range s.rounds {
		o, err := s.round(load{name: "top rate", partitions: small.partitions, prepare: prepareTailing}, s.broker, cordwoodDefault, s.duration, s.calm)
		if err != nil {
			return err
		}
		rates = append(rates, float64(o.valueBytes)/o.elapsed.Seconds())
	}
	s.perSecond = median(rates) / 2 / float64(small.requestBytes())
	s.note(higher, "half of the top rate, MiB/s", median(rates)/2/mebibyte)
	return nil
}

// playRound keeps the causes apart. Checkpoints come by themselves at this rate, so the requests that meet
// one count for "a checkpoint" and for nothing else.
func (s *stage) playRound() error {
	plain, err := s.play("undisturbed", nil, func(*producers) (disturbance, error) { return s.awaitCheckpoint, nil })
	if err != nil {
		return err
	}
	base, err := s.noteLatency("undisturbed", plain.apartFromCheckpoints())
	if err != nil {
		return err
	}
	compare := func(name string, latencies []time.Duration) error {
		p99, err := s.noteLatency(name, latencies)
		if err == nil {
			s.note(lower, name+", "+timesUndisturbed, float64(p99)/float64(base))
		}
		return err
	}
	s.note(lower, "checkpoint, length, ms", milliseconds(plain.checkpoints[0].length()))
	if err := compare("checkpoint", latenciesDuring(plain.requests, plain.checkpoints, nil)); err != nil {
		return err
	}
	for _, cause := range []struct {
		name     string
		settings map[string]string
		prepare  func(*producers) (disturbance, error)
	}{
		{"catch-up read", nil, s.prepareCatchUp},
		{"rolls", map[string]string{"segment.bytes": fmt.Sprint(s.rollBytes())}, s.prepareRolls},
		{"compaction", nil, s.prepareCompaction},
	} {
		played, err := s.play(cause.name, cause.settings, cause.prepare)
		if err != nil {
			return err
		}
		latencies := played.apartFromCheckpoints()
		if len(latencies) == 0 { // A checkpoint covered all of it, which can only count against the broker.
			latencies = latenciesDuring(played.requests, []interval{played.window}, nil)
		}
		if err := compare(cause.name, latencies); err != nil {
			return err
		}
	}
	return nil
}

// apartFromCheckpoints returns the latencies in the window, without those near a checkpoint.
func (s scene) apartFromCheckpoints() []time.Duration {
	var near []interval
	for _, checkpoint := range s.checkpoints {
		near = append(near, interval{checkpoint.from, checkpoint.until.Add(aftermath)})
	}
	return latenciesDuring(s.requests, []interval{s.window}, near)
}

func (s *stage) noteLatency(name string, latencies []time.Duration) (p99 time.Duration, err error) {
	if len(latencies) == 0 {
		return 0, fmt.Errorf("%s: no request fell within it; raise -round-gib or -duration", name)
	}
	s.note(higher, name+", requests timed", float64(len(latencies)))
	s.note(lower, name+", p99, µs", microseconds(percentile(latencies, 99)))
	return percentile(latencies, 99), nil
}

func (s *stage) play(name string, settings map[string]string, prepare func(*producers) (disturbance, error)) (played scene, err error) {
	t, err := s.newTopicWith(s.broker, small.partitions, settings)
	if err != nil {
		return played, err
	}
	p, err := connectTailed(t, 0)
	if err != nil {
		return played, err
	}
	disturb, err := prepare(p.producers)
	if err == nil {
		err = errors.Join(p.catchUp(), s.checkpoint(), s.calm())
	}
	if err == nil {
		_, err = s.timed(s.broker, name+" on "+s.disk, func() (_ outcome, err error) {
			played, err = s.watch(p.producers, disturb)
			return outcome{}, errors.Join(err, p.catchUp())
		})
	}
	if err := errors.Join(err, p.finish()); err != nil {
		return played, fmt.Errorf("%s: %w", name, err)
	}
	for _, spent := range append(s.spent, t) {
		err = errors.Join(err, spent.remove())
	}
	s.spent = nil
	return played, err
}

// checkpoint has the broker take one, as it does to delete a topic. Every scene then starts with a whole
// interval before it, and what was written for it can be evicted or compacted.
func (s *stage) checkpoint() error {
	scratch, err := s.newTopicWith(s.broker, 1, nil)
	if err != nil {
		return err
	}
	return scratch.remove()
}

func (s *stage) watch(p *producers, disturb disturbance) (played scene, err error) {
	before, err := scrape(s.metricsAddr)
	if err != nil {
		return played, err
	}
	ctx, stop := context.WithCancel(s.ctx)
	var watcher errgroup.Group
	checkpointed := make(chan struct{})
	watcher.Go(func() (err error) {
		played.checkpoints, err = s.watchCheckpoints(ctx, before, checkpointed)
		return err
	})
	played.requests, err = p.openLoop(s.perSecond, func() (err error) {
		time.Sleep(runUp)
		played.window, err = disturb(checkpointed)
		return err
	})
	// A checkpoint that is still under way would otherwise go unnoticed.
	err = errors.Join(err, awaitQuiet(s.broker))
	stop()
	err = errors.Join(err, watcher.Wait())
	return played, err
}

// watchCheckpoints returns when each checkpoint ran, and closes first after the first. A scrape would be a
// disturbance of its own, so it asks for the metrics only once the snapshot file has changed.
func (s *stage) watchCheckpoints(ctx context.Context, before map[string]float64, first chan<- struct{}) (seen []interval, err error) {
	const count, seconds = "cordwood_checkpoints_total", "cordwood_checkpoint_seconds_total"
	var counted time.Time
	for started := false; ctx.Err() == nil; time.Sleep(watchPeriod) {
		snapshot, err := os.Stat(filepath.Join(s.broker.Dir, journal.SnapshotFiles[0]))
		if err != nil {
			return nil, err
		}
		if !started {
			started, counted = true, snapshot.ModTime()
		}
		if snapshot.ModTime().Equal(counted) {
			continue
		}
		now, err := scrape(s.metricsAddr)
		if err != nil {
			return nil, err
		}
		if now[count] > before[count] {
			// It ended after the snapshot was written and before now, so this covers it with a little to spare.
			took := time.Duration((now[seconds] - before[seconds]) * float64(time.Second))
			if seen = append(seen, interval{snapshot.ModTime().Add(-took), time.Now()}); len(seen) == 1 {
				close(first)
			}
			before, counted = now, snapshot.ModTime()
		}
	}
	return seen, nil
}
