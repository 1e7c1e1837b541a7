package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A throttle is a rate on each broker and a list of replicas in each topic, for leaders and for followers. These are the
// settings that Kafka's tool uses too, so either can lift what the other has set.
const (
	leaderRateKey       = "leader.replication.throttled.rate"
	followerRateKey     = "follower.replication.throttled.rate"
	leaderReplicasKey   = "leader.replication.throttled.replicas"
	followerReplicasKey = "follower.replication.throttled.replicas"
)

// copying returns the moves that add a replica. The others need no throttle.
func copying(moves []reassignment) []reassignment {
	return slices.DeleteFunc(slices.Clone(moves), func(move reassignment) bool { return len(without(move.To, move.From)) == 0 })
}

// setThrottle replaces the lists of the moves' topics, so it must be given all the moves that are running.
func setThrottle(ctx context.Context, broker *kgo.Client, moves []reassignment, rate byteRate) error {
	leaders, followers := map[string][]string{}, map[string][]string{}
	for _, move := range moves {
		for _, node := range move.From {
			leaders[move.Topic] = append(leaders[move.Topic], fmt.Sprintf("%d:%d", move.Partition, node))
		}
		for _, node := range without(move.To, move.From) {
			followers[move.Topic] = append(followers[move.Topic], fmt.Sprintf("%d:%d", move.Partition, node))
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(followers)) {
		lists := map[string]string{leaderReplicasKey: strings.Join(leaders[topic], ","), followerReplicasKey: strings.Join(followers[topic], ",")}
		if err := topicResource(topic).alter(ctx, broker, lists, nil); err != nil {
			return err
		}
	}
	if len(followers) == 0 {
		return nil // Nothing is copied.
	}
	bytes := fmt.Sprint(int64(rate.byteSize))
	return alterRunningBrokers(ctx, broker, map[string]string{leaderRateKey: bytes, followerRateKey: bytes}, nil)
}

func alterRunningBrokers(ctx context.Context, broker *kgo.Client, set map[string]string, unset []string) error {
	nodes, err := runningBrokers(ctx, broker, noBroker)
	for _, node := range nodes {
		if err := brokerResource(node).alter(ctx, broker, set, unset); err != nil {
			return err
		}
	}
	return err
}

// throttleScope says whose lists of replicas are lifted. Other than in an own move's topic, a list that is * stays, since no
// reassignment sets that.
type throttleScope struct {
	// own are the moves that the command has throttled itself. The broker that is asked may not have heard of that yet.
	own []reassignment
	// ended are other moves whose topics have none running any more.
	ended []reassignment
	// all takes in every topic, for moves that have ended unseen.
	all bool
}

func movesTopic(moves []reassignment, topic string) bool {
	return slices.ContainsFunc(moves, func(move reassignment) bool { return move.Topic == topic })
}

// liftThrottle reports whether there was one. The brokers keep their rates while another topic is throttled, and so does one
// that is down. The lists go last, since they are how a throttle is found.
func liftThrottle(ctx context.Context, broker *kgo.Client, scope throttleScope) (bool, error) {
	lists, err := throttledReplicas(ctx, broker)
	var topics []string
	ratesInUse := false
	for topic, replicas := range lists {
		inScope := len(replicas) > 0 && !slices.Contains(replicas, "*") && (scope.all || movesTopic(scope.ended, topic))
		if inScope || movesTopic(scope.own, topic) {
			topics = append(topics, topic)
		} else if len(replicas) > 0 {
			ratesInUse = true
		}
	}
	if err != nil || len(topics) == 0 {
		return false, refusal("look for a throttle", err, "")
	}
	if !ratesInUse {
		if err := alterRunningBrokers(ctx, broker, nil, []string{leaderRateKey, followerRateKey}); err != nil {
			return false, err
		}
	}
	for _, topic := range topics {
		if err := topicResource(topic).alter(ctx, broker, nil, []string{leaderReplicasKey, followerReplicasKey}); err != nil {
			return false, err
		}
	}
	return true, nil
}

// throttledReplicas returns the lists that are not empty, for each topic whose settings can be read.
func throttledReplicas(ctx context.Context, broker *kgo.Client) (map[string][]string, error) {
	topics, err := kadm.NewClient(broker).ListTopicsWithInternal(ctx)
	if err != nil || len(topics) == 0 {
		return nil, err
	}
	request := kmsg.NewPtrDescribeConfigsRequest()
	for name := range topics {
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: []string{leaderReplicasKey, followerReplicasKey},
		})
	}
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return nil, err
	}
	lists := map[string][]string{}
	for _, topic := range response.Resources {
		if topic.ErrorCode == 0 {
			lists[topic.ResourceName] = nil
		}
		for _, setting := range topic.Configs {
			if list := strings.TrimSpace(orBlank(setting.Value)); list != "" {
				lists[topic.ResourceName] = append(lists[topic.ResourceName], list)
			}
		}
	}
	return lists, nil
}
