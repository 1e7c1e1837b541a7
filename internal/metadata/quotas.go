package metadata

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	// maxQuotas bounds the quotas of all entities together.
	maxQuotas = 100_000
	// maxQuotaNameBytes bounds the user and the client id of an entity.
	maxQuotaNameBytes = 1024
)

// QuotaKey is Kafka's name for what a quota limits.
type QuotaKey string

// The quotas that are enforced, both in bytes a second.
const (
	ProducerByteRate QuotaKey = "producer_byte_rate"
	ConsumerByteRate QuotaKey = "consumer_byte_rate"
)

// Kafka's names for the parts of an entity.
const (
	EntityUser     = "user"
	EntityClientID = "client-id"
)

// QuotaEntity says whom a quota is for. It has one of its parts, or both.
type QuotaEntity struct {
	User     QuotaName `json:"user,omitzero"`
	ClientID QuotaName `json:"client_id,omitzero"`
}

// QuotaName is a name, or the default for all who have no quota of their own. Zero is a part that is left out.
type QuotaName struct {
	Name    string `json:"name,omitempty"`
	Default bool   `json:"default,omitempty"`
}

// IsZero reports whether the part is left out.
func (n QuotaName) IsZero() bool { return n == QuotaName{} }

func (n QuotaName) compare(other QuotaName) int {
	switch {
	case n.Default == other.Default:
		return strings.Compare(n.Name, other.Name)
	case n.Default:
		return -1
	}
	return 1
}

// Add gives the entity a part in Kafka's form, in which a nil name is the default.
func (e *QuotaEntity) Add(entityType string, name *string) error {
	part := map[string]*QuotaName{EntityUser: &e.User, EntityClientID: &e.ClientID}[entityType]
	switch {
	case part == nil:
		return fmt.Errorf("%w: Cordwood has quotas by user and by client-id, and none by %.100q", kerr.InvalidRequest, entityType)
	case !part.IsZero():
		return fmt.Errorf("%w: an entity can have only one %s", kerr.InvalidRequest, entityType)
	case name == nil:
		part.Default = true
	case *name == "":
		return fmt.Errorf("%w: the name of a %s cannot be empty", kerr.InvalidRequest, entityType)
	default:
		part.Name = *name
	}
	return nil
}

// Parts yields what Add was given.
func (e QuotaEntity) Parts() iter.Seq2[string, *string] {
	return func(yield func(string, *string) bool) {
		for i, part := range [...]QuotaName{e.User, e.ClientID} {
			name := &part.Name
			if part.Default {
				name = nil
			}
			if !part.IsZero() && !yield([...]string{EntityUser, EntityClientID}[i], name) {
				return
			}
		}
	}
}

// Check refuses an entity that no quota can have.
func (e QuotaEntity) Check() error {
	if e == (QuotaEntity{}) {
		return fmt.Errorf("%w: an entity needs a user, a client-id or both", kerr.InvalidRequest)
	}
	for _, part := range [...]QuotaName{e.User, e.ClientID} {
		if len(part.Name) > maxQuotaNameBytes || !utf8.ValidString(part.Name) || part.Default && part.Name != "" {
			return fmt.Errorf("%w: %.100q cannot have a quota: a name is up to %d bytes of UTF-8", kerr.InvalidRequest, part.Name, maxQuotaNameBytes)
		}
	}
	return nil
}

// Quotas yields every quota. Those of one entity come together.
func (m *Image) Quotas() iter.Seq[SetQuota] { return all(m.quotas) }

// HasQuotas takes constant time.
func (m *Image) HasQuotas() bool { return m.quotas.Len() > 0 }

// Quota returns the value that this very entity has. It does not allocate.
func (m *Image) Quota(entity QuotaEntity, key QuotaKey) (float64, bool) {
	quota, found := m.quotas.Get(SetQuota{Entity: entity, Key: key})
	return quota.Value, found
}

// SetQuota sets one of an entity's quotas.
type SetQuota struct {
	Entity QuotaEntity `json:"entity"`
	Key    QuotaKey    `json:"key"`
	Value  float64     `json:"value"`
}

func (e SetQuota) less(other SetQuota) bool {
	return cmp.Or(e.Entity.User.compare(other.Entity.User), e.Entity.ClientID.compare(other.Entity.ClientID), cmp.Compare(e.Key, other.Key)) < 0
}

func (SetQuota) kind() string { return "set_quota" }

func (e SetQuota) applyTo(m *Image) error {
	switch err := e.Entity.Check(); {
	case err != nil:
		return err
	case e.Key != ProducerByteRate && e.Key != ConsumerByteRate:
		return fmt.Errorf("%w: Cordwood enforces %s and %s, and not %.100q", kerr.InvalidRequest, ProducerByteRate, ConsumerByteRate, e.Key)
	case e.Value < 1 || e.Value > math.MaxInt64 || e.Value != math.Trunc(e.Value):
		return fmt.Errorf("%w: %s must be a positive whole number of bytes a second, not %v", kerr.InvalidRequest, e.Key, e.Value)
	}
	if m.quotas.ReplaceOrInsert(e); m.quotas.Len() > maxQuotas {
		return fmt.Errorf("%w: there are %d quotas, which is the limit; replace some with a default", kerr.PolicyViolation, maxQuotas)
	}
	return nil
}

// DeleteQuota removes one of an entity's quotas, if it is there.
type DeleteQuota struct {
	Entity QuotaEntity `json:"entity"`
	Key    QuotaKey    `json:"key"`
}

func (DeleteQuota) kind() string { return "delete_quota" }

func (e DeleteQuota) applyTo(m *Image) error {
	m.quotas.Delete(SetQuota{Entity: e.Entity, Key: e.Key})
	return e.Entity.Check()
}
