package metadata

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"
)

var onlyPartition = PartitionSets{{TopicID: topicID(1), Indexes: []int32{0}}}

func everyKindOfClusterEdit() []Edit {
	return []Edit{
		Install{State: []byte(`{"next_producer_id":0}`)}, Disband{}, Expect{},
		Consensus{MemberID: 1, Term: 2, Applied: 3, AppliedTerm: 2, Tail: []LogEntry{{Term: 2, Data: []byte{0}}}},
		SetMember{ID: 1, Node: 1, Address: "a:1", Votes: true, WantsVote: true}, SetMember{ID: 2, Node: 2, Address: "b:1"},
		SetVoter{Node: 2, Votes: true}, CountProposal{Node: 2, Number: 5}, RemoveNode{Node: 2}, DropMember{ID: 2},
		RegisterBroker{Broker: Broker{ID: 1, Endpoints: map[string]Endpoint{"A": {"a", 2}}}, Faults: Faults{Lost: onlyPartition}},
		SetBrokerState{Node: 1, Epoch: 1, State: Draining}, createTopic("t", 1, 1), ReportFaults{Node: 1, Epoch: 1, Faults: Faults{Offline: onlyPartition}},
		ChangeISR{Changes: []ISRChange{{TopicID: topicID(1), Joining: map[int32]int64{2: 2}}}}, ElectLeaders{Partitions: onlyPartition},
		Reassign{TopicID: topicID(1), Target: []int32{1}},
	}
}

// threeOfFour has four brokers, whose epochs are their ids, and a partition that is placed on the first three.
func threeOfFour(t testing.TB) *Image {
	edits := []Edit{register(1), register(2), register(3), register(4), CreateTopic{Name: "t", ID: topicID(1), Partitions: []Partition{NewPartition(0, 1, 2, 3)}}}
	image, err := NewImage().Apply(append(edits, place(1), place(2), place(3))...)
	if err != nil {
		t.Fatal(err)
	}
	return image
}

func register(node int32) RegisterBroker { return RegisterBroker{Broker: Broker{ID: node}} }
func place(node int32) Edit {
	return PlacePartitions{TopicID: topicID(1), Node: node, Indexes: []int32{0}}
}
func fence(node int32) Edit         { return SetBrokerState{Node: node, Epoch: int64(node), State: Fenced} }
func drain(node int32) Edit         { return SetBrokerState{Node: node, Epoch: int64(node), State: Draining} }
func reassign(target ...int32) Edit { return Reassign{TopicID: topicID(1), Target: target} }

func changeISR(change ISRChange) Edit {
	change.TopicID = topicID(1)
	return ChangeISR{Changes: []ISRChange{change}}
}

