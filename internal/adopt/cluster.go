package adopt

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
)

// cluster is what the records of Kafka's metadata log add up to. It does no I/O.
type cluster struct {
	topics         map[metadata.TopicID]*topic
	partitionCount int
	// deleted holds the topics whose deletion is in the log. A snapshot tells of none.
	deleted        map[metadata.TopicID]bool
	settings       map[resource]map[string]string
	nextProducerID int64
	access         map[accessKey]accessEntry

	// pending holds the changes of a transaction that has not ended, which never count unless it does.
	pending       []change
	inTransaction bool
}

type topic struct {
	name       string
	id         metadata.TopicID
	partitions []partition
}

type partition struct {
	// replicas is nil for a partition that has had no record yet.
	replicas    []int32
	leaderEpoch int32
}

// resource is what has settings. The broker without a name stands for all.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

func newCluster() *cluster {
	return &cluster{
		topics: map[metadata.TopicID]*topic{}, deleted: map[metadata.TopicID]bool{},
		settings: map[resource]map[string]string{}, access: map[accessKey]accessEntry{},
	}
}

// replay applies the value of the next record, which it does not keep.
func (c *cluster) replay(value []byte) error {
	number, decoded, err := decodeRecord(value)
	switch {
	case err != nil:
		return err
	case number == beginTransaction && c.inTransaction:
		return errors.New("it begins a transaction within another")
	case number == beginTransaction:
		c.inTransaction = true
	case number == abortTransaction:
		c.inTransaction, c.pending = false, nil
	case number == endTransaction:
		c.inTransaction = false
	case decoded != nil:
		c.pending = append(c.pending, decoded)
	}
	if c.inTransaction {
		return nil
	}
	for _, apply := range c.pending {
		if err := apply(c); err != nil {
			return err
		}
	}
	c.pending = c.pending[:0]
	return nil
}

func (c *cluster) addTopic(name string, id metadata.TopicID) error {
	if c.topics[id] != nil {
		return fmt.Errorf("it creates topic %s again", id)
	}
	c.topics[id] = &topic{name: name, id: id}
	return metadata.ValidateTopicName(name)
}

func (c *cluster) removeTopic(id metadata.TopicID) error {
	t := c.topics[id]
	if t == nil {
		return fmt.Errorf("it deletes topic %s, which does not exist", id)
	}
	delete(c.settings, resource{kmsg.ConfigResourceTypeTopic, t.name})
	delete(c.topics, id)
	c.deleted[id], c.partitionCount = true, c.partitionCount-len(t.partitions)
	return nil
}

// putPartition takes a topic's partitions in any order, as a snapshot has them.
func (c *cluster) putPartition(id metadata.TopicID, index int32, state partition) error {
	t := c.topics[id]
	switch {
	case t == nil:
		return fmt.Errorf("it adds a partition to topic %s, which does not exist", id)
	case index < 0:
		return errMalformed
	}
	added := max(int(index)+1-len(t.partitions), 0)
	if c.partitionCount += added; c.partitionCount > metadata.MaxPartitions {
		return fmt.Errorf("it gives topic %s partition %d, and the limit is %d partitions in all", t.name, index, metadata.MaxPartitions)
	}
	t.partitions = append(t.partitions, make([]partition, added)...)
	t.partitions[index] = state
	return nil
}

// set removes the setting if value is nil.
func (c *cluster) set(owner resource, name string, value *string) {
	if value == nil {
		delete(c.settings[owner], name)
		return
	}
	if c.settings[owner] == nil {
		c.settings[owner] = map[string]string{}
	}
	c.settings[owner][name] = *value
}

func (c *cluster) topicsByName() []*topic {
	return slices.SortedFunc(maps.Values(c.topics), func(a, b *topic) int { return strings.Compare(a.name, b.name) })
}

func (r resource) String() string {
	switch {
	case r.kind == kmsg.ConfigResourceTypeBroker && r.name == "":
		return "all brokers"
	case r.kind == kmsg.ConfigResourceTypeBroker:
		return fmt.Sprintf("broker %.20s", r.name)
	case r.kind == kmsg.ConfigResourceTypeTopic:
		return fmt.Sprintf("topic %.300s", r.name)
	case r.kind == kmsg.ConfigResourceTypeGroupConfig:
		return fmt.Sprintf("group %.300q", r.name)
	}
	return fmt.Sprintf("%s %.300q", strings.ToLower(r.kind.String()), r.name)
}
