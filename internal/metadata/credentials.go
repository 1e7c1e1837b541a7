package metadata

import "cmp"

// SetCredential gives a user a SCRAM credential for one mechanism, in place of any other.
type SetCredential struct {
	User string `json:"user"`
	// Mechanism is SCRAM-SHA-256 or SCRAM-SHA-512.
	Mechanism  string `json:"mechanism"`
	Iterations int32  `json:"iterations"`
	Salt       []byte `json:"salt"`
	StoredKey  []byte `json:"stored_key"`
	ServerKey  []byte `json:"server_key"`
}

func (e SetCredential) less(other SetCredential) bool {
	return cmp.Or(cmp.Compare(e.User, other.User), cmp.Compare(e.Mechanism, other.Mechanism)) < 0
}

func (SetCredential) kind() string { return "set_credential" }

func (e SetCredential) applyTo(m *Image) error {
	m.credentials.ReplaceOrInsert(e)
	return nil
}

// DeleteCredential removes a user's credential for one mechanism.
type DeleteCredential struct {
	User      string `json:"user"`
	Mechanism string `json:"mechanism"`
}

func (DeleteCredential) kind() string { return "delete_credential" }

func (e DeleteCredential) applyTo(m *Image) error {
	m.credentials.Delete(SetCredential{User: e.User, Mechanism: e.Mechanism})
	return nil
}
