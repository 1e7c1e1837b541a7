package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/cordwood/cordwood/internal/task"
)

// checkpointInterval is how often a replay notes how far the target has acknowledged it.
const checkpointInterval = time.Second

// Bound is one end of a range: in each partition, Offset or else the first committed record at or after Time.
type Bound struct {
	Offset int64
	Time   time.Time
}

// ReplayOptions describes a replay.
type ReplayOptions struct {
	// Source needs extension.ClientOptions. DialTarget may be called more than once, and Replay closes
	// the clients that it returns.
	Source     *kgo.Client
	DialTarget func(context.Context, ...kgo.Opt) (*kgo.Client, error)
	Topic, To  string
	// Partition is negative for all.
	Partition int32
	// From is nil for the start. Until is not included, and is at most the stable end as it is now.
	From, Until *Bound
	// Follow goes on into the live stream, and excludes Until.
	Follow bool
	// Rate is in records a second, and Speed a multiple of the pace that the timestamps show. Zero is no limit.
	Rate, Speed float64
	// Group names a consumer group at the source that keeps the replay's position, or is empty.
	// A position that it has takes the place of From.
	Group string
	// Timeout bounds each request and, unless Follow is set, how long a failure is waited out.
	Timeout  time.Duration
	Observer Observer
}

type replay struct {
	ReplayOptions
	source cluster
	reader *mergeReader
	writer *writer
	hold   hold

	limiter *rate.Limiter
	// began is when the record with firstTimestamp was sent.
	began          time.Time
	firstTimestamp int64
	nextCheckpoint time.Time
	// saved has the positions that Group is known to have.
	saved map[int32]int64
}

// Replay publishes the committed records of a range, oldest first, with their keys, headers and timestamps.
// When ctx ends it waits for what it has sent, and that is no error if Follow is set.
func Replay(ctx context.Context, options ReplayOptions) (Totals, error) {
	r := &replay{
		ReplayOptions: options, source: newCluster(options.Source),
		hold: hold{client: options.Source, purpose: "replay", observer: options.Observer}, saved: map[int32]int64{},
	}
	defer r.hold.release()
	if err := r.open(ctx); err != nil {
		return Totals{}, err
	}
	defer r.writer.client.Close()
	if r.Rate > 0 {
		// The burst makes up for sleeps that last too long.
		r.limiter = rate.NewLimiter(rate.Limit(r.Rate), int(min(r.Rate/50, math.MaxInt32))+1)
	}
	err := r.run(ctx)
	if ctx.Err() != nil {
		if err = errInterrupted; r.Follow {
			err = nil
		}
	}
	// Whatever stopped it, the records that it has sent should not be sent again by the next run.
	r.writer.patience.endless = false
	if lastErr := r.checkpoint(context.WithoutCancel(ctx)); err == nil || errors.Is(err, errInterrupted) {
		err = cmp.Or(lastErr, err)
	}
	return r.writer.totals(), err
}

func (r *replay) open(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	topics, err := r.source.topics(ctx, r.Topic)
	topic, found := topics[r.Topic]
	switch {
	case err != nil:
		return fmt.Errorf("cannot find the source: %w", err)
	case !found:
		return fmt.Errorf(`there is no topic %q; see "broker topic list"`, r.Topic)
	case int(r.Partition) >= len(topic.Partitions):
		return fmt.Errorf("topic %q has no partition %d; its last is %d", r.Topic, r.Partition, len(topic.Partitions)-1)
	}
	settings, err := r.source.settings(ctx, keepingSettings, r.Topic)
	if err != nil {
		return fmt.Errorf("cannot read %w", err)
	}
	r.reader = newMergeReader(r.ReplayOptions, topic, settings[r.Topic])
	if err := r.placeRange(ctx, topic); err != nil {
		return err
	}
	r.hold.move(ctx, r.reader.unread())
	r.writer, err = openWriter(ctx, r.ReplayOptions, topic, settings[r.Topic])
	return err
}

// placeRange gives the reader its partitions.
func (r *replay) placeRange(ctx context.Context, topic kadm.TopicDetail) error {
	if err := r.loadSaved(ctx); err != nil {
		return err
	}
	admin := r.source.admin
	starts := listed(admin.ListStartOffsets(ctx, r.Topic))
	froms := r.lookUp(ctx, topic, r.From, starts)
	stables, ends := listed(admin.ListCommittedOffsets(ctx, r.Topic)), listed(admin.ListEndOffsets(ctx, r.Topic))
	untils := r.lookUp(ctx, topic, r.Until, ends)
	for _, partition := range topic.Partitions.Sorted() {
		index := partition.Partition
		if r.Partition >= 0 && index != r.Partition {
			continue
		}
		start, startErr := starts.of(r.Topic, index)
		from, fromErr := froms.of(r.Topic, index)
		until, untilErr := untils.of(r.Topic, index)
		stable, stableErr := stables.of(r.Topic, index)
		end, endErr := ends.of(r.Topic, index)
		if err := cmp.Or(startErr, fromErr, untilErr, stableErr, endErr); err != nil {
			return err
		}
		p := r.reader.add(partition)
		p.next, p.end, p.expectedEnd = from, stable, until
		advice := "see --from and --partition"
		if saved, found := r.saved[index]; found {
			p.next, advice = saved, fmt.Sprintf("that is where group %q stands", r.Group)
		} else if r.From != nil && !r.From.Time.IsZero() {
			p.fromMs = r.From.Time.UnixMilli()
		}
		if p.next < start || p.next > end {
			return fmt.Errorf("%s starts at offset %d and ends at %d, so it cannot be replayed from %d; %s", &p.cursor, start, end, p.next, advice)
		}
		if r.Until != nil && !r.Until.Time.IsZero() {
			p.untilMs, until = r.Until.Time.UnixMilli(), end
		}
		if !r.Follow {
			p.until, p.heldBack = min(until, stable), max(p.next, stable) < min(until, end)
		}
	}
	if len(r.saved) > 0 {
		r.Observer.Notice(fmt.Sprintf("going on from the position of group %q", r.Group))
	}
	return nil
}

