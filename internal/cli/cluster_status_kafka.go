package cli

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/extension"
)

// kafkaFetchTimeout is the default of Kafka's controller.quorum.fetch.timeout.ms.
const kafkaFetchTimeout = 2 * time.Second

// describeKafkaCluster puts together what Kafka's own requests can tell. Only Metadata must be answered. The result's Node
// is noBroker, since several may have a part in it.
func describeKafkaCluster(ctx context.Context, broker *kgo.Client) (extension.Replication, error) {
	cluster, err := kadm.NewClient(broker).Metadata(ctx)
	if err != nil {
		return extension.Replication{}, err
	}
	brokers, adding := kafkaBrokers(ctx, broker, cluster), map[topicPartition][]int32{}
	moves, _ := listReassignments(ctx, broker) // Without them, a new replica shows as lagging.
	for _, move := range moves {
		adding[topicPartition{move.Topic, move.Partition}] = without(move.To, move.From)
	}
	status := extension.Replication{ClusterID: cluster.Cluster, Node: noBroker, Quorum: kafkaQuorum(ctx, broker), Replicas: []extension.ReplicaStatus{}}
	for _, topic := range cluster.Topics.Sorted() {
		for _, p := range topic.Partitions.Sorted() {
			for _, node := range p.Replicas {
				b := cmp.Or(brokers[node], &extension.BrokerStatus{Node: node, State: "fenced"})
				if brokers[node], b.Replicas = b, b.Replicas+1; node == p.Leader {
					b.Leads++
				}
				r := extension.ReplicaStatus{Topic: p.Topic, Partition: p.Partition, Node: node, Leader: p.Leader, State: extension.Lagging, Outlook: extension.Unknown}
				switch {
				case slices.Contains(p.OfflineReplicas, node):
					r.State = extension.Offline
				case slices.Contains(p.ISR, node):
					continue
				case slices.Contains(adding[topicPartition{p.Topic, p.Partition}], node):
					r.State = extension.Adding
				}
				status.Replicas = append(status.Replicas, r)
			}
		}
	}
	for _, b := range brokers {
		status.Brokers = append(status.Brokers, *b)
	}
	slices.SortFunc(status.Brokers, func(a, b extension.BrokerStatus) int { return cmp.Compare(a.Node, b.Node) })
	return status, nil
}

// kafkaBrokers includes those that are fenced, from Kafka 4.0 on.
func kafkaBrokers(ctx context.Context, broker *kgo.Client, cluster kadm.Metadata) map[int32]*extension.BrokerStatus {
	brokers := map[int32]*extension.BrokerStatus{}
	add := func(node int32, state, host string, port int32, rack *string) {
		brokers[node] = &extension.BrokerStatus{Node: node, State: state, Address: net.JoinHostPort(host, fmt.Sprint(port)), Rack: orBlank(rack)}
	}
	for _, b := range cluster.Brokers {
		add(b.NodeID, "active", b.Host, b.Port, b.Rack)
	}
	request := kmsg.NewPtrDescribeClusterRequest()
	request.IncludeFencedBrokers = true
	if response, err := request.RequestWith(ctx, broker); err == nil {
		for _, b := range response.Brokers {
			if b.IsFenced {
				add(b.NodeID, "fenced", b.Host, b.Port, b.Rack)
			}
		}
	}
	return brokers
}

// kafkaQuorum has no leader and no members if the broker does not describe it.
func kafkaQuorum(ctx context.Context, broker *kgo.Client) extension.Quorum {
	request := kmsg.NewPtrDescribeQuorumRequest()
	request.Topics = []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}}}
	response, err := request.RequestWith(ctx, broker)
	if err != nil || len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 || response.Topics[0].Partitions[0].ErrorCode != 0 {
		return extension.Quorum{Leader: noBroker, Members: []extension.QuorumMember{}}
	}
	state := response.Topics[0].Partitions[0]
	quorum := extension.Quorum{Leader: state.LeaderID, Term: uint64(state.LeaderEpoch), Applied: uint64(max(state.HighWatermark, 0)), FromLeader: true}
	all := slices.Concat(state.CurrentVoters, state.Observers)
	var now int64 // The leader gives its own clock as its last fetch.
	for _, replica := range all {
		now = max(now, replica.LastFetchTimestamp)
	}
	for i, replica := range all {
		member := extension.QuorumMember{Node: replica.ReplicaID, Votes: i < len(state.CurrentVoters), WantsVote: i < len(state.CurrentVoters)}
		if silence := now - replica.LastFetchTimestamp; replica.LastFetchTimestamp >= 0 {
			member.Progress = &extension.MemberProgress{
				Match: uint64(max(replica.LogEndOffset, 0)), SilenceMillis: silence, Heard: silence < kafkaFetchTimeout.Milliseconds(),
			}
		}
		quorum.Members = append(quorum.Members, member)
	}
	return quorum
}
