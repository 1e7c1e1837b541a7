package group

import (
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/cordwood/cordwood/internal/coordinator"
)

var topicNames = []string{"orders", "other", "audit"}

// world is a group whose clients, topics and broker come and go.
type world struct {
	*rig
	clients  []*client
	dialects []dialect
	// classicStatics are outside the promise that no partition has two readers: a classic group goes on
	// without a static member that is late, and takes no notice if one returns with other topics.
	classicStatics bool
}

// TestGroupsKeepTheirPromises takes -rapid.checks and -rapid.steps for a longer run.
func TestGroupsKeepTheirPromises(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{
			rig: newRig(t, "offsets.retention.minutes", "2", "offsets.retention.check.interval.ms", "50000",
				"group.initial.rebalance.delay.ms", rapid.SampledFrom([]string{"0", "3000"}).Draw(t, "delay"),
				"group.consumer.migration.policy", rapid.SampledFrom([]string{"bidirectional", "bidirectional", "upgrade"}).Draw(t, "policy")),
			dialects:       rapid.SampledFrom([][]dialect{{kip848}, {eager, cooperative}, {cooperative, kip848}, {eager, cooperative, kip848}}).Draw(t, "dialects"),
			classicStatics: rapid.Bool().Draw(t, "classic statics"),
		}
		t.Repeat(map[string]func(*rapid.T){
			"": w.check, "start": w.start, "start another": w.start, "requests": w.requests, "more requests": w.requests,
			"mishap": w.mishap, "topics": w.changeTopics, "offsets": w.changeOffsets,
			"wait": func(t *rapid.T) {
				w.wait(rapid.SampledFrom([]time.Duration{time.Second, 20 * time.Second, 50 * time.Second}).Draw(t, "duration"))
			},
			"restart": func(t *rapid.T) {
				w.log = compacted(t, w.log)
				w.restart()
				for _, c := range w.clients {
					c.disconnect()
				}
			},
		})
		w.converge(t)
	})
}

func (w *world) subscribe(t *rapid.T, c *client) {
	c.topics = rapid.SliceOfDistinct(rapid.SampledFrom(topicNames), rapid.ID).Draw(t, "topics")
	if c.mustJoin = true; c.dialect == kip848 {
		c.regex = rapid.SampledFrom([]string{"", "", "o.*", "audit|orders"}).Draw(t, "regex")
	}
}

func (w *world) start(t *rapid.T) {
	c := w.client(rapid.SampledFrom(w.dialects).Draw(t, "dialect"))
	if (c.dialect == kip848 || w.classicStatics) && rapid.Bool().Draw(t, "static") {
		c.instance = new(rapid.SampledFrom([]string{"a", "b"}).Draw(t, "instance"))
		w.clients = slices.DeleteFunc(w.clients, func(old *client) bool { return sameText(old.instance, c.instance) })
	}
	if rapid.Bool().Draw(t, "own subscription") {
		w.subscribe(t, c)
	}
	w.clients = append(w.clients[max(len(w.clients)-4, 0):], c)
}

func (w *world) someone(t *rapid.T) *client {
	if len(w.clients) == 0 {
		t.Skip("no clients")
	}
	return w.clients[rapid.IntRange(0, len(w.clients)-1).Draw(t, "client")]
}

func (w *world) requests(t *rapid.T) {
	for range rapid.IntRange(1, 40).Draw(t, "count") {
		w.someone(t).act()
		w.checkOwnership(t)
	}
}

func (w *world) mishap(t *rapid.T) {
	switch c := w.someone(t); rapid.SampledFrom([]string{"close", "crash", "lose an answer", "subscribe"}).Draw(t, "mishap") {
	case "close":
		c.close()
		fallthrough
	case "crash":
		w.clients = slices.DeleteFunc(w.clients, func(other *client) bool { return other == c })
	case "lose an answer":
		if c.disconnect(); c.dialect == kip848 {
			_, _ = c.beat(c.generation)
		}
	case "subscribe":
		if c.joinReply == nil && c.joined == nil && c.syncReply == nil {
			w.subscribe(t, c)
		}
	}
}

func (w *world) changeTopics(t *rapid.T) {
	switch name := rapid.SampledFrom(topicNames).Draw(t, "topic"); {
	case w.topic(name).PartitionCount == 0:
		w.createTopic(name, w.newID(), 3)
	case rapid.Bool().Draw(t, "delete"):
		w.deleteTopic(name)
	default:
		w.growTopic(name)
	}
}

func (w *world) changeOffsets(t *rapid.T) {
	for range rapid.IntRange(1, 6).Draw(t, "count") {
		producerID, partition := rapid.SampledFrom([]int64{coordinator.NoProducer, 1, 2}).Draw(t, "producer"), rapid.Int32Range(0, 1).Draw(t, "partition")
		switch offset := int64(len(w.log)); rapid.SampledFrom([]string{"commit", "commit", "own commit", "marker", "marker", "delete"}).Draw(t, "change") {
		case "commit":
			_ = w.commitAs(Commit{Group: rapid.SampledFrom([]string{"g", "h"}).Draw(t, "group"), Generation: -1}, producerID, partition, offset)
		case "own commit":
			if len(w.clients) > 0 {
				_ = w.someone(t).commitOwn(producerID, partition, offset)
			}
		case "marker":
			w.endTransaction(max(producerID, 1), rapid.Bool().Draw(t, "commit"))
		case "delete":
			_ = w.do(func(v visit) error {
				_, err := v.delete()
				return err
			})
		}
	}
}

