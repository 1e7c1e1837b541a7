// WriteTxnMarkers, versions 1 and 2. Version 2 says whether a marker follows KIP-890. Coordinators send it
// to partitions' leaders, and admin clients to abort a transaction that no coordinator knows of.
//
// The answer comes when the markers are durable. None is written to __transaction_state.

package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/txn"
)

func (c call) writeTxnMarkers(ctx context.Context, request *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
	var refusal error
	if !c.holdsOnCluster(opAlter) && !c.mayOnCluster(opClusterAction) {
		refusal = kerr.ClusterAuthorizationFailed
	}
	response := &kmsg.WriteTxnMarkersResponse{Markers: make([]kmsg.WriteTxnMarkersResponseMarker, len(request.Markers))}
	wait, fromCoordinator := txn.MarkerWait(request)
	if !fromCoordinator {
		for i := range request.Markers {
			response.Markers[i] = c.writeMarker(ctx, &request.Markers[i], false, refusal)
		}
		return response
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	sideBySide(len(request.Markers), func(i int) { response.Markers[i] = c.writeMarker(ctx, &request.Markers[i], true, refusal) })
	return response
}

func (c call) writeMarker(ctx context.Context, asked *kmsg.WriteTxnMarkersRequestMarker, fromCoordinator bool, refusal error) kmsg.WriteTxnMarkersResponseMarker {
	var partitions []txn.Partition
	for _, topic := range asked.Topics {
		partitions = appendPartitions(partitions, topic.Topic, topic.Partitions)
	}
	partitions, _ = distinct(partitions, func(partition txn.Partition) txn.Partition { return partition })
	if refusal == nil && (asked.ProducerID < 0 || asked.ProducerEpoch < 0) {
		refusal = errNoProducer
	}
	errs := slices.Repeat([]error{refusal}, len(partitions))
	if refusal == nil {
		if !fromCoordinator && c.warnings.Allow() {
			c.logger.Warn("a client is ending a transaction without its coordinator",
				"client", c.client.Remote, "producer_id", asked.ProducerID, "commit", asked.Committed, "partitions", len(partitions))
		}
		errs = c.transactions.WriteMarkers(ctx, txn.MarkerOf(asked, fromCoordinator), partitions)
	}

	answer := kmsg.WriteTxnMarkersResponseMarker{ProducerID: asked.ProducerID}
	for topic, indexes := range txn.ByTopic(partitions) {
		answers := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: topic}
		for i, index := range indexes {
			answers.Partitions = append(answers.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: index, ErrorCode: c.code(errs[i])})
		}
		answer.Topics, errs = append(answer.Topics, answers), errs[len(indexes):]
	}
	return answer
}
