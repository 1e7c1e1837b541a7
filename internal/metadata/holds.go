package metadata

import (
	"fmt"
	"maps"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	// MaxLeases bounds the readers that hold records at one time.
	MaxLeases         = 256
	maxLeaseNameBytes = 255
)

// BackupTimes are in milliseconds since 1970, or 0 for never.
type BackupTimes struct {
	TakenMs    int64 `json:"taken_ms,omitempty"`
	VerifiedMs int64 `json:"verified_ms,omitempty"`
}

// BackupTimes says when the last backup was taken, and when one was last verified.
func (m *Image) BackupTimes() BackupTimes { return m.backupTimes }

// BackupPosition is a new value for a partition's BackedUpTo.
type BackupPosition struct {
	TopicID TopicID `json:"topic_id"`
	Index   int32   `json:"index"`
	Offset  int64   `json:"offset"`
}

// RecordBackup notes a backup or its verification. The times never go back.
type RecordBackup struct {
	Times     BackupTimes      `json:"times"`
	Positions []BackupPosition `json:"positions,omitempty"`
}

func (RecordBackup) kind() string { return "record_backup" }

func (e RecordBackup) applyTo(m *Image) error {
	m.backupTimes = BackupTimes{max(m.backupTimes.TakenMs, e.Times.TakenMs), max(m.backupTimes.VerifiedMs, e.Times.VerifiedMs)}
	for _, position := range e.Positions {
		partition, found := m.Partition(position.TopicID, position.Index)
		if !found {
			return fmt.Errorf("%w: topic %s has no partition %d", kerr.UnknownTopicOrPartition, position.TopicID, position.Index)
		}
		partition.BackedUpTo = position.Offset
		m.putPartition(position.TopicID, partition)
	}
	return nil
}

// Leases returns how many milliseconds each reader's lease lasts, by name. What they hold is not stored:
// a broker that starts knows from this whom to wait for.
func (m *Image) Leases() map[string]int64 { return m.leases }

// SetLease notes that a lease exists or, without Millis, that it has ended.
type SetLease struct {
	Name   string `json:"name"`
	Millis int64  `json:"millis,omitempty"`
}

func (SetLease) kind() string { return "set_lease" }

// Check says what is wrong with the lease's name.
func (e SetLease) Check() error {
	if e.Name == "" || len(e.Name) > maxLeaseNameBytes || !utf8.ValidString(e.Name) {
		return fmt.Errorf("%w: a lease needs a name of 1 to %d bytes of UTF-8", kerr.InvalidRequest, maxLeaseNameBytes)
	}
	return nil
}

func (e SetLease) applyTo(m *Image) error {
	leases := map[string]int64{}
	maps.Copy(leases, m.leases)
	if leases[e.Name] = e.Millis; e.Millis <= 0 {
		delete(leases, e.Name)
	}
	if m.leases = leases; len(leases) > MaxLeases {
		return fmt.Errorf("%w: %d readers hold leases, which is the limit", kerr.PolicyViolation, MaxLeases)
	}
	return e.Check()
}
