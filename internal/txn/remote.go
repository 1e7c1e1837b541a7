package txn

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/log"
)

// Brokers send each other Kafka's requests, with these tagged fields, each of 8 bytes.
const (
	// waitTag, on WriteTxnMarkers, says that it is from a coordinator, and for how many milliseconds it may wait.
	waitTag = 20000 + iota
	// decidedTag, on each of its markers, has log.Marker's TimestampMs.
	decidedTag
	// plansTag, on AddPartitionsToTxn, counts the changes to topics that the sender has seen.
	plansTag
)

const (
	// briefWait is how long markers are first given to become durable. Those that need longer travel apart from
	// then on, and are given markerTimeout, so that they do not hold up the answers for others.
	briefWait = time.Second
	// catchUpWait is how long a coordinator waits for the metadata that a partition's leader has.
	catchUpWait = time.Second
)

var (
	errUnanswered = fmt.Errorf("%w: the other broker gave no answer for it", kerr.NetworkException)
	errBehind     = fmt.Errorf("%w: its metadata is behind", kerr.CoordinatorLoadInProgress)
)

func setTag(tags *kmsg.Tags, key uint32, value int64) {
	tags.Set(key, binary.BigEndian.AppendUint64(nil, uint64(value)))
}

// tag returns 0 for a field that is missing.
func tag(tags *kmsg.Tags, key uint32) (value int64) {
	tags.Each(func(found uint32, field []byte) {
		if found == key && len(field) == 8 {
			value = max(int64(binary.BigEndian.Uint64(field)), 0)
		}
	})
	return value
}

// MarkerWait reports whether a request is a coordinator's, and how long its markers may be waited for.
func MarkerWait(request *kmsg.WriteTxnMarkersRequest) (wait time.Duration, fromCoordinator bool) {
	ms := min(tag(&request.UnknownTags, waitTag), markerTimeout.Milliseconds())
	return time.Duration(ms) * time.Millisecond, ms > 0
}

// MarkerOf returns the marker that a request asks for.
func MarkerOf(asked *kmsg.WriteTxnMarkersRequestMarker, fromCoordinator bool) log.Marker {
	marker := log.Marker{
		ProducerID: asked.ProducerID, ProducerEpoch: asked.ProducerEpoch, Commit: asked.Committed,
		CoordinatorEpoch: asked.CoordinatorEpoch, RaisesEpoch: Version(asked.TransactionVersion) >= EpochPerTransaction,
	}
	if fromCoordinator {
		marker.TimestampMs, marker.MayBeLate = tag(&asked.UnknownTags, decidedTag), true
	}
	return marker
}

// remote is a coordinator's way to the other brokers.
type remote struct {
	markers, slowMarkers *courier[log.Marker]
	checks               *courier[Caller]
}

func (c *Coordinator) newRemote(ctx context.Context) remote {
	markers := func(wait time.Duration) *courier[log.Marker] {
		return newCourier(ctx, wait, func(ctx context.Context, node int32, parcels []*parcel[log.Marker]) error {
			return c.carryMarkers(ctx, node, wait, parcels)
		})
	}
	return remote{markers: markers(briefWait), slowMarkers: markers(markerTimeout), checks: newCourier(ctx, catchUpWait+finishWait, c.carryChecks)}
}

func (r remote) close() {
	r.markers.close()
	r.slowMarkers.close()
	r.checks.close()
}

func (c *Coordinator) carryMarkers(ctx context.Context, node int32, wait time.Duration, parcels []*parcel[log.Marker]) error {
	request := &kmsg.WriteTxnMarkersRequest{Version: 2}
	setTag(&request.UnknownTags, waitTag, wait.Milliseconds())
	for _, p := range parcels {
		marker := kmsg.WriteTxnMarkersRequestMarker{
			ProducerID: p.content.ProducerID, ProducerEpoch: p.content.ProducerEpoch, Committed: p.content.Commit, CoordinatorEpoch: p.content.CoordinatorEpoch,
		}
		if p.content.RaisesEpoch {
			marker.TransactionVersion = int8(EpochPerTransaction)
		}
		setTag(&marker.UnknownTags, decidedTag, p.content.TimestampMs)
		for topic, indexes := range ByTopic(p.partitions) {
			marker.Topics = append(marker.Topics, kmsg.WriteTxnMarkersRequestMarkerTopic{Topic: topic, Partitions: indexes})
		}
		request.Markers = append(request.Markers, marker)
	}
	response, err := replica.Ask[*kmsg.WriteTxnMarkersResponse](ctx, c.replicas, node, request)
	if err != nil {
		return err
	}
	for i, marker := range response.Markers[:min(len(response.Markers), len(parcels))] {
		for _, topic := range marker.Topics {
			for _, answer := range topic.Partitions {
				parcels[i].answers[Partition{Topic: topic.Topic, Index: answer.Partition}] = kerr.ErrorForCode(answer.ErrorCode)
			}
		}
	}
	return nil
}

