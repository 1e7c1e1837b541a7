// TxnOffsetCommit, versions 0 to 6. Version 2 brings leader epochs, 3 the fencing of group members, 5 adds
// the group's partition to the transaction (KIP-890), and 6 names topics by id.

package api

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/group"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/txn"
	"github.com/cordwood/cordwood/log"
)

func (c call) txnOffsetCommit(ctx context.Context, request *kmsg.TxnOffsetCommitRequest) *kmsg.TxnOffsetCommitResponse {
	const loadInProgressVersion, byIDVersion = 2, 6
	commit := &group.Commit{
		Group: request.Group, MemberID: request.MemberID, InstanceID: request.InstanceID, Generation: request.Generation,
		ByTopicID: c.version >= byIDVersion, KnowsEpochs: c.version >= byIDVersion,
	}
	refusal := c.needToCommitInTransaction(request.TransactionalID, request.Group)
	for _, topic := range request.Topics {
		err := refusal
		if err == nil {
			err = c.needOnTopic(opRead, commit.ByTopicID, topic.Topic, topic.TopicID)
		}
		for _, p := range topic.Partitions {
			offset := group.Offset{Topic: topic.Topic, TopicID: topic.TopicID, Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Err: err}
			if p.Metadata != nil {
				offset.Metadata = *p.Metadata
			}
			commit.Offsets = append(commit.Offsets, offset)
		}
	}
	if c.groups.CheckTopics(ctx, commit) {
		if verified, err := c.verifyOffsets(ctx, request); err != nil {
			commit.Fail(err)
		} else {
			c.groups.CommitInTransaction(ctx, commit, verified)
		}
	}

	response, outcomes := kmsg.NewPtrTxnOffsetCommitResponse(), commit.Offsets
	for _, topic := range request.Topics {
		answers := kmsg.TxnOffsetCommitResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, outcome := range take(&outcomes, len(topic.Partitions)) {
			if c.version < loadInProgressVersion && errors.Is(outcome.Err, kerr.CoordinatorLoadInProgress) {
				outcome.Err = kerr.CoordinatorNotAvailable
			}
			answers.Partitions = append(answers.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: outcome.Partition, ErrorCode: c.code(outcome.Err)})
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}

// verifyOffsets returns the producer's leave to write to the group's partition of __consumer_offsets.
func (c call) verifyOffsets(ctx context.Context, request *kmsg.TxnOffsetCommitRequest) (log.Verified, error) {
	const kip890Version = 5
	if request.Group == "" {
		return log.Verified{}, kerr.InvalidGroupID // Now, or the request would begin a transaction.
	}
	index, err := c.groups.Partition(request.Group)
	if err != nil {
		return log.Verified{}, err
	}
	topic := c.replicas.Topic(replica.OffsetsTopic)
	partition, err := topic.Partition(index, replica.NoEpoch)
	if errors.Is(err, kerr.NotLeaderForPartition) {
		return log.Verified{}, kerr.NotCoordinator
	} else if err != nil {
		return log.Verified{}, recoded(kerr.CoordinatorNotAvailable, err)
	}
	verified, open := partition.Log.BeginVerification(request.ProducerID, request.ProducerEpoch)
	if open {
		return verified, nil
	}
	wanted := txn.Partition{Topic: replica.OffsetsTopic, Index: index}
	caller := c.caller(kip890Version, request.TransactionalID, request.ProducerID, request.ProducerEpoch)
	err = c.verify(ctx, kip890Version, caller, []txn.Partition{wanted})(wanted)
	if errors.Is(err, kerr.ConcurrentTransactions) {
		err = recoded(kerr.CoordinatorLoadInProgress, err) // Not every client retries the other here.
	}
	return verified, err
}
