package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	classicGroup     = "classic"
	consumerGroup    = "consumer"
	consumerProtocol = "consumer"
	// groupsPerRequest bounds the size of an answer.
	groupsPerRequest = 500
)

// groupState is a group of either type.
type groupState struct {
	Group        string `json:"group"`
	Type         string `json:"type"`
	ProtocolType string `json:"protocol_type"`
	State        string `json:"state"`
	Assignor     string `json:"assignor"`
	Coordinator  int32  `json:"coordinator"`
	// Lag is nil if the group has no offsets, or the end of a partition in which it has one is not known.
	Lag        *int64           `json:"lag"`
	Members    []groupMember    `json:"members"`
	Partitions []groupPartition `json:"partitions"`
}

type groupMember struct {
	ID         string  `json:"member_id"`
	InstanceID *string `json:"instance_id"`
	ClientID   string  `json:"client_id"`
	Host       string  `json:"host"`
	assigned   kadm.TopicsSet
}

type groupPartition struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Member    *string `json:"member_id"`
	Offset    *int64  `json:"offset"`
	Start     *int64  `json:"start_offset"`
	End       *int64  `json:"end_offset"`
	Lag       *int64  `json:"lag"`
	// Missed counts the offsets from Offset to Start.
	Missed *int64 `json:"missed"`
}

func (p groupPartition) remark() string {
	switch {
	case p.End == nil:
		return "the partition is offline"
	case p.Offset == nil:
		return ""
	case *p.Missed > 0:
		return fmt.Sprintf("behind the start: %s went unread", plural(*p.Missed, "offset"))
	case *p.Offset > *p.End:
		return "beyond the end"
	}
	return ""
}

// lookUpGroup describes a group that must exist.
func lookUpGroup(ctx context.Context, admin *kadm.Client, name string) (*groupState, error) {
	groups, err := describeGroups(ctx, admin, []string{name})
	if err == nil && groups[name] == nil {
		err = noSuchGroup(name)
	}
	return groups[name], err
}

func noSuchGroup(name string) error {
	return fmt.Errorf(`there is no consumer group %q; see "broker group list"`, name)
}

// checkIdle returns an error if the group has members.
func (g *groupState) checkIdle() error {
	if len(g.Members) == 0 {
		return nil
	}
	advice := "stop them first"
	if slices.ContainsFunc(g.Members, func(m groupMember) bool { return m.InstanceID != nil }) {
		advice += `, and take out the static ones with "broker group remove-member"`
	}
	return fmt.Errorf("group %q has %s, such as client %q at %s; %s", g.Group, plural(len(g.Members), "member"), g.Members[0].ClientID, g.Members[0].Host, advice)
}

// describeGroups leaves out the groups that do not exist, and share and Streams groups. With an error it returns what it has
// learned by then.
func describeGroups(ctx context.Context, admin *kadm.Client, names []string) (map[string]*groupState, error) {
	groups := map[string]*groupState{}
	for some := range slices.Chunk(names, groupsPerRequest) {
		err := askCoordinators(ctx, func() error {
			found, err := describeMembers(ctx, admin, some)
			maps.Copy(groups, found)
			return cmp.Or(err, addOffsets(ctx, admin, found))
		})
		if err != nil && len(names) == 1 {
			return groups, refusal(fmt.Sprintf("describe group %q", names[0]), err, "")
		} else if err != nil {
			return groups, refusal("describe every group", err, "")
		}
	}
	return groups, nil
}

func describeMembers(ctx context.Context, admin *kadm.Client, names []string) (map[string]*groupState, error) {
	groups, others, hasBothTypes := map[string]*groupState{}, []string{}, false
	classic, err := admin.DescribeGroups(ctx, names...)
	for name, g := range classic {
		switch notFound := errors.Is(g.Err, kerr.GroupIDNotFound); {
		case notFound, g.Err == nil && g.State == "Dead": // Kafka says the latter before 4.0.
			others, hasBothTypes = append(others, name), notFound
		case g.Err != nil:
			err = cmp.Or(err, g.Err)
		default:
			groups[name] = classicState(g)
		}
	}
	if len(others) == 0 {
		return groups, err
	}
	consumer, consumerErr := admin.DescribeConsumerGroups(ctx, others...)
	for name, g := range consumer {
		if g.Err == nil {
			groups[name] = consumerState(g)
		} else if !errors.Is(g.Err, kerr.GroupIDNotFound) && !errors.Is(g.Err, kerr.UnsupportedVersion) {
			consumerErr = cmp.Or(consumerErr, g.Err)
		}
	}
	if hasBothTypes {
		err = cmp.Or(err, consumerErr)
	}
	return groups, err
}

