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

func topicResource(name string) settingsResource {
	return settingsResource{kind: kmsg.ConfigResourceTypeTopic, name: name, title: fmt.Sprintf("topic %q", name)}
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

// liftThrottle reports whether there was one. The lists go last, since they are how it is found. A broker that is
// down keeps its rates, which do nothing without them. The caller names the moves that it has throttled itself, since
// the broker that is asked may not have heard of that yet.
func liftThrottle(ctx context.Context, broker *kgo.Client, own []reassignment) (bool, error) {
	topics, err := throttledTopics(ctx, broker, own)
	if err != nil || len(topics) == 0 {
		return false, refusal("look for a throttle", err, "")
	}
	if err := alterRunningBrokers(ctx, broker, nil, []string{leaderRateKey, followerRateKey}); err != nil {
		return false, err
	}
	for _, topic := range topics {
		if err := topicResource(topic).alter(ctx, broker, nil, []string{leaderReplicasKey, followerReplicasKey}); err != nil {
			return false, err
		}
	}
	return true, nil
}

// throttledTopics leaves out those whose settings cannot be read.
func throttledTopics(ctx context.Context, broker *kgo.Client, own []reassignment) (throttled []string, err error) {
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
	for _, topic := range response.Resources {
		isOwn := topic.ErrorCode == 0 && slices.ContainsFunc(own, func(move reassignment) bool { return move.Topic == topic.ResourceName })
		if isOwn || slices.ContainsFunc(topic.Configs, func(s kmsg.DescribeConfigsResponseResourceConfig) bool { return orBlank(s.Value) != "" }) {
			throttled = append(throttled, topic.ResourceName)
		}
	}
	return throttled, nil
}
