package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/task"
)

// MirrorOptions describes a mirror. It keeps no state of its own: each partition goes on from its end.
type MirrorOptions struct {
	// Source is any Kafka-compatible cluster, and Target a Cordwood. Both need extension.ClientOptions.
	Source, Target *kgo.Client
	// Topics is empty for all but the internal ones, including those that appear later.
	Topics []string
	// Settings go to the topics that are created, over those taken from the source.
	Settings map[string]string
	// Once ends the mirror when it has what the source had at its start.
	Once bool
	// SkipLost goes on when the source has deleted records before they were copied.
	SkipLost bool
	// Interval is the time between looks at the source's topics and groups.
	Interval time.Duration
	// Timeout bounds each request and, with Once, how long a failure is waited out.
	Timeout  time.Duration
	Observer Observer
}

// MirrorReport says what one run has copied.
type MirrorReport struct {
	Totals
	Topics, Groups int
}

// mirror works in passes. Each notes the groups' positions and then the partitions' ends, copies up to
// those ends at least, and only then commits the positions. So a position is never ahead of the records
// that it counts as read, nor of those that its group wrote in the same transaction.
type mirror struct {
	MirrorOptions
	source, target cluster
	fetcher        fetcher
	hold           hold
	patience       patience
	report         MirrorReport

	// copied has the topics that this run has worked on, and noticed what it has said.
	copied, noticed map[string]bool
	// agreed says how far each partition is known to continue the source's. Any failure empties it,
	// since the source may have restarted.
	agreed map[partitionKey]agreement
	// behind has the time since which each partition has been shorter at the source than here.
	behind map[partitionKey]time.Time
	// committed has the positions here that are known to have come from the source.
	committed map[groupPartition]int64
}

// mirrored is a partition during one pass. Its cursor is in the source.
type mirrored struct {
	cursor
	local cursor
	// goal is the source's end when the pass began.
	goal        int64
	leaderEpoch int32
}

// agreement holds only while the source keeps its leader.
type agreement struct {
	end         int64
	leaderEpoch int32
}

func (p *mirrored) agreement() agreement { return agreement{p.local.next, p.leaderEpoch} }

// Mirror copies topics until ctx ends, which is no error unless Once is set.
func Mirror(ctx context.Context, options MirrorOptions) (MirrorReport, error) {
	m := newMirror(options)
	defer m.hold.release()
	if !options.Once {
		options.Observer.Notice("following the source until interrupted")
	}
	err := m.run(ctx)
	return m.report, err
}

func newMirror(options MirrorOptions) *mirror {
	return &mirror{
		MirrorOptions: options, source: newCluster(options.Source), target: newCluster(options.Target),
		fetcher:  fetcher{client: options.Source, timeout: options.Timeout},
		hold:     hold{client: options.Source, purpose: "mirror", observer: options.Observer},
		patience: patience{observer: options.Observer, limit: options.Timeout, endless: !options.Once},
		copied:   map[string]bool{}, noticed: map[string]bool{}, agreed: map[partitionKey]agreement{},
		behind: map[partitionKey]time.Time{}, committed: map[groupPartition]int64{},
	}
}

func (m *mirror) run(ctx context.Context) error {
	for {
		err := m.pass(ctx)
		switch {
		case errors.Is(err, errNothingLeft), err == nil && m.Once, ctx.Err() != nil && !m.Once:
			return nil
		case ctx.Err() != nil:
			return errInterrupted
		case err == nil:
			m.patience.recovered()
			continue
		}
		clear(m.agreed)
		if err := m.patience.endure(ctx, err); err != nil && ctx.Err() == nil {
			return err
		}
	}
}

func (m *mirror) pass(ctx context.Context) error {
	plan, err := m.survey(ctx)
	if err != nil {
		return err
	}
	if plan.trouble != nil && !m.Once {
		plan.until = time.Now().Add(m.Interval / 4) // The partitions that work are followed meanwhile.
	}
	if err := cmp.Or(m.copy(ctx, plan), plan.trouble); err != nil {
		return err
	}
	if err := m.commitPositions(ctx, plan); err != nil {
		return err
	}
	if m.Once {
		return nil
	}
	// What arrives meanwhile is copied at once, and the positions follow with the next pass.
	plan.until = time.Now().Add(m.Interval)
	m.patience.recovered()
	return m.copy(ctx, plan)
}

// noticeOnce says a thing once in a run, however many passes find it.
func (m *mirror) noticeOnce(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !m.noticed[text] {
		m.noticed[text] = true
		m.Observer.Notice(text)
	}
}

// stored is the outcome of a round's appends.
type stored struct {
	Totals
	err error
}

