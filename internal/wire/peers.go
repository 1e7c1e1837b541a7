// Connections from other brokers have a memory budget and a count of their own, so that clients cannot crowd
// replication out. They come by the clients' listener, and are known only once they have introduced themselves. So a
// few connections beyond the limits are let in on probation, and may do nothing else.

package wire

const (
	maxPeerConnections      = 1024
	maxProbationConnections = 64
	peerMemoryBytes         = 64 << 20
)

// seat is how a connection is counted. It belongs to the connection's goroutine.
type seat struct {
	// probation, unless it is nil, is the limit that the connection is beyond.
	probation error
	isPeer    bool
}

// admitOnProbation is for a connection that admit has refused. An address that may have none stays out.
func (s *Server) admitOnProbation(listener Listener, client *Client) bool {
	limit, overridden := s.options.ConnectionOverrides[client.Remote.Addr().WithZone("")]
	if !overridden {
		limit = s.options.MaxConnectionsPerIP
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !listener.HasPeers || limit == 0 || s.onProbation == maxProbationConnections {
		return false
	}
	s.onProbation++
	s.metrics.open.Inc()
	return true
}

// vacate undoes the counting of a connection.
func (s *Server) vacate(client *Client) {
	if client.seat.probation == nil && !client.seat.isPeer {
		s.forget(client.Remote.Addr())
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.metrics.open.Dec(); client.seat.isPeer {
		s.peers--
	} else {
		s.onProbation--
	}
}

// seatPeer grants what Client.IsPeer asks for, if there is room. No reply may be on its way.
func (c *connection) seatPeer() {
	s := c.server
	s.mu.Lock()
	hasRoom := c.listener.HasPeers && s.peers < maxPeerConnections
	if hasRoom {
		s.peers++
		s.metrics.open.Inc()
	}
	s.mu.Unlock()
	if c.client.IsPeer = hasRoom; !hasRoom {
		return
	}
	s.vacate(c.client)
	c.client.seat = seat{isPeer: true}
	held := int(c.account.heldBytes.Load())
	c.account.giveBack(held)
	if c.account.budget = &s.peerBudget; held > 0 {
		c.account.charge(held)
	}
}
