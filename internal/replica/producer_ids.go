package replica

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/metadata"
)

// producerIDsPerBlock is how many ids one metadata commit pays for. A restart wastes the rest.
const producerIDsPerBlock = 1000

type producerIDBlock struct {
	lock
	next, end int64
}

// NewProducerID returns an id that no broker has returned before, not even before a crash. In a cluster it
// may wait for the quorum.
func (m *Manager) NewProducerID() (int64, error) {
	ctx, cancel := m.patience()
	defer cancel()
	block := &m.producerIDs
	if err := block.take(ctx); err != nil {
		return 0, err
	}
	defer block.release()
	if err := m.fillProducerIDs(ctx); err != nil {
		return 0, err
	}
	block.next++
	return block.next - 1, nil
}

// ReservedProducerID is NewProducerID for a caller that cannot wait. If it finds none, ReserveProducerIDs can.
func (m *Manager) ReservedProducerID() (id int64, found bool) {
	block := &m.producerIDs
	if !block.tryTake() {
		return 0, false
	}
	defer block.release()
	if id, found = block.next, block.next < block.end; found {
		block.next++
	}
	return id, found
}

// ReserveProducerIDs waits until this broker has ids in hand.
func (m *Manager) ReserveProducerIDs(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, quorumTimeout)
	defer cancel()
	if err := m.producerIDs.take(ctx); err != nil {
		return err
	}
	defer m.producerIDs.release()
	return m.fillProducerIDs(ctx)
}

// fillProducerIDs is called with the block's lock held.
func (m *Manager) fillProducerIDs(ctx context.Context) error {
	for block := &m.producerIDs; block.next == block.end; {
		first := m.store.Image().NextProducerID()
		_, err := m.commit(ctx, metadata.AllocateProducerIDs{Node: m.nodeID, First: first, Count: producerIDsPerBlock})
		if err == nil {
			block.next, block.end = first, first+producerIDsPerBlock
		} else if taken := errors.Is(err, kerr.InvalidRequest) && m.store.Image().NextProducerID() > first; !taken {
			return err
		}
	}
	return nil
}
