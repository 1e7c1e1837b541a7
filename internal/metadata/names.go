package metadata

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/uuid"
)

const maxTopicNameBytes = 249

// TopicID tells a topic from an earlier one of the same name. It is assignable to and from [16]byte.
type TopicID [16]byte

// String returns the id as Kafka prints it.
func (id TopicID) String() string { return uuid.String(id) }

// MarshalText implements encoding.TextMarshaler.
func (id TopicID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *TopicID) UnmarshalText(text []byte) (err error) {
	*id, err = uuid.Parse(string(text))
	return err
}

func (id TopicID) less(other TopicID) bool { return bytes.Compare(id[:], other[:]) < 0 }

// ValidateTopicName applies Kafka's rules, which also make the name safe as a file name. The error
// wraps kerr.InvalidTopicException.
func ValidateTopicName(name string) error {
	switch {
	case name == "" || name == "." || name == "..":
		return fmt.Errorf("%w: a topic cannot be named %q", kerr.InvalidTopicException, name)
	case len(name) > maxTopicNameBytes:
		return fmt.Errorf("%w: the name has %d bytes, and the limit is %d",
			kerr.InvalidTopicException, len(name), maxTopicNameBytes)
	case strings.ContainsFunc(name, illegalInTopicName):
		return fmt.Errorf("%w: %q may hold only ASCII letters, digits, '.', '_' and '-'",
			kerr.InvalidTopicException, name)
	}
	return nil
}

// CheckNewTopicName is ValidateTopicName for a name that must also be free.
func (m *Image) CheckNewTopicName(name string) error {
	switch other, found := m.foldedNames.Get(foldName(name)); {
	case !found:
		return ValidateTopicName(name)
	case other.name == name:
		return fmt.Errorf("%w: topic %q already exists", kerr.TopicAlreadyExists, name)
	default:
		return &CollisionError{Name: name, Existing: other.name}
	}
}

// CollisionError refuses a name that is too like that of an existing topic.
type CollisionError struct{ Name, Existing string }

func (e *CollisionError) Error() string {
	return fmt.Sprintf("%v: %q collides with topic %q, because '.' and '_' count as the same", e.Unwrap(), e.Name, e.Existing)
}

func (*CollisionError) Unwrap() error { return kerr.InvalidTopicException }

func illegalInTopicName(r rune) bool {
	legal := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' ||
		r == '.' || r == '_' || r == '-'
	return !legal
}

// foldName maps together the names that Kafka will not let exist side by side, because its metrics
// could not tell them apart.
func foldName(name string) foldedName {
	return foldedName{folded: strings.ReplaceAll(name, ".", "_"), name: name}
}
