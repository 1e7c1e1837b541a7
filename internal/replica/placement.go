package replica

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/metadata"
)

// brokers returns the brokers that replicas can be assigned to.
func (m *Manager) brokers(image *metadata.Image) []metadata.Broker {
	if m.node == nil {
		return []metadata.Broker{{ID: m.nodeID, State: metadata.Active}}
	}
	return image.Brokers()
}

// assign returns count partitions, with the replicas of assignment or else with factor replicas each.
func (m *Manager) assign(plan *plan, first, count int32, factor int, assignment [][]int32) ([]metadata.Partition, error) {
	if int(count) > maxNewPartitions-plan.assigned {
		return nil, fmt.Errorf("%w: one request may create at most %d partitions", kerr.PolicyViolation, maxNewPartitions)
	}
	brokers := m.brokers(plan.image)
	if len(assignment) == 0 {
		if err := checkFactor(brokers, factor); err != nil {
			return nil, err
		}
		assignment = place(brokers, int(count), factor, rand.IntN(len(brokers)*len(brokers)))
	}
	partitions := make([]metadata.Partition, count)
	for i, replicas := range assignment {
		if err := checkReplicas(brokers, replicas, factor); err != nil {
			return nil, fmt.Errorf("%w: partition %d %w", kerr.InvalidReplicaAssignment, first+int32(i), err)
		}
		partitions[i] = metadata.NewPartition(first+int32(i), replicas...)
	}
	plan.assigned += int(count)
	return partitions, nil
}

func isActive(broker metadata.Broker) bool { return broker.State == metadata.Active }

func checkFactor(brokers []metadata.Broker, factor int) error {
	switch {
	case factor != 1 && len(brokers) == 1:
		return fmt.Errorf("%w: there is one broker, so the replication factor must be 1, not %d", kerr.InvalidReplicationFactor, factor)
	case !slices.ContainsFunc(brokers, isActive):
		return fmt.Errorf("%w: no broker is running", kerr.InvalidReplicationFactor)
	case factor < 1 || factor > len(brokers):
		return fmt.Errorf("%w: %d brokers have registered, so the replication factor must be from 1 to %[2]d, not %d",
			kerr.InvalidReplicationFactor, len(brokers), factor)
	}
	return nil
}

// checkReplicas returns the end of a sentence about a partition.
func checkReplicas(brokers []metadata.Broker, replicas []int32, factor int) error {
	running := false
	for _, node := range replicas {
		i, known := slices.BinarySearchFunc(brokers, node, func(b metadata.Broker, node int32) int { return cmp.Compare(b.ID, node) })
		if !known {
			return fmt.Errorf("is assigned to broker %d, which has never registered", node)
		}
		running = running || isActive(brokers[i])
	}
	switch {
	case len(replicas) != factor:
		return fmt.Errorf("has %d replicas, and the topic's first has %d", len(replicas), factor)
	case !running:
		return fmt.Errorf("has no replica on a running broker: %v", replicas)
	}
	return nil
}

// place spreads partitions over the brokers, so that each leads about as many as any other, and the replicas
// of a partition lie in as many racks as they can. Brokers that are not running are used only to make up the
// number. shift varies where it begins.
func place(brokers []metadata.Broker, count, factor, shift int) [][]int32 {
	racks := map[string][]metadata.Broker{}
	var spare, ring []metadata.Broker
	for _, broker := range brokers {
		if isActive(broker) {
			racks[broker.Rack] = append(racks[broker.Rack], broker)
		} else {
			spare = append(spare, broker)
		}
	}
	names := slices.Sorted(maps.Keys(racks))
	for depth := 0; len(ring) < len(brokers)-len(spare); depth++ {
		for _, name := range names {
			if depth < len(racks[name]) {
				ring = append(ring, racks[name][depth])
			}
		}
	}
	assignment, load := make([][]int32, count), map[int32]int{}
	for i := range assignment {
		turn := shift + i
		leader := turn % len(ring)
		// Each round of leaders starts its followers further on, so a broker's partitions fail over to all the others.
		others := slices.Concat(ring[leader+1:], ring[:leader])
		if len(others) > 0 {
			skip := turn / len(ring) % len(others)
			others = slices.Concat(others[skip:], others[:skip])
		}
		inRack := map[string]int{}
		for next := ring[leader]; ; {
			assignment[i] = append(assignment[i], next.ID)
			if inRack[next.Rack]++; len(assignment[i]) > 1 {
				load[next.ID]++
			}
			if len(assignment[i]) == factor || len(others) == 0 {
				break
			}
			next = slices.MinFunc(others, func(a, b metadata.Broker) int {
				return cmp.Or(inRack[a.Rack]-inRack[b.Rack], load[a.ID]/factor-load[b.ID]/factor)
			})
			others = slices.DeleteFunc(others, func(other metadata.Broker) bool { return other.ID == next.ID })
		}
		for j := 0; len(assignment[i]) < factor; j++ {
			assignment[i] = append(assignment[i], spare[(turn+j)%len(spare)].ID)
		}
	}
	return assignment
}
