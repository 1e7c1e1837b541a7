package retention

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

// RecordBackup durably notes how far a backup reaches, or that one was verified.
func (m *Manager) RecordBackup(request extension.RecordBackupRequest) error {
	positions := make([]metadata.BackupPosition, len(request.Reaches))
	for i, reach := range request.Reaches {
		positions[i] = metadata.BackupPosition{TopicID: metadata.TopicID(reach.TopicID), Index: reach.Partition, Offset: reach.Offset}
		if reach.Offset < 0 {
			return fmt.Errorf("%w: a backup cannot reach the negative offset %d", kerr.InvalidRequest, reach.Offset)
		}
		// An offset that does not exist yet would release records that no backup has.
		topic := m.replicas.TopicByID(positions[i].TopicID)
		if partition, err := topic.Partition(reach.Partition, replica.NoEpoch); err == nil && reach.Offset > partition.Log.Offsets().End {
			return fmt.Errorf("%w: a backup cannot reach offset %d of %s, which ends at %d",
				kerr.OffsetOutOfRange, reach.Offset, partition.Log.Name(), partition.Log.Offsets().End)
		}
	}
	return m.replicas.RecordBackup(metadata.BackupTimes{TakenMs: pastMs(request.Taken), VerifiedMs: pastMs(request.Verified)}, positions)
}

// pastMs keeps a client's fast clock from making backups look fresh for ever. The zero time gives 0.
func pastMs(t time.Time) int64 { return max(min(t.UnixMilli(), time.Now().UnixMilli()), 0) }
