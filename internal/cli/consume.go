package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	readCommitted = "read_committed"
	// never is the end of a span that has none.
	never int64 = math.MaxInt64
	// maxLast bounds --last, and the offsets that are looked through at a time to find where it begins.
	maxLast = 1_000_000
)

type consumeOptions struct {
	client           clientOptions
	from, until      position
	last, count      int64
	partition        int32
	group, isolation string
	format           recordFormat
}

func newConsumeCommand() *cobra.Command {
	options := &consumeOptions{isolation: "read_uncommitted"}
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print a topic's records, one on each line",
		Long: `Print the value of each record on a line or, with --json, all of it in the form that "broker produce --json"
takes. It waits for new records until --until or --count is reached, or it is interrupted. An offset, and
--last, apply to each partition.

With --group it shares the partitions with the group's other members, goes on from the group's positions,
and commits what it has printed. --from and --last then count only where the group has no position.

` + timeForms,
		Example: `  broker consume numbers --until end
  broker consume orders --from -1h --json
  broker consume orders --last 5
  broker consume orders --group audit --count 100 --isolation-level read_committed
  broker consume prices --partition 2 --from 100 --until 110 --offsets --key-separator =`,
		Args:              wantArgs("TOPIC"),
		ValidArgsFunction: firstArg(options.client.completeTopics()),
		RunE:              func(cmd *cobra.Command, args []string) error { return options.run(cmd, args[0]) },
	}
	options.client.addFlags(cmd)
	flags := cmd.Flags()
	addPositionFlag(cmd, &options.from, "from", "begin here (default start)", atStart, atEnd)
	addPositionFlag(cmd, &options.until, "until", "stop before this; end is the end as it is now", atEnd)
	flags.Int64Var(&options.last, "last", 0, "begin with the last `N` records")
	flags.Int64VarP(&options.count, "count", "n", 0, "stop after `N` records in all")
	addPartitionFlag(cmd, &options.partition, "read only partition `N`")
	flags.StringVarP(&options.group, "group", "g", "", "read as a member of this consumer `GROUP`")
	completeFlag(cmd, "group", options.client.completeGroups())
	addChoiceFlag(cmd, &options.isolation, "isolation-level", "whether to print aborted and open transactions", "read_uncommitted", readCommitted)
	flags.BoolVar(&options.format.json, "json", false, "print a JSON object on each line")
	flags.StringVar(&options.format.keySeparator, "key-separator", "", "print the key and `TEXT` before each value")
	flags.StringVar(&options.format.null, "null", "", "print `TEXT` for a key or value that is null")
	flags.BoolVar(&options.format.offsets, "offsets", false, "begin each line with the partition and the offset")
	for _, pair := range [][]string{{"from", "last"}, {"group", "partition"}, {"json", "key-separator"}, {"json", "null"}, {"json", "offsets"}} {
		cmd.MarkFlagsMutuallyExclusive(pair...)
	}
	return cmd
}

func (o *consumeOptions) check(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	switch {
	case given("last") && (o.last < 1 || o.last > maxLast):
		return usagef("--last must be from 1 to %d", maxLast)
	case given("count") && o.count < 1:
		return usagef("--count must be at least 1")
	}
	return cmp.Or(checkKeySeparator(cmd, o.format.keySeparator), checkRange(o.from, o.until), o.from.checkPast("from"), o.until.checkPast("until"))
}

func (o *consumeOptions) isolationLevel() kgo.IsolationLevel {
	if o.isolation == readCommitted {
		return kgo.ReadCommitted()
	}
	return kgo.ReadUncommitted()
}

func (o *consumeOptions) run(cmd *cobra.Command, name string) error {
	if err := o.check(cmd); err != nil {
		return err
	}
	bounded := o.until.text != "" || o.count > 0
	o.count, o.format.terminal = cmp.Or(o.count, never), isTerminal(cmd.OutOrStdout())
	c := &consumer{
		consumeOptions: o, cmd: cmd, output: bufio.NewWriter(cmd.OutOrStdout()),
		planned: map[int32]span{}, remaining: map[int32]span{}, uncommitted: map[int32]int64{},
	}
	if err := o.client.exchange(cmd, func(ctx context.Context, client *kgo.Client) error { return c.plan(ctx, client, name) }); err != nil {
		return err
	}
	options := c.assign()
	if c.finished() {
		return nil
	}
	var err error
	c.fetcher, err = o.client.connect(cmd.Context(), append(options,
		kgo.FetchIsolationLevel(o.isolationLevel()),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()), // Records that were deleted meanwhile are an error.
		kgo.KeepControlRecords(),                    // The last offset may be a transaction's marker.
		kgo.KeepRetryableFetchErrors(),              // A deleted topic is one.
		kgo.WithHooks(&outageNotice{output: cmd.ErrOrStderr()}),
		kgo.FetchMaxWait(quietPeriod/2))...)
	if err != nil {
		return err
	}
	defer c.fetcher.CloseAllowingRebalance()
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, stop := interruptible(cmd.Context())
	defer stop()
	if o.until.text == "" && o.group == "" && o.partition == allPartitions {
		watcher.Go(func() { c.watchGrowth(ctx) })
	}
	for !c.finished() && err == nil && ctx.Err() == nil {
		err = c.poll(ctx)
	}
	if err = cmp.Or(err, c.checkCommitted(ctx)); err == nil && bounded && !c.finished() {
		return errors.New("interrupted before the end")
	}
	return err
}

