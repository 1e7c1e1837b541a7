// DescribeReplication is behind broker cluster status. It needs no quorum: it goes by the metadata that this broker
// has, and by what the partitions' leaders say in time.

package api

import (
	"cmp"
	"context"
	"slices"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

func (c call) describeReplication(ctx context.Context, request extension.ReplicationRequest) (answer extension.Replication, err error) {
	if !c.holdsOnCluster(opClusterAction) {
		err = c.needOnCluster(opDescribe)
	}
	image := c.replicas.Image()
	if err == nil {
		err = c.client.Reserve(min(image.PartitionCount()*entryBytes, maxAnswerBytes))
	}
	if err != nil {
		return answer, err
	}
	answer = extension.Replication{ClusterID: c.replicas.ClusterID(), Node: c.replicas.NodeID(), Replicas: c.troubledReplicas(image)}
	if request.LedOnly {
		answer.Replicas = slices.DeleteFunc(answer.Replicas, func(r extension.ReplicaStatus) bool { return r.Gap == nil })
		return answer, nil
	}
	answer.Quorum, answer.Brokers = c.quorumView(ctx), c.brokerStatuses(image)
	c.askLeaders(ctx, answer.Replicas)
	return answer, nil
}

func (c call) brokerStatuses(image *metadata.Image) (brokers []extension.BrokerStatus) {
	leads, replicas := map[int32]int{}, map[int32]int{}
	for topic := range image.Topics() {
		for state := range image.Partitions(topic.ID) {
			leads[c.replicas.Status(image, topic, state).Leader]++
			for _, node := range state.Replicas {
				replicas[node]++
			}
		}
	}
	registrations := image.Brokers()
	if c.replicas.Cluster() == nil {
		registrations = []metadata.Broker{{ID: c.replicas.NodeID(), State: metadata.Active, Rack: c.settings.Rack}}
	}
	for _, b := range registrations {
		status := extension.BrokerStatus{Node: b.ID, State: string(b.State), Rack: b.Rack, Leads: leads[b.ID], Replicas: replicas[b.ID]}
		if reachable, listens := c.broker(image, b.ID); listens {
			status.Address = reachable.String()
		}
		brokers = append(brokers, status)
	}
	return brokers
}

// troubledReplicas has a Gap for those whose leader this broker is.
func (c call) troubledReplicas(image *metadata.Image) []extension.ReplicaStatus {
	troubled := []extension.ReplicaStatus{}
	for topic := range image.Topics() {
		for state := range image.Partitions(topic.ID) {
			status := c.replicas.Status(image, topic, state)
			for _, node := range state.Replicas {
				r := extension.ReplicaStatus{Topic: topic.Name, Partition: state.Index, Node: node, Leader: status.Leader, Outlook: extension.Unknown}
				switch {
				case slices.Contains(status.Offline, node):
					r.State = extension.Offline
				case slices.Contains(state.ISR, node):
					continue
				case state.Target != nil && !slices.Contains(state.Original, node):
					r.State = extension.Adding
				default:
					r.State = extension.Lagging
				}
				if status.Leader == metadata.NoLeader && state.IsComplete(node) {
					r.Outlook = extension.Complete
				} else if status.Leader == c.replicas.NodeID() {
					c.measure(&r)
				}
				troubled = append(troubled, r)
			}
		}
	}
	return troubled
}

// measure leaves the outlook unknown if the partition has moved or cannot be read.
func (c call) measure(r *extension.ReplicaStatus) {
	topic := c.replicas.Topic(r.Topic)
	partition, _ := topic.Partition(r.Partition, replica.NoEpoch)
	for _, follower := range partition.Followers() {
		if follower.Node != r.Node {
			continue
		}
		offsets := partition.Log.Offsets()
		bytes, err := replica.BytesFrom(partition.Log, max(follower.Reached, offsets.Kept()))
		if err != nil {
			return
		}
		r.Outlook, r.Gap = extension.CatchUp, &extension.ReplicaGap{End: follower.Reached, LeaderStart: offsets.Kept(), LeaderEnd: offsets.End, Bytes: bytes}
		if follower.Reached < offsets.Kept() {
			r.Outlook = extension.Rebuild
		}
	}
}

// askLeaders fills in what the other brokers know.
func (c call) askLeaders(ctx context.Context, troubled []extension.ReplicaStatus) {
	var leaders []int32
	for _, r := range troubled {
		if r.Leader != metadata.NoLeader && r.Leader != c.replicas.NodeID() && !slices.Contains(leaders, r.Leader) {
			leaders = append(leaders, r.Leader)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, progressTimeout)
	defer cancel()
	type replicaKey struct {
		partitionKey
		node int32
	}
	measured := map[replicaKey]extension.ReplicaStatus{}
	request := func(int32) extension.ReplicationRequest { return extension.ReplicationRequest{LedOnly: true} }
	for _, answer := range replica.AskEach(ctx, c.replicas, leaders, extension.DescribeReplication, request, c.describeReplication) {
		for _, r := range answer.Value.Replicas {
			measured[replicaKey{partitionKey{r.Topic, r.Partition}, r.Node}] = r
		}
	}
	for i, r := range troubled {
		troubled[i] = cmp.Or(measured[replicaKey{partitionKey{r.Topic, r.Partition}, r.Node}], r)
	}
}
