package cli

import "github.com/cordwood/cordwood/internal/extension"

// clusterReport is an extension.Replication in JSON, with nil for what is not known.
type clusterReport struct {
	ClusterID string `json:"cluster_id"`
	// Node is the broker that answered.
	Node      *int32          `json:"node"`
	Quorum    quorumReport    `json:"quorum"`
	Brokers   []brokerReport  `json:"brokers"`
	OutOfSync []replicaReport `json:"out_of_sync"`
}

type quorumReport struct {
	Leader     *int32         `json:"leader"`
	Term       uint64         `json:"term"`
	Applied    uint64         `json:"applied"`
	FromLeader bool           `json:"from_leader"`
	Members    []memberReport `json:"members"`
}

type memberReport struct {
	Node          int32   `json:"node"`
	Address       *string `json:"address"`
	Role          string  `json:"role"`
	Behind        *uint64 `json:"behind"`
	Heard         *bool   `json:"heard"`
	SilenceMillis *int64  `json:"silence_ms"`
}

type brokerReport struct {
	Node     int32   `json:"node"`
	State    string  `json:"state"`
	Address  *string `json:"address"`
	Rack     *string `json:"rack"`
	Leads    int     `json:"leads"`
	Replicas int     `json:"replicas"`
}

type replicaReport struct {
	Topic        string                 `json:"topic"`
	Partition    int32                  `json:"partition"`
	Node         int32                  `json:"node"`
	Leader       *int32                 `json:"leader"`
	State        extension.ReplicaState `json:"state"`
	Outlook      extension.Outlook      `json:"outlook"`
	End          *int64                 `json:"end_offset"`
	LeaderStart  *int64                 `json:"leader_start_offset"`
	LeaderEnd    *int64                 `json:"leader_end_offset"`
	MissingBytes *int64                 `json:"missing_bytes"`
}

func newClusterReport(status extension.Replication) clusterReport {
	q := status.Quorum
	report := clusterReport{
		ClusterID: status.ClusterID, Node: knownNode(status.Node), Brokers: []brokerReport{}, OutOfSync: []replicaReport{},
		Quorum: quorumReport{Leader: knownNode(q.Leader), Term: q.Term, Applied: q.Applied, FromLeader: q.FromLeader, Members: []memberReport{}},
	}
	for _, m := range q.Members {
		member := memberReport{Node: m.Node, Address: nullIfZero(m.Address), Role: roleOf(q, m)}
		if p := m.Progress; p != nil {
			member.Behind, member.Heard, member.SilenceMillis = new(q.Applied-min(p.Match, q.Applied)), &p.Heard, &p.SilenceMillis
		}
		report.Quorum.Members = append(report.Quorum.Members, member)
	}
	for _, b := range status.Brokers {
		report.Brokers = append(report.Brokers, brokerReport{b.Node, b.State, nullIfZero(b.Address), nullIfZero(b.Rack), b.Leads, b.Replicas})
	}
	for _, r := range status.Replicas {
		replica := replicaReport{Topic: r.Topic, Partition: r.Partition, Node: r.Node, Leader: knownNode(r.Leader), State: r.State, Outlook: r.Outlook}
		if gap := r.Gap; gap != nil {
			replica.End, replica.LeaderStart, replica.LeaderEnd, replica.MissingBytes = &gap.End, &gap.LeaderStart, &gap.LeaderEnd, &gap.Bytes
		}
		report.OutOfSync = append(report.OutOfSync, replica)
	}
	return report
}

func roleOf(q extension.Quorum, member extension.QuorumMember) string {
	switch {
	case member.Node == q.Leader && q.FromLeader:
		return "leader"
	case member.Votes:
		return "voter"
	case member.WantsVote:
		return "joining"
	}
	return "observer"
}

func knownNode(node int32) *int32 {
	if node < 0 {
		return nil
	}
	return &node
}