// lookUp may put a time too early, since brokers also find markers and aborted records by their timestamps.
func (r *replay) lookUp(ctx context.Context, topic kadm.TopicDetail, bound *Bound, otherwise offsetList) offsetList {
	switch {
	case bound == nil:
		return otherwise
	case !bound.Time.IsZero():
		return listed(r.source.admin.ListOffsetsAfterMilli(ctx, bound.Time.UnixMilli(), r.Topic))
	}
	offsets := map[int32]kadm.ListedOffset{}
	for index := range topic.Partitions {
		offsets[index] = kadm.ListedOffset{Offset: bound.Offset}
	}
	return listed(kadm.ListedOffsets{r.Topic: offsets}, nil)
}

func (r *replay) loadSaved(ctx context.Context) error {
	if r.Group == "" {
		return nil
	}
	// A group that is in use would refuse the first commit, but only after records had been sent.
	groups, err := r.source.admin.ListGroups(ctx)
	if group, found := groups[r.Group]; found && group.State != "" && group.State != "Empty" {
		return fmt.Errorf("group %q has members; give --group a name of the replay's own", r.Group)
	}
	var positions kadm.OffsetResponses
	if err == nil {
		positions, err = r.source.admin.FetchOffsets(ctx, r.Group)
	}
	if err = cmp.Or(err, positions.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return fmt.Errorf("cannot read the position of group %q: %w", r.Group, err)
	}
	for index, position := range positions[r.Topic] {
		if position.At >= 0 {
			r.saved[index] = position.At
		}
	}
	return nil
}

func (r *replay) run(ctx context.Context) error {
	for {
		if err := r.checkpointIfDue(ctx); err != nil {
			return err
		}
		record, err := r.reader.peek(ctx)
		switch {
		case err != nil:
			return err
		case record == nil && r.reader.finished():
			r.noteOpenTransactions()
			return nil
		case record == nil:
			continue
		}
		for due := r.due(record); !due.IsZero() && time.Until(due) > 0; {
			if err := cmp.Or(task.Sleep(ctx, min(time.Until(due), checkpointInterval)), r.checkpointIfDue(ctx)); err != nil {
				return err
			}
		}
		if err := r.writer.send(ctx, r.reader.take()); err != nil {
			return err
		}
	}
}

func (r *replay) noteOpenTransactions() {
	for _, p := range r.reader.partitions {
		if p.heldBack {
			r.Observer.Notice(fmt.Sprintf("%s was replayed only up to offset %d, where a transaction is still open", &p.cursor, p.until))
		}
	}
}

// due returns when a record may be sent, or zero for at once. It must be asked once about each.
func (r *replay) due(record *kgo.Record) time.Time {
	timestamp := record.Timestamp.UnixMilli()
	switch {
	case r.limiter != nil:
		now := time.Now()
		return now.Add(r.limiter.ReserveN(now, 1).DelayFrom(now))
	case r.Speed == 0 || timestamp < 0:
		return time.Time{}
	case r.began.IsZero():
		r.began, r.firstTimestamp = time.Now(), timestamp
	}
	const century = 100 * 365 * 24 * time.Hour // Longer waits would overflow.
	delay := float64(timestamp-r.firstTimestamp) * float64(time.Millisecond) / r.Speed
	return r.began.Add(time.Duration(min(max(delay, 0), float64(century))))
}

func (r *replay) checkpointIfDue(ctx context.Context) error {
	if err := ctx.Err(); err != nil || time.Now().Before(r.nextCheckpoint) {
		return err
	}
	return r.checkpoint(ctx)
}

// checkpoint waits until the target has all that was sent, and only then lets the source forget it.
func (r *replay) checkpoint(ctx context.Context) error {
	if err := r.writer.flush(ctx); err != nil {
		return err
	}
	saving := patience{observer: r.Observer, limit: r.Timeout, endless: r.writer.patience.endless}
	for err := r.save(ctx); err != nil; err = r.save(ctx) {
		if err := saving.endure(ctx, err); err != nil {
			return err
		}
	}
	saving.recovered()
	r.Observer.Progress(r.writer.totals(), r.reader.offsetsLeft())
	r.nextCheckpoint = time.Now().Add(checkpointInterval)
	return nil
}

func (r *replay) save(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	changes := kadm.Offsets{}
	for _, p := range r.reader.partitions {
		if saved, found := r.saved[p.index]; r.Group != "" && (!found || saved != p.reached()) {
			changes.AddOffset(r.Topic, p.index, p.reached(), -1)
		}
	}
	if len(changes) > 0 {
		if err := r.source.admin.CommitAllOffsets(ctx, r.Group, changes); err != nil {
			return fmt.Errorf("cannot commit the position of group %q: %w", r.Group, err)
		}
		changes.Each(func(offset kadm.Offset) { r.saved[offset.Partition] = offset.At })
	}
	r.hold.move(ctx, r.reader.unread())
	return nil
}
