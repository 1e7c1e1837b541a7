package logmanager

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/log"
)

// A shelved partition is a deleted one that can be brought back. Its directory needs nothing from the
// journal, and has a -delete name that holds the topic's id. The caller's durable record comes first, in
// both directions. If a crash follows it, Load shelves what should be, and leaves the rest for Unshelve.

// ErrNotShelved says that no online directory has a shelved partition. For this module only.
var ErrNotShelved = errors.New("no online log directory has kept it")

// Shelve is Delete, except that the directories stay until Unshelve or DropShelved. The catalog must
// answer Shelve for them already, durably. One that cannot be closed takes its log directory offline.
// For this module only.
func (m *Manager) Shelve(ids ...Partition) error {
	m.changing.Lock()
	defer m.changing.Unlock()
	if m.phase != loaded {
		return errNotLoaded
	}
	var partitions []*partition
	var err error
	for _, id := range ids {
		if p := m.partitions[id]; p != nil {
			m.drop(id)
			partitions, err = append(partitions, p), cmp.Or(err, m.cancelMove(p))
		}
	}
	return cmp.Or(m.putAway(partitions), err)
}

// putAway closes the logs of partitions that are not in the map, and frees their names.
func (m *Manager) putAway(partitions []*partition) error {
	errs := make([]error, len(partitions))
	_ = m.tasks.Each(len(partitions), syncWorkers, func(i int) error {
		p := partitions[i]
		if errs[i] = p.log.Shelve(); errs[i] == nil {
			errs[i] = p.dir.volume.Rename(p.dir.file(p.id.String()), p.dir.file(layout.ShelvedDirName(p.id, p.log.TopicID())))
		}
		return nil
	})
	for _, d := range m.dirs {
		if slices.ContainsFunc(partitions, func(p *partition) bool { return p.dir == d }) {
			errs = append(errs, d.forget(nil))
		}
	}
	return cmp.Or(errs...)
}

// IsShelved reports whether an online directory has a shelved partition. For this module only.
func (m *Manager) IsShelved(id Partition, topicID [16]byte) bool {
	_, err := m.shelvedIn(id, topicID)
	return err == nil
}

// shelvedIn returns the online directory that has a shelved partition.
func (m *Manager) shelvedIn(id Partition, topicID [16]byte) (*directory, error) {
	for _, d := range m.dirs {
		if d.volume.Err() != nil {
			continue
		}
		if _, err := d.volume.Stat(d.file(layout.ShelvedDirName(id, topicID))); !errors.Is(err, fs.ErrNotExist) {
			return d, err
		}
	}
	return nil, fmt.Errorf("partition %s: %w", id, ErrNotShelved)
}

// Unshelve opens shelved partitions. The catalog must answer Keep for them already, durably. After an
// error, some may be open. For this module only.
func (m *Manager) Unshelve(specs ...Spec) error {
	m.changing.Lock()
	defer m.changing.Unlock()
	if m.phase != loaded {
		return errNotLoaded
	}
	for _, spec := range specs {
		if m.partitions[spec.Partition] != nil {
			return fmt.Errorf("partition %s exists; delete it first", spec.Partition)
		}
	}
	return m.tasks.Each(len(specs), syncWorkers, func(i int) error {
		d, err := m.shelvedIn(specs[i].Partition, specs[i].TopicID)
		if err != nil {
			return err
		}
		p, err := d.unshelve(specs[i])
		if err == nil {
			m.add(p)
		}
		return err
	})
}

func (d *directory) unshelve(spec Spec) (*partition, error) {
	live, shelved := d.file(spec.Partition.String()), d.file(layout.ShelvedDirName(spec.Partition, spec.TopicID))
	if err := d.volume.Rename(shelved, live); err != nil {
		return nil, err
	}
	err := d.volume.SyncDir(d.path)
	var l *log.Log
	if err == nil {
		l, err = log.Open(live, d.logOptions(spec.TopicID, spec.Config))
	}
	if err != nil {
		return nil, errors.Join(err, d.volume.Rename(live, shelved))
	}
	return &partition{id: spec.Partition, dir: d, log: l}, nil
}

// DropShelved removes shelved partitions at once, as far as online directories have them. The catalog
// must no longer answer Shelve for them, durably, and without an error it may forget them. For this module only.
func (m *Manager) DropShelved(ids []Partition, topicID [16]byte) error {
	touched := map[*directory]bool{}
	for _, id := range ids {
		d, err := m.shelvedIn(id, topicID)
		if err == nil {
			touched[d] = true
			err = d.remove(layout.ShelvedDirName(id, topicID))
		}
		if err != nil && !errors.Is(err, ErrNotShelved) {
			return err
		}
	}
	for _, d := range m.dirs {
		if touched[d] {
			if err := d.forget(nil); err != nil { // Shelve's own may have found the disk full.
				return err
			}
		}
	}
	return nil
}

// Pressure is a look at which directories are short of room: full, or with less than a tenth of their disk
// and less than 1 GiB free. For this module only.
type Pressure struct {
	manager *Manager
	pressed map[*directory]bool
}

// Pressure looks at the disks. Call it only after Load. For this module only.
func (m *Manager) Pressure() Pressure {
	p := Pressure{manager: m, pressed: map[*directory]bool{}}
	for _, d := range m.dirs {
		if d.volume.Err() == nil && d.volume.CheckPressure() {
			p.pressed[d] = true
		}
	}
	return p
}

// Any reports whether some directory is short of room.
func (p Pressure) Any() bool { return len(p.pressed) > 0 }

// On returns the directory that has a partition, open or shelved, if that is short of room, or else "".
func (p Pressure) On(id Partition, topicID [16]byte) (dir string) {
	if !p.Any() {
		return ""
	}
	var d *directory
	p.manager.mu.RLock()
	if open := p.manager.partitions[id]; open != nil && open.log.TopicID() == topicID {
		d = open.dir
	}
	p.manager.mu.RUnlock()
	if d == nil {
		d, _ = p.manager.shelvedIn(id, topicID) // What cannot be found makes no room.
	}
	if !p.pressed[d] {
		return ""
	}
	return d.path
}
