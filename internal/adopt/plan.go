package adopt

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/vfs"
)

// Kafka counts producer ids up from 0, and never learns of ours. So ours start far above, and further up
// for each of Kafka's elections, in case the metadata of an earlier adoption has been deleted.
const (
	firstProducerID        = 1 << 48
	producerIDsPerElection = 1 << 31
)

// plan works out an adoption. Only its methods read and carryOut may write.
type plan struct {
	fs     vfs.FS
	dirs   []string
	static *config.Broker
	node   int32

	log       *metadataLog
	inventory inventory
	// previous is Cordwood's metadata from an earlier adoption, or empty.
	previous *metadata.Image

	// layers holds the brokers' settings once they are planned.
	layers  config.Layers
	seed    metadata.Seed
	renames []rename
	report  Report
}

type rename struct{ from, to string }

func (p *plan) note(format string, args ...any) {
	p.report.Notes = append(p.report.Notes, fmt.Sprintf(format, args...))
}

func (p *plan) lose(kind Kind, format string, args ...any) {
	p.report.Losses = append(p.report.Losses, Loss{Kind: kind, Text: fmt.Sprintf(format, args...)})
}

// build fills in the seed, the renames and the report.
func (p *plan) build() error {
	kafka := p.log.cluster
	if kafka.nextProducerID > firstProducerID/2 {
		return fmt.Errorf("the producer ids that Kafka gives out have reached %d, which leaves Cordwood's no safe range", kafka.nextProducerID)
	}
	p.seed.NextProducerID = max(p.previous.NextProducerID(), firstProducerID+int64(p.seed.Adoption.QuorumEpoch)*producerIDsPerElection)
	if p.log.tornBytes > 0 {
		p.note("the metadata log ends in %d bytes of an unfinished write, which Kafka would ignore too", p.log.tornBytes)
	}
	p.planAccess()
	if err := p.planBrokersAndGroups(); err != nil {
		return err
	}
	for _, t := range kafka.topicsByName() {
		if err := p.planTopic(t); err != nil {
			return err
		}
	}
	image, err := p.previous.Apply(p.seed)
	if err != nil {
		return fmt.Errorf("what Kafka has is beyond Cordwood's limits: %w", err)
	}
	if image, err = p.bringBack(image); err != nil {
		return err
	}
	p.noteLeftovers(image)
	p.report.count(image)
	slices.SortFunc(p.report.Losses, func(a, b Loss) int {
		return cmp.Or(slices.Index(Kinds, a.Kind)-slices.Index(Kinds, b.Kind), strings.Compare(a.Text, b.Text))
	})
	return nil
}

func (p *plan) planTopic(t *topic) (err error) {
	planned := metadata.CreateTopic{Name: t.name, ID: t.id}
	if planned.Settings, err = p.planTopicSettings(t); err != nil {
		return err
	}
	for index, state := range t.partitions {
		name := checkpoint.Partition{Topic: t.name, Index: int32(index)}
		if !slices.Equal(state.replicas, []int32{p.node}) {
			return fmt.Errorf("partition %s has its replicas on nodes %v, and only a Kafka of one node can be adopted; "+
				"reassign it to node %d alone, or copy the cluster with broker mirror", name, state.replicas, p.node)
		}
		placed, err := p.place(t.id, name, state.leaderEpoch)
		if err != nil {
			return err
		}
		planned.Partitions = append(planned.Partitions, placed)
	}
	p.seed.Topics = append(p.seed.Topics, planned)
	return nil
}

// place finds the directory of one of Kafka's partitions. Without one the first start creates it empty. Kafka
// would do that unasked, but the records may be on a disk that was left out of log.dirs.
func (p *plan) place(id metadata.TopicID, name checkpoint.Partition, leaderEpoch int32) (metadata.Partition, error) {
	found := p.inventory.find(id, name, layout.Live)
	if len(found) == 0 {
		if found = p.inventory.find(id, name, layout.Future); len(found) == 1 {
			p.lose(Partitions, "%s has only %s, an unfinished copy that may lack records; look for a disk that is missing from log.dirs", name, found[0].path)
		}
	}
	switch {
	case len(found) > 1:
		return metadata.Partition{}, fmt.Errorf("partition %s is in both %s and %s; move the wrong one out of its log directory", name, found[0].path, found[1].path)
	case len(found) == 1:
		if found[0].claimed = true; found[0].latestEpoch > leaderEpoch {
			p.note("%s has had leader epoch %d, but the metadata log has only reached %d: that log may have lost its end, or be an old copy",
				name, found[0].latestEpoch, leaderEpoch)
		}
		return metadata.PlacedPartition(name.Index, p.node, max(leaderEpoch, found[0].latestEpoch)), nil
	case !slices.ContainsFunc(p.inventory.live[name], func(d *partitionDir) bool { return d.unused }):
		p.lose(Partitions, "%s has no directory with topic id %s, and would start empty; look for a disk that is missing from log.dirs", name, id)
	}
	empty := metadata.NewPartition(name.Index, p.node)
	empty.LeaderEpoch = leaderEpoch
	return empty, nil
}

func (p *plan) noteLeftovers(image *metadata.Image) {
	for _, d := range p.inventory.all {
		if !d.claimed && !d.unused && d.role != layout.Future {
			p.note("%s belongs to no topic; it is kept as a stray, and not served", d.path)
		}
	}
	for _, internal := range [...][2]string{{replica.OffsetsTopic, "group offsets"}, {replica.TransactionsTopic, "transactions"}} {
		if t, found := image.Topic(internal[0]); !found || p.log.cluster.topics[t.ID] == nil {
			p.note("Kafka has not created %s, so %s will not carry back to it", internal[0], internal[1])
		}
	}
	if _, found := image.Topic(replica.ShareGroupsTopic); found {
		p.note("Kafka has had share groups, which Cordwood does not serve; their state stays in %s", replica.ShareGroupsTopic)
	}
}
