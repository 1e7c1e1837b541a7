package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/doctor"
)

// groupsAtOnce bounds a request for groups' offsets.
const groupsAtOnce = 200

// kafkaObserver gathers what Kafka's own requests can tell the doctor. A step that fails keeps what it has found.
type kafkaObserver struct {
	doctor.Observations
	client *kgo.Client
	admin  *kadm.Client
	topics kadm.TopicDetails
	// online names the topics that have a leader for every partition, since a request about any other would wait for one.
	online []string
}

// observeKafka gives each step its own timeout.
func observeKafka(ctx context.Context, client *kgo.Client, timeout time.Duration) doctor.Observations {
	o := &kafkaObserver{client: client, admin: kadm.NewClient(client)}
	for _, step := range []struct {
		check doctor.Check
		run   func(context.Context) error
	}{{doctor.Replicas, o.observeReplicas}, {doctor.Transactions, o.observeTransactions}, {doctor.Unread, o.observeGroups}} {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		err := step.run(ctx)
		if cancel(); err != nil {
			o.Skip(step.check, "%v", err)
		} else {
			o.Checked = append(o.Checked, step.check)
		}
	}
	o.Skip(doctor.Unread, "only Cordwood can tell what a group is about to lose")
	for _, check := range []doctor.Check{doctor.Brokers, doctor.Certificates, doctor.Disks, doctor.Damage, doctor.Rebalances, doctor.Retention, doctor.Compaction} {
		o.Skip(check, "the broker is not Cordwood")
	}
	return o.Observations
}

func (o *kafkaObserver) observeReplicas(ctx context.Context) (err error) {
	if o.topics, err = o.admin.ListTopicsWithInternal(ctx); err != nil {
		return err
	}
	var short kadm.TopicsSet
	for _, topic := range o.topics.Sorted() {
		online := topic.Err == nil
		for _, p := range topic.Partitions {
			if online = online && p.Leader >= 0; p.Leader < 0 || len(p.ISR) < len(p.Replicas) {
				short.Add(p.Topic, p.Partition)
			}
		}
		if online {
			o.online = append(o.online, topic.Topic)
		}
	}
	if len(short) == 0 {
		return nil
	}
	moves, movesErr := o.admin.ListPartitionReassignments(ctx, short)
	minInSync, settingsErr := o.minInSync(ctx, short.Topics())
	short.Each(func(topic string, index int32) {
		p, adding := o.topics[topic].Partitions[index], moves[topic][index].AddingReplicas
		found := doctor.ShortPartition{
			Partition: doctor.Partition{Topic: topic, Index: index}, Leaderless: p.Leader < 0, InSync: len(p.ISR),
			RefusesWrites: len(p.ISR) < min(minInSync[topic], len(p.Replicas)), Incomplete: len(p.OfflineReplicas) < len(p.Replicas),
			Missing: slices.DeleteFunc(slices.Clone(p.Replicas), func(node int32) bool {
				return p.Leader >= 0 && (slices.Contains(p.ISR, node) || slices.Contains(adding, node))
			}),
		}
		if len(found.Missing) > 0 {
			o.Partitions = append(o.Partitions, found)
		}
	})
	return cmp.Or(movesErr, settingsErr)
}

func (o *kafkaObserver) minInSync(ctx context.Context, topics []string) (map[string]int, error) {
	described, err := o.admin.DescribeTopicConfigs(ctx, topics...)
	least := map[string]int{}
	for _, topic := range described {
		err = cmp.Or(err, topic.Err)
		for _, setting := range topic.Configs {
			if setting.Key == "min.insync.replicas" {
				least[topic.Name], _ = strconv.Atoi(setting.MaybeValue())
			}
		}
	}
	return least, err
}

// checkTopics fails if there is nothing to ask about for want of the topics, and notes those that are left out.
func (o *kafkaObserver) checkTopics(check doctor.Check) error {
	if o.topics == nil {
		return errors.New("the topics could not be listed")
	}
	if len(o.online) < len(o.topics) {
		o.Skip(check, "topics with a partition that has no leader were left out")
	}
	return nil
}

func (o *kafkaObserver) observeTransactions(ctx context.Context) error {
	if err := o.checkTopics(doctor.Transactions); err != nil || len(o.online) == 0 {
		return err
	}
	before, err := o.openTransactions(ctx)
	if len(before) == 0 {
		return err
	}
	owners, ownersErr := o.findOwners(ctx, before)
	after, afterErr := o.openTransactions(ctx)
	// With ACLs, a transaction that is not listed may only be hidden.
	complete := ownersErr == nil && o.hasNoACLs(ctx)
	o.Transactions = doctor.Settle(before, owners, complete, after)
	return cmp.Or(err, ownersErr, afterErr)
}

