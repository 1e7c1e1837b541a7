package api_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"
)

// briskGroups lets rebalances of KIP-848 groups finish in a moment.
var briskGroups = settings{"group.consumer.min.heartbeat.interval.ms": "20", "group.consumer.heartbeat.interval.ms": "20"}

// ownership fails the test if two consumers ever hold a partition at once.
type ownership struct {
	t      *testing.T
	mu     sync.Mutex
	owners map[int32]string
}

// consumer starts a member of group "g".
func (o *ownership) consumer(addr, name string, options ...kgo.Opt) (*kgo.Client, context.Context) {
	change := func(from, to string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
			o.mu.Lock()
			defer o.mu.Unlock()
			for _, partitions := range topics {
				for _, partition := range partitions {
					if owner := o.owners[partition]; owner != from && owner != to {
						o.t.Errorf("partition %d went from %q to %q while %q held it", partition, from, to, owner)
					}
					o.owners[partition] = to
				}
			}
		}
	}
	return newClient(o.t, addr, slices.Concat(options, []kgo.Opt{
		kgo.ConsumerGroup("g"), kgo.HeartbeatInterval(20 * time.Millisecond), kgo.DisableAutoCommit(), kgo.FetchMaxWait(50 * time.Millisecond),
		kgo.OnPartitionsAssigned(change("", name)), kgo.OnPartitionsRevoked(change(name, "")), kgo.OnPartitionsLost(change(name, "")),
	})...)
}

func (o *ownership) awaitShares(want map[string]int) {
	o.t.Helper()
	eventually(o.t, fmt.Sprint("the shares are ", want), func() bool {
		o.mu.Lock()
		defer o.mu.Unlock()
		shares := map[string]int{}
		for _, owner := range o.owners {
			shares[owner]++
		}
		return fmt.Sprint(shares) == fmt.Sprint(want)
	})
}

func byKIP848() kgo.Opt { return kgo.ServerSideBalancer() }

func TestFranzGoConsumersShareATopicAndResumeFromTheirCommits(t *testing.T) {
	for name, options := range map[string][]kgo.Opt{
		"cooperative":     nil,
		"eager":           {kgo.Balancers(kgo.RangeBalancer())},
		"as Kafka 2.1":    {kgo.MaxVersions(kversion.V2_1_0()), kgo.Balancers(kgo.RoundRobinBalancer())},
		"KIP-848 uniform": {byKIP848()},
		"KIP-848 range":   {byKIP848(), kgo.Balancers(kgo.RangeBalancer())},
		"KIP-848 regex":   {byKIP848(), kgo.ConsumeRegex()},
	} {
		t.Run(name, func(t *testing.T) {
			s, o := start(t, briskGroups), &ownership{t: t, owners: map[int32]string{}}
			c := s.dial()
			from := c.newTopic(4)
			options := append(slices.Clone(options), kgo.ConsumeTopics(from.name))
			readRound := func(ctx context.Context, client *kgo.Client, firstOffset int64) {
				for partition := range int32(4) {
					c.append(from, partition, pair("v"))
				}
				for read := 0; read < 8; {
					fetches := client.PollFetches(ctx)
					must(t, fetches.Err())
					for _, record := range fetches.Records() {
						if read++; record.Offset < firstOffset {
							t.Fatalf("offset %d of partition %d was read again", record.Offset, record.Partition)
						}
					}
				}
				must(t, client.CommitUncommittedOffsets(ctx))
			}
			first, ctx := o.consumer(s.addr, "first", options...)
			readRound(ctx, first, 0)
			second, ctx := o.consumer(s.addr, "second", options...)
			o.awaitShares(map[string]int{"first": 2, "second": 2})
			first.Close()
			o.awaitShares(map[string]int{"second": 4})
			readRound(ctx, second, 2)
		})
	}
}

func TestRunningGroupMovesToKIP848AndBack(t *testing.T) {
	for name, balancer := range map[string]kgo.GroupBalancer{"cooperative": kgo.CooperativeStickyBalancer(), "eager": kgo.RangeBalancer()} {
		t.Run(name, func(t *testing.T) {
			s, o := start(t, briskGroups), &ownership{t: t, owners: map[int32]string{}}
			topics := kgo.ConsumeTopics(s.dial().newTopic(6).name)
			client, ctx := o.consumer(s.addr, "old", topics, kgo.Balancers(balancer))
			expectType := func(want string) {
				listed, err := kadm.NewClient(client).ListGroupsByType(ctx, []string{want})
				must(t, err)
				expect(t, want+" groups", listed.Groups(), []string{"g"})
			}
			o.awaitShares(map[string]int{"old": 6})
			modern, _ := o.consumer(s.addr, "new", topics, byKIP848())
			o.awaitShares(map[string]int{"old": 3, "new": 3})
			o.consumer(s.addr, "late", topics, kgo.Balancers(balancer))
			o.awaitShares(map[string]int{"old": 2, "new": 2, "late": 2})
			expectType("consumer")
			modern.Close()
			o.awaitShares(map[string]int{"old": 3, "late": 3})
			expectType("classic")
		})
	}
}