// assign says which partitions the client is to read.
func (c *consumer) assign() []kgo.Opt {
	if c.group != "" {
		return c.join()
	}
	offsets := map[int32]kgo.Offset{}
	for partition, wanted := range c.planned {
		if wanted.start < wanted.end {
			c.remaining[partition], offsets[partition] = wanted, kgo.NewOffset().At(wanted.start)
		}
	}
	return []kgo.Opt{kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{c.topic.Topic: offsets})}
}

// plan turns the flags into offsets.
func (c *consumer) plan(ctx context.Context, client *kgo.Client, name string) (err error) {
	admin := kadm.NewClient(client)
	if c.topic, err = lookUpTopic(ctx, admin, name, c.partition); err != nil {
		return err
	}
	c.stored = listSpans(ctx, admin, c.topic)
	visible := c.stored
	if c.isolation == readCommitted {
		visible = lowerEnds(c.stored, name)(admin.ListCommittedOffsets(ctx, name))
	}
	starts, ends := c.from.locate(ctx, admin, name, visible), c.until.locate(ctx, admin, name, visible)
	for index, stored := range c.stored {
		partition, wanted := int32(index), span{start: starts[index].end, end: ends[index].end}
		if c.partition != allPartitions && c.partition != partition {
			continue
		}
		if err := cmp.Or(starts[index].err, ends[index].err); err != nil {
			return c.readError(partition, err)
		}
		if c.until.text == "" {
			wanted.end = never
		}
		if c.last > 0 {
			if wanted.start, err = c.findLast(ctx, client, partition, span{start: stored.start, end: min(wanted.end, visible[index].end)}); err != nil {
				return err
			}
		}
		if wanted.start < stored.start || wanted.start > stored.end {
			return fmt.Errorf("%s-%d starts at offset %d and ends at %d, so it cannot be read from %d%s",
				name, index, stored.start, stored.end, wanted.start, adviseOnePartition(c.topic, c.partition))
		}
		c.planned[partition] = wanted
	}
	return nil
}

// findLast returns the offset from which the last records of a span follow. It has to read them, since
// markers, aborted records and compaction take offsets too.
func (c *consumer) findLast(ctx context.Context, client *kgo.Client, partition int32, within span) (int64, error) {
	missing := c.last
	for end, width := within.end, c.last; end > within.start; end, width = end-width, min(4*width, maxLast) {
		var offsets []int64
		for next := max(end-width, within.start); next < end; {
			records, after, err := c.fetchOnce(ctx, client, partition, next)
			if err != nil {
				return 0, err
			}
			for _, record := range slices.DeleteFunc(records, func(r *kgo.Record) bool { return r.Offset >= end || r.Attrs.IsControl() }) {
				offsets = append(offsets, record.Offset)
			}
			next = after
		}
		if missing -= int64(len(offsets)); missing <= 0 {
			return offsets[-missing], nil
		}
	}
	return within.start, nil
}

// recordFormat is how consume prints a record.
type recordFormat struct {
	json, offsets, terminal bool
	keySeparator, null      string
}

func (f recordFormat) append(line []byte, record *kgo.Record) []byte {
	if f.json {
		return append(appendRecordJSON(line, record), '\n')
	}
	if f.offsets {
		line = fmt.Appendf(line, "%d\t%d\t", record.Partition, record.Offset)
	}
	if f.keySeparator != "" {
		line = append(f.appendData(line, record.Key), f.keySeparator...)
	}
	return append(f.appendData(line, record.Value), '\n')
}

// appendData changes nothing for a pipe or a file. A terminal gets escapes for what is not text.
func (f recordFormat) appendData(line, data []byte) []byte {
	switch {
	case data == nil:
		return append(line, f.null...)
	case !f.terminal:
		return append(line, data...)
	}
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		if r == utf8.RuneError && size == 1 || steers(r) && r != '\t' {
			quoted := strconv.QuoteToASCII(string(data[:size]))
			line = append(line, quoted[1:len(quoted)-1]...)
		} else {
			line = append(line, data[:size]...)
		}
		data = data[size:]
	}
	return line
}
