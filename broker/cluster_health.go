package broker

import (
	"fmt"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cordwood/cordwood/internal/console"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/quorum"
	"github.com/cordwood/cordwood/internal/replica"
)

// examineCluster keeps a node from being ready until the cluster could do without another one, so that a rolling
// restart can go by /readyz alone.
func (h *health) examineCluster(status *console.Status, node *quorum.Node, survey *replica.Survey) {
	note := func(holds bool, problem string) bool {
		if holds {
			status.Problems = append(status.Problems, problem)
		}
		return holds
	}
	member, _ := node.Image().Member(node.NodeID)
	note(node.Status().Leader == metadata.NoLeader, "this node hears no leader of the quorum")
	note(survey.Leaderless > 0, fmt.Sprintf("partitions without a leader: %d", survey.Leaderless))
	note(survey.UnderMinInSync > 0, fmt.Sprintf("partitions led here with fewer in sync than min.insync.replicas: %d", survey.UnderMinInSync))
	fenced := note(isFenced(node), "the quorum has fenced this broker")
	behind := note(survey.CatchingUp > 0, fmt.Sprintf("replicas here that are not in sync: %d", survey.CatchingUp))
	voteless := note(member.WantsVote && !member.Votes, "this node does not have its vote yet")
	if !fenced && !behind && !voteless {
		h.caughtUp.Store(true)
	}
	if !h.caughtUp.Load() {
		status.Phase = console.CatchingUp
	}
}

func isFenced(node *quorum.Node) bool {
	broker, registered := node.Image().Broker(node.NodeID)
	return node.IsBroker && (!registered || broker.State == metadata.Fenced)
}

// collectCluster takes a nil survey, and then reports only on the quorum.
func collectCluster(metrics chan<- prometheus.Metric, node *quorum.Node, survey *replica.Survey) {
	gauge := func(name, help string, value int) {
		metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), prometheus.GaugeValue, float64(value))
	}
	counter := func(name, help string, value int64) {
		metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), prometheus.CounterValue, float64(value))
	}
	status, fenced := node.Status(), 0
	for _, broker := range node.Image().Brokers() {
		fenced += oneIf(broker.State == metadata.Fenced)
	}
	gauge("cordwood_quorum_leader_id", "The id of the quorum's leader, or -1 if this node hears none.", int(status.Leader))
	gauge("cordwood_quorum_term", "The quorum's term, which rises with each election.", int(status.Term))
	gauge("cordwood_quorum_applied_index", "The last entry of the quorum's log that this node has applied.", int(status.Applied))
	gauge("cordwood_quorum_voters", "Nodes that vote in the quorum.", status.Voters())
	gauge("cordwood_fenced", "1 while this broker is fenced or has not registered.", oneIf(isFenced(node)))
	gauge("cordwood_fenced_brokers", "Brokers of the cluster that have stopped or cannot be heard.", fenced)
	if survey == nil {
		return
	}
	gauge("cordwood_leaderless_partitions", "Partitions of the cluster that have no leader.", survey.Leaderless)
	gauge("cordwood_replicas", "Replicas that are assigned to this broker.", survey.Replicas)
	gauge("cordwood_led_partitions", "Partitions that this broker leads.", survey.Led)
	gauge("cordwood_under_replicated_partitions", "Partitions led here with a replica out of sync, other than one being added.", survey.UnderReplicated)
	gauge("cordwood_under_min_isr_partitions", "Partitions led here that refuse writes for want of min.insync.replicas.", survey.UnderMinInSync)
	gauge("cordwood_reassigning_partitions", "Partitions led here that are being reassigned.", survey.Reassigning)
	counter("cordwood_leader_changes_total", "Times that this broker has taken over the lead of a partition.", survey.LeaderChanges)
	counter("cordwood_isr_shrinks_total", "Replicas that have left the in-sync set of a partition led here.", survey.ISRShrinks)
	counter("cordwood_isr_expands_total", "Replicas that have joined the in-sync set of a partition led here.", survey.ISRExpands)
	counter("cordwood_replication_sent_bytes_total", "Bytes of batches sent to followers.", survey.SentBytes)
	counter("cordwood_replication_received_bytes_total", "Bytes of batches copied from leaders.", survey.ReceivedBytes)
	lag := prometheus.NewDesc("cordwood_follower_lag_offsets", "Offsets that a follower lacks, in all the partitions led here.", []string{"follower"}, nil)
	for follower, offsets := range survey.Lag {
		metrics <- prometheus.MustNewConstMetric(lag, prometheus.GaugeValue, float64(offsets), strconv.Itoa(int(follower)))
	}
}
