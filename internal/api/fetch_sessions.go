package api

import (
	"container/list"
	"math"
	"math/rand/v2"
	"net/netip"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/replica"
)

const (
	// The epochs with which a client asks for a new session, and for none.
	newSessionEpoch = 0
	noSessionEpoch  = -1

	// sessionIdleTime is how long a session is kept without a request, as in Kafka.
	sessionIdleTime = 2 * time.Minute
	// maxSessionPartitions bounds the partitions of all sessions together, which take about 300 bytes each.
	maxSessionPartitions = 500_000
)

// fetchSession is a session with its place in the protocol. While busy, it belongs to one request.
type fetchSession struct {
	*replica.Session
	id   int32
	byID bool
	// tenant opened it. To any other principal it does not exist.
	tenant *tenant
	// checkedAt is the sequence of the metadata by which all its partitions were last authorized.
	checkedAt uint64

	// The rest is guarded by the cache's lock.
	nextEpoch int32
	// counted is the session's share of the cache's partitions.
	counted  int
	lastUsed time.Time
	// idle is the session's place in the cache's list, or nil while it is busy.
	idle *list.Element
}

// tenant is the sessions that one principal has opened from one address.
type tenant struct {
	key        tenantKey
	sessions   map[*fetchSession]struct{}
	partitions int
}

type tenantKey struct {
	principal string
	address   netip.Addr
}

// sessionCache holds the fetch sessions. A client that finds no room goes on with full requests, unless
// another tenant has more than its share. Kafka lets a larger session replace a smaller one instead, which
// a client can always win by naming more partitions.
type sessionCache struct {
	slots int
	gauge prometheus.Gauge

	mu         sync.Mutex
	sessions   map[int32]*fetchSession
	tenants    map[tenantKey]*tenant
	partitions int
	// idle is in order of last use.
	idle list.List
}

// open returns a new, busy session, or nil if there is no room.
func (c *sessionCache) open(key tenantKey, byID bool, partitions int, now time.Time) *fetchSession {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expire(now)
	owner := c.tenants[key]
	if owner == nil {
		owner = &tenant{key: key, sessions: map[*fetchSession]struct{}{}}
	}
	if !c.makeRoom(owner, partitions) {
		return nil
	}
	s := &fetchSession{Session: replica.NewSession(), byID: byID, tenant: owner, nextEpoch: 1, counted: partitions}
	for s.id == 0 || c.sessions[s.id] != nil {
		s.id = rand.Int32()
	}
	c.sessions[s.id], c.partitions = s, c.partitions+partitions
	c.tenants[key], owner.sessions[s], owner.partitions = owner, struct{}{}, owner.partitions+partitions
	c.gauge.Set(float64(len(c.sessions)))
	return s
}

// take makes a session busy with its next request.
func (c *sessionCache) take(id int32, owner string, epoch int32, byID bool) (*fetchSession, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.sessions[id]
	switch {
	case s == nil || s.tenant.key.principal != owner:
		return nil, kerr.FetchSessionIDNotFound
	case s.idle == nil || s.nextEpoch != epoch:
		return nil, kerr.InvalidFetchSessionEpoch
	case s.byID != byID:
		return nil, kerr.FetchSessionTopicIDError
	}
	c.idle.Remove(s.idle)
	s.idle, s.nextEpoch = nil, s.nextEpoch%math.MaxInt32+1
	return s, nil
}

// release ends a request's use of a session. It returns the session's id, or 0 if that is the end of it
// because it is empty, has outgrown the cache, or was closed meanwhile.
func (c *sessionCache) release(s *fetchSession, now time.Time) int32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expire(now)
	if c.sessions[s.id] != s || s.Len() == 0 || c.partitions-s.counted+s.Len() > maxSessionPartitions {
		c.remove(s)
		s.Close()
		return 0
	}
	s.tenant.partitions += s.Len() - s.counted
	c.partitions, s.counted = c.partitions-s.counted+s.Len(), s.Len()
	s.lastUsed, s.idle = now, c.idle.PushBack(s)
	return s.id
}

// close ends a session, if the owner has one with the id.
func (c *sessionCache) close(id int32, owner string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.sessions[id]; s != nil && s.tenant.key.principal == owner {
		c.remove(s)
	}
}

// makeRoom takes sessions from the tenant that has most of what is short, for as long as that has more
// than the newcomer would. It and the methods below are called with mu held.
func (c *sessionCache) makeRoom(newcomer *tenant, partitions int) bool {
	for {
		share, wanted := func(t *tenant) int { return len(t.sessions) }, 1
		if c.partitions+partitions > maxSessionPartitions {
			share, wanted = func(t *tenant) int { return t.partitions }, partitions
		} else if len(c.sessions) < c.slots {
			return true
		}
		greediest := newcomer
		for _, t := range c.tenants {
			if share(t) > share(greediest) {
				greediest = t
			}
		}
		if share(greediest) <= share(newcomer)+wanted {
			return false
		}
		for s := range greediest.sessions { // Any one will do.
			c.remove(s)
			break
		}
	}
}

func (c *sessionCache) expire(now time.Time) {
	for oldest := c.idle.Front(); oldest != nil; oldest = c.idle.Front() {
		s := oldest.Value.(*fetchSession)
		if now.Sub(s.lastUsed) < sessionIdleTime {
			return
		}
		c.remove(s)
	}
}

// remove leaves a busy session for release to close.
func (c *sessionCache) remove(s *fetchSession) {
	if c.sessions[s.id] != s {
		return
	}
	delete(c.sessions, s.id)
	delete(s.tenant.sessions, s)
	c.partitions, s.tenant.partitions = c.partitions-s.counted, s.tenant.partitions-s.counted
	if len(s.tenant.sessions) == 0 {
		delete(c.tenants, s.tenant.key)
	}
	c.gauge.Set(float64(len(c.sessions)))
	if s.idle != nil {
		c.idle.Remove(s.idle)
		s.Close()
	}
}
