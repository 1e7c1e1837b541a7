package extension

import "time"

// PlanRetention says what retention would cut now, and changes nothing.
var PlanRetention = Operation[PlanRequest, CutResponse]{Key: 20002, Name: "PlanRetention"}

// PlanRequest names one topic, or none for all.
type PlanRequest struct {
	Topic string `json:"topic,omitempty"`
}

// Detach hides whole segments, Attach checks them and brings them back, and Purge removes them. Each is
// durable when the answer comes, and is atomic in each partition. If any partition has an error or, without
// Force, a blocker when they begin, they change nothing.
var (
	Detach = Operation[CutRequest, CutResponse]{Key: 20003, Name: "Detach"}
	Attach = Operation[CutRequest, CutResponse]{Key: 20004, Name: "Attach"}
	Purge  = Operation[CutRequest, CutResponse]{Key: 20005, Name: "Purge"}
)

// CutRequest names a topic's partitions.
type CutRequest struct {
	Topic string `json:"topic"`
	// Partition is nil for all.
	Partition *int32 `json:"partition,omitempty"`
	// BeforeTime or else BeforeOffset bounds a Detach.
	BeforeOffset int64     `json:"before_offset,omitempty"`
	BeforeTime   time.Time `json:"before_time,omitzero"`
	// Force passes holds and groups or, in Attach, damage.
	Force  bool `json:"force,omitempty"`
	DryRun bool `json:"dry_run,omitempty"`
}

// CutResponse has the partitions in order.
type CutResponse struct {
	Partitions []PartitionCut `json:"partitions"`
	// Refused says that nothing was changed, or with DryRun would be, for the partitions' errors or blockers.
	Refused bool `json:"refused,omitempty"`
}

// PartitionCut is the plan for one partition, with the offsets from before it was carried out.
type PartitionCut struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// The offsets from Kept up to Start are detached, and take DetachedBytes.
	Kept          int64 `json:"kept"`
	Start         int64 `json:"start"`
	End           int64 `json:"end"`
	DetachedBytes int64 `json:"detached_bytes"`
	// The cut begins at From, and would end at Proposed but for the Blockers.
	From     int64 `json:"from"`
	Proposed int64 `json:"proposed"`
	Approved int64 `json:"approved"`
	// Bytes lie before Approved, and HeldBytes from there up to Proposed.
	Bytes     int64    `json:"bytes"`
	HeldBytes int64    `json:"held_bytes"`
	Blockers  []Holder `json:"blockers,omitempty"`
	// Passed are the holders and groups that the approved cut takes records from.
	Passed []Holder `json:"passed,omitempty"`
	Error  string   `json:"error,omitempty"`
}

// Holder is somebody who needs the records from an offset on.
type Holder struct {
	Name    string `json:"name"`
	Offset  int64  `json:"offset"`
	Unknown bool   `json:"unknown,omitempty"`
}

// ListDeleted lists the topics that can be undeleted, the earliest deletion first.
var ListDeleted = Operation[struct{}, ListDeletedResponse]{Key: 20006, Name: "ListDeleted"}

// ListDeletedResponse may have several topics of one name.
type ListDeletedResponse struct {
	Topics []DeletedTopic `json:"topics"`
}

// DeletedTopic is a topic in its undelete window.
type DeletedTopic struct {
	Name       string    `json:"name"`
	ID         TopicID   `json:"id"`
	Partitions int32     `json:"partitions"`
	Deleted    time.Time `json:"deleted"`
	Until      time.Time `json:"until"`
}

// Undelete brings a deleted topic back, and PurgeDeleted ends its window at once. Both are durable when
// the answer comes.
var (
	Undelete     = Operation[DeletedTopicRequest, UndeleteResponse]{Key: 20007, Name: "Undelete"}
	PurgeDeleted = Operation[DeletedTopicRequest, struct{}]{Key: 20008, Name: "PurgeDeleted"}
)

// DeletedTopicRequest names a topic that ListDeleted has shown.
type DeletedTopicRequest struct {
	ID TopicID `json:"id"`
}

// UndeleteResponse counts each aborted transaction once for each of its partitions.
type UndeleteResponse struct {
	Aborted int `json:"aborted"`
}
