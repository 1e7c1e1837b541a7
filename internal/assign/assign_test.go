package assign

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/cordwood/cordwood/internal/metadata"
)

type group struct {
	members []Member
	counts  map[metadata.TopicID]int32
}

func topicID(n int) metadata.TopicID { return metadata.TopicID{1, byte(n >> 8), byte(n)} }

// drawGroup includes what a coordinator may pass: repeated and deleted topics, and current
// partitions that are gone, unsubscribed or claimed twice.
func drawGroup(t *rapid.T, maxMembers, maxTopics int, maxPartitions int32, sameSubscription bool) group {
	g := group{counts: map[metadata.TopicID]int32{}}
	for n := range maxTopics {
		g.counts[topicID(n)] = rapid.Int32Range(0, maxPartitions).Draw(t, "partitions")
	}
	subscription := rapid.SliceOfN(rapid.Map(rapid.IntRange(0, maxTopics), topicID), 0, 2*maxTopics)
	topics := subscription.Draw(t, "topics")
	for n := range rapid.IntRange(1, maxMembers).Draw(t, "members") {
		if !sameSubscription {
			topics = subscription.Draw(t, "topics")
		}
		member := Member{ID: fmt.Sprint("member-", n), Topics: topics, Current: Assignment{}}
		if rapid.Bool().Draw(t, "static") {
			member.InstanceID = fmt.Sprint("instance-", maxMembers-n)
		}
		g.members = append(g.members, member)
	}
	for n := range maxTopics + 1 {
		for index := range maxPartitions + 1 {
			for _, owner := range rapid.SliceOfNDistinct(rapid.IntRange(0, len(g.members)), 0, 2, rapid.ID).Draw(t, "owners") {
				if owner < len(g.members) {
					g.members[owner].Current[topicID(n)] = append(g.members[owner].Current[topicID(n)], index)
				}
			}
		}
	}
	return g
}

// following returns the group once it has taken the assignments.
func (g group) following(assignments map[string]Assignment) group {
	g.members = slices.Clone(g.members)
	for i := range g.members {
		g.members[i].Current = assignments[g.members[i].ID]
	}
	return g
}

func (g group) subscribers(topic metadata.TopicID) (positions []int) {
	for position, member := range g.members {
		if slices.Contains(member.Topics, topic) {
			positions = append(positions, position)
		}
	}
	return positions
}

func load(assignment Assignment) (partitions int) {
	for _, indexes := range assignment {
		partitions += len(indexes)
	}
	return partitions
}

func requireComplete(t rapid.TB, g group, assignments map[string]Assignment) {
	t.Helper()
	given := Assignment{}
	for _, member := range g.members {
		if assignments[member.ID] == nil {
			t.Fatalf("%s has no entry", member.ID)
		}
		for topic, indexes := range assignments[member.ID] {
			if !slices.Contains(member.Topics, topic) || len(indexes) == 0 || !slices.IsSorted(indexes) {
				t.Fatalf("%s has %v of %s", member.ID, indexes, topic)
			}
			given[topic] = append(given[topic], indexes...)
		}
	}
	want := Assignment{}
	for topic, count := range g.counts {
		if len(g.subscribers(topic)) > 0 {
			for index := range count {
				want[topic] = append(want[topic], index)
			}
		}
		slices.Sort(given[topic])
	}
	if len(assignments) != len(g.members) || !reflect.DeepEqual(given, want) {
		t.Fatalf("%d members got %v, want %v", len(assignments), given, want)
	}
}

