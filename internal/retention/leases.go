package retention

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

const (
	maxLeaseTime = 10 * time.Minute
	// maxLeasedPositions bounds the positions of all leases together.
	maxLeasedPositions = 1_000_000
)

// lease is a reader's hold. It is replaced, and never changed.
type lease struct {
	// from is nil for a lease from before the start, until it is renewed.
	from    map[partitionID]int64
	expires time.Time
}

// awaitLeases gives each reader that had a lease at the last stop its full time to come back.
func (m *Manager) awaitLeases() {
	for name, millis := range m.replicas.Image().Leases() {
		m.leases[name] = lease{expires: time.Now().Add(time.Duration(millis) * time.Millisecond)}
	}
}

// Lease sets, renews or drops a lease. Once it returns, retention takes nothing that the lease holds.
func (m *Manager) Lease(request extension.LeaseRequest) (response extension.LeaseResponse, _ error) {
	edit := metadata.SetLease{Name: request.Name}
	if len(request.From) > 0 {
		if edit.Millis = request.Millis; edit.Millis <= 0 || edit.Millis > maxLeaseTime.Milliseconds() {
			return response, fmt.Errorf("%w: a lease lasts from 1 to %d ms, not %d", kerr.InvalidRequest, maxLeaseTime.Milliseconds(), edit.Millis)
		}
	}
	if err := edit.Check(); err != nil {
		return response, err
	}
	from, image := map[partitionID]int64{}, m.replicas.Image()
	for _, position := range request.From {
		id := partitionID{metadata.TopicID(position.TopicID), position.Partition}
		if _, exists := image.Partition(id.topic, id.index); exists {
			from[id] = position.Offset
		}
	}
	if err := m.setLease(edit, from); err != nil {
		return response, err
	}
	// A cut that has not seen the lease ends before this lock is granted.
	m.cutting.Lock()
	defer m.cutting.Unlock()
	for _, position := range request.From {
		topic := m.replicas.TopicByID(metadata.TopicID(position.TopicID))
		if partition, err := topic.Partition(position.Partition, replica.NoEpoch); err == nil {
			if start := partition.Log.Offsets().Start; start > position.Offset {
				position.Offset = start
				response.Gone = append(response.Gone, position)
			}
		}
	}
	return response, nil
}

func (m *Manager) setLease(edit metadata.SetLease, from map[partitionID]int64) error {
	m.leasing.Lock()
	defer m.leasing.Unlock()
	m.mu.Lock()
	count, positions := 1, len(from)
	for name, other := range m.leases {
		if name != edit.Name {
			count, positions = count+1, positions+len(other.from)
		}
	}
	_, renewal := m.leases[edit.Name]
	fits := count <= metadata.MaxLeases && positions <= maxLeasedPositions
	if edit.Millis == 0 {
		delete(m.leases, edit.Name)
	} else if fits {
		m.leases[edit.Name] = lease{from: from, expires: time.Now().Add(time.Duration(edit.Millis) * time.Millisecond)}
	}
	m.mu.Unlock()
	if edit.Millis != 0 && !fits {
		return fmt.Errorf("%w: there may be %d leases, on %d partitions in all; wait for a backup or a replay to end",
			kerr.PolicyViolation, metadata.MaxLeases, maxLeasedPositions)
	}
	if m.replicas.Image().Leases()[edit.Name] == edit.Millis {
		return nil
	}
	// A broker whose disk is full or failing is the one that most needs to be backed up.
	if err := m.replicas.SetLease(edit); err != nil && !renewal {
		m.logger.Warn("a lease is in force, but a restart would forget it", "lease", edit.Name, "error", err)
	}
	return nil
}

func (m *Manager) expireLeases() {
	m.leasing.Lock()
	defer m.leasing.Unlock()
	var expired []string
	m.mu.Lock()
	for name, l := range m.leases {
		if time.Now().After(l.expires) {
			expired = append(expired, name)
			delete(m.leases, name)
		}
	}
	m.mu.Unlock()
	for _, name := range expired {
		m.logger.Warn("a reader has not renewed its lease, and no longer holds records", "lease", name)
		_ = m.replicas.SetLease(metadata.SetLease{Name: name}) // At worst the next start waits for it too.
	}
}
