package extension

import "github.com/cordwood/cordwood/internal/doctor"

var (
	// Diagnose examines the whole cluster afresh, and reports what the caller may know of.
	Diagnose = Operation[DiagnoseRequest, doctor.Report]{Key: 20090, Name: "Diagnose"}
	// Observe is one broker's part of a Diagnose.
	Observe = Operation[ObserveRequest, doctor.Observations]{Key: 20091, Name: "Observe"}
	// FindOwners asks a coordinator for the unfinished transactions of some producers.
	FindOwners = Operation[FindOwnersRequest, FindOwnersResponse]{Key: 20092, Name: "FindOwners"}
	// Identify asks which broker a connection has reached.
	Identify = Operation[struct{}, Identity]{Key: 20093, Name: "Identify"}
)

// DiagnoseRequest may be empty.
type DiagnoseRequest struct {
	// TransactionAgeMs is how long a transaction may be open, or 0 for doctor.DefaultTransactionAge.
	TransactionAgeMs int32 `json:"transaction_age_ms,omitempty"`
}

// ObserveRequest may be empty.
type ObserveRequest struct {
	TransactionsOnly bool `json:"transactions_only,omitempty"`
}

// FindOwnersRequest names producers.
type FindOwnersRequest struct {
	ProducerIDs []int64 `json:"producer_ids"`
}

// FindOwnersResponse counts the partitions of __transaction_state that it has Covered.
type FindOwnersResponse struct {
	Owners  []doctor.Owner `json:"owners"`
	Covered int32          `json:"covered"`
}

// Identity is what Metadata says of a broker, from that broker itself.
type Identity struct {
	ClusterID string `json:"cluster_id"`
	Node      int32  `json:"node"`
}
