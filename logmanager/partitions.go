package logmanager

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/volume"
	"github.com/cordwood/cordwood/log"
)

// newLogBytes is about what an empty log takes: its directory and its small files.
const newLogBytes = 16 << 10

// Spec describes a partition to create.
type Spec struct {
	Partition Partition
	// TopicID must not be zero, and must differ from that of any earlier topic.
	TopicID [16]byte
	// Config is log.DefaultConfig if it is zero.
	Config log.Config
}

// Create creates partitions, durably, each in the directory that has fewest. One that exists with the
// same topic id is left as it is. After an error, some may have been created.
func (m *Manager) Create(specs ...Spec) error {
	m.changing.Lock()
	defer m.changing.Unlock()
	if m.phase != loaded {
		return errNotLoaded
	}
	assigned, err := m.assign(specs)
	if err != nil {
		return err
	}
	for _, d := range m.dirs {
		if len(assigned[d]) > 0 {
			if err := d.create(assigned[d]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *Manager) assign(specs []Spec) (map[*directory][]Spec, error) {
	counts, assigned := map[*directory]int{}, map[*directory][]Spec{}
	for _, p := range m.partitions {
		counts[p.dir]++
	}
	var usable []*directory
	var refusal error
	admit := (*volume.Volume).AdmitEssential
	if slices.ContainsFunc(specs, func(spec Spec) bool { return !spec.Config.Essential }) {
		admit = (*volume.Volume).Admit
	}
	for _, d := range m.dirs {
		if err := admit(d.volume, int64(len(specs))*newLogBytes); err == nil {
			usable = append(usable, d)
		} else if refusal == nil || vfs.IsFull(err) {
			refusal = err
		}
	}
	for _, spec := range specs {
		switch existing := m.partitions[spec.Partition]; {
		case !layout.IsLegal(spec.Partition) || spec.TopicID == [16]byte{}:
			return nil, fmt.Errorf("cannot create partition %q: it needs a legal topic name and a topic id", spec.Partition.String())
		case existing != nil && existing.log.TopicID() == spec.TopicID:
			continue
		case existing != nil:
			return nil, fmt.Errorf("partition %s exists with another topic id; delete it first", spec.Partition)
		case len(usable) == 0:
			return nil, refusal
		}
		chosen := usable[0]
		for _, d := range usable {
			if counts[d] < counts[chosen] {
				chosen = d
			}
		}
		counts[chosen]++
		assigned[chosen] = append(assigned[chosen], spec)
	}
	return assigned, nil
}

// create makes all the partitions or none.
func (d *directory) create(specs []Spec) error {
	m := d.manager
	logs, made := make([]*log.Log, len(specs)), make([]bool, len(specs))
	err := m.tasks.Each(len(specs), syncWorkers, func(i int) (err error) {
		path := d.file(specs[i].Partition.String())
		if err := d.volume.Mkdir(path); err != nil {
			return err
		}
		made[i] = true
		logs[i], err = log.Open(path, d.logOptions(specs[i].TopicID, specs[i].Config))
		return err
	})
	if err == nil {
		err = d.volume.SyncDir(d.path)
	}
	if err != nil {
		for i, spec := range specs {
			if logs[i] != nil {
				logs[i].Abandon()
			}
			if made[i] {
				_ = vfs.RemoveAll(d.volume, d.file(spec.Partition.String())) // It is empty, and the next start sees to it.
			}
		}
		return err
	}
	for i, spec := range specs {
		m.add(&partition{id: spec.Partition, dir: d, log: logs[i]})
	}
	return nil
}

// Delete closes partitions and renames their directories to -delete, to be removed after DeleteDelay.
// Unknown ones are passed over. Without an error they are gone durably, and their names are free; after
// one, or a crash, the next Load may find some of them.
func (m *Manager) Delete(ids ...Partition) error {
	m.changing.Lock()
	defer m.changing.Unlock()
	if m.phase != loaded {
		return errNotLoaded
	}
	var errs []error
	retired := map[*directory][]string{}
	for _, id := range ids {
		p := m.partitions[id]
		if p == nil {
			continue
		}
		m.drop(id)
		p.log.Abandon()
		errs = append(errs, m.cancelMove(p))
		name, err := p.dir.retire(id.String(), id, layout.Deleted)
		if errs = append(errs, err); err == nil {
			retired[p.dir] = append(retired[p.dir], name)
		}
	}
	for _, d := range m.dirs {
		if len(retired[d]) > 0 {
			errs = append(errs, d.forget(retired[d]))
		}
	}
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

// forget follows the renaming of directories to -delete.
func (d *directory) forget(names []string) error {
	// Not left to the checkpoint, which may need the room that the directories take.
	if err := d.volume.SyncDir(d.path); err != nil {
		return err
	}
	d.discard(names...)
	// It drops their frames, and their lines in Kafka's files, which a new topic would inherit by name.
	return d.journal.Checkpoint()
}

// SetConfig changes a partition's settings. Unlike the log's own SetConfig, it holds across a move.
func (m *Manager) SetConfig(id Partition, config log.Config) error {
	m.changing.Lock()
	defer m.changing.Unlock()
	p := m.partitions[id]
	if p == nil {
		return ErrUnknownPartition
	}
	if err := p.log.SetConfig(config); !errors.Is(err, log.ErrClosed) {
		return err
	}
	return nil
}
