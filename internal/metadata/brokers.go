package metadata

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
)

// BrokerState says whether a broker may lead and be in sync.
type BrokerState string

const (
	// Active brokers may.
	Active BrokerState = "active"
	// Draining brokers are about to stop, and keep only the partitions that nobody else could lead.
	Draining BrokerState = "draining"
	// Fenced brokers have stopped or cannot be heard.
	Fenced BrokerState = "fenced"
)

// Endpoint is where clients of one listener find a broker.
type Endpoint struct {
	Host string `json:"host"`
	Port int32  `json:"port"`
}

// Broker is a registration in a cluster. A lone broker has none.
type Broker struct {
	ID int32 `json:"id"`
	// Epoch names one run of the broker's process. No two registrations have the same.
	Epoch int64       `json:"epoch"`
	State BrokerState `json:"state"`
	// Member is the id that the node had in the quorum. Another one means other disks.
	Member    uint64              `json:"member"`
	Rack      string              `json:"rack,omitempty"`
	Endpoints map[string]Endpoint `json:"endpoints"`
}

// Brokers returns the registrations in order of id.
func (m *Image) Brokers() []Broker { return m.brokers }

// Broker looks a registration up.
func (m *Image) Broker(node int32) (Broker, bool) {
	if i, found := m.findBroker(node); found {
		return m.brokers[i], true
	}
	return Broker{}, false
}

func (m *Image) findBroker(node int32) (int, bool) {
	return slices.BinarySearchFunc(m.brokers, node, func(b Broker, node int32) int { return cmp.Compare(b.ID, node) })
}

// registered fails unless the epoch is the broker's latest.
func (m *Image) registered(node int32, epoch int64) (Broker, error) {
	broker, found := m.Broker(node)
	if !found || broker.Epoch != epoch {
		return broker, fmt.Errorf("%w: broker %d is not registered with epoch %d", kerr.StaleBrokerEpoch, node, epoch)
	}
	return broker, nil
}

// putBroker stores a broker, and draws the consequences for its partitions.
func (m *Image) putBroker(broker Broker) {
	i, found := m.findBroker(broker.ID)
	if m.brokers = slices.Clone(m.brokers); found {
		m.brokers[i] = broker
	} else {
		m.brokers = slices.Insert(m.brokers, i, broker)
	}
	m.changeReplicasOf(broker.ID, func(p Partition) Partition { return p })
}

// RegisterBroker begins a run of a broker, with a new epoch. The run before it is fenced first, so each
// partition that the broker goes on to lead gets a new leader epoch.
type RegisterBroker struct {
	// Broker's Epoch and State are ignored.
	Broker Broker `json:"broker"`
	Faults Faults `json:"faults,omitzero"`
}

func (RegisterBroker) kind() string { return "register_broker" }

func (e RegisterBroker) applyTo(m *Image) error {
	broker := e.Broker
	if broker.ID < 0 {
		return fmt.Errorf("%w: %d is not a node id", kerr.InvalidRequest, broker.ID)
	}
	m.brokerEpochs++
	broker.Epoch, broker.State = m.brokerEpochs, Fenced
	m.putBroker(broker)
	m.changeReplicasOf(broker.ID, func(p Partition) Partition {
		p.Offline = without(p.Offline, broker.ID)
		return p
	})
	e.Faults.apply(m, broker.ID)
	broker.State = Active
	m.putBroker(broker)
	return nil
}

// SetBrokerState fences, drains or unfences one run of a broker.
type SetBrokerState struct {
	Node  int32       `json:"node"`
	Epoch int64       `json:"epoch"`
	State BrokerState `json:"state"`
}

func (SetBrokerState) kind() string { return "set_broker_state" }

func (e SetBrokerState) applyTo(m *Image) error {
	broker, err := m.registered(e.Node, e.Epoch)
	if err != nil {
		return err
	}
	if e.State != Active && e.State != Draining && e.State != Fenced {
		return fmt.Errorf("%w: a broker cannot be %.20q", kerr.InvalidRequest, e.State)
	}
	broker.State = e.State
	m.putBroker(broker)
	return nil
}

