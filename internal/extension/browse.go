package extension

// A broker sends these to the others for its web console, which has checked its own caller's rights. Offsets and
// timestamps are strings, so that the console can pass them on to JavaScript, whose numbers would round them.

// MeasurePartitions says how far the partitions that a broker leads reach.
var MeasurePartitions = Operation[MeasureRequest, MeasureResponse]{Key: 20095, Name: "MeasurePartitions"}

// MaxMeasuredPartitions bounds the partitions of a MeasureRequest.
const MaxMeasuredPartitions = 5000

// MeasureRequest asks for Bytes only with Sizes, since that goes through every segment.
type MeasureRequest struct {
	Partitions []PartitionList `json:"partitions"`
	Sizes      bool            `json:"sizes,omitempty"`
}

// MeasureResponse has the partitions in the order of the request.
type MeasureResponse struct {
	Partitions []Measure `json:"partitions"`
}

// Measure is what a consumer can read of a partition, unless it has an Error.
type Measure struct {
	Start         int64  `json:"start,string"`
	HighWatermark int64  `json:"high_watermark,string"`
	Bytes         int64  `json:"bytes"`
	Error         string `json:"error,omitempty"`
}

// DescribeSegments describes the log of a partition that a broker leads.
var DescribeSegments = Operation[SegmentsRequest, SegmentsResponse]{Key: 20096, Name: "DescribeSegments"}

// SegmentsPerPage is how many segments one answer lists.
const SegmentsPerPage = 50

// SegmentsRequest counts pages from 0 and from the newest segment. A page beyond the last is the last.
type SegmentsRequest struct {
	TopicID   TopicID `json:"topic_id"`
	Partition int32   `json:"partition"`
	Page      int     `json:"page,omitempty"`
}

// SegmentsResponse has the same size however many segments there are.
type SegmentsResponse struct {
	// The offsets from Kept up to Start are detached.
	Kept          int64 `json:"kept,string"`
	Start         int64 `json:"start,string"`
	RecoveryPoint int64 `json:"recovery_point,string"`
	LastStable    int64 `json:"last_stable,string"`
	HighWatermark int64 `json:"high_watermark,string"`
	End           int64 `json:"end,string"`
	// Runs cover the log in order. Neighbours that are too narrow to draw share one.
	Runs []SegmentRun `json:"runs"`
	// Listed are the segments of Page, the newest first.
	Listed []SegmentRun `json:"listed"`
	Page   int          `json:"page"`
	// Damage has the first of DamageCount ranges.
	Damage      []DamagedRange `json:"damage"`
	DamageCount int            `json:"damage_count"`
	// Cut is nil unless retention proposes one, or cannot tell.
	Cut *PlannedCut `json:"cut,omitempty"`
}

// SegmentRun is one segment or several neighbours.
type SegmentRun struct {
	Base     int64 `json:"base,string"`
	Next     int64 `json:"next,string"`
	Segments int   `json:"segments"`
	Bytes    int64 `json:"bytes"`
	// Suspect says that damage has been met, and has yet to be located.
	Suspect bool `json:"suspect,omitempty"`
	// MaxTimestamp is set only for a listed segment that has one.
	MaxTimestamp int64 `json:"max_timestamp,string,omitempty"`
}

// DamagedRange is records that another replica may still have, unless they are Lost.
type DamagedRange struct {
	First int64 `json:"first,string"`
	Next  int64 `json:"next,string"`
	Lost  bool  `json:"lost"`
}

// PlannedCut is part of a PartitionCut.
type PlannedCut struct {
	From      int64    `json:"from,string"`
	Approved  int64    `json:"approved,string"`
	Proposed  int64    `json:"proposed,string"`
	Bytes     int64    `json:"bytes"`
	HeldBytes int64    `json:"held_bytes"`
	Blockers  []string `json:"blockers,omitempty"`
	Error     string   `json:"error,omitempty"`
}

// BrowseRecords scans partitions that a broker leads, for a bounded time, and returns the first records that match.
var BrowseRecords = Operation[BrowseRequest, BrowseResponse]{Key: 20097, Name: "BrowseRecords"}

// The limits of a BrowseRequest.
const (
	MaxBrowsedPartitions = 500
	MaxFilterBytes       = 256
)

// BrowseRequest has each partition once.
type BrowseRequest struct {
	TopicID TopicID `json:"topic_id"`
	Spans   []Span  `json:"spans"`
	// Backward begins at the end of each span.
	Backward bool `json:"backward,omitempty"`
	// Filter must be in the key, the value or a header, in any case of its ASCII letters.
	Filter []byte `json:"filter,omitempty"`
	// Committed shows what read_committed would.
	Committed bool `json:"committed,omitempty"`
	// Single asks for one record, and much more of it.
	Single bool `json:"single,omitempty"`
}

