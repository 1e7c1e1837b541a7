package logmanager

import (
	"slices"

	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/log"
)

// Doubtful reports whether a replicated log may end short of what it had committed, with nothing in it to show
// that: its directory's journal was damaged, or it relied on the page cache and the stop was not clean. That holds
// across restarts, until ForgetDoubts. For this module only.
func (m *Manager) Doubtful(id Partition) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	p := m.partitions[id]
	return p != nil && (p.dir.doubtsAll.Load() || p.dir.doubtsCached.Load() && isCachedReplica(p.log.Config()))
}

func isCachedReplica(config log.Config) bool {
	return config.Replicated && config.Durability != log.DurabilityDisk
}

// ForgetDoubts is for a caller that has durably acted on Doubtful. For this module only.
func (m *Manager) ForgetDoubts() {
	for _, d := range m.dirs {
		if d.doubtsAll.Swap(false) {
			d.report(repairJob, Partition{}, vfs.RemoveIfExists(d.volume, d.file(layout.DoubtfulFile)))
		}
		if d.doubtsCached.Swap(false) {
			d.report(repairJob, Partition{}, vfs.RemoveIfExists(d.volume, d.file(layout.DoubtfulCacheFile)))
		}
	}
}

// recordDoubts needs a sync of the directory to follow before recovery, which does away with the evidence.
func (s *survey) recordDoubts(recovering bool) error {
	d, name := s.dir, layout.DoubtfulFile
	switch {
	case len(s.past.Problems) > 0:
		d.doubtsAll.Store(true)
	case recovering && slices.ContainsFunc(s.found, func(f *found) bool { return isCachedReplica(f.config) }):
		d.doubtsCached.Store(true)
		name = layout.DoubtfulCacheFile
	default:
		return nil
	}
	file, err := d.volume.Open(d.file(name), vfs.Create)
	if err != nil {
		return err
	}
	return file.Close()
}
