package replica

import (
	"sync"

	"github.com/cordwood/cordwood/internal/metadata"
)

// producerIDsPerBlock is how many ids one metadata commit pays for. A restart wastes the rest.
const producerIDsPerBlock = 1000

type producerIDBlock struct {
	mu        sync.Mutex
	next, end int64
}

// NewProducerID returns an id that has never been returned before, not even before a crash.
func (m *Manager) NewProducerID() (int64, error) {
	block := &m.producerIDs
	block.mu.Lock()
	defer block.mu.Unlock()
	if block.next == block.end {
		first := m.store.Image().NextProducerID()
		edit := metadata.AllocateProducerIDs{Node: m.nodeID, First: first, Count: producerIDsPerBlock}
		if _, err := m.store.Commit(edit); err != nil {
			return 0, err
		}
		block.next, block.end = first, first+producerIDsPerBlock
	}
	block.next++
	return block.next - 1, nil
}