// Span is the offsets from From up to Until. In a request it may reach beyond the log.
type Span struct {
	Partition int32 `json:"partition"`
	From      int64 `json:"from,string"`
	Until     int64 `json:"until,string"`
	// SinceMs, if it is set, moves From to the first record that is as late.
	SinceMs *int64 `json:"since_ms,omitempty"`
}

// BrowseResponse has the records of each partition in order, and those of different ones merged by time.
type BrowseResponse struct {
	Records []BrowsedRecord `json:"records"`
	Rests   []Rest          `json:"rests"`
	// Scanned counts the records that were looked at.
	Scanned int `json:"scanned"`
}

// Rest is what is left of a span, within the log. Without End, the log was not reached, and the span is as it was asked for.
type Rest struct {
	Span
	// End is where the readable records ended.
	End   *int64 `json:"end,omitempty"`
	Error string `json:"error,omitempty"`
}

// BrowsedRecord has a nil Key or Value for null.
type BrowsedRecord struct {
	Partition int32    `json:"partition"`
	Offset    int64    `json:"offset,string"`
	Timestamp int64    `json:"timestamp,string"`
	Key       *Excerpt `json:"key"`
	Value     *Excerpt `json:"value"`
	// Headers has the first of HeaderCount.
	Headers     []BrowsedHeader `json:"headers,omitempty"`
	HeaderCount int             `json:"header_count"`
	Compression string          `json:"compression"`
	Transaction Outcome         `json:"transaction,omitempty"`
}

// BrowsedHeader has a nil Value for null.
type BrowsedHeader struct {
	Key   *Excerpt `json:"key"`
	Value *Excerpt `json:"value"`
}

// Excerpt is the beginning of something that has Size bytes.
type Excerpt struct {
	Data []byte `json:"data,omitempty"`
	Size int    `json:"size"`
}

// Outcome is what has become of a record's transaction.
type Outcome string

// An Unstable record is at or beyond the last stable offset, where read_committed does not reach yet.
const (
	Committed Outcome = "committed"
	Aborted   Outcome = "aborted"
	Unstable  Outcome = "unstable"
)

// SummarizeGroups describes the groups that a broker coordinates.
var SummarizeGroups = Operation[SummaryRequest, SummaryResponse]{Key: 20098, Name: "SummarizeGroups"}

// SummaryRequest asks for all groups, unless it narrows them down.
type SummaryRequest struct {
	// Groups need not be UTF-8.
	Groups [][]byte `json:"groups,omitempty"`
	// TopicID, and with it Partition, leave out other offsets, and the groups that then have none.
	TopicID   TopicID `json:"topic_id,omitzero"`
	Partition *int32  `json:"partition,omitempty"`
	Offsets   bool    `json:"offsets,omitempty"`
	// Members needs exactly one of Groups.
	Members bool `json:"members,omitempty"`
}

// SummaryResponse may lack groups if it has an Error.
type SummaryResponse struct {
	Groups []GroupSummary `json:"groups"`
	Error  string         `json:"error,omitempty"`
}

// GroupSummary has the words of ListGroups.
type GroupSummary struct {
	ID           []byte `json:"id"`
	Type         string `json:"type"`
	ProtocolType string `json:"protocol_type,omitempty"`
	State        string `json:"state"`
	MemberCount  int    `json:"member_count"`
	// Offsets are by partition. Omitted says that the answer had no room for them.
	Offsets  map[TopicID]map[int32]int64 `json:"offsets,omitempty"`
	Omitted  bool                        `json:"omitted,omitempty"`
	Assignor string                      `json:"assignor,omitempty"`
	Members  []GroupMember               `json:"members,omitempty"`
}

// GroupMember has its partitions by the name of their topic.
type GroupMember struct {
	ID         string             `json:"id"`
	InstanceID *string            `json:"instance_id,omitempty"`
	ClientID   string             `json:"client_id"`
	Host       string             `json:"host"`
	Assigned   map[string][]int32 `json:"assigned"`
}

// RecentActivity returns a broker's last samples of itself.
var RecentActivity = Operation[struct{}, Activity]{Key: 20099, Name: "RecentActivity"}

// Activity has the oldest sample first.
type Activity struct {
	Samples []Sample `json:"samples"`
}

// Sample covers the time since the one before.
type Sample struct {
	TimeMs int64 `json:"time_ms"`
	// These three are per second.
	ProducedBytes   float32 `json:"produced_bytes"`
	ProducedRecords float32 `json:"produced_records"`
	FetchedBytes    float32 `json:"fetched_bytes"`
	// The latency of Produce is 0 if there was none.
	MedianMs float32 `json:"median_ms"`
	P99Ms    float32 `json:"p99_ms"`
	// These are of the fullest disk, and 0 if none could be measured.
	DiskUsedBytes  int64 `json:"disk_used_bytes"`
	DiskTotalBytes int64 `json:"disk_total_bytes"`
}
