package replica

import "github.com/cordwood/cordwood/internal/metadata"

// RecordBackup durably notes a backup. Positions in partitions that do not exist are passed over.
func (m *Manager) RecordBackup(times metadata.BackupTimes, positions []metadata.BackupPosition) error {
	return m.Change(func(image *metadata.Image) ([]metadata.Edit, error) {
		edit := metadata.RecordBackup{Times: times}
		for _, position := range positions {
			if state, found := image.Partition(position.TopicID, position.Index); found && state.BackedUpTo != position.Offset {
				edit.Positions = append(edit.Positions, position)
			}
		}
		return []metadata.Edit{edit}, nil
	})
}

// SetLease durably notes that a lease has begun or ended.
func (m *Manager) SetLease(edit metadata.SetLease) error {
	_, err := m.Commit(edit)
	return err
}
