package extension

// The requests that the nodes of a cluster send each other.
var (
	// Greet finds the quorum, and asks its leader to make the sender a member.
	Greet = Operation[Greeting, Greeting]{Key: 20060, Name: "Greet"}
	// Deliver carries Raft's messages.
	Deliver = Operation[Envelope, Envelope]{Key: 20061, Name: "Deliver"}
	// Replicate is a follower's fetch.
	Replicate = Operation[ReplicateRequest, ReplicateResponse]{Key: 20062, Name: "Replicate"}
)

// Sender says which node a message is from.
type Sender struct {
	// ClusterID is empty until the node has found its cluster.
	ClusterID string `json:"cluster_id,omitempty"`
	Node      int32  `json:"node"`
	Member    uint64 `json:"member"`
	// Address is that of its controller listener, if it has one.
	Address string `json:"address,omitempty"`
}

// Greeting describes a node.
type Greeting struct {
	Sender
	IsBroker bool `json:"is_broker,omitempty"`
	// Formed says that it has a quorum's metadata, HasData that it has a lone broker's, and Rejoining that
	// it has lost a quorum's.
	Formed    bool   `json:"formed,omitempty"`
	HasData   bool   `json:"has_data,omitempty"`
	Rejoining bool   `json:"rejoining,omitempty"`
	Term      uint64 `json:"term,omitempty"`
	// Controllers has the addresses that it knows, by node id.
	Controllers map[int32]string `json:"controllers,omitempty"`
}

// Envelope holds Raft's messages for one node.
type Envelope struct {
	Sender
	Messages [][]byte `json:"messages,omitempty"`
	// Collect is from a node without a controller listener. The answer waits for messages to it.
	Collect bool `json:"collect,omitempty"`
	// Refusing lists the nodes whose ports have just refused the sender's connections.
	Refusing []int32 `json:"refusing,omitempty"`
}
