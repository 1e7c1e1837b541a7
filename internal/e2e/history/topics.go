package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/e2e/client"
)

// Settings are the broker settings that a run needs, in Cordwood and in Kafka: short sessions, few
// partitions in the internal topics, and a busy cleaner. None of them affects what is synced.
var Settings = []string{
	"offsets.topic.num.partitions=2",
	"transaction.state.log.num.partitions=2",
	"transaction.abort.timed.out.transaction.cleanup.interval.ms=100",
	"group.initial.rebalance.delay.ms=0",
	"group.min.session.timeout.ms=300",
	"group.consumer.min.session.timeout.ms=300",
	"group.consumer.session.timeout.ms=300",
	"group.consumer.min.heartbeat.interval.ms=50",
	"group.consumer.heartbeat.interval.ms=50",
	"log.initial.task.delay.ms=0",
	"log.segment.delete.delay.ms=20",
	"log.cleaner.backoff.ms=50",
	"log.cleaner.dedupe.buffer.size=4194304",
	"auto.create.topics.enable=false",
}

type topic struct {
	name       string
	partitions int32
	settings   map[string]string
	// pageCache topics owe nothing to a record outside a transaction, and all to one inside.
	pageCache bool
}

var (
	// diskTopic has records inside and outside transactions.
	diskTopic = topic{name: "disk", partitions: 3}
	// compactedTopic has only transactions. The cleaner removes the aborted ones.
	compactedTopic = topic{name: "compacted", partitions: 2, pageCache: true, settings: map[string]string{
		"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0.01",
	}}
	// litteredTopic has transactions between records that may be lost. Since its offsets may then be used
	// again, it is only read at the end.
	litteredTopic = topic{name: "littered", partitions: 1, pageCache: true}
	// copiesTopic has what the groups write.
	copiesTopic = topic{name: "copies", partitions: 2, pageCache: true}

	topics         = []topic{diskTopic, compactedTopic, litteredTopic, copiesTopic}
	internalTopics = []string{"__consumer_offsets", "__transaction_state"}
)

const (
	internalPartitions = 2
	segmentBytes       = "32768"
)

func partitionsOf(topics ...topic) (partitions []Partition) {
	for _, topic := range topics {
		for index := range topic.partitions {
			partitions = append(partitions, Partition{topic.name, index})
		}
	}
	return partitions
}

// createTopics also has the broker create its internal topics, and makes the cleaner work on them at once.
func (r *run) createTopics(admin *kgo.Client) error {
	for _, topic := range topics {
		settings := map[string]string{"internal.segment.bytes": segmentBytes}
		maps.Copy(settings, topic.settings)
		if topic.pageCache && !r.Kafka {
			settings["durability"] = "page-cache"
		}
		if len(r.Addrs) > 1 {
			settings["min.insync.replicas"] = "2"
		}
		err := withConn(r.Addrs[0], func(conn *client.Conn) error {
			return conn.CreateReplicatedTopic(topic.name, topic.partitions, int16(len(r.Addrs)), settings)
		})
		if err != nil {
			return err
		}
	}
	err := eventually(func(ctx context.Context) error {
		if err := kadm.NewClient(admin).FindGroupCoordinators(ctx, "any").Error(); err != nil {
			return err
		}
		return kadm.NewClient(admin).FindTxnCoordinators(ctx, "any").Error()
	})
	if err != nil {
		return fmt.Errorf("find the coordinators: %w", err)
	}
	return eventually(func(context.Context) error { return withConn(r.Addrs[0], hurryCleaner) })
}

func hurryCleaner(conn *client.Conn) error {
	for _, topic := range internalTopics {
		for key, value := range map[string]string{
			"internal.segment.bytes": "8192", "min.cleanable.dirty.ratio": "0.01", "delete.retention.ms": "500",
		} {
			if err := conn.Set(topic, key, value); err != nil {
				return err
			}
		}
	}
	return nil
}

// countCompactions counts the internal topics in which fewer than half of the offsets have a record. Markers
// alone cannot bring that about.
func (r *run) countCompactions() {
	for _, name := range internalTopics {
		var records, offsets int64
		var err error
		for _, partition := range partitionsOf(topic{name: name, partitions: internalPartitions}) {
			var end int64
			err = errors.Join(err, r.withLeader(partition, func(conn *client.Conn) error {
				return conn.ReadAll(name, partition.Index, 0, func(r *kgo.Record) { records, end = records+1, r.Offset+1 })
			}))
			offsets += end
		}
		if err == nil && 2*records+internalPartitions < offsets {
			r.count(compactionsOf(name), 1)
		}
	}
}

// withLeader calls use at most once.
func (r *run) withLeader(partition Partition, use func(*client.Conn) error) (err error) {
	for _, addr := range r.Addrs {
		leads := false
		attempt := withConn(addr, func(conn *client.Conn) error {
			if err := conn.Leads(partition.Topic, partition.Index); err != nil {
				return err
			}
			leads = true
			return use(conn)
		})
		if leads {
			return attempt
		}
		err = errors.Join(err, attempt)
	}
	return err
}

func withConn(addr string, use func(*client.Conn) error) error {
	conn, err := client.Dial(addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(conn)
}

// settleTimeout bounds the wait for a broker that is left in peace.
const settleTimeout = time.Minute

// eventually tries until it succeeds or settleTimeout has passed. An attempt that this cuts short says little, so
// it then returns the error before.
func eventually(try func(context.Context) error) (last error) {
	ctx, cancel := context.WithTimeout(context.Background(), settleTimeout)
	defer cancel()
	for {
		err := try(ctx)
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return cmp.Or(last, err)
		}
		last = err
		time.Sleep(20 * time.Millisecond)
	}
}
