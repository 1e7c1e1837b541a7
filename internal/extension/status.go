package extension

// QuorumProgress asks the quorum's leader what only it knows. Nodes send it to each other.
var QuorumProgress = Operation[struct{}, Quorum]{Key: 20063, Name: "QuorumProgress"}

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
