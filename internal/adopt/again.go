package adopt

import (
	"path/filepath"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/metadata"
)

// bringBack adds to the seed the topics and partitions that were created in Cordwood after an earlier
// adoption. Kafka does not know them, and has renamed their directories to -stray. image is what the seed
// gives, before and after.
func (p *plan) bringBack(image *metadata.Image) (*metadata.Image, error) {
	positions := map[metadata.TopicID]int{}
	for i, planned := range p.seed.Topics {
		positions[planned.ID] = i
	}
	for t := range p.previous.Topics() {
		inKafka, known := image.TopicByID(t.ID)
		if inKafka.PartitionCount >= t.PartitionCount {
			continue
		}
		partitions := slices.Collect(p.previous.Partitions(t.ID))[inKafka.PartitionCount:]
		dirs, complete := p.findStrays(t, partitions)
		created := metadata.CreateTopic{Name: t.Name, ID: t.ID, Settings: t.Settings, Partitions: partitions}
		var edit metadata.Edit = created
		switch {
		case p.log.cluster.deleted[t.ID]:
			p.note("topic %s was deleted in Kafka", t.Name)
			continue
		case !known && image.CheckNewTopicName(t.Name) != nil:
			p.note("topic %s with id %s is left out, because Kafka has another topic of that name", t.Name, t.ID)
			continue
		case !complete:
			p.note("topic %s is left out from partition %d on: Kafka does not have those, and not all their directories are there", t.Name, inKafka.PartitionCount)
			continue
		case known:
			planned := &p.seed.Topics[positions[t.ID]]
			planned.Partitions = slices.Concat(planned.Partitions, partitions)
			edit = metadata.AddPartitions{TopicID: t.ID, Partitions: partitions}
			p.note("topic %s gets back its partitions from %d on, which were added in Cordwood", t.Name, inKafka.PartitionCount)
		default:
			p.seed.Topics = append(p.seed.Topics, created)
			p.note("topic %s, which was created in Cordwood, is back", t.Name)
		}
		var err error
		if image, err = image.Apply(edit); err != nil {
			return nil, err
		}
		for _, d := range dirs {
			live := checkpoint.Partition{Topic: t.Name, Index: d.name.Index}
			if d.hasOpenTransaction(p.fs) {
				p.note("%s has an open transaction that Kafka may have ended elsewhere, which would hold up read_committed consumers; "+
					"look with broker transaction list", live)
			}
			if d.claimed = true; d.role == layout.Stray {
				p.renames = append(p.renames, rename{from: d.path, to: filepath.Join(filepath.Dir(d.path), live.String())})
			}
		}
	}
	return image, nil
}

// findStrays returns the directories of the partitions that are placed, and whether each has exactly one
// and can have its name back. One that an interrupted adoption has renamed counts too.
func (p *plan) findStrays(t metadata.Topic, partitions []metadata.Partition) (dirs []*partitionDir, complete bool) {
	for _, state := range partitions {
		name := checkpoint.Partition{Topic: t.Name, Index: state.Index}
		found := p.inventory.find(t.ID, name, layout.Live)
		if len(p.inventory.live[name]) == 0 {
			found = p.inventory.find(t.ID, name, layout.Stray)
		}
		if len(found) != 1 && state.IsPlacedOn(p.node) {
			return nil, false
		}
		dirs = append(dirs, found[:min(len(found), 1)]...)
	}
	return dirs, true
}

// listChangesSinceAdoption notes how Cordwood's metadata differs from what Kafka would go by.
func (p *plan) listChangesSinceAdoption() {
	kafka := p.log.cluster
	p.report.count(p.previous)
	for t := range p.previous.Topics() {
		inKafka := kafka.topics[t.ID]
		if inKafka == nil {
			p.note("topic %s is unknown to Kafka, which would set it aside", t.Name)
			continue
		}
		if count := len(inKafka.partitions); count < int(t.PartitionCount) {
			p.note("topic %s has partitions from %d on that are unknown to Kafka, which would set them aside", t.Name, count)
		}
		p.listChangedSettings(resource{kmsg.ConfigResourceTypeTopic, t.Name}, t.Settings, config.CheckTopicSetting)
	}
	for _, t := range kafka.topicsByName() {
		if _, found := p.previous.TopicByID(t.id); !found {
			p.note("topic %s was deleted, and Kafka would create it again, empty", t.name)
		}
	}
	for tombstone := range p.previous.Tombstones() {
		if tombstone.Window != nil {
			p.note("topic %s can still be undeleted, but Kafka would remove its records", tombstone.Name)
		}
	}
	for _, node := range [...]int32{metadata.ClusterDefault, p.node} {
		p.listChangedSettings(brokerResource(node), p.previous.BrokerSettings(node), config.CheckDynamicSetting)
	}
	for _, owner := range p.settingsOwners() {
		if owner.kind == kmsg.ConfigResourceTypeGroupConfig {
			p.listChangedSettings(owner, p.previous.GroupSettings(owner.name), config.CheckGroupSetting)
		}
	}
	access, _ := kafka.carriedAccess()
	p.compareAccess(access, "%s is unknown to Kafka", "%s was removed, and Kafka still has it", "%s was changed, and Kafka has the old one")
}

// listChangedSettings passes over those of Kafka's that fail check. They never carried over, and may be secrets.
func (p *plan) listChangedSettings(owner resource, ours map[string]string, check func(name, text string) error) {
	theirs := p.log.cluster.settings[owner]
	for _, name := range differing(ours, theirs) {
		if _, set := ours[name]; set || check(name, theirs[name]) == nil {
			p.note("%s: %s is %s, and in Kafka %s", owner, name, show(ours, name), show(theirs, name))
		}
	}
}
