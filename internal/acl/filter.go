package acl

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
)

// Filter chooses ACLs to describe or delete. A nil string matches any. With the pattern type MATCH, Name is
// that of a resource, and the filter chooses all the patterns that match it.
type Filter struct {
	ResourceType kmsg.ACLResourceType
	Name         *string
	PatternType  kmsg.ACLResourcePatternType
	Principal    *string
	Host         *string
	Operation    kmsg.ACLOperation
	Permission   kmsg.ACLPermissionType
}

// Find returns the ACLs that a filter chooses, with those of one pattern together.
func (f Filter) Find(image *metadata.Image) (found []metadata.ACL, _ error) {
	if f.ResourceType < kmsg.ACLResourceTypeAny || f.ResourceType > kmsg.ACLResourceTypeUser ||
		f.PatternType < kmsg.ACLResourcePatternTypeAny || f.PatternType > prefixed ||
		f.Operation < kmsg.ACLOperationAny || f.Operation > metadata.LastACLOperation ||
		f.Permission < kmsg.ACLPermissionTypeAny || f.Permission > kmsg.ACLPermissionTypeAllow {
		return nil, fmt.Errorf("%w: the filter has an unknown resource type, pattern type, operation or permission", kerr.InvalidRequest)
	}
	// Tools delete with a filter for each ACL, so one that names its pattern must not read them all.
	var first metadata.ACL
	onePattern := f.ResourceType != kmsg.ACLResourceTypeAny && f.Name != nil && (f.PatternType == literal || f.PatternType == prefixed)
	if onePattern {
		first = metadata.ACL{ResourceType: f.ResourceType, PatternType: f.PatternType, Name: *f.Name}
		if f.Principal != nil {
			first.Principal = *f.Principal
		}
	}
	image.VisitACLs(first, func(acl metadata.ACL) bool {
		if f.matches(&acl) {
			found = append(found, acl)
		}
		return !onePattern || acl.SamePattern(first) && (f.Principal == nil || *f.Principal == acl.Principal)
	})
	return found, nil
}

func (f Filter) matches(acl *metadata.ACL) bool {
	return (f.ResourceType == kmsg.ACLResourceTypeAny || f.ResourceType == acl.ResourceType) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == acl.Operation) &&
		(f.Permission == kmsg.ACLPermissionTypeAny || f.Permission == acl.Permission) &&
		(f.Principal == nil || *f.Principal == acl.Principal) && (f.Host == nil || *f.Host == acl.Host) && f.matchesPattern(acl)
}

func (f Filter) matchesPattern(acl *metadata.ACL) bool {
	switch {
	case f.PatternType != kmsg.ACLResourcePatternTypeMatch:
		return (f.PatternType == kmsg.ACLResourcePatternTypeAny || f.PatternType == acl.PatternType) && (f.Name == nil || *f.Name == acl.Name)
	case f.Name == nil:
		return true
	case acl.PatternType == prefixed:
		return strings.HasPrefix(*f.Name, acl.Name)
	}
	return acl.Name == *f.Name || acl.Name == wildcard
}
