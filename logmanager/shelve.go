package logmanager

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"

	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/log"
)

// A shelved partition is a deleted one that can be brought back. Its directory needs nothing from the
// journal, and has a -delete name that holds the topic's id. The caller's commit is the moment at which a
// partition goes or comes back. A crash on either side of it leaves the directory under its live name,
// and the catalog then says which it is.

var (
	// ErrNotShelved says that no online directory has a shelved partition.
	ErrNotShelved = errors.New("no online log directory has kept it")
	// ErrInDoubt marks the error of a commit that may have happened after all. The logs then stay closed
	// under their live names, which suits either outcome, until the next Load.
	ErrInDoubt = errors.New("the outcome is not known until the next start")
)

// Shelve is Delete, except that the directories stay until Unshelve or DropShelved. It closes the logs
// and then calls commit, which must durably make the catalog answer Shelve for them. If that fails or is
// not reached, the partitions are opened again.
func (m *Manager) Shelve(ids []Partition, commit func() error) error {
	m.changing.Lock()
	defer m.changing.Unlock()
	if m.phase != loaded {
		return errNotLoaded
	}
	partitions := make([]*partition, len(ids))
	for i, id := range ids {
		if partitions[i] = m.partitions[id]; partitions[i] == nil {
			return ErrUnknownPartition
		}
	}
	errs := make([]error, len(ids))
	_ = m.tasks.Each(len(ids), syncWorkers, func(i int) error {
		errs[i] = partitions[i].log.Shelve()
		return nil
	})
	for _, p := range partitions {
		errs = append(errs, m.cancelMove(p))
		m.setMove(p, p.dir)
	}
	err := cmp.Or(errs...)
	if err == nil {
		err = commit()
	}
	if errors.Is(err, ErrInDoubt) {
		return m.leaveInDoubt(partitions, err)
	} else if err != nil {
		for _, p := range partitions {
			_ = m.reopen(p, p.dir) // A failure takes the directory offline, which is logged.
		}
		return err
	}
	return m.putAway(partitions)
}

func (m *Manager) leaveInDoubt(partitions []*partition, err error) error {
	for _, p := range partitions {
		m.drop(p.id)
	}
	return err
}

// putAway drops partitions whose logs are shelved, and frees their names.
func (m *Manager) putAway(partitions []*partition) (err error) {
	touched := map[*directory]bool{}
	for _, p := range partitions {
		m.drop(p.id)
		touched[p.dir] = true
		err = cmp.Or(err, p.dir.volume.Rename(p.dir.file(p.id.String()), p.dir.file(layout.ShelvedDirName(p.id, p.log.TopicID()))))
	}
	for _, d := range m.dirs {
		if touched[d] {
			err = cmp.Or(err, d.forget(nil))
		}
	}
	return err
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

// Unshelve opens shelved partitions and then calls commit, which must durably make the catalog answer
// Keep for them. If that fails or is not reached, they are shelved again.
func (m *Manager) Unshelve(specs []Spec, commit func() error) (err error) {
	m.changing.Lock()
	defer m.changing.Unlock()
	if m.phase != loaded {
		return errNotLoaded
	}
	dirs := make([]*directory, len(specs))
	for i, spec := range specs {
		if m.partitions[spec.Partition] != nil {
			return fmt.Errorf("partition %s exists; delete it first", spec.Partition)
		}
		if dirs[i], err = m.shelvedIn(spec.Partition, spec.TopicID); err != nil {
			return err
		}
	}
	opened := make([]*partition, len(specs))
	err = m.tasks.Each(len(specs), syncWorkers, func(i int) (err error) {
		opened[i], err = dirs[i].unshelve(specs[i])
		return err
	})
	var partitions []*partition
	for _, p := range opened {
		if p != nil {
			m.add(p)
			partitions = append(partitions, p)
		}
	}
	if err == nil {
		err = commit()
	}
	if err != nil {
		for _, p := range partitions {
			_ = p.log.Shelve() // A failure takes the directory offline, which is logged.
		}
		if errors.Is(err, ErrInDoubt) {
			return m.leaveInDoubt(partitions, err)
		}
		_ = m.putAway(partitions) // So does one here, or else the next start finishes it.
	}
	return err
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
// must no longer answer Shelve for them, durably, and without an error it may forget them.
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
// and less than 1 GiB free.
type Pressure struct {
	manager *Manager
	pressed map[*directory]bool
}

// Pressure looks at the disks. Call it only after Load.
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
