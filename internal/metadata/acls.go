package metadata

import (
	"cmp"
	"iter"

	"github.com/twmb/franz-go/pkg/kmsg"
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

func (a ACL) less(b ACL) bool {
	return cmp.Or(cmp.Compare(a.ResourceType, b.ResourceType), cmp.Compare(a.Name, b.Name),
		cmp.Compare(a.PatternType, b.PatternType), cmp.Compare(a.Principal, b.Principal), cmp.Compare(a.Host, b.Host),
		cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission)) < 0
}

// ACLs yields every ACL, in order of resource type and then name.
func (m *Image) ACLs() iter.Seq[ACL] { return all(m.acls) }

// CreateACL adds an ACL. Adding one twice changes nothing.
type CreateACL ACL

func (CreateACL) kind() string { return "create_acl" }

func (e CreateACL) applyTo(m *Image) error {
	m.acls.ReplaceOrInsert(ACL(e))
	return nil
}

// DeleteACL removes an ACL, if it is there.
type DeleteACL ACL

func (DeleteACL) kind() string { return "delete_acl" }

func (e DeleteACL) applyTo(m *Image) error {
	m.acls.Delete(ACL(e))
	return nil
}