func TestWhoLeadsAndIsInSync(t *testing.T) {
	comeBack := func(node int32, faults Faults) Edit { return RegisterBroker{Broker: Broker{ID: node}, Faults: faults} }
	for _, test := range []struct {
		name  string
		edits []Edit
		want  string // Leader@epoch, replicas, in sync, eligible.
	}{
		{"a fenced leader", []Edit{fence(1)}, "2@1 [1 2 3] [2 3] [1]"},
		{"a fenced follower", []Edit{fence(3)}, "1@0 [1 2 3] [1 2] [3]"},
		{"a restart that nobody noticed", []Edit{register(1)}, "2@1 [1 2 3] [2 3] [1]"},
		{"a restart of the last takes a new epoch", []Edit{fence(2), fence(3), register(1)}, "1@2 [1 2 3] [1] [2 3]"},
		{"an eligible replica is elected", []Edit{fence(3), fence(2), fence(1), register(3)}, "3@2 [1 2 3] [3] [2 1]"},
		{"a dropped one is not", []Edit{changeISR(ISRChange{Dropped: []int32{3}}), fence(2), fence(1)}, "-1@1 [1 2 3] [] [2 1]"},
		{"unless the election is unclean", []Edit{
			changeISR(ISRChange{Dropped: []int32{3}}), fence(2), fence(1), ElectLeaders{Partitions: onlyPartition, Unclean: true},
		}, "3@2 [1 2 3] [3] []"},
		{"a wiped replica never leads", []Edit{fence(3), fence(2), comeBack(1, Faults{Lost: onlyPartition})}, "-1@2 [1 2 3] [] [3 2]"},
		{"a doubtful one gives way", []Edit{fence(3), fence(2), comeBack(1, Faults{Doubtful: onlyPartition})}, "-1@1 [1 2 3] [] [3 2]"},
		{"unless it is the last", []Edit{changeISR(ISRChange{Dropped: []int32{2, 3}}), comeBack(1, Faults{Doubtful: onlyPartition})}, "1@2 [1 2 3] [1] []"},
		{"an offline directory", []Edit{ReportFaults{Node: 1, Epoch: 1, Faults: Faults{Offline: onlyPartition}}}, "2@1 [1 2 3] [2 3] [1]"},
		{"a draining leader", []Edit{drain(1)}, "2@1 [1 2 3] [2 3] [1]"},
		{"one that nobody can relieve", []Edit{fence(2), fence(3), drain(1)}, "1@0 [1 2 3] [1] [2 3]"},
		{"a change for an earlier epoch", []Edit{fence(3), changeISR(ISRChange{Dropped: []int32{2, 3}})}, "1@0 [1 2 3] [1 2] [3]"},
		{"joining as an earlier run", []Edit{register(3), changeISR(ISRChange{Epoch: 1, Joining: map[int32]int64{3: 3}})}, "1@0 [1 2 3] [1 2] [3]"},
		{"joining as this one", []Edit{register(3), changeISR(ISRChange{Epoch: 1, Joining: map[int32]int64{3: 5}})}, "1@0 [1 2 3] [1 2 3] []"},
		{"a reassignment waits", []Edit{reassign(4, 2)}, "1@0 [4 2 1 3] [1 2 3] []"},
		{"for its new replicas", []Edit{reassign(4, 2), place(4), changeISR(ISRChange{Epoch: 1, Joining: map[int32]int64{4: 4}})}, "4@1 [4 2] [2 4] []"},
		{"and for as many copies as there were", []Edit{fence(3), reassign(1, 3)}, "1@0 [1 3 2] [1 2] [3]"},
		{"counting those that are eligible", []Edit{changeISR(ISRChange{Dropped: []int32{3}}), fence(2), reassign(1, 3)}, "1@0 [1 3 2] [1] [2]"},
		{"a replica that goes ends the epoch", []Edit{reassign(1, 2)}, "1@1 [1 2] [1 2] []"},
		{"as does one that is lost", []Edit{ReportFaults{Node: 3, Epoch: 3, Faults: Faults{Lost: onlyPartition}}}, "1@1 [1 2 3] [1 2] []"},
		{"a reassignment is called off", []Edit{reassign(4, 2), reassign()}, "1@0 [1 2 3] [1 2 3] []"},
		{"a new order and a preferred election", []Edit{reassign(3, 2, 1), ElectLeaders{Partitions: onlyPartition}}, "3@1 [3 2 1] [1 2 3] []"},
	} {
		p, _ := apply(t, threeOfFour(t), test.edits...).Partition(topicID(1), 0)
		if got := fmt.Sprintf("%d@%d %v %v %v", p.Leader, p.LeaderEpoch, p.Replicas, p.ISR, p.Eligible); got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}

func TestClusterEditsThatAreRefused(t *testing.T) {
	voter := SetMember{ID: 1, Node: 1, Address: "a:1", Votes: true, WantsVote: true}
	for _, test := range []struct {
		edits []Edit
		want  error
	}{
		{[]Edit{register(1), fence(1)}, kerr.StaleBrokerEpoch},
		{[]Edit{reassign(1, 9)}, kerr.InvalidReplicaAssignment},
		{[]Edit{reassign(1, 1)}, kerr.InvalidReplicaAssignment},
		{[]Edit{reassign()}, kerr.NoReassignmentInProgress},
		{[]Edit{RemoveNode{Node: 4}}, kerr.InvalidRequest},
		{[]Edit{fence(3), RemoveNode{Node: 3}}, kerr.InvalidRequest},
		{[]Edit{voter, SetVoter{Node: 1}}, kerr.InvalidRequest},
		{[]Edit{voter, SetMember{ID: 2, Node: 1}}, kerr.DuplicateVoter},
		{[]Edit{Expect{}, Expect{}}, ErrConflict},
		{[]Edit{Disband{}}, kerr.InvalidRequest},
	} {
		if _, err := threeOfFour(t).Apply(test.edits...); !errors.Is(err, test.want) {
			t.Errorf("%+v gave %v, want %v", test.edits, err, test.want)
		}
	}
}

// Whatever happens, the state can be read back, a new leader is complete, and no epoch has two leaders.
func TestOnlyCompleteReplicasAreElected(t *testing.T) {
	start := threeOfFour(t)
	rapid.Check(t, func(t *rapid.T) {
		image := start
		for range rapid.IntRange(1, 30).Draw(t, "steps") {
			old, _ := image.Partition(topicID(1), 0)
			broker, _ := image.Broker(rapid.Int32Range(1, 4).Draw(t, "node"))
			node, epoch := broker.ID, broker.Epoch
			faults := rapid.SampledFrom([]Faults{{}, {Offline: onlyPartition}, {Doubtful: onlyPartition}, {Lost: onlyPartition}}).Draw(t, "faults")
			next, err := image.Apply(rapid.SampledFrom([]Edit{
				RegisterBroker{Broker: broker, Faults: faults}, ReportFaults{Node: node, Epoch: epoch, Faults: faults}, place(node),
				SetBrokerState{node, epoch, Fenced}, SetBrokerState{node, epoch, Draining}, SetBrokerState{node, epoch, Active},
				changeISR(ISRChange{Epoch: old.Epoch, Lagging: []int32{node}}), changeISR(ISRChange{Epoch: old.Epoch, Dropped: old.Eligible}),
				changeISR(ISRChange{Epoch: old.Epoch, Joining: map[int32]int64{node: epoch}}),
				reassign(node), reassign(node, node%4+1), reassign(), ElectLeaders{Partitions: onlyPartition},
			}).Draw(t, "edit"))
			if err != nil {
				continue
			}
			p, _ := next.Partition(topicID(1), 0)
			if p.Leader != old.Leader && (p.LeaderEpoch <= old.LeaderEpoch || p.Leader != NoLeader && !old.IsComplete(p.Leader) && p.Leader != node) ||
				slices.ContainsFunc(p.Eligible, func(node int32) bool { return !old.IsComplete(node) || slices.Contains(p.ISR, node) }) {
				t.Fatalf("%+v became %+v", old, p)
			}
			shared, _ := next.Shared()
			if image, err = NewImage().Apply(Install{State: shared}); err != nil || !image.equal(next) {
				t.Fatalf("%s came back otherwise: %v", shared, err)
			}
		}
	})
}