// classicState shows no assignments for members that are not consumers. Those of Connect's workers hold only the latest change.
func classicState(g kadm.DescribedGroup) *groupState {
	state := &groupState{
		Group: g.Group, Type: classicGroup, ProtocolType: g.ProtocolType, State: g.State, Assignor: g.Protocol,
		Coordinator: g.Coordinator.NodeID, Members: []groupMember{},
	}
	for _, m := range g.Members {
		member := groupMember{ID: m.MemberID, InstanceID: m.InstanceID, ClientID: m.ClientID, Host: strings.TrimPrefix(m.ClientHost, "/")}
		if assignment, isConsumer := m.Assigned.AsConsumer(); isConsumer {
			for _, topic := range assignment.Topics {
				member.assigned.Add(topic.Topic, topic.Partitions...)
			}
		}
		state.Members = append(state.Members, member)
	}
	return state
}

func consumerState(g kadm.DescribedConsumerGroup) *groupState {
	state := &groupState{
		Group: g.Group, Type: consumerGroup, ProtocolType: consumerProtocol, State: g.State, Assignor: g.AssignorName,
		Coordinator: g.Coordinator.NodeID, Members: []groupMember{},
	}
	for _, m := range g.Members {
		state.Members = append(state.Members, groupMember{
			ID: m.MemberID, InstanceID: m.InstanceID, ClientID: m.ClientID, Host: strings.TrimPrefix(m.ClientHost, "/"), assigned: m.Assignment,
		})
	}
	return state
}

// addOffsets reads the offsets before the ends, so that a group that keeps up is not found beyond them.
func addOffsets(ctx context.Context, admin *kadm.Client, groups map[string]*groupState) error {
	fetched := admin.FetchManyOffsets(ctx, slices.Collect(maps.Keys(groups))...)
	var all kadm.TopicsSet
	for name, g := range groups {
		if err := cmp.Or(fetched[name].Err, fetched[name].Fetched.Error()); err != nil {
			return err
		}
		g.Partitions = groupPartitions(g.Members, fetched[name].Fetched)
		for _, p := range g.Partitions {
			all.Add(p.Topic, p.Partition)
		}
	}
	bounds, err := listBounds(ctx, admin, all.Topics())
	if err != nil {
		return err
	}
	for _, g := range groups {
		g.measure(bounds)
	}
	return nil
}

// groupPartitions returns those that are assigned or have an offset, in order.
func groupPartitions(members []groupMember, offsets kadm.OffsetResponses) []groupPartition {
	offsets.DeleteFunc(func(o kadm.OffsetResponse) bool { return o.At < 0 })
	all, holders := offsets.Partitions(), map[topicPartition]*string{}
	for _, member := range members {
		member.assigned.Each(func(topic string, index int32) {
			all.Add(topic, index)
			holders[topicPartition{topic, index}] = &member.ID
		})
	}
	partitions := []groupPartition{}
	for _, topic := range all.Sorted() {
		for _, index := range topic.Partitions {
			p := groupPartition{Topic: topic.Topic, Partition: index, Member: holders[topicPartition{topic.Topic, index}]}
			if offset, found := offsets.Lookup(topic.Topic, index); found {
				p.Offset = &offset.At
			}
			partitions = append(partitions, p)
		}
	}
	return partitions
}

func (g *groupState) measure(bounds partitionBounds) {
	var total int64
	committed, measured := 0, 0
	for i := range g.Partitions {
		p := &g.Partitions[i]
		start, end, err := bounds.of(p.Topic, p.Partition)
		if err == nil {
			p.Start, p.End = &start, &end
		}
		if p.Offset == nil {
			continue
		}
		if committed++; err == nil {
			p.Lag, p.Missed = new(max(end-max(*p.Offset, start), 0)), new(max(start-*p.Offset, 0))
			total, measured = total+*p.Lag, measured+1
		}
	}
	if committed > 0 && measured == committed {
		g.Lag = &total
	}
}

type topicPartition struct {
	topic     string
	partition int32
}

func (p topicPartition) String() string { return fmt.Sprintf("%s-%d", p.topic, p.partition) }

// partitionBounds has the starts and ends of the partitions of some topics.
type partitionBounds struct{ starts, ends kadm.ListedOffsets }

// listBounds does not fail because some leaders do not answer.
func listBounds(ctx context.Context, admin *kadm.Client, topics []string) (bounds partitionBounds, err error) {
	if len(topics) == 0 {
		return bounds, nil
	}
	var startErr, endErr error
	bounds.starts, startErr = admin.ListStartOffsets(ctx, topics...)
	bounds.ends, endErr = admin.ListEndOffsets(ctx, topics...)
	for _, err := range []error{startErr, endErr} {
		if _, partial := errors.AsType[*kadm.ShardErrors](err); err != nil && !partial {
			return bounds, err
		}
	}
	return bounds, nil
}

func (b partitionBounds) of(topic string, partition int32) (start, end int64, err error) {
	if start, err = listedOffset(b.starts, topic, partition); err == nil {
		end, err = listedOffset(b.ends, topic, partition)
	}
	return start, end, err
}

func listedOffset(offsets kadm.ListedOffsets, topic string, partition int32) (int64, error) {
	offset, found := offsets.Lookup(topic, partition)
	if !found {
		return 0, kerr.LeaderNotAvailable
	}
	return offset.Offset, offset.Err
}
