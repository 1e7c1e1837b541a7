package relay

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/extension"
)

const (
	// fetchBytes bounds one broker's answer, unless a single batch is larger.
	fetchBytes = 16 << 20
	// liveWait is how long a broker keeps a fetch when there is nothing to read.
	liveWait = 250 * time.Millisecond
	// barrenAnswers is how often a compacted log must give nothing below its end before that is believed.
	barrenAnswers = 3
)

// cursor is a place in a partition.
type cursor struct {
	topic     string
	topicID   kadm.TopicID
	index     int32
	leader    int32
	compacted bool
	// next is the offset to fetch.
	next int64
	// lastServed is the last round that brought batches. Brokers favour the partitions that are named
	// first, so those that have waited longest are.
	lastServed uint64
	// barren counts answers in a row that had nothing below barrenEnd.
	barren    int
	barrenEnd int64
}

func (c *cursor) String() string { return fmt.Sprintf("%s-%d", c.topic, c.index) }

func (c *cursor) position(offset int64) extension.Position {
	return extension.Position{TopicID: extension.TopicID(c.topicID), Partition: c.index, Offset: offset}
}

// fetched is one partition's share of a round.
type fetched struct {
	// batches are whole, with their checksums unchecked. They belong to the caller.
	batches []byte
	// end is the offset up to which the partition can be read, or -1 if the broker did not say.
	end     int64
	aborted []kmsg.FetchResponseTopicPartitionAbortedTransaction
	err     error
}

// fetcher reads batches as they are stored, which kgo's consumer cannot, and leaves the cursors to its caller.
type fetcher struct {
	client *kgo.Client
	// committed stops at the last stable offset, and lists aborted transactions.
	committed bool
	timeout   time.Duration
	rounds    uint64
	// throttle is the longest wait that a quota imposed in the last round, in milliseconds.
	throttle atomic.Int32
}

// round asks each leader once, and returns an outcome for each cursor, in order.
func (f *fetcher) round(ctx context.Context, cursors []*cursor, partitionBytes int32, wait time.Duration) []fetched {
	// kgo waits a throttle out before it sends the next request, which is no failure of the broker's.
	throttle := time.Duration(f.throttle.Swap(0)) * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, f.timeout+wait+throttle)
	defer cancel()
	f.rounds++
	outcomes, byLeader := make([]fetched, len(cursors)), map[int32][]share{}
	for i, c := range cursors {
		outcomes[i].end = -1
		byLeader[c.leader] = append(byLeader[c.leader], share{c, &outcomes[i]})
	}
	var requests sync.WaitGroup
	for leader, shares := range byLeader {
		requests.Go(func() {
			err := f.ask(ctx, leader, shares, partitionBytes, wait)
			for _, s := range shares {
				s.err = cmp.Or(err, s.err)
			}
		})
	}
	requests.Wait()
	return outcomes
}

type share struct {
	*cursor
	*fetched
}

// partitionKey has the name or the id of a topic, whichever the version of a Fetch carries.
type partitionKey struct {
	topic   string
	topicID kadm.TopicID
	index   int32
}

func (f *fetcher) ask(ctx context.Context, leader int32, shares []share, partitionBytes int32, wait time.Duration) error {
	if leader < 0 {
		return kerr.LeaderNotAvailable
	}
	slices.SortStableFunc(shares, func(a, b share) int { return cmp.Compare(a.lastServed, b.lastServed) })
	request := kmsg.NewPtrFetchRequest()
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = int32(wait.Milliseconds()), 1, fetchBytes
	if f.committed {
		request.IsolationLevel = 1
	}
	byKey := make(map[partitionKey]share, 2*len(shares))
	for i, s := range shares {
		if i == 0 || shares[i-1].topic != s.topic {
			request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: s.topic, TopicID: s.topicID})
		}
		wanted, topic := kmsg.NewFetchRequestTopicPartition(), &request.Topics[len(request.Topics)-1]
		wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = s.index, s.next, partitionBytes
		topic.Partitions = append(topic.Partitions, wanted)
		byKey[partitionKey{topic: s.topic, index: s.index}], byKey[partitionKey{topicID: s.topicID, index: s.index}] = s, s
	}
	response, err := request.RequestWith(ctx, f.client.Broker(int(leader)))
	if err != nil {
		return err
	}
	for longest := f.throttle.Load(); response.ThrottleMillis > longest && !f.throttle.CompareAndSwap(longest, response.ThrottleMillis); {
		longest = f.throttle.Load()
	}
	served := false
	for _, topic := range response.Topics {
		for _, answer := range topic.Partitions {
			if s, asked := byKey[partitionKey{topic.Topic, topic.TopicID, answer.Partition}]; asked {
				*s.fetched = f.read(answer)
				served = served || len(answer.RecordBatches) > 0
			}
		}
	}
	for _, s := range shares {
		if len(s.batches) > 0 {
			s.lastServed, s.barren = f.rounds, 0
		} else if !served {
			s.crossBarrenTail()
		}
	}
	return kerr.ErrorForCode(response.ErrorCode)
}

func (f *fetcher) read(answer kmsg.FetchResponseTopicPartition) fetched {
	if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
		return fetched{end: -1, err: err}
	}
	outcome := fetched{end: answer.HighWatermark, aborted: answer.AbortedTransactions}
	if f.committed && answer.LastStableOffset >= 0 {
		outcome.end = answer.LastStableOffset
	}
	data, size := answer.RecordBatches, 0
	for b := range batch.Whole(data) {
		size += len(b)
	}
	if _, plausible := batch.Peek(data); !plausible && len(data) >= batch.HeaderBytes {
		outcome.err = finalf("the broker sent a damaged batch")
	}
	outcome.batches = data[:size]
	return outcome
}

// crossBarrenTail is for an answer with no batch of any partition. Older Kafkas can compact away a log's
// last batches and leave nothing in their place, so an empty batch is made up to lead to the end. Any
// other log that gives nothing is only slow, as one in tiered storage can be.
func (s share) crossBarrenTail() {
	if !s.compacted || s.end <= s.next {
		s.barren = 0
		return
	}
	if s.barren++; s.barren == 1 {
		s.barrenEnd = s.end
	}
	if s.barren >= barrenAnswers {
		s.batches, s.barren = batch.Empty(s.barrenEnd-1, s.barrenEnd-1, -1), 0
	}
}
