package extension

// The requests with which the replicas of a partition look after each other.
var (
	// Restore asks a replica for records that damage has cost another.
	Restore = Operation[RestoreRequest, RestoreResponse]{Key: 20080, Name: "Restore"}
	// Cleaned asks how far a broker's replicas have been compacted.
	Cleaned = Operation[CleanedRequest, CleanedResponse]{Key: 20081, Name: "Cleaned"}
)

// MaxCleanedPartitions bounds a CleanedRequest.
const MaxCleanedPartitions = 1000

// Addressee names the broker that a request is for, since another may have taken over its address.
type Addressee struct {
	ClusterID string `json:"cluster_id"`
	Node      int32  `json:"node"`
}

// RestoreRequest is a log.Want.
type RestoreRequest struct {
	Addressee
	Partition PartitionID  `json:"partition"`
	From      int64        `json:"from"`
	Until     int64        `json:"until"`
	Epochs    []EpochStart `json:"epochs"`
	End       int64        `json:"end"`
}

// EpochStart is the first offset of a leader epoch.
type EpochStart struct {
	Epoch       int32 `json:"epoch"`
	StartOffset int64 `json:"start_offset"`
}

// RestoreResponse is a log.Offer.
type RestoreResponse struct {
	Until       int64  `json:"until"`
	SameHistory bool   `json:"same_history,omitempty"`
	Has         bool   `json:"has,omitempty"`
	Batches     []byte `json:"batches,omitempty"`
}

// CleanedRequest names partitions.
type CleanedRequest struct {
	Addressee
	Partitions []PartitionID `json:"partitions"`
}

// CleanedResponse has the first dirty offset of each, or 0 for a replica that is damaged or not in sync.
type CleanedResponse struct {
	Offsets []int64 `json:"offsets"`
}
