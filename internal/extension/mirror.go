package extension

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kbin"
)

// MirrorSetting is the topic setting that makes a topic a mirror. Its value names what is mirrored.
const MirrorSetting = "mirror.source"

// MirrorAppend stores another cluster's batches in mirrored partitions, at the offsets that they have.
// Those without an error are committed when the answer comes.
var MirrorAppend = Operation[MirrorAppendRequest, MirrorAppendResponse]{Key: 20040, Name: "MirrorAppend"}

// MirrorAppendRequest is binary: an int32 count, and then the fields of each partition in order, with
// an int32 length before the batches.
type MirrorAppendRequest struct {
	Partitions []MirrorBatches
}

// MirrorBatches continues one partition.
type MirrorBatches struct {
	TopicID   TopicID
	Partition int32
	// End is where the sender believes the partition to end. If it ends elsewhere, nothing is stored
	// and the error is OFFSET_NOT_AVAILABLE.
	End int64
	// From is the offset that the batches were read from. Above End, it says that the source no longer
	// has what lies between.
	From int64
	// Batches are whole, and may be none. After UnmarshalBinary they point into its input.
	Batches []byte
}

// MirrorAppendResponse has an outcome for each partition of the request, in order.
type MirrorAppendResponse struct {
	Partitions []MirrorOutcome `json:"partitions"`
}

// MirrorOutcome is an error, or how far a partition now reaches.
type MirrorOutcome struct {
	Code       int16  `json:"code,omitempty"`
	Message    string `json:"message,omitempty"`
	End        int64  `json:"end"`
	LastStable int64  `json:"last_stable"`
}

// Err returns nil or an *Error.
func (o MirrorOutcome) Err() error {
	if o.Code == 0 {
		return nil
	}
	return &Error{Code: o.Code, Message: o.Message}
}

// MaxMirrorPartitions bounds the partitions of one MirrorAppendRequest.
const MaxMirrorPartitions = 10_000

// AppendBinary implements encoding.BinaryAppender.
func (r *MirrorAppendRequest) AppendBinary(dst []byte) ([]byte, error) {
	dst = kbin.AppendArrayLen(dst, len(r.Partitions))
	for _, p := range r.Partitions {
		dst = kbin.AppendInt32(kbin.AppendUuid(dst, p.TopicID), p.Partition)
		dst = kbin.AppendBytes(kbin.AppendInt64(kbin.AppendInt64(dst, p.End), p.From), p.Batches)
	}
	return dst, nil
}

// UnmarshalBinary implements encoding.BinaryUnmarshaler, except that it keeps data.
func (r *MirrorAppendRequest) UnmarshalBinary(data []byte) error {
	in := kbin.Reader{Src: data}
	count := in.Int32()
	if count < 0 || count > MaxMirrorPartitions {
		return errors.New("the count of partitions is out of range")
	}
	r.Partitions = nil
	for ; count > 0 && in.Ok(); count-- {
		r.Partitions = append(r.Partitions, MirrorBatches{
			TopicID: in.Uuid(), Partition: in.Int32(), End: in.Int64(), From: in.Int64(), Batches: in.Span(int(in.Int32())),
		})
	}
	if !in.Ok() || len(in.Src) > 0 {
		return errors.New("the partitions do not add up to the request's length")
	}
	return nil
}

// MirrorPromote makes ordinary topics of mirrors, durably, and either all of them or none.
var MirrorPromote = Operation[MirrorPromoteRequest, MirrorPromoteResponse]{Key: 20041, Name: "MirrorPromote"}

// MirrorPromoteRequest is refused while a transaction is open in one of its topics, unless AbortOpen is set.
type MirrorPromoteRequest struct {
	Topics    []TopicID `json:"topics"`
	AbortOpen bool      `json:"abort_open,omitempty"`
}

// MirrorPromoteResponse counts each aborted transaction once for each of its partitions.
type MirrorPromoteResponse struct {
	Aborted int `json:"aborted"`
}