// copy returns when every partition has reached its goal and plan.until has passed. Without an error,
// all that it fetched is then committed. Each round is fetched while the one before is being stored.
func (m *mirror) copy(ctx context.Context, plan *mirrorPlan) (err error) {
	storing := make(chan stored, 1)
	storing <- stored{}
	settle := func() error {
		outcome := <-storing
		m.report.Records += outcome.Records
		m.report.Bytes += outcome.Bytes
		if m.Once && outcome.Bytes > 0 && outcome.err == nil && plan.trouble == nil {
			m.patience.recovered() // A long copy outlasts any number of short failures.
		}
		return outcome.err
	}
	cursors := make([]*cursor, len(plan.partitions))
	for i, p := range plan.partitions {
		cursors[i] = &p.cursor
	}
	wait, lastMoved := time.Duration(0), time.Now()
	for err == nil && (plan.offsetsLeft() > 0 || time.Now().Before(plan.until)) {
		if len(cursors) == 0 {
			err = task.Sleep(ctx, time.Until(plan.until))
			continue
		}
		var appends map[int32][]extension.MirrorBatches
		settled := plan.positions()
		appends, err = plan.advance(m.fetcher.round(ctx, cursors, fetchBytes/2, wait))
		if storeErr := settle(); storeErr != nil {
			return storeErr
		}
		go func() { storing <- m.store(context.WithoutCancel(ctx), plan, appends) }()
		if wait = liveWait; len(appends) > 0 {
			wait, lastMoved = 0, time.Now()
		} else if err == nil && plan.offsetsLeft() > 0 && time.Since(lastMoved) > m.Timeout {
			err = errors.New("the source sends no records, though it has more")
		}
		m.Observer.Progress(m.report.Totals, plan.offsetsLeft())
		m.hold.move(ctx, settled)
	}
	if err = cmp.Or(settle(), err); err == nil {
		for _, p := range plan.partitions {
			m.agreed[p.key()] = p.agreement()
		}
	}
	return err
}

func (p *mirrored) key() partitionKey { return partitionKey{topicID: p.local.topicID, index: p.index} }

// advance turns a round into appends for each leader here, and moves the cursors as if they had succeeded.
func (plan *mirrorPlan) advance(round []fetched) (appends map[int32][]extension.MirrorBatches, trouble error) {
	appends = map[int32][]extension.MirrorBatches{}
	for i, outcome := range round {
		p := plan.partitions[i]
		err := outcome.err
		if err == nil {
			outcome.batches, err = p.trim(outcome.batches)
		}
		if errors.Is(err, kerr.OffsetOutOfRange) {
			err = errors.New("the source no longer has the next offset") // The next survey finds out why.
		}
		if err != nil {
			if trouble == nil || !mayPass(err) {
				trouble = fmt.Errorf("cannot read %s at the source: %w", &p.cursor, err)
			}
			continue
		}
		if len(outcome.batches) == 0 && (p.next == p.local.next || outcome.end != p.next) {
			continue
		}
		appends[p.local.leader] = append(appends[p.local.leader], extension.MirrorBatches{
			TopicID: extension.TopicID(p.local.topicID), Partition: p.index, End: p.local.next, From: p.next, Batches: outcome.batches,
		})
		for b := range batch.Whole(outcome.batches) {
			p.next = b.LastOffset() + 1
		}
		p.local.next = p.next
	}
	return appends, trouble
}

// trim deals with a first batch that reaches back into what has been copied. Compaction and repair cover
// a range with one empty batch, but no log that the mirror continues can have records there.
func (p *mirrored) trim(batches []byte) ([]byte, error) {
	for first := range batch.Whole(batches) {
		switch {
		case first.BaseOffset() >= p.local.next:
			return batches, nil
		case first.Count() == 0 && first.LastOffset() >= p.local.next && first.ChecksumOK():
			return append(batch.Empty(p.local.next, first.LastOffset(), -1), batches[len(first):]...), nil
		}
		return nil, p.diverged(fmt.Sprintf("the copy ends at offset %d, in the middle of one of its batches", p.local.next))
	}
	return nil, nil
}

// store sends a round to the target's leaders, side by side. It changes nothing in m or plan.
func (m *mirror) store(ctx context.Context, plan *mirrorPlan, appends map[int32][]extension.MirrorBatches) (outcome stored) {
	outcomes := make(chan stored, len(appends))
	for leader, share := range appends {
		go func() { outcomes <- m.storeAt(ctx, plan, leader, share) }()
	}
	for range appends {
		share := <-outcomes
		outcome.Records, outcome.Bytes = outcome.Records+share.Records, outcome.Bytes+share.Bytes
		if outcome.err == nil || share.err != nil && !mayPass(share.err) {
			outcome.err = share.err
		}
	}
	return outcome
}

// storeAt sends requests of about fetchBytes.
func (m *mirror) storeAt(ctx context.Context, plan *mirrorPlan, leader int32, appends []extension.MirrorBatches) (outcome stored) {
	for len(appends) > 0 && outcome.err == nil {
		count, size := 1, len(appends[0].Batches)
		for ; count < min(len(appends), extension.MaxMirrorPartitions) && size+len(appends[count].Batches) <= fetchBytes; count++ {
			size += len(appends[count].Batches)
		}
		response, err := extension.MirrorAppend.SendWithinQuota(ctx, m.Target.Broker(int(leader)), m.Timeout, extension.MirrorAppendRequest{Partitions: appends[:count]})
		if err == nil && len(response.Partitions) != count {
			err = finalf("the answer is for %d partitions, not %d", len(response.Partitions), count)
		}
		if err != nil {
			outcome.err = fmt.Errorf("cannot write to the mirror: %w", err)
			break
		}
		for i, sent := range appends[:count] {
			outcome.count(plan.names[kadm.TopicID(sent.TopicID)], sent, response.Partitions[i].Err())
		}
		appends = appends[count:]
	}
	return outcome
}

func (s *stored) count(topic string, sent extension.MirrorBatches, err error) {
	if errors.Is(err, kerr.PolicyViolation) {
		err = errors.New(err.Error()) // It has been promoted, and the next survey leaves it out.
	}
	if err != nil {
		s.err = cmp.Or(s.err, fmt.Errorf("cannot write to %s-%d: %w", topic, sent.Partition, err))
		return
	}
	s.Bytes += int64(len(sent.Batches))
	for b := range batch.Whole(sent.Batches) {
		if !b.IsControl() {
			s.Records += int64(b.Count())
		}
	}
}
