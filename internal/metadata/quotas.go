package metadata

import "cmp"

// QuotaEntity says whom quotas are for. Each part is empty if the entity lacks it, QuotaDefault for the
// default, and otherwise a name after "=".
type QuotaEntity struct {
	User     string `json:"user,omitempty"`
	ClientID string `json:"client_id,omitempty"`
}

// QuotaDefault is the part of a QuotaEntity that stands for everyone without quotas of their own.
const QuotaDefault = "default"

// SetQuotas replaces all of an entity's quotas, which have Kafka's keys.
type SetQuotas struct {
	Entity QuotaEntity        `json:"entity"`
	Values map[string]float64 `json:"values,omitempty"`
}

func (e SetQuotas) less(other SetQuotas) bool {
	return cmp.Or(cmp.Compare(e.Entity.User, other.Entity.User), cmp.Compare(e.Entity.ClientID, other.Entity.ClientID)) < 0
}

func (SetQuotas) kind() string { return "set_quotas" }

func (e SetQuotas) applyTo(m *Image) error {
	if len(e.Values) == 0 {
		m.quotas.Delete(e)
	} else {
		m.quotas.ReplaceOrInsert(e)
	}
	return nil
}
