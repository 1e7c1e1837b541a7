// Package quota measures clients' byte rates against their quotas, and says how long each must wait.
//
// The quotas themselves are in the metadata, and are looked up for each request. All that is kept here is
// a meter for each group of clients that share one. Time is passed in, and nothing waits or does I/O.
package quota

import (
	"hash/maphash"
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
)

const (
	// maxMeters is lowered in proportion where each has more than usualWindows.
	maxMeters    = 100_000
	usualWindows = 11
)

// Client is who a request came from. User is a principal's name, without its type.
type Client struct{ User, ID string }

// Quota is a limit as it applies to one client.
type Quota struct {
	metadata.SetQuota
	// sharers has only those parts of the client that the entity has. Clients for which it is equal share a meter.
	sharers Client
}

// Find returns the most specific quota that a client has for a key, in Kafka's order: the user counts
// before the client id, and for each a name before the default, and the default before no mention.
func Find(image *metadata.Image, key metadata.QuotaKey, client Client) (Quota, bool) {
	if !image.HasQuotas() {
		return Quota{}, false
	}
	for _, user := range candidates(client.User) {
		for _, id := range candidates(client.ID) {
			entity := metadata.QuotaEntity{User: user.part, ClientID: id.part}
			if value, found := image.Quota(entity, key); found && user.applies && id.applies {
				return Quota{metadata.SetQuota{Entity: entity, Key: key, Value: value}, Client{user.shared, id.shared}}, true
			}
		}
	}
	return Quota{}, false
}

type candidate struct {
	part    metadata.QuotaName
	shared  string
	applies bool
}

func candidates(name string) [3]candidate {
	return [...]candidate{{metadata.QuotaName{Name: name}, name, name != ""}, {metadata.QuotaName{Default: true}, name, true}, {applies: true}}
}

// Meters is safe for concurrent use.
type Meters struct {
	settings config.Quotas
	limit    int
	seed     maphash.Seed
	count    prometheus.Gauge

	mu sync.Mutex
	// meters is keyed by a hash, because a client id may be 32 KiB long.
	meters    map[uint64]*meter
	nextSweep time.Time
}

// NewMeters takes nil for no metrics.
func NewMeters(settings config.Quotas, metrics prometheus.Registerer) *Meters {
	return &Meters{
		settings: settings, limit: maxMeters * usualWindows / max(settings.Windows, usualWindows),
		seed: maphash.MakeSeed(), meters: map[uint64]*meter{},
		count: promauto.With(metrics).NewGauge(prometheus.GaugeOpts{
			Name: "cordwood_quota_meters", Help: "Users and client ids whose byte rates are being measured.",
		}),
	}
}

// Charge counts bytes that have been moved, and returns how long their client must now wait.
func (m *Meters) Charge(q Quota, bytes int, now time.Time) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.meter(q, now).charge(bytes, q.Value, now)
}

// Allowance returns the bytes that a client may move now, or if there are none, how long it must wait.
func (m *Meters) Allowance(q Quota, now time.Time) (bytes int64, wait time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.meter(q, now).allowance(q.Value, now)
}

// meterName has no more of the entity than its shape, so that usage carries over from a default to a quota by name.
type meterName struct {
	key          metadata.QuotaKey
	sharers      Client
	byUser, byID bool
}

// overflowName names the meter that all of an entity's newcomers share while there is no room.
type overflowName struct {
	key    metadata.QuotaKey
	entity metadata.QuotaEntity
}

// meter never drops one that is in use, or making up client ids would clear a debt. Beyond the limit
// there is at most one for each quota.
func (m *Meters) meter(q Quota, now time.Time) *meter {
	if !now.Before(m.nextSweep) {
		maps.DeleteFunc(m.meters, func(_ uint64, old *meter) bool { return old.isIdle(now) })
		m.nextSweep = now.Add(time.Duration(m.settings.Windows) * m.settings.WindowSize)
		m.count.Set(float64(len(m.meters)))
	}
	key := maphash.Comparable(m.seed, meterName{q.Key, q.sharers, !q.Entity.User.IsZero(), !q.Entity.ClientID.IsZero()})
	if m.meters[key] == nil && len(m.meters) >= m.limit {
		key = maphash.Comparable(m.seed, overflowName{q.Key, q.Entity})
	}
	found := m.meters[key]
	if found == nil {
		found = &meter{samples: make([]int64, m.settings.Windows), windowSize: m.settings.WindowSize, began: now}
		m.meters[key] = found
		m.count.Set(float64(len(m.meters)))
	}
	return found
}
