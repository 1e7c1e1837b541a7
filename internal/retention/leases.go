package retention

import (
	"context"
	"fmt"
	"maps"
	"slices"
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
	// from is nil for a lease that is known only from the metadata, until it is renewed.
	from    map[partitionID]int64
	expires time.Time
}

// awaitLeases gives each reader whose lease is known only by name its full time to come back. mu is held, or
// not needed yet.
func (m *Manager) awaitLeases() {
	if cluster := m.replicas.Cluster(); cluster != nil && len(cluster.Endpoints) == 0 {
		return // A node that is only a controller hears of no renewal, and must not let leases run out.
	}
	for name, millis := range m.replicas.Image().Leases() {
		if _, known := m.leases[name]; !known {
			m.leases[name] = lease{expires: time.Now().Add(time.Duration(millis) * time.Millisecond)}
		}
	}
}

// noticeLeases follows the leases that other brokers have begun or ended, and could not pass on. mu is held.
func (m *Manager) noticeLeases() {
	if m.replicas.Cluster() == nil {
		return
	}
	named := m.replicas.Image().Leases()
	maps.DeleteFunc(m.leases, func(name string, l lease) bool { return l.from == nil && named[name] == 0 })
	m.awaitLeases()
}

// Lease sets, renews or drops a lease. Once it returns, retention takes nothing that the lease holds. Half of the
// room for leases is kept for trusted callers, so that no reader can keep a backup from holding its records.
//
// In a cluster every broker is given all of it, since any may come to lead. One that misses it has its name from
// the metadata, and cuts nothing until the next renewal.
func (m *Manager) Lease(ctx context.Context, request extension.LeaseRequest, trusted bool) (response extension.LeaseResponse, _ error) {
	if err := m.setLease(request, trusted, true); err != nil {
		return response, err
	}
	response.Gone = m.gone(request.From)
	others := slices.DeleteFunc(m.replicas.Running(m.replicas.Image()), func(node int32) bool { return node == m.replicas.NodeID() })
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	for _, answer := range replica.AskEach(ctx, m.replicas, others, extension.ShareLease, func(int32) extension.LeaseRequest { return request }, m.ShareLease) {
		response.Gone = append(response.Gone, answer.Value.Gone...)
	}
	return response, nil
}

// ShareLease takes a lease that another broker was given.
func (m *Manager) ShareLease(_ context.Context, request extension.LeaseRequest) (extension.LeaseResponse, error) {
	if err := m.setLease(request, true, false); err != nil {
		return extension.LeaseResponse{}, err
	}
	return extension.LeaseResponse{Gone: m.gone(request.From)}, nil
}

// gone returns the start of each partition that is led here and starts after its position.
func (m *Manager) gone(from []extension.Position) (starts []extension.Position) {
	// A cut that has not seen the lease ends before this lock is granted.
	m.cutting.Lock()
	defer m.cutting.Unlock()
	for _, position := range from {
		topic := m.replicas.TopicByID(metadata.TopicID(position.TopicID))
		if partition, err := topic.Partition(position.Partition, replica.NoEpoch); err == nil {
			if start := partition.Log.Offsets().Start; start > position.Offset {
				position.Offset = start
				starts = append(starts, position)
			}
		}
	}
	return starts
}

// setLease with record has the metadata say that the lease exists, or no longer does.
func (m *Manager) setLease(request extension.LeaseRequest, trusted, record bool) error {
	edit := metadata.SetLease{Name: request.Name}
	if len(request.From) > 0 {
		if edit.Millis = request.Millis; edit.Millis <= 0 || edit.Millis > maxLeaseTime.Milliseconds() {
			return fmt.Errorf("%w: a lease lasts from 1 to %d ms, not %d", kerr.InvalidRequest, maxLeaseTime.Milliseconds(), edit.Millis)
		}
	}
	if err := edit.Check(); err != nil {
		return err
	}
	from, image := map[partitionID]int64{}, m.replicas.Image()
	for _, position := range request.From {
		id := partitionID{metadata.TopicID(position.TopicID), position.Partition}
		if _, exists := image.Partition(id.topic, id.index); exists || !record { // The other broker may be ahead.
			from[id] = position.Offset
		}
	}
	if record {
		m.leasing <- struct{}{}
		defer func() { <-m.leasing }()
	}
	m.mu.Lock()
	count, positions := 1, len(from)
	for name, other := range m.leases {
		if name != edit.Name {
			count, positions = count+1, positions+len(other.from)
		}
	}
	old, renewal := m.leases[edit.Name]
	maxCount, maxPositions := metadata.MaxLeases, maxLeasedPositions
	if !trusted && (!renewal || old.from == nil || len(from) > len(old.from)) {
		maxCount, maxPositions = maxCount/2, maxPositions/2
	}
	fits := count <= maxCount && positions <= maxPositions
	if edit.Millis == 0 {
		delete(m.leases, edit.Name)
	} else if fits {
		m.leases[edit.Name] = lease{from: from, expires: time.Now().Add(time.Duration(edit.Millis) * time.Millisecond)}
	}
	m.mu.Unlock()
	if edit.Millis != 0 && !fits {
		return fmt.Errorf("%w: there may be %d leases, on %d partitions in all; wait for a backup or a replay to end",
			kerr.PolicyViolation, maxCount, maxPositions)
	}
	// This broker's image may not have a lease yet that another has only just begun.
	if dropped := renewal && edit.Millis == 0; !record || !dropped && m.replicas.Image().Leases()[edit.Name] == edit.Millis {
		return nil
	}
	// A broker whose disk is full or failing is the one that most needs to be backed up.
	if err := m.replicas.SetLease(edit); err != nil && !renewal {
		m.logger.Warn("a lease is in force, but a restart would forget it", "lease", edit.Name, "error", err)
	}
	return nil
}

func (m *Manager) expireLeases() {
	m.leasing <- struct{}{}
	defer func() { <-m.leasing }()
	var expired []string
	m.mu.Lock()
	m.noticeLeases()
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
