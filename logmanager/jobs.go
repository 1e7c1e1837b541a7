package logmanager

import (
	"context"
	"slices"
	"time"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/cleaner"
	"github.com/cordwood/cordwood/internal/task"
	"github.com/cordwood/cordwood/log"
)

// The names of the jobs, as the log and the metrics give them.
const (
	retentionJob     = "retention"
	sweepJob         = "sweep"
	flushJob         = "flush"
	producersJob     = "producer-expiration"
	startOffsetJob   = "start-offset-checkpoint"
	highWatermarkJob = "high-watermark-checkpoint"
	cleanerOffsetJob = "cleaner-checkpoint"
	repairJob        = "repair"
	scrubJob         = "scrub"
	moveJob          = "move"
	cleanerJob       = "cleaner"
)

const (
	sweepInterval       = time.Second
	repairRetryInterval = time.Minute
	// sweepLogs is the most logs that one sweep visits while the disks have room. More take turns, so that
	// an idle broker stays idle.
	sweepLogs = 1024
)

func (m *Manager) startJobs() {
	o := &m.options
	periodic := func(name string, interval time.Duration, signal task.Signal, run func(context.Context)) {
		if interval != log.Forever {
			m.tasks.Repeat(task.Job{Name: name, Delay: o.InitialTaskDelay, Interval: interval, Signal: signal, Run: run})
		}
	}
	periodic(retentionJob, o.RetentionCheckInterval, m.retentionDue, m.eachLog(retentionJob, syncWorkers,
		func(_ context.Context, p partition) error { return o.Retain(p.id, p.log) }))
	periodic(flushJob, o.FlushCheckInterval, nil, m.eachLog(flushJob, syncWorkers,
		func(_ context.Context, p partition) error { return p.log.SyncIfDue() }))
	periodic(producersJob, o.ProducerExpirationCheckInterval, nil, m.eachLog(producersJob, 1,
		func(_ context.Context, p partition) error {
			p.log.ExpireProducers(o.ProducerExpiration)
			return nil
		}))
	periodic(startOffsetJob, o.StartOffsetCheckpointInterval, nil, m.refreshOffsets(startOffsetJob, checkpoint.LogStartFile))
	periodic(highWatermarkJob, o.HighWatermarkCheckpointInterval, nil, m.refreshOffsets(highWatermarkJob, checkpoint.HighWatermarkFile))

	m.tasks.Repeat(task.Job{Name: sweepJob, Delay: sweepInterval, Interval: sweepInterval, Run: m.sweep})
	m.tasks.Repeat(task.Job{Name: moveJob, Delay: task.Never, Interval: task.Never, Signal: m.moveDue, Run: m.runMoves})
	m.tasks.Repeat(task.Job{
		Name: repairJob, Delay: repairRetryInterval, Interval: repairRetryInterval, Signal: m.repairDue,
		Run: m.eachLog(repairJob, 1, m.repair),
	})
	for _, d := range m.dirs {
		if !o.DisableScrub {
			periodic(scrubJob, min(o.ScrubInterval, time.Minute), nil, d.runScrub)
		}
	}
	if !o.DisableCleaner {
		c := cleaner.New(o.Cleaner)
		m.cleaner = c
		m.tasks.Repeat(task.Job{
			Name: cleanerOffsetJob, Delay: task.Never, Interval: task.Never, Signal: m.cleaned,
			Run: m.refreshOffsets(cleanerOffsetJob, checkpoint.CleanerFile),
		})
		m.tasks.Repeat(task.Job{Name: cleanerJob, Interval: task.Never, Run: func(ctx context.Context) { c.Run(ctx, cleanerSource{m}) }})
	}
}

func (m *Manager) noteDamage() {
	m.changes.Add(1)
	m.repairDue.Raise()
}

func (m *Manager) repair(ctx context.Context, p partition) error {
	wasDamaged := p.log.Damaged()
	err := p.log.Repair(ctx)
	if isCanceled(err) && ctx.Err() == nil { // It has given way to a truncation.
		m.repairDue.Raise()
	} else if err == nil && wasDamaged {
		m.changes.Add(1)
	}
	return err
}

// eachLog returns a job that does something to every online log. A failure of one does not stop it.
func (m *Manager) eachLog(name string, workers int, work func(context.Context, partition) error) func(context.Context) {
	return func(ctx context.Context) { m.visit(ctx, name, m.list(nil), workers, work) }
}

func (m *Manager) visit(ctx context.Context, name string, partitions []partition, workers int, work func(context.Context, partition) error) {
	_ = m.tasks.Each(len(partitions), workers, func(i int) error {
		if p := partitions[i]; p.dir.volume.Err() == nil {
			p.dir.report(name, p.id, work(ctx, p))
		}
		return ctx.Err()
	})
}

func (m *Manager) refreshOffsets(name, file string) func(context.Context) {
	return func(context.Context) {
		for _, d := range m.dirs {
			if d.hasRoomToSpare() {
				d.report(name, Partition{}, d.stageOffsets(file))
			}
		}
	}
}

// sweep removes what is due for removal, and looks after the directories that are full or have failed.
func (m *Manager) sweep(ctx context.Context) {
	for _, d := range m.dirs {
		if d.volume.Err() != nil {
			d.abandon()
			continue
		}
		if d.volume.InUse() {
			_ = d.volume.Admit(0) // It sets the reserve aside, and notices room, even if nobody is producing.
		}
		if d.volume.Full() {
			m.retentionDue.Raise()
		}
		d.emptyTrash(ctx)
	}
	partitions := m.list(nil)
	if turns := len(partitions)/sweepLogs + 1; !slices.ContainsFunc(m.dirs, func(d *directory) bool { return d.volume.Pressed() }) {
		m.sweeps++
		turn := m.sweeps % turns
		partitions = partitions[len(partitions)*turn/turns : len(partitions)*(turn+1)/turns]
	}
	m.visit(ctx, sweepJob, partitions, 1, func(_ context.Context, p partition) error { return p.log.Sweep() })
}

// PauseCompaction is cleaner.Cleaner.Pause. Call it after Load. For this module only.
func (m *Manager) PauseCompaction(duration time.Duration) (running int) {
	if m.cleaner == nil {
		return 0
	}
	return m.cleaner.Pause(duration)
}

// CleanerStatus is cleaner.Cleaner.Status, unless the cleaner is disabled. Call it after Load. For this module only.
func (m *Manager) CleanerStatus() (_ cleaner.Status, enabled bool) {
	if m.cleaner == nil {
		return cleaner.Status{}, false
	}
	return m.cleaner.Status(), true
}

// cleanerSource is a Manager as a cleaner.Source.
type cleanerSource struct{ manager *Manager }

func (s cleanerSource) Logs() []*log.Log {
	var logs []*log.Log
	for _, p := range s.manager.list(nil) {
		// A move would keep a round waiting, and with it the cleaner's thread.
		if p.dir.volume.Err() == nil && p.move == nil {
			logs = append(logs, p.log)
		}
	}
	return logs
}

func (s cleanerSource) Cleaned(*log.Log) { s.manager.cleaned.Raise() }
