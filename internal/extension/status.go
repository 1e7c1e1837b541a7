package extension

var (
	// QuorumProgress asks the quorum's leader what only it knows. Nodes send it to each other.
	QuorumProgress = Operation[struct{}, Quorum]{Key: 20063, Name: "QuorumProgress"}
	// DescribeReplication describes the quorum, the brokers, and the replicas that are not in sync.
	DescribeReplication = Operation[ReplicationRequest, Replication]{Key: 20064, Name: "DescribeReplication"}
	// Introduce has a connection treated as another broker's, so that clients cannot crowd it out.
	Introduce = Operation[struct{}, struct{}]{Key: 20065, Name: "Introduce"}
)

// ReplicationRequest is empty from a client.
type ReplicationRequest struct {
	// LedOnly asks only for the Replicas of the partitions that this broker leads.
	LedOnly bool `json:"led_only,omitempty"`
}

// Replication is the state of a cluster.
type Replication struct {
	ClusterID string `json:"cluster_id"`
	// Node is the broker that answers.
	Node    int32          `json:"node"`
	Quorum  Quorum         `json:"quorum"`
	Brokers []BrokerStatus `json:"brokers"`
	// Replicas are those that are offline or out of sync, in order of topic and partition.
	Replicas []ReplicaStatus `json:"replicas"`
}

// BrokerStatus describes a registered broker.
type BrokerStatus struct {
	Node int32 `json:"node"`
	// State is active, draining or fenced.
	State string `json:"state"`
	// Address is for the listener that the request came by, or empty.
	Address  string `json:"address"`
	Rack     string `json:"rack"`
	Leads    int    `json:"leads"`
	Replicas int    `json:"replicas"`
}

// ReplicaState says why a replica is not in sync.
type ReplicaState string

// Offline replicas are on a fenced broker or a failed disk, and Adding ones are the target of a reassignment.
const (
	Offline ReplicaState = "offline"
	Adding  ReplicaState = "adding"
	Lagging ReplicaState = "lagging"
)

// Outlook says how a replica gets back in sync.
type Outlook string

// A replica can CatchUp if the leader's log still reaches its end, and otherwise it faces a Rebuild. One that is Complete
// has all that was committed, and can lead a partition that has no leader. Unknown needs the leader's answer.
const (
	CatchUp  Outlook = "catch-up"
	Rebuild  Outlook = "rebuild"
	Complete Outlook = "complete"
	Unknown  Outlook = "unknown"
)

// ReplicaStatus describes a replica that is not in sync.
type ReplicaStatus struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Node      int32  `json:"node"`
	// Leader is -1 for none.
	Leader  int32        `json:"leader"`
	State   ReplicaState `json:"state"`
	Outlook Outlook      `json:"outlook"`
	// Gap is set with CatchUp and Rebuild.
	Gap *ReplicaGap `json:"gap,omitempty"`
}

// ReplicaGap is what lies between a replica and its leader.
type ReplicaGap struct {
	// End is how far the replica is known to have come. It may have more.
	End         int64 `json:"end"`
	LeaderStart int64 `json:"leader_start"`
	LeaderEnd   int64 `json:"leader_end"`
	// Bytes are those to move.
	Bytes int64 `json:"bytes"`
}

// Quorum describes the quorum as one node sees it.
type Quorum struct {
	// Leader is -1 if that node knows of none.
	Leader int32  `json:"leader"`
	Term   uint64 `json:"term"`
	// Applied is the last entry that it has applied.
	Applied uint64 `json:"applied"`
	// FromLeader says that it is the leader. No other knows the members' Progress.
	FromLeader bool           `json:"from_leader"`
	Members    []QuorumMember `json:"members"`
}

// QuorumMember is one node's place in the quorum.
type QuorumMember struct {
	Node int32 `json:"node"`
	// ID changes when the node loses its disks.
	ID uint64 `json:"id"`
	// Address is that of its controller listener, if it has one.
	Address   string          `json:"address,omitempty"`
	Votes     bool            `json:"votes"`
	WantsVote bool            `json:"wants_vote"`
	Progress  *MemberProgress `json:"progress,omitempty"`
}

// MemberProgress is what the leader knows of a member.
type MemberProgress struct {
	// Match is the last entry that it is known to have.
	Match         uint64 `json:"match"`
	SilenceMillis int64  `json:"silence_ms"`
	// Heard says that it has answered within an election timeout.
	Heard bool `json:"heard"`
}