func TestAssignorsAreCompleteAndPure(t *testing.T) {
	for _, name := range []string{"uniform", "range"} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			assignor, _ := Named(name)
			g := drawGroup(t, 8, 5, 12, rapid.Bool().Draw(t, "same"))
			before := fmt.Sprint(g)
			assignments := assignor(g.members, g.counts)
			requireComplete(t, g, assignments)
			if fmt.Sprint(g) != before {
				t.Fatal("the arguments were changed")
			}
			shuffled := rapid.Permutation(g.members).Draw(t, "order")
			for i := range shuffled {
				shuffled[i].Topics = rapid.Permutation(shuffled[i].Topics).Draw(t, "topic order")
			}
			if again := assignor(shuffled, g.counts); !reflect.DeepEqual(again, assignments) {
				t.Fatalf("got %v, and in another order %v", assignments, again)
			}
			if again := assignor(g.following(assignments).members, g.counts); !reflect.DeepEqual(again, assignments) {
				t.Fatalf("%v became %v with no change to the group", assignments, again)
			}
		}))
	}
	if _, found := Named("sticky"); found {
		t.Error("a client's assignor was found")
	}
}

// leastSquares tries every owner for each partition, given as the list of its possible owners.
func leastSquares(choices [][]int, loads []int) int {
	if len(choices) == 0 {
		sum := 0
		for _, load := range loads {
			sum += load * load
		}
		return sum
	}
	least := math.MaxInt
	for _, owner := range choices[0] {
		loads[owner]++
		least = min(least, leastSquares(choices[1:], loads))
		loads[owner]--
	}
	return least
}

func TestUniformIsAsEvenAsAnyAssignment(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := drawGroup(t, 4, 3, 3, false)
		var choices [][]int
		for topic, count := range g.counts {
			if subscribers := g.subscribers(topic); len(subscribers) > 0 {
				choices = append(choices, slices.Repeat([][]int{subscribers}, int(count))...)
			}
		}
		var loads []int
		for _, assignment := range assignUniformly(g.members, g.counts) {
			loads = append(loads, load(assignment))
		}
		if got, want := leastSquares(nil, loads), leastSquares(choices, make([]int, len(loads))); got != want {
			t.Fatalf("the squares of %v add up to %d, but %d is possible", loads, got, want)
		}
	})
}

func TestUniformMovesTheFewestPartitionsUnderOneSubscription(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := drawGroup(t, 8, 4, 15, true)
		// Range leaves uneven loads. Then some members lose what they had, as if they were new.
		current := assignRanges(g.members, g.counts)
		var total int
		var had []int
		for _, member := range g.members {
			if total += load(current[member.ID]); rapid.Bool().Draw(t, "new") {
				delete(current, member.ID)
			}
			had = append(had, load(current[member.ID]))
		}
		slices.Sort(had)
		share, keepable := total/len(had), 0
		for rank, count := range had {
			if rank >= len(had)-total%len(had) {
				keepable += min(count, share+1)
			} else {
				keepable += min(count, share)
			}
		}
		kept := 0
		for id, assignment := range assignUniformly(g.following(current).members, g.counts) {
			if count := load(assignment); count != share && count != share+1 {
				t.Fatalf("%s has %d of %d partitions", id, count, total)
			}
			for topic, indexes := range assignment {
				kept += len(slices.DeleteFunc(indexes, func(index int32) bool { return !slices.Contains(current[id][topic], index) }))
			}
		}
		if kept != keepable {
			t.Fatalf("%d partitions stayed, but %d could have", kept, keepable)
		}
	})
}