func (o *kafkaObserver) hasNoACLs(ctx context.Context) bool {
	response, err := (&kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeCluster, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}).RequestWith(ctx, o.client)
	return err == nil && response.ErrorCode == kerr.SecurityDisabled.Code
}

func (o *kafkaObserver) openTransactions(ctx context.Context) (open []doctor.OpenTransaction, _ error) {
	ends, endsErr := o.admin.ListEndOffsets(ctx, o.online...)
	stable, stableErr := o.admin.ListCommittedOffsets(ctx, o.online...)
	var held kadm.TopicsSet
	stable.Each(func(s kadm.ListedOffset) {
		if end, found := ends.Lookup(s.Topic, s.Partition); found && s.Err == nil && s.Offset < end.Offset {
			held.Add(s.Topic, s.Partition)
		}
	})
	err := cmp.Or(endsErr, stableErr, ends.Error(), stable.Error())
	if len(held) == 0 {
		return nil, err
	}
	producers, producersErr := o.admin.DescribeProducers(ctx, held)
	producers.EachPartition(func(p kadm.DescribedProducersPartition) {
		err = cmp.Or(err, p.Err)
		active := slices.DeleteFunc(p.ActiveProducers.Sorted(), func(a kadm.DescribedProducer) bool { return a.CurrentTxnStartOffset < 0 })
		if len(active) == 0 {
			return
		}
		oldest := slices.MinFunc(active, func(a, b kadm.DescribedProducer) int {
			return cmp.Compare(a.CurrentTxnStartOffset, b.CurrentTxnStartOffset)
		})
		open = append(open, doctor.OpenTransaction{
			Partition: doctor.Partition{Topic: p.Topic, Index: p.Partition}, ProducerID: oldest.ProducerID, FirstOffset: oldest.CurrentTxnStartOffset,
			HeldBack: ends[p.Topic][p.Partition].Offset - stable[p.Topic][p.Partition].Offset, LastWrite: time.UnixMilli(oldest.LastTimestamp),
		})
	})
	return open, cmp.Or(err, producersErr)
}

func (o *kafkaObserver) findOwners(ctx context.Context, open []doctor.OpenTransaction) (owners []doctor.Owner, _ error) {
	var producers []int64
	for _, t := range open {
		producers = append(producers, t.ProducerID)
	}
	slices.Sort(producers)
	listed, err := o.admin.ListTransactions(ctx, slices.Compact(producers), nil)
	if len(listed) == 0 {
		return nil, err
	}
	described, describeErr := o.admin.DescribeTransactions(ctx, listed.TransactionalIDs()...)
	for _, t := range described {
		err = cmp.Or(err, t.Err)
		owner := doctor.Owner{
			TransactionalID: t.TxnID, ProducerID: t.ProducerID, Started: time.UnixMilli(t.StartTimestamp), TimeoutMs: t.TimeoutMillis,
			Ending: strings.HasPrefix(t.State, "Prepare"),
		}
		t.Topics.Each(func(topic string, index int32) {
			owner.Partitions = append(owner.Partitions, doctor.Partition{Topic: topic, Index: index})
		})
		owners = append(owners, owner)
	}
	return owners, cmp.Or(err, describeErr)
}

// observeGroups reads the partitions' starts first, so that a group which is behind one has really been passed.
func (o *kafkaObserver) observeGroups(ctx context.Context) error {
	if err := o.checkTopics(doctor.Unread); err != nil || len(o.online) == 0 {
		return err
	}
	starts, startsErr := o.admin.ListStartOffsets(ctx, o.online...)
	ends, endsErr := o.admin.ListEndOffsets(ctx, o.online...)
	groups, groupsErr := o.admin.ListGroups(ctx)
	err := cmp.Or(startsErr, endsErr, groupsErr, starts.Error())
	for some := range slices.Chunk(groups.Groups(), groupsAtOnce) {
		for _, g := range o.admin.FetchManyOffsets(ctx, some...) {
			if !errors.Is(g.Err, kerr.GroupIDNotFound) { // It has no offsets of this sort.
				err = cmp.Or(err, g.Err)
			}
			g.Fetched.Each(func(committed kadm.OffsetResponse) {
				start, end := starts[committed.Topic][committed.Partition], ends[committed.Topic][committed.Partition]
				b := doctor.Backlog{
					Partition: doctor.Partition{Topic: committed.Topic, Index: committed.Partition}, Group: g.Group,
					Committed: committed.At, Kept: start.Offset, Start: start.Offset, End: end.Offset,
				}
				if committed.Err == nil && b.HasLost() {
					o.Backlogs = append(o.Backlogs, b)
				}
			})
		}
	}
	return err
}
