package metadata

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"hash"
	"iter"
	"regexp"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Limits on SCRAM credentials. Those on iterations are Kafka's.
const (
	maxCredentials = 100_000
	MinIterations  = 4096
	MaxIterations  = 16384
	maxUserBytes   = 1024
	maxSaltBytes   = 1024
)

// ScramHash returns the hash function of a SCRAM mechanism, or nil if there is no such mechanism.
func ScramHash(mechanism string) func() hash.Hash {
	switch mechanism {
	case "SCRAM-SHA-256":
		return sha256.New
	case "SCRAM-SHA-512":
		return sha512.New
	}
	return nil
}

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

// credentialSecrets matches the fields of a SetCredential, as JSON, from which a password could be guessed.
var credentialSecrets = regexp.MustCompile(`"(salt|stored_key|server_key)":"[A-Za-z0-9+/=]*"`)

// raftEntryData matches the Data of a LogEntry, which has edits that have not been applied yet, in base64.
var raftEntryData = regexp.MustCompile(`(\{"term":\d+,(?:"type":\d+,)?"data":)"[A-Za-z0-9+/=]*"`)

func hideCredentials(payload []byte) []byte {
	payload = raftEntryData.ReplaceAll(payload, []byte(`$1"(hidden)"`))
	return credentialSecrets.ReplaceAll(payload, []byte(`"$1":"(hidden)"`))
}

// NewCredential derives the keys of RFC 5802. The salted password, which would let its reader sign in, is not kept.
func NewCredential(user, mechanism string, iterations int32, salt, saltedPassword []byte) SetCredential {
	e := SetCredential{User: user, Mechanism: mechanism, Iterations: iterations, Salt: append([]byte(nil), salt...)}
	if newHash := ScramHash(mechanism); newHash != nil {
		sum := func(h hash.Hash, data []byte) []byte {
			h.Write(data)
			return h.Sum(nil)
		}
		e.StoredKey = sum(newHash(), sum(hmac.New(newHash, saltedPassword), []byte("Client Key")))
		e.ServerKey = sum(hmac.New(newHash, saltedPassword), []byte("Server Key"))
	}
	return e
}

func (e SetCredential) less(other SetCredential) bool {
	return cmp.Or(cmp.Compare(e.User, other.User), cmp.Compare(e.Mechanism, other.Mechanism)) < 0
}

func (SetCredential) kind() string { return "set_credential" }

func (e SetCredential) applyTo(m *Image) error {
	if err := checkCredentialName(e.User, e.Mechanism); err != nil {
		return err
	}
	switch size := ScramHash(e.Mechanism)().Size(); {
	case e.Iterations < MinIterations || e.Iterations > MaxIterations:
		return fmt.Errorf("%w: the iterations must be from %d to %d, not %d", kerr.UnacceptableCredential, MinIterations, MaxIterations, e.Iterations)
	case len(e.Salt) == 0 || len(e.Salt) > maxSaltBytes:
		return fmt.Errorf("%w: the salt must have 1 to %d bytes", kerr.UnacceptableCredential, maxSaltBytes)
	case len(e.StoredKey) != size || len(e.ServerKey) != size:
		return fmt.Errorf("%w: the keys of %s have %d bytes", kerr.UnacceptableCredential, e.Mechanism, size)
	case m.credentials.Len() >= maxCredentials && !m.credentials.Has(e):
		return fmt.Errorf("%w: there are %d SCRAM credentials, which is the most; delete some", kerr.PolicyViolation, maxCredentials)
	}
	m.credentials.ReplaceOrInsert(e)
	return nil
}

func checkCredentialName(user, mechanism string) error {
	switch {
	case user == "" || len(user) > maxUserBytes || !utf8.ValidString(user):
		return fmt.Errorf("%w: a user's name must be 1 to %d bytes of UTF-8", kerr.UnacceptableCredential, maxUserBytes)
	case ScramHash(mechanism) == nil:
		return fmt.Errorf("%w: the mechanism must be SCRAM-SHA-256 or SCRAM-SHA-512", kerr.UnsupportedSaslMechanism)
	}
	return nil
}

// DeleteCredential removes a user's credential for one mechanism, which must exist.
type DeleteCredential struct {
	User      string `json:"user"`
	Mechanism string `json:"mechanism"`
}

func (DeleteCredential) kind() string { return "delete_credential" }

func (e DeleteCredential) applyTo(m *Image) error {
	if err := checkCredentialName(e.User, e.Mechanism); err != nil {
		return err
	}
	if _, existed := m.credentials.Delete(SetCredential{User: e.User, Mechanism: e.Mechanism}); !existed {
		return fmt.Errorf("%w: the user has no %s credential to delete", kerr.ResourceNotFound, e.Mechanism)
	}
	return nil
}

// Credential returns a user's credential for one mechanism.
func (m *Image) Credential(user, mechanism string) (SetCredential, bool) {
	return m.credentials.Get(SetCredential{User: user, Mechanism: mechanism})
}

// Credentials yields them in order of user and mechanism.
func (m *Image) Credentials() iter.Seq[SetCredential] { return all(m.credentials) }