func (w *world) check(t *rapid.T) {
	w.checkOwnership(t)
	for _, log := range [][]entry{w.log, compacted(t, w.log)} {
		loaded := w.replayed(log)
		loaded.Start(&coordinator.Step{Now: w.now})
		for _, id := range []string{"g", "h"} {
			live := w.shard.lookUp(id)
			// Of a classic group's states only two are stored.
			withClassic := live.classic == nil || live.classic.stored && (live.classic.state == stateStable || live.classic.state == stateEmpty)
			expect(t, "after loading, group "+id, dump(loaded.lookUp(id), withClassic), dump(live, withClassic))
		}
	}
}

// dump lists all of a group that a restart must keep, with what is derived from it.
func dump(g *group, withClassic bool) (lines []string) {
	add := func(values ...any) { lines = append(lines, fmt.Sprintln(values...)) }
	add(g.offsetBytes)
	for _, partition := range sortedPartitions(g.committed) {
		add(partition, g.committed[partition].encode())
	}
	for _, partition := range sortedPartitions(g.pending) {
		for _, producerID := range sortedKeys(g.pending[partition]) {
			o := g.pending[partition][producerID]
			add(partition, producerID, o.encode(), o.sequence > g.committed[partition].sequence)
		}
	}
	if c := g.classic; c != nil && c.stored && withClassic {
		add(c.state, c.encode(), c.supporters, len(c.static), c.assignmentBytes)
	}
	if c := g.consumer; c != nil {
		add(c.epoch, c.topicsHash, c.targetEpoch, c.targetAtMs, c.subscribedTopics(), c.supporters, c.classicMembers, c.sizeBytes, len(c.static), len(c.owners))
		for _, m := range sortedValues(c.members) {
			add(m.id, encodeProfile(m), m.target == nil, encodeTarget(m), encodeProgress(m))
		}
	}
	return lines
}

// compacted removes some of what a cleaner may, from the part of the log before any open transaction.
func compacted(t *rapid.T, log []entry) (kept []entry) {
	stable, aborted, outcomes := len(log), map[int]bool{}, map[int64]bool{}
	for i, e := range slices.Backward(log) {
		committed, ended := outcomes[e.ProducerID]
		switch {
		case e.Key == nil:
			outcomes[e.ProducerID] = e.commit
		case e.ProducerID != coordinator.NoProducer && !ended:
			stable = i
		case e.ProducerID != coordinator.NoProducer:
			aborted[i] = !committed
		}
	}
	latest := map[string]int{}
	for i, e := range log[:stable] {
		if !aborted[i] {
			latest[string(e.Key)] = i
		}
	}
	// One draw decides for all, so that a failure shrinks.
	choices, hasEarlier := rapid.Uint64().Draw(t, "what compaction keeps"), map[string]bool{}
	for i, e := range log {
		needless := aborted[i] || latest[string(e.Key)] != i || e.Value == nil && !hasEarlier[string(e.Key)]
		if i >= stable || e.Key == nil || !needless || choices>>(i%64)&1 == 1 {
			kept, hasEarlier[string(e.Key)] = append(kept, e), true
		}
	}
	return kept
}

// checkOwnership requires that no partition has two owners in the broker's view, nor two readers among the
// clients that it counts as members.
func (w *world) checkOwnership(t *rapid.T) {
	g := w.group()
	if c := g.consumer; c != nil {
		for _, m := range c.members {
			for _, h := range []holding{m.assigned, m.revoking} {
				for partition := range h {
					expect(t, fmt.Sprint(m.id, " alone owns ", partition), c.owners[partition] == m, true)
				}
			}
		}
	}
	readers := map[partitionID]string{}
	for _, c := range w.clients {
		if (g.consumer == nil || g.consumer.members[c.id] == nil) && (g.classic == nil || g.classic.members[c.id] == nil) {
			c.reading = holding{} // A real one stops when its own session runs out.
		}
		for partition := range c.reading {
			if other, read := readers[partition]; read && !w.classicStatics {
				if _, exists := w.image.TopicByID(partition.topic); exists {
					t.Fatalf("%s and %s both read %v", other, c.id, partition)
				}
			}
			readers[partition] = c.id
		}
	}
}

// converge requires that once things stop changing, each subscribed partition comes to have one reader,
// and that in the end nothing at all is left.
func (w *world) converge(t *rapid.T) {
	if w.classicStatics {
		settle(w.clients...)
		w.createTopic("unread", w.newID(), 1)
	}
	for range 40 {
		for range 3 {
			for _, c := range w.clients {
				c.act()
				w.checkOwnership(t)
			}
		}
		w.wait(10 * time.Second)
	}
	want, got := map[partitionID]int{}, map[partitionID]int{}
	for _, c := range w.clients {
		if c.fenced {
			continue
		}
		must(t, c.lastErr)
		for topic := range w.image.Topics() {
			if slices.Contains(c.topics, topic.Name) || regexp.MustCompile("^("+c.regex+")$").MatchString(topic.Name) {
				for index := range topic.PartitionCount {
					want[partitionID{topic.ID, index}] = 1
				}
			}
		}
		for partition := range c.reading {
			got[partition]++
		}
		expect(t, "the state", w.group().listing().GroupState, string(stateStable))
	}
	expect(t, "the readers of each partition", got, want)

	w.endTransaction(1, true)
	w.endTransaction(2, false)
	w.wait(time.Hour)
	total := &w.shard.usage.total
	expect(t, "what is left", []int64{int64(len(w.shard.groups) + len(w.shard.transactions)), total.groups.Load(), total.sizeBytes.Load()}, []int64{0, 0, 0})
	expect(t, "groups left in the log", len(w.replayed(w.log).groups), 0)
}
