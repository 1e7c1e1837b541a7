package logmanager

import (
	"errors"

	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/vfs"
)

// Doubtful reports whether a partition's log may end short of what it had committed, with nothing in it to show
// that: its directory's journal was damaged. That holds across restarts, until ForgetDoubts.
func (m *Manager) Doubtful(id Partition) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	p := m.partitions[id]
	return p != nil && p.dir.doubtful.Load()
}

// ForgetDoubts is for a caller that has durably acted on Doubtful.
func (m *Manager) ForgetDoubts() {
	for _, d := range m.dirs {
		if d.volume.Err() == nil && d.doubtful.Swap(false) {
			d.report(repairJob, Partition{}, vfs.RemoveIfExists(d.volume, d.file(layout.DoubtfulFile)))
		}
	}
}

// markDoubtful comes before the checkpoint that does away with the damaged journal.
func (d *directory) markDoubtful() error {
	d.doubtful.Store(true)
	file, err := d.volume.Open(d.file(layout.DoubtfulFile), vfs.Create)
	if err != nil {
		return err
	}
	return errors.Join(file.Close(), d.volume.SyncDir(d.path))
}