func TestUniformPassesPartitionsAlongAChain(t *testing.T) {
	x, y := topicID(1), topicID(2)
	got := assignUniformly([]Member{
		{ID: "a", Topics: []metadata.TopicID{x}, Current: Assignment{x: {0, 1, 2}}},
		{ID: "b", Topics: []metadata.TopicID{x, y}, Current: Assignment{y: {0, 1}}},
		{ID: "c", Topics: []metadata.TopicID{y}, Current: Assignment{y: {2}}},
	}, map[metadata.TopicID]int32{x: 3, y: 3})
	if want := (map[string]Assignment{"a": {x: {0, 1}}, "b": {x: {2}, y: {0}}, "c": {y: {1, 2}}}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestUniformSharesEveryTopicWithANewMember(t *testing.T) {
	x, y := topicID(1), topicID(2)
	both := []metadata.TopicID{x, y}
	got := assignUniformly([]Member{{ID: "a", Topics: both, Current: Assignment{x: {0, 1}, y: {0, 1}}}, {ID: "b", Topics: both}},
		map[metadata.TopicID]int32{x: 2, y: 2})
	if want := (Assignment{x: {1}, y: {1}}); !reflect.DeepEqual(got["b"], want) {
		t.Errorf("got %v, want %v", got["b"], want)
	}
}

func TestRangeGivesStaticMembersTheFirstAndLongestRuns(t *testing.T) {
	x := []metadata.TopicID{topicID(1)}
	got := assignRanges([]Member{
		{ID: "a", Topics: x}, {ID: "b", InstanceID: "two", Topics: x}, {ID: "c", InstanceID: "one", Topics: x}, {ID: "d", Topics: x},
	}, map[metadata.TopicID]int32{x[0]: 7})
	want := map[string]Assignment{"c": {x[0]: {0, 1}}, "b": {x[0]: {2, 3}}, "a": {x[0]: {4, 5}}, "d": {x[0]: {6}}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRangeIsCoPartitionedAndSurvivesNewMemberIDs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := drawGroup(t, 6, 5, 4, rapid.Bool().Draw(t, "same"))
		assignments := assignRanges(g.members, g.counts)
		for a := range g.counts {
			for b := range g.counts {
				alike := g.counts[a] == g.counts[b] && slices.Equal(g.subscribers(a), g.subscribers(b))
				for id, assignment := range assignments {
					if alike && !slices.Equal(assignment[a], assignment[b]) {
						t.Fatalf("%s has %v of one topic and %v of its like", id, assignment[a], assignment[b])
					}
				}
			}
		}
		restarted := slices.Clone(g.members)
		for i, member := range restarted {
			if member.InstanceID != "" {
				restarted[i].ID = rapid.StringN(0, 3, -1).Draw(t, "prefix") + member.ID
			}
		}
		after := assignRanges(restarted, g.counts)
		for i, member := range g.members {
			if !reflect.DeepEqual(after[restarted[i].ID], assignments[member.ID]) {
				t.Fatalf("%s had %v and now has %v", member.ID, assignments[member.ID], after[restarted[i].ID])
			}
		}
	})
}

// largeGroups have 1,000 members and 10,000 partitions, all of which the first member holds if it can.
func largeGroups() map[string]group {
	const memberCount, partitionCount = 1000, 10_000
	random := rand.New(rand.NewPCG(1, 1))
	build := func(topicCount int, subscribes func(member, topic int) bool) group {
		g := group{counts: map[metadata.TopicID]int32{}, members: make([]Member, memberCount)}
		for topic := range topicCount {
			g.counts[topicID(topic)] = int32(partitionCount / topicCount)
			for m := range g.members {
				if g.members[m].ID = fmt.Sprint(m); m == 0 || subscribes(m, topic) {
					g.members[m].Topics = append(g.members[m].Topics, topicID(topic))
				}
			}
		}
		return g.following(assignRanges(g.members[:1], g.counts))
	}
	return map[string]group{
		"one subscription":     build(100, func(int, int) bool { return true }),
		"random subscriptions": build(200, func(int, int) bool { return random.IntN(4) == 0 }),
		"nested subscriptions": build(100, func(member, topic int) bool { return topic <= member/10 }),
		"a chain":              build(1000, func(member, topic int) bool { return topic == member || topic == member-1 }),
	}
}

func TestUniformEvensOutLargeGroups(t *testing.T) {
	for name, g := range largeGroups() {
		assignments := assignUniformly(g.members, g.counts)
		requireComplete(t, g, assignments)
		if heaviest := slices.MaxFunc(slices.Collect(maps.Values(assignments)), func(a, b Assignment) int { return load(a) - load(b) }); load(heaviest) != 10 {
			t.Errorf("%s: a member has %d partitions, not 10", name, load(heaviest))
		}
	}
}

func BenchmarkUniform(b *testing.B) {
	for name, g := range largeGroups() {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				assignUniformly(g.members, g.counts)
			}
		})
	}
}
