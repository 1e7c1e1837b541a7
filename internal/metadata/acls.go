package metadata

import (
	"cmp"
	"fmt"
	"iter"
	"net/netip"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// MaxACLs and maxACLBytes bound all ACLs together: their number, and their names, principals and hosts.
	MaxACLs     = 200_000
	maxACLBytes = 24 << 20
	// maxACLFieldBytes bounds each of an ACL's name, principal and host.
	maxACLFieldBytes = 4 << 10
)

// ACL allows or denies one operation on the resources that match a pattern.
type ACL struct {
	ResourceType kmsg.ACLResourceType        `json:"resource_type"`
	Name         string                      `json:"name"`
	PatternType  kmsg.ACLResourcePatternType `json:"pattern_type"`
	Principal    string                      `json:"principal"`
	Host         string                      `json:"host"`
	Operation    kmsg.ACLOperation           `json:"operation"`
	Permission   kmsg.ACLPermissionType      `json:"permission"`
}

// less is on the path of every produce and fetch, so it compares no more than it must.
func (a ACL) less(b ACL) bool {
	switch {
	case a.ResourceType != b.ResourceType:
		return a.ResourceType < b.ResourceType
	case a.PatternType != b.PatternType:
		return a.PatternType < b.PatternType
	}
	if order := strings.Compare(a.Name, b.Name); order != 0 {
		return order < 0
	}
	if order := strings.Compare(a.Principal, b.Principal); order != 0 {
		return order < 0
	}
	return cmp.Or(strings.Compare(a.Host, b.Host), cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission)) < 0
}

// SamePattern reports whether two ACLs are for the same resources.
func (a ACL) SamePattern(b ACL) bool {
	return a.ResourceType == b.ResourceType && a.PatternType == b.PatternType && a.Name == b.Name
}

func (a ACL) sizeBytes() int { return len(a.Name) + len(a.Principal) + len(a.Host) }

// Check returns the reason, if any, why no broker could hold the ACL.
func (a ACL) Check() error {
	var problem string
	switch {
	case a.ResourceType < kmsg.ACLResourceTypeTopic || a.ResourceType > kmsg.ACLResourceTypeUser:
		problem = "an ACL needs one type of resource"
	case a.PatternType != kmsg.ACLResourcePatternTypeLiteral && a.PatternType != kmsg.ACLResourcePatternTypePrefixed:
		problem = "an ACL's pattern must be literal or prefixed"
	case a.Operation < kmsg.ACLOperationAll || a.Operation > LastACLOperation:
		problem = "an ACL needs one operation, or ALL"
	case a.Permission != kmsg.ACLPermissionTypeAllow && a.Permission != kmsg.ACLPermissionTypeDeny:
		problem = "an ACL must allow or deny"
	case max(len(a.Name), len(a.Principal), len(a.Host)) > maxACLFieldBytes:
		problem = fmt.Sprintf("an ACL's resource name, principal and host may each have %d bytes", maxACLFieldBytes)
	case !utf8.ValidString(a.Name) || !utf8.ValidString(a.Principal) || !utf8.ValidString(a.Host):
		problem = "an ACL's resource name, principal and host must be UTF-8"
	case a.Name == "":
		problem = "an ACL needs a resource name, or * for all"
	case !strings.Contains(a.Principal, ":"):
		problem = fmt.Sprintf("the principal %.200q lacks its type, as in User:alice", a.Principal)
	case a.Host == "":
		problem = "an ACL needs a host, or * for all"
	case strings.Contains(a.Host, "/") && !isNetwork(a.Host):
		problem = fmt.Sprintf("the host %.200q is not a network such as 10.0.0.0/8 or 2001:db8::/32", a.Host)
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", kerr.InvalidRequest, problem)
}

// LastACLOperation is TWO_PHASE_COMMIT, for which kmsg has no name.
const LastACLOperation kmsg.ACLOperation = 15

// isNetwork refuses IPv4 in IPv6's notation, which no client's address would match.
func isNetwork(host string) bool {
	network, err := netip.ParsePrefix(host)
	return err == nil && !network.Addr().Is4In6()
}

// ACLs yields every ACL, in order of resource type, pattern type, name and principal.
func (m *Image) ACLs() iter.Seq[ACL] { return all(m.acls) }

// ACLCount returns the number of ACLs.
func (m *Image) ACLCount() int { return m.acls.Len() }

// VisitACLs calls visit, in the order of ACLs and until it returns false, with each that does not sort before
// first. Unlike an iterator it never allocates.
func (m *Image) VisitACLs(first ACL, visit func(ACL) bool) { m.acls.AscendGreaterOrEqual(first, visit) }

// ACLUpTo returns the last ACL that does not sort after limit, or else the zero ACL.
func (m *Image) ACLUpTo(limit ACL) (last ACL) {
	m.acls.DescendLessOrEqual(limit, func(acl ACL) bool {
		last = acl
		return false
	})
	return last
}

// CreateACL adds an ACL. Adding one twice changes nothing.
type CreateACL ACL

func (CreateACL) kind() string { return "create_acl" }

func (e CreateACL) applyTo(m *Image) error {
	if err := ACL(e).Check(); err != nil {
		return err
	}
	if _, existed := m.acls.ReplaceOrInsert(ACL(e)); !existed {
		m.aclBytes += ACL(e).sizeBytes()
	}
	if m.acls.Len() > MaxACLs || m.aclBytes > maxACLBytes {
		return fmt.Errorf("%w: there may be %d ACLs, with %d MiB of text in all; delete some, or cover more with prefixes",
			kerr.PolicyViolation, MaxACLs, maxACLBytes>>20)
	}
	return nil
}

// DeleteACL removes an ACL, if it is there.
type DeleteACL ACL

func (DeleteACL) kind() string { return "delete_acl" }

func (e DeleteACL) applyTo(m *Image) error {
	if deleted, existed := m.acls.Delete(ACL(e)); existed {
		m.aclBytes -= deleted.sizeBytes()
	}
	return nil
}
