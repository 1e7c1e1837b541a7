// DescribeQuorum, versions 0 to 2. Version 1 brings times, and 2 the voters' addresses and directory ids.
//
// Any broker answers, with what the quorum's leader tells it. Offsets count the entries of Raft's log, and a
// directory id holds the id of the member. A lone broker is a quorum of one that has led from the start, whose offsets
// count commits. It has no controller listener, so its address is the one that clients use.

package api

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/peer"
	"github.com/cordwood/cordwood/internal/quorum"
)

const (
	metadataTopic    = "__cluster_metadata"
	firstQuorumEpoch = 1
	// progressTimeout bounds a question to the leader of the quorum or of a partition.
	progressTimeout = 2 * time.Second
)

var errNoQuorumLeader = fmt.Errorf("%w: the quorum has no leader that this broker can reach", kerr.NotLeaderForPartition)

func (c call) describeQuorum(ctx context.Context, request *kmsg.DescribeQuorumRequest) *kmsg.DescribeQuorumResponse {
	response := kmsg.NewPtrDescribeQuorumResponse()
	if err := c.needOnCluster(opDescribe); err != nil {
		response.ErrorCode, response.ErrorMessage = c.failure(err)
		return response
	}
	for _, topic := range request.Topics {
		answers := kmsg.DescribeQuorumResponseTopic{Topic: topic.Topic}
		for _, asked := range topic.Partitions {
			answer := kmsg.DescribeQuorumResponseTopicPartition{Partition: asked.Partition}
			// As in Kafka, the request must name the metadata's one partition and nothing else.
			if len(request.Topics) == 1 && len(topic.Partitions) == 1 && topic.Topic == metadataTopic && asked.Partition == 0 {
				view := c.quorumView(ctx)
				answer, response.Nodes = c.quorumState(view), c.voterAddresses(view)
			} else {
				answer.ErrorCode = c.code(kerr.UnknownTopicOrPartition)
			}
			answers.Partitions = append(answers.Partitions, answer)
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}

// quorumView is the leader's if that answers, and otherwise this node's.
func (c call) quorumView(ctx context.Context) extension.Quorum {
	cluster, self := c.replicas.Cluster(), c.replicas.NodeID()
	if cluster == nil {
		commits := c.replicas.Image().Sequence()
		return extension.Quorum{Leader: self, Term: firstQuorumEpoch, Applied: commits, FromLeader: true, Members: []extension.QuorumMember{{
			Node: self, Address: c.endpoint().String(), Votes: true, WantsVote: true, Progress: &extension.MemberProgress{Match: commits, Heard: true},
		}}}
	}
	return leadersView(ctx, cluster.Quorum)
}

// leadersView falls back on the node's own.
func leadersView(ctx context.Context, node *quorum.Node) extension.Quorum {
	own := viewOf(node)
	if leader, known := node.Image().Member(own.Leader); known && !own.FromLeader {
		ctx, cancel := context.WithTimeout(ctx, progressTimeout)
		defer cancel()
		if view, err := peer.Call(ctx, node.Network, leader.Address, extension.QuorumProgress, struct{}{}); err == nil && view.FromLeader {
			return view
		}
	}
	return own
}

func viewOf(node *quorum.Node) extension.Quorum {
	status := node.Status()
	view := extension.Quorum{Leader: status.Leader, Term: status.Term, Applied: status.Applied, FromLeader: status.Leader == node.NodeID}
	for _, member := range status.Members {
		described := extension.QuorumMember{Node: member.Node, ID: member.ID, Address: member.Address, Votes: member.Votes, WantsVote: member.WantsVote}
		if view.FromLeader {
			described.Progress = &extension.MemberProgress{
				Match: member.Match, SilenceMillis: member.Silence.Milliseconds(), Heard: !member.Gone && member.Silence < node.ElectionTimeout,
			}
		}
		view.Members = append(view.Members, described)
	}
	return view
}

func directoryID(member extension.QuorumMember) (id [16]byte) {
	binary.BigEndian.PutUint64(id[:], member.ID)
	return id
}

func (c call) quorumState(view extension.Quorum) (state kmsg.DescribeQuorumResponseTopicPartition) {
	if !view.FromLeader {
		state.ErrorCode, state.ErrorMessage = c.failure(errNoQuorumLeader)
		return state
	}
	state.LeaderID, state.LeaderEpoch, state.HighWatermark = view.Leader, int32(view.Term), int64(view.Applied)
	for _, member := range view.Members {
		described := kmsg.DescribeQuorumResponseTopicPartitionReplicaState{
			ReplicaID: member.Node, ReplicaDirectoryID: directoryID(member), LogEndOffset: int64(member.Progress.Match),
			LastFetchTimestamp: c.began.UnixMilli() - member.Progress.SilenceMillis, LastCaughtUpTimestamp: -1,
		}
		if member.Progress.Match >= view.Applied {
			described.LastCaughtUpTimestamp = described.LastFetchTimestamp
		}
		if member.Votes {
			state.CurrentVoters = append(state.CurrentVoters, described)
		} else {
			state.Observers = append(state.Observers, described)
		}
	}
	return state
}

func (c call) voterAddresses(view extension.Quorum) (nodes []kmsg.DescribeQuorumResponseNode) {
	listener := c.settings.Cluster.Controllers.Listener
	if c.replicas.Cluster() == nil {
		listener = c.client.Listener
	}
	for _, member := range view.Members {
		if host, portText, err := net.SplitHostPort(member.Address); err == nil && member.Votes {
			port, _ := strconv.ParseUint(portText, 10, 16)
			nodes = append(nodes, kmsg.DescribeQuorumResponseNode{
				NodeID: member.Node, Listeners: []kmsg.DescribeQuorumResponseNodeListener{{Name: listener, Host: host, Port: uint16(port)}},
			})
		}
	}
	return nodes
}
