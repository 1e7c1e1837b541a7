// AddRaftVoter, versions 0 and 1, and RemoveRaftVoter and UnregisterBroker, version 0.
//
// Unlike in Kafka, a node says itself where it listens and which disks it has, so AddRaftVoter takes only its id. A
// change is refused if the voters that are running would be no majority after it, and a node is unregistered only
// once it has stopped and has no replicas. It then leaves the quorum too.

package api

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
)

// A request waits this long for the quorum's leader to bring a change about, unless it has a timeout of its own.
const (
	memberChangeWait    = 10 * time.Second
	maxMemberChangeWait = 5 * time.Minute
)

var errLone = fmt.Errorf("%w: this broker runs alone; see docs/cluster.md", kerr.InvalidRequest)

func (c call) addRaftVoter(ctx context.Context, request *kmsg.AddRaftVoterRequest) *kmsg.AddRaftVoterResponse {
	member, _, err := c.member(ctx, request.ClusterID, request.VoterID)
	if err == nil && member.Votes && member.WantsVote {
		err = fmt.Errorf("%w: node %d votes already", kerr.DuplicateVoter, member.Node)
	}
	if err == nil {
		wait := min(time.Duration(request.TimeoutMillis)*time.Millisecond, maxMemberChangeWait)
		if c.version >= 1 && !request.AckWhenCommitted {
			wait = 0
		}
		err = c.setVoter(ctx, metadata.SetVoter{Node: request.VoterID, Votes: true}, wait)
	}
	response := kmsg.NewPtrAddRaftVoterResponse()
	response.ErrorCode, response.ErrorMessage = c.failure(err)
	return response
}

func (c call) removeRaftVoter(ctx context.Context, request *kmsg.RemoveRaftVoterRequest) *kmsg.RemoveRaftVoterResponse {
	member, view, err := c.member(ctx, request.ClusterID, request.VoterID)
	switch {
	case err != nil:
	case !member.Votes && !member.WantsVote:
		err = fmt.Errorf("%w: node %d is no voter", kerr.VoterNotFound, request.VoterID)
	case request.VoterDirectoryID != [16]byte{} && request.VoterDirectoryID != directoryID(member):
		err = fmt.Errorf("%w: node %d has another directory id", kerr.VoterNotFound, request.VoterID)
	default:
		err = checkMajorityWithout(view, member.Node)
	}
	if err == nil {
		err = c.setVoter(ctx, metadata.SetVoter{Node: request.VoterID}, memberChangeWait)
	}
	response := kmsg.NewPtrRemoveRaftVoterResponse()
	response.ErrorCode, response.ErrorMessage = c.failure(err)
	return response
}

func (c call) unregisterBroker(ctx context.Context, request *kmsg.UnregisterBrokerRequest) *kmsg.UnregisterBrokerResponse {
	member, _, err := c.member(ctx, nil, request.BrokerID)
	if errors.Is(err, errLone) && request.BrokerID != c.replicas.NodeID() {
		err = kerr.BrokerIDNotRegistered
	}
	if err == nil && member.Progress != nil && member.Progress.Heard {
		err = fmt.Errorf("%w: node %d is running; stop it first", kerr.InvalidRequest, member.Node)
	}
	if err == nil {
		_, err = c.replicas.Commit(metadata.RemoveNode{Node: request.BrokerID})
	}
	if err == nil {
		c.logger.Info("removed a node from the cluster", "node", request.BrokerID, "principal", c.client.Principal)
	}
	response := kmsg.NewPtrUnregisterBrokerResponse()
	response.ErrorCode, response.ErrorMessage = c.failure(err)
	return response
}

// member makes the checks that the three share. It returns the zero value for a node that is no member.
func (c call) member(ctx context.Context, clusterID *string, node int32) (member extension.QuorumMember, view extension.Quorum, _ error) {
	switch err := c.needOnCluster(opAlter); {
	case err != nil:
		return member, view, err
	case clusterID != nil && *clusterID != c.replicas.ClusterID():
		return member, view, fmt.Errorf("%w: this is cluster %s", kerr.InconsistentClusterID, c.replicas.ClusterID())
	case c.replicas.Cluster() == nil:
		return member, view, errLone
	}
	if view = c.quorumView(ctx); !view.FromLeader {
		return member, view, errNoQuorumLeader
	}
	if i := slices.IndexFunc(view.Members, func(m extension.QuorumMember) bool { return m.Node == node }); i >= 0 {
		member = view.Members[i]
	}
	return member, view, nil
}

func checkMajorityWithout(view extension.Quorum, node int32) error {
	var staying, silent []int32
	for _, member := range view.Members {
		if member.Votes && member.Node != node {
			if staying = append(staying, member.Node); !member.Progress.Heard {
				silent = append(silent, member.Node)
			}
		}
	}
	if len(silent) > 0 && 2*len(silent) >= len(staying) {
		return fmt.Errorf("%w: that would stop the quorum, since %v of the voters %v cannot be heard; remove those first", kerr.InvalidRequest, silent, staying)
	}
	return nil
}

// setVoter waits for the change only if wait is positive.
func (c call) setVoter(ctx context.Context, edit metadata.SetVoter, wait time.Duration) error {
	if _, err := c.replicas.Commit(edit); err != nil {
		return err
	}
	c.logger.Info("asked the quorum to change its voters", "node", edit.Node, "votes", edit.Votes, "principal", c.client.Principal)
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for wait > 0 {
		image, changed := c.replicas.Watch()
		if member, _ := image.Member(edit.Node); member.Votes == edit.Votes {
			break
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return fmt.Errorf("%w: the change is recorded, and will come about when the nodes have caught up", kerr.RequestTimedOut)
		}
	}
	return nil
}
