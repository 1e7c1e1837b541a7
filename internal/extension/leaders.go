package extension

// Brokers send these to each other, so that a client can give its order to any one of them.

// PartitionList names some partitions of a topic.
type PartitionList struct {
	TopicID TopicID `json:"topic_id"`
	Indexes []int32 `json:"indexes"`
}

// GroupPositions returns the durable offsets of the groups that a broker coordinates. It fails while any
// of them is being loaded.
var GroupPositions = Operation[GroupPositionsRequest, GroupPositionsResponse]{Key: 20070, Name: "GroupPositions"}

// MaxPositionPartitions bounds the partitions of a GroupPositionsRequest.
const MaxPositionPartitions = 1000

// GroupPositionsRequest names each topic once.
type GroupPositionsRequest struct {
	Topics []PartitionList `json:"topics"`
	// Glance does not wait for commits to be durable, so nothing may be removed on the strength of the answer.
	Glance bool `json:"glance,omitempty"`
}

// GroupPositionsResponse covers the groups of some partitions of __consumer_offsets.
type GroupPositionsResponse struct {
	Covered []int32        `json:"covered"`
	Groups  []GroupInTopic `json:"groups"`
}

// GroupInTopic is a group that has an offset somewhere in a topic, with those in the partitions asked for.
type GroupInTopic struct {
	// Group need not be UTF-8.
	Group   []byte          `json:"group"`
	TopicID TopicID         `json:"topic_id"`
	Offsets map[int32]int64 `json:"offsets,omitempty"`
}

// ShareLease passes a Lease on. The answer covers the partitions that the broker leads.
var ShareLease = Operation[LeaseRequest, LeaseResponse]{Key: 20071, Name: "ShareLease"}

// LeaderCut is one leader's part of a PlanRetention, Detach, Attach or Purge.
var LeaderCut = Operation[LeaderCutRequest, CutResponse]{Key: 20072, Name: "LeaderCut"}

// CutAction says which of those it is.
type CutAction string

// The actions are named as their commands are.
const (
	ActionPlan   CutAction = "plan"
	ActionDetach CutAction = "detach"
	ActionAttach CutAction = "attach"
	ActionPurge  CutAction = "purge"
)

// LeaderCutRequest has Partitions in place of those that Cut names.
type LeaderCutRequest struct {
	Action     CutAction       `json:"action"`
	Cut        CutRequest      `json:"cut"`
	Partitions []PartitionList `json:"partitions"`
	// Rehearsed says that every leader has passed a dry run, so an Attach need not read the records again.
	Rehearsed bool `json:"rehearsed,omitempty"`
}

// AwaitUndelete answers once a broker has acted on an Undelete, with the transactions that it aborted.
var AwaitUndelete = Operation[DeletedTopicRequest, UndeleteResponse]{Key: 20073, Name: "AwaitUndelete"}

// EndMirrored is one leader's part of a MirrorPromote: it sees to the transactions that the source left open.
var EndMirrored = Operation[EndMirroredRequest, MirrorPromoteResponse]{Key: 20074, Name: "EndMirrored"}

// EndMirroredRequest is refused while such a transaction is open, unless AbortOpen is set.
type EndMirroredRequest struct {
	Partitions []PartitionList `json:"partitions"`
	AbortOpen  bool            `json:"abort_open,omitempty"`
}

// ShareCut is one step of one broker's part of a BackupCut. Every broker finishes a step before any begins
// the next.
var ShareCut = Operation[ShareCutRequest, ShareCutResponse]{Key: 20075, Name: "ShareCut"}

// CutStep is one of those.
type CutStep string

// The steps, in order. CutRelease may follow any of the others.
const (
	// CutHold keeps the broker's transactions from ending.
	CutHold CutStep = "hold"
	// CutOffsets notes how far its partitions of __consumer_offsets reach, and CutRecords the others.
	CutOffsets CutStep = "offsets"
	CutRecords CutStep = "records"
	// CutRelease lets transactions end again, and fails if they have been able to since CutHold.
	CutRelease CutStep = "release"
)

// ShareCutRequest has the same ID in each step.
type ShareCutRequest struct {
	ID   uint64  `json:"id,string"`
	Step CutStep `json:"step"`
}

// ShareCutResponse is empty but for CutRelease.
type ShareCutResponse struct {
	Partitions []LedPartition `json:"partitions,omitempty"`
}

// LedPartition is a partition that the broker led in one epoch, from CutHold until it was noted.
type LedPartition struct {
	TopicID TopicID      `json:"topic_id"`
	Index   int32        `json:"index"`
	Cut     CutPartition `json:"cut"`
}
