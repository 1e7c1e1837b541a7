package replica

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/log"
)

// The topics in which the coordinators keep their state.
const (
	OffsetsTopic      = "__consumer_offsets"
	TransactionsTopic = "__transaction_state"
)

// ShareGroupsTopic is Kafka's, and is there only in directories that were adopted.
const ShareGroupsTopic = "__share_group_state"

// IsInternal reports whether a topic is one that only the broker may write to.
func IsInternal(topic string) bool { return hasCoordinator(topic) || topic == ShareGroupsTopic }

func hasCoordinator(topic string) bool { return topic == OffsetsTopic || topic == TransactionsTopic }

// AutomaticTopic describes a topic as it is created on first use. It reports false for one that never is.
func (m *Manager) AutomaticTopic(name string) (NewTopic, bool) {
	topic := NewTopic{Name: name, Partitions: UseDefault, ReplicationFactor: UseDefault}
	var internal config.InternalTopic
	switch name {
	case OffsetsTopic:
		internal = m.settings.OffsetsTopic
	case TransactionsTopic:
		internal = m.settings.TransactionsTopic
	default:
		return topic, !IsInternal(name)
	}
	topic.Partitions, topic.ReplicationFactor = internal.Partitions, cmp.Or(internal.ReplicationFactor, m.internalFactor())
	topic.Settings = map[string]string{
		"cleanup.policy": "compact", "compression.type": "producer", "segment.bytes": strconv.FormatInt(internal.SegmentBytes, 10),
	}
	if internal.MinInSync == 0 && topic.ReplicationFactor >= 3 {
		internal.MinInSync = 2
	}
	if internal.MinInSync > 1 {
		topic.Settings["min.insync.replicas"] = strconv.Itoa(internal.MinInSync)
	}
	return topic, true
}

// internalFactor counts the brokers that have not registered yet too, so that the first to start does not
// create an internal topic for itself alone.
func (m *Manager) internalFactor() (factor int16) {
	const wanted = 3
	for _, member := range m.Image().Members() {
		if member.IsBroker && !member.Removed {
			factor = min(factor+1, wanted)
		}
	}
	return max(factor, 1)
}

// logConfig is a topic's settings as its logs take them. Whatever those say, a coordinator's state
// waits for the disk and is never removed for its age or size.
func logConfig(layers config.Layers, name string, settings map[string]string) (log.Config, error) {
	c, err := layers.LogConfig(settings)
	if hasCoordinator(name) {
		c.Durability, c.Essential, c.Delete, c.Compact = log.DurabilityDisk, true, false, true
	}
	return c, err
}

// CheckCoordinatorSettings refuses the overrides that logConfig would not honour.
func CheckCoordinatorSettings(name string, settings map[string]string) error {
	if IsInternal(name) && isMirror(settings) {
		return fmt.Errorf("%w: %s is the broker's own, and cannot be a mirror", kerr.InvalidConfig, name)
	}
	for _, fixed := range [...][2]string{{"cleanup.policy", "compact"}, {"durability", "disk"}} {
		if value, set := settings[fixed[0]]; set && value != fixed[1] && hasCoordinator(name) {
			return fmt.Errorf("%w: %s of %s can only be %s, or its coordinator would lose state", kerr.InvalidConfig, fixed[0], name, fixed[1])
		}
	}
	return nil
}

// checkNotCoordinated refuses a change to the set of a coordinator's partitions.
func checkNotCoordinated(name, change string) error {
	if hasCoordinator(name) {
		return fmt.Errorf("%w: %s cannot be %s, since its coordinator would lose state", kerr.PolicyViolation, name, change)
	}
	return nil
}
