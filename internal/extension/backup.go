package extension

import (
	"encoding/json"
	"time"
)

// BackupCut describes every partition of the cluster, with no transaction half marked and no group ahead of
// the records.
var BackupCut = Operation[struct{}, Cut]{Key: 20020, Name: "BackupCut"}

// Cut is all that a backup needs apart from the bytes of the segments. A backup's manifest holds one.
type Cut struct {
	ClusterID      string    `json:"cluster_id"`
	Taken          time.Time `json:"taken"`
	NextProducerID int64     `json:"next_producer_id"`
	// The settings are those that were changed while the broker ran, not those of its files and flags. Only a
	// lone broker has NodeSettings.
	NodeSettings    map[string]string            `json:"node_settings,omitempty"`
	ClusterSettings map[string]string            `json:"cluster_settings,omitempty"`
	GroupSettings   map[string]map[string]string `json:"group_settings,omitempty"`
	// Access is a metadata.Access, which holds password hashes.
	Access json.RawMessage `json:"access,omitempty"`
	Topics []CutTopic      `json:"topics"`
}

// CutTopic has its partitions in order.
type CutTopic struct {
	Name       string            `json:"name"`
	ID         TopicID           `json:"id"`
	Settings   map[string]string `json:"settings,omitempty"`
	Partitions []CutPartition    `json:"partitions"`
}

// CutPartition is a log from its start offset to its high watermark, End.
type CutPartition struct {
	Start       int64 `json:"start"`
	End         int64 `json:"end"`
	LeaderEpoch int32 `json:"leader_epoch"`
	Compact     bool  `json:"compact,omitempty"`
	// Leader is the broker that has these segments, or nil for a lone one.
	Leader *int32 `json:"leader,omitempty"`
	// Joint is only in a manifest.
	Joint *Joint `json:"joint,omitempty"`
	// CompactedTo is the first offset that compaction has not seen.
	CompactedTo int64 `json:"compacted_to,omitempty"`
	// Segments begin with the one that holds Start. Empty ones are left out.
	Segments []CutSegment `json:"segments,omitempty"`
}

// Joint is where a backup went on from one replica's segments to another's. Its segments before Offset are the
// first one's. The next begins at Offset, and is the second one's segment of that Stamp from byte Position on.
type Joint struct {
	Offset   int64  `json:"offset"`
	Stamp    uint64 `json:"stamp,string"`
	Position int64  `json:"position"`
}

// CutSegment is the first Bytes of a segment. While a segment has the same Stamp, it has only grown.
type CutSegment struct {
	Base  int64  `json:"base"`
	Bytes int64  `json:"bytes"`
	Stamp uint64 `json:"stamp,string"`
}

// BackupRead returns bytes of a segment. If that is gone or has another stamp, the error is
// OFFSET_NOT_AVAILABLE.
var BackupRead = Operation[BackupReadRequest, SegmentBytes]{Key: 20021, Name: "BackupRead"}

// MaxReadBytes bounds a BackupRead, and so the batches that can be backed up.
const MaxReadBytes = 1 << 29

// BackupReadRequest names a range within a CutSegment.
type BackupReadRequest struct {
	TopicID   TopicID `json:"topic_id"`
	Partition int32   `json:"partition"`
	Base      int64   `json:"base"`
	Stamp     uint64  `json:"stamp,string"`
	Position  int64   `json:"position"`
	Length    int64   `json:"length"`
	// Check has the broker check the whole segment first, and repair it soon if it is damaged.
	Check bool `json:"check,omitempty"`
}

// BackupLocate finds an offset in a segment, with the errors of a BackupRead.
var BackupLocate = Operation[BackupLocateRequest, BackupLocateResponse]{Key: 20076, Name: "BackupLocate"}

// BackupLocateRequest names an offset within a CutSegment.
type BackupLocateRequest struct {
	TopicID   TopicID `json:"topic_id"`
	Partition int32   `json:"partition"`
	Base      int64   `json:"base"`
	Stamp     uint64  `json:"stamp,string"`
	Offset    int64   `json:"offset"`
}

// BackupLocateResponse counts the bytes of the committed batches that lie before the offset.
type BackupLocateResponse struct {
	Position int64 `json:"position"`
}

// SegmentBytes is binary: the bytes and nothing else.
type SegmentBytes []byte

// AppendBinary implements encoding.BinaryAppender.
func (b *SegmentBytes) AppendBinary(dst []byte) ([]byte, error) { return append(dst, *b...), nil }

// UnmarshalBinary implements encoding.BinaryUnmarshaler, except that it keeps data.
func (b *SegmentBytes) UnmarshalBinary(data []byte) error {
	*b = data
	return nil
}

// PauseCompaction keeps the cleaner from beginning rounds, for a backup that it keeps overtaking.
var PauseCompaction = Operation[PauseCompactionRequest, PauseCompactionResponse]{Key: 20022, Name: "PauseCompaction"}

// MaxPause bounds one pause, and so how long a backup that was killed holds the cleaner up.
const MaxPause = time.Minute

// PauseCompactionRequest replaces any earlier pause. Zero ends it.
type PauseCompactionRequest struct {
	Millis int64 `json:"millis"`
}

// PauseCompactionResponse counts the rounds that have yet to finish.
type PauseCompactionResponse struct {
	Running int `json:"running"`
}
