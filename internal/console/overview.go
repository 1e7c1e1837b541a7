package console

import (
	"github.com/cordwood/cordwood/internal/browse"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/doctor"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/version"
)

// clusterAnswer is what Metadata would tell the caller, so it counts only the topics that they may describe.
type clusterAnswer struct {
	Principal string `json:"principal"`
	// SeesActivity saves the page from asking for what would be refused, and audited, every few seconds.
	SeesActivity bool        `json:"sees_activity"`
	Version      string      `json:"version"`
	ID           string      `json:"id"`
	Node         int32       `json:"node"`
	Brokers      []brokerRow `json:"brokers"`
	// Topics and Partitions leave out the broker's own topics, and health does not.
	Topics     int `json:"topics"`
	Partitions int `json:"partitions"`
	health
}

type brokerRow struct {
	ID       int32                `json:"id"`
	State    metadata.BrokerState `json:"state"`
	Address  string               `json:"address"`
	Rack     string               `json:"rack"`
	Leads    int                  `json:"leads"`
	Replicas int                  `json:"replicas"`
}

// health counts partitions.
type health struct {
	Offline         int `json:"offline"`
	UnderReplicated int `json:"under_replicated"`
}

func (h *health) count(status replica.Status) {
	if status.Leader == metadata.NoLeader {
		h.Offline++
	} else if len(status.Missing()) > 0 {
		h.UnderReplicated++
	}
}

// replicationFactor does not miss the replicas that a reassignment is adding.
func replicationFactor(p metadata.Partition) int {
	if p.Target != nil {
		return len(p.Original)
	}
	return len(p.Replicas)
}

func (v visit) cluster() (clusterAnswer, error) {
	answer := clusterAnswer{
		Principal: v.caller.Principal, SeesActivity: v.holds(describeCluster),
		Version: version.String(), ID: v.Replicas.ClusterID(), Node: v.Replicas.NodeID(), Brokers: v.brokers(),
	}
	leads, replicas := map[int32]int{}, map[int32]int{}
	for topic := range v.image.Topics() {
		if !v.seesTopic(topic.Name) {
			continue
		}
		if !replica.IsInternal(topic.Name) {
			answer.Topics, answer.Partitions = answer.Topics+1, answer.Partitions+int(topic.PartitionCount)
		}
		for state := range v.image.Partitions(topic.ID) {
			status := v.Replicas.Status(v.image, topic, state)
			answer.count(status)
			leads[status.Leader]++
			for _, node := range state.Replicas {
				replicas[node]++
			}
		}
	}
	for i, b := range answer.Brokers {
		answer.Brokers[i].Leads, answer.Brokers[i].Replicas = leads[b.ID], replicas[b.ID]
	}
	return answer, nil
}

func (v visit) brokers() []brokerRow {
	if v.Replicas.Cluster() == nil {
		return []brokerRow{{ID: v.Replicas.NodeID(), State: metadata.Active, Address: v.Address, Rack: v.Rack}}
	}
	rows := []brokerRow{}
	for _, b := range v.image.Brokers() {
		row := brokerRow{ID: b.ID, State: b.State, Rack: b.Rack}
		if endpoint, listens := b.Endpoints[v.Listener]; listens {
			row.Address = config.Endpoint(endpoint).String()
		}
		rows = append(rows, row)
	}
	return rows
}

func (v visit) activity() (none browse.Activity, _ error) {
	if err := v.need(describeCluster); err != nil {
		return none, err
	}
	return v.Browser.Activity(v.Context()), nil
}

func (v visit) findings() (doctor.Report, error) { return v.Diagnose(v.Context(), v.caller) }