// RemoveNode forgets a node that has stopped for good and has no replicas. The quorum then drops it too.
type RemoveNode struct {
	Node int32 `json:"node"`
}

func (RemoveNode) kind() string { return "remove_node" }

func (e RemoveNode) applyTo(m *Image) error {
	i, isBroker := m.findBroker(e.Node)
	member, isMember := m.Member(e.Node)
	switch {
	case !isBroker && !isMember:
		return fmt.Errorf("%w: the cluster has no node %d", kerr.BrokerIDNotRegistered, e.Node)
	case isBroker && m.brokers[i].State != Fenced:
		return fmt.Errorf("%w: broker %d is running; stop it first", kerr.InvalidRequest, e.Node)
	}
	replicas := 0
	for stored := range all(m.partitions) {
		if slices.Contains(stored.partition.Replicas, e.Node) {
			replicas++
		}
	}
	if replicas > 0 {
		return fmt.Errorf("%w: broker %d has %d replicas; reassign them first", kerr.InvalidRequest, e.Node, replicas)
	}
	if isBroker {
		m.brokers = slices.Delete(slices.Clone(m.brokers), i, i+1)
	}
	for _, tombstone := range slices.Collect(m.Tombstones()) {
		m.dropFromTombstone(tombstone, e.Node)
	}
	if !isMember {
		return nil
	}
	member.WantsVote, member.Removed = false, true
	return m.putMember(member)
}

// PartitionSet names some partitions of a topic.
type PartitionSet struct {
	TopicID TopicID `json:"topic_id"`
	Indexes []int32 `json:"indexes"`
}

// PartitionSets is a list of them, which may name partitions that no longer exist.
type PartitionSets []PartitionSet

// Add is quickest with each topic's partitions together.
func (s *PartitionSets) Add(id TopicID, index int32) {
	if len(*s) == 0 || (*s)[len(*s)-1].TopicID != id {
		*s = append(*s, PartitionSet{TopicID: id})
	}
	last := &(*s)[len(*s)-1]
	last.Indexes = append(last.Indexes, index)
}

func (s PartitionSets) change(m *Image, change func(Partition) Partition) {
	for _, set := range s {
		for _, index := range set.Indexes {
			if old, found := m.Partition(set.TopicID, index); found {
				m.replacePartition(set.TopicID, old, change(old))
			}
		}
	}
}

// Faults lists a broker's replicas that cannot be relied on.
type Faults struct {
	// Offline ones may be whole, but cannot be used until the broker is restarted.
	Offline PartitionSets `json:"offline,omitempty"`
	// Doubtful ones may lack committed records. They leave the in-sync set, unless they are the last hope.
	Doubtful PartitionSets `json:"doubtful,omitempty"`
	// Lost ones are gone. They leave the in-sync set in any case, and are created again.
	Lost PartitionSets `json:"lost,omitempty"`
}

// IsZero reports whether there are none.
func (f Faults) IsZero() bool { return len(f.Offline)+len(f.Doubtful)+len(f.Lost) == 0 }

func (f Faults) apply(m *Image, node int32) {
	f.Offline.change(m, func(p Partition) Partition {
		if slices.Contains(p.Replicas, node) {
			p.Offline = with(p.Offline, node)
		}
		return p
	})
	f.Doubtful.change(m, func(p Partition) Partition {
		if len(p.ISR)+len(p.Eligible) > 1 {
			p.ISR, p.Eligible = without(p.ISR, node), without(p.Eligible, node)
		}
		return p
	})
	f.Lost.change(m, func(p Partition) Partition {
		if p.IsReplicated() {
			p.ISR, p.Eligible, p.PlacedOn = without(p.ISR, node), without(p.Eligible, node), without(p.PlacedOn, node)
		}
		return p
	})
}

// ReportFaults is for the faults that a running broker finds.
type ReportFaults struct {
	Node   int32  `json:"node"`
	Epoch  int64  `json:"epoch"`
	Faults Faults `json:"faults"`
}

func (ReportFaults) kind() string { return "report_faults" }

func (e ReportFaults) applyTo(m *Image) error {
	_, err := m.registered(e.Node, e.Epoch)
	if err == nil {
		e.Faults.apply(m, e.Node)
	}
	return err
}
