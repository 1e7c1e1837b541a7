package extension

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kbin"
)

var errMalformedReplication = errors.New("the message is malformed")

// ReplicateRequest tells a leader where a follower's logs end, and asks for what comes next. The leader
// remembers the positions of a session, so only those that have changed are sent.
type ReplicateRequest struct {
	ClusterID   string
	Node        int32
	BrokerEpoch int64
	// Sequence counts the requests of a Session. At 0 the session replaces the follower's last.
	Session, Sequence int64
	MaxWaitMillis     int32
	Positions         []ReplicaPosition
}

// PartitionID names a partition.
type PartitionID struct {
	Topic TopicID
	Index int32
}

// ReplicaPosition describes a follower's log. All of it is as durable there as the topic asks for.
type ReplicaPosition struct {
	PartitionID
	// LeaderEpoch is the one that is being followed, or -1 to take the partition out of the session.
	LeaderEpoch int32
	// LastEpoch is that of the record before End, or -1.
	LastEpoch        int32
	Kept, Start, End int64
	// Damaged says that it lacks some records before End.
	Damaged bool
}

const replicaPositionBytes = 16 + 3*4 + 3*8 + 1

// AppendBinary implements encoding.BinaryAppender.
func (r *ReplicateRequest) AppendBinary(dst []byte) ([]byte, error) {
	dst = kbin.AppendInt64(kbin.AppendInt32(kbin.AppendString(dst, r.ClusterID), r.Node), r.BrokerEpoch)
	dst = kbin.AppendInt32(kbin.AppendInt64(kbin.AppendInt64(dst, r.Session), r.Sequence), r.MaxWaitMillis)
	for _, p := range r.Positions {
		dst = kbin.AppendInt32(kbin.AppendInt32(p.appendID(dst), p.LeaderEpoch), p.LastEpoch)
		dst = kbin.AppendBool(kbin.AppendInt64(kbin.AppendInt64(kbin.AppendInt64(dst, p.Kept), p.Start), p.End), p.Damaged)
	}
	return dst, nil
}

// UnmarshalBinary implements encoding.BinaryUnmarshaler.
func (r *ReplicateRequest) UnmarshalBinary(data []byte) error {
	in := kbin.Reader{Src: data}
	*r = ReplicateRequest{
		ClusterID: in.String(), Node: in.Int32(), BrokerEpoch: in.Int64(), Session: in.Int64(), Sequence: in.Int64(), MaxWaitMillis: in.Int32(),
	}
	if !in.Ok() || len(in.Src)%replicaPositionBytes != 0 {
		return errMalformedReplication
	}
	r.Positions = make([]ReplicaPosition, len(in.Src)/replicaPositionBytes)
	for i := range r.Positions {
		if damaged := in.Src[replicaPositionBytes-1]; damaged > 1 {
			return errMalformedReplication
		}
		r.Positions[i] = ReplicaPosition{
			PartitionID: PartitionID{Topic: in.Uuid(), Index: in.Int32()}, LeaderEpoch: in.Int32(), LastEpoch: in.Int32(),
			Kept: in.Int64(), Start: in.Int64(), End: in.Int64(), Damaged: in.Bool(),
		}
	}
	return nil
}

func (p PartitionID) appendID(dst []byte) []byte {
	return kbin.AppendInt32(append(dst, p.Topic[:]...), p.Index)
}

// ReplicateResponse has the partitions with news. A leader appends each of them by itself.
type ReplicateResponse struct{ Partitions []ReplicaNews }

// ReplicaNews is a leader's answer for one partition.
type ReplicaNews struct {
	PartitionID
	// ErrorCode takes the partition out of the session.
	ErrorCode int16
	// DivergedEpoch, unless it is -1, is the leader's last epoch that is not after the follower's, and
	// DivergedEnd where that ends. The follower has records that the leader does not.
	DivergedEpoch              int32
	DivergedEnd                int64
	Kept, Start, HighWatermark int64
	// Batches point into the response.
	Batches []byte
}

// AppendHead appends all but the batches, and ends in the four bytes of their length.
func (n *ReplicaNews) AppendHead(dst []byte) []byte {
	dst = kbin.AppendInt64(kbin.AppendInt32(kbin.AppendInt16(n.appendID(dst), n.ErrorCode), n.DivergedEpoch), n.DivergedEnd)
	dst = kbin.AppendInt64(kbin.AppendInt64(kbin.AppendInt64(dst, n.Kept), n.Start), n.HighWatermark)
	return kbin.AppendInt32(dst, int32(len(n.Batches)))
}

// UnmarshalBinary implements encoding.BinaryUnmarshaler.
func (r *ReplicateResponse) UnmarshalBinary(data []byte) error {
	for in := (kbin.Reader{Src: data}); len(in.Src) > 0; {
		news := ReplicaNews{
			PartitionID: PartitionID{Topic: in.Uuid(), Index: in.Int32()}, ErrorCode: in.Int16(), DivergedEpoch: in.Int32(), DivergedEnd: in.Int64(),
			Kept: in.Int64(), Start: in.Int64(), HighWatermark: in.Int64(), Batches: in.Span(int(in.Int32())),
		}
		if !in.Ok() {
			return errMalformedReplication
		}
		r.Partitions = append(r.Partitions, news)
	}
	return nil
}
