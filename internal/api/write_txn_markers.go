// WriteTxnMarkers, versions 1 and 2. Version 2 says whether a marker follows KIP-890. Admin clients send
// it to abort a transaction that no coordinator knows of.
//
// The answer comes when the markers are durable. None is written to __transaction_state.

package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/txn"
	"github.com/cordwood/cordwood/log"
)

func (c call) writeTxnMarkers(ctx context.Context, request *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
	response := kmsg.NewPtrWriteTxnMarkersResponse()
	for _, asked := range request.Markers {
		var partitions []txn.Partition
		for _, topic := range asked.Topics {
			partitions = appendPartitions(partitions, topic.Topic, topic.Partitions)
		}
		partitions, _ = distinct(partitions, func(partition txn.Partition) txn.Partition { return partition })
		errs := c.writeMarkers(ctx, asked, partitions)

		answer := kmsg.WriteTxnMarkersResponseMarker{ProducerID: asked.ProducerID}
		for topic, indexes := range txn.ByTopic(partitions) {
			answers := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: topic}
			for i, index := range indexes {
				answers.Partitions = append(answers.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: index, ErrorCode: c.code(errs[i])})
			}
			answer.Topics, errs = append(answer.Topics, answers), errs[len(indexes):]
		}
		response.Markers = append(response.Markers, answer)
	}
	return response
}

func (c call) writeMarkers(ctx context.Context, asked kmsg.WriteTxnMarkersRequestMarker, partitions []txn.Partition) []error {
	if !c.holdsOnCluster(opAlter) && !c.mayOnCluster(opClusterAction) {
		return slices.Repeat([]error{kerr.ClusterAuthorizationFailed}, len(partitions))
	}
	if asked.ProducerID < 0 || asked.ProducerEpoch < 0 {
		return slices.Repeat([]error{errNoProducer}, len(partitions))
	}
	if c.warnings.Allow() {
		c.logger.Warn("a client is ending a transaction without its coordinator",
			"client", c.client.Remote, "producer_id", asked.ProducerID, "commit", asked.Committed, "partitions", len(partitions))
	}
	return c.transactions.WriteMarkers(ctx, log.Marker{
		ProducerID: asked.ProducerID, ProducerEpoch: asked.ProducerEpoch, Commit: asked.Committed,
		CoordinatorEpoch: asked.CoordinatorEpoch, RaisesEpoch: txn.Version(asked.TransactionVersion) >= txn.EpochPerTransaction,
	}, partitions)
}