func (c *Coordinator) carryChecks(ctx context.Context, node int32, parcels []*parcel[Caller]) error {
	request := &kmsg.AddPartitionsToTxnRequest{Version: 5}
	setTag(&request.UnknownTags, plansTag, int64(c.replicas.Image().Expect().Plans))
	for _, p := range parcels {
		transaction := kmsg.AddPartitionsToTxnRequestTransaction{
			TransactionalID: p.content.TransactionalID, ProducerID: p.content.Producer.ID, ProducerEpoch: p.content.Producer.Epoch,
			VerifyOnly: p.content.Version == Classic,
		}
		for topic, indexes := range ByTopic(p.partitions) {
			transaction.Topics = append(transaction.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic{Topic: topic, Partitions: indexes})
		}
		request.Transactions = append(request.Transactions, transaction)
	}
	response, err := replica.Ask[*kmsg.AddPartitionsToTxnResponse](ctx, c.replicas, node, request)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err != nil {
		if errors.Is(err, kerr.ClusterAuthorizationFailed) {
			c.warn("a coordinator refuses this broker, which needs the right ClusterAction", parcels[0].content.TransactionalID, err)
		}
		return err
	}
	for i, transaction := range response.Transactions[:min(len(response.Transactions), len(parcels))] {
		for _, topic := range transaction.Topics {
			for _, answer := range topic.Partitions {
				parcels[i].answers[Partition{Topic: topic.Topic, Index: answer.Partition}] = kerr.ErrorForCode(answer.ErrorCode)
			}
		}
	}
	return nil
}

// AwaitSender waits until this broker knows the topics that the sender of a request knew. So a partition that
// is in a transaction and not in the coordinator's metadata has been deleted, and needs no marker.
func (c *Coordinator) AwaitSender(ctx context.Context, request *kmsg.AddPartitionsToTxnRequest) error {
	ctx, cancel := context.WithTimeout(ctx, catchUpWait)
	defer cancel()
	for plans := uint64(tag(&request.UnknownTags, plansTag)); ; {
		image, changed := c.replicas.Watch()
		if image.Expect().Plans >= plans {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return errBehind
		}
	}
}

// Verify asks the caller's coordinator, wherever that is, whether it may write to partitions that this broker
// leads. Under KIP-890 they are added to its transaction. Otherwise those that are not in it are returned.
func (c *Coordinator) Verify(ctx context.Context, caller Caller, partitions []Partition) (missing map[Partition]bool, err error) {
	node := c.replicas.NodeID()
	if c.replicas.Cluster() != nil && validID(caller.TransactionalID) {
		if node, err = c.Find(caller.TransactionalID); err != nil {
			return nil, err
		}
	}
	switch {
	case node != c.replicas.NodeID():
		return c.verifyAt(ctx, node, caller, partitions)
	case caller.Version == Classic:
		return c.Missing(ctx, caller, partitions)
	}
	return nil, c.AddPartitions(ctx, caller, partitions)
}

func (c *Coordinator) verifyAt(ctx context.Context, node int32, caller Caller, partitions []Partition) (map[Partition]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, c.remote.checks.timeout)
	defer cancel()
	answer, missing := c.remote.checks.send(ctx, node, caller, ordered(slices.Clone(partitions))).wait(), map[Partition]bool{}
	for _, partition := range partitions {
		switch err := answer(partition); {
		case err == nil:
		case errors.Is(err, kerr.TransactionAbortable):
			missing[partition] = true
		case errors.Is(err, kerr.ConcurrentTransactions), errors.Is(err, kerr.ProducerFenced), errors.Is(err, kerr.InvalidProducerEpoch),
			errors.Is(err, kerr.InvalidProducerIDMapping), errors.Is(err, kerr.PolicyViolation):
			return nil, err
		default: // The client must not take it to be about this broker, or about itself.
			return nil, fmt.Errorf("%w: the transaction's coordinator, broker %d, cannot be asked for now: %s", kerr.CoordinatorLoadInProgress, node, err.Error())
		}
	}
	return missing, nil
}
