// Package acl decides who may do what, as Kafka's StandardAuthorizer does, and keeps the audit log of
// refusals.
//
// A decision is a pure function of a metadata.Image. It takes a few searches of the image's tree, however
// many ACLs there are for other resources or principals, and allocates nothing. Nothing is cached, so a
// change holds from the next request on.
package acl

import (
	"log/slog"
	"net/netip"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
)

const (
	// Cluster is the name of the one resource of its type.
	Cluster = "kafka-cluster"

	wildcard = "*"
	everyone = "User:*"

	literal  = kmsg.ACLResourcePatternTypeLiteral
	prefixed = kmsg.ACLResourcePatternTypePrefixed
)

// Caller is who asks, and from where.
type Caller struct {
	Principal string
	Addr      netip.Addr
}

// Action is an operation on one resource.
type Action struct {
	Operation kmsg.ACLOperation
	Type      kmsg.ACLResourceType
	Name      string
}

// Authorizer is safe for concurrent use, and keeps none of the strings that it is given. A nil one allows
// everything.
type Authorizer struct {
	superUsers   map[string]bool
	allowIfNoACL bool
	audit        *audit
}

// Open returns nil if the settings ask for no authorizer. The logger and the registerer may be nil.
func Open(settings config.ACL, logger *slog.Logger, registerer prometheus.Registerer) (a *Authorizer, err error) {
	if !settings.Enabled {
		return nil, nil
	}
	a = &Authorizer{superUsers: map[string]bool{}, allowIfNoACL: settings.AllowIfNoACL}
	for _, principal := range settings.SuperUsers {
		a.superUsers[principal] = true
	}
	if a.audit, err = openAudit(settings.AuditFile, logger, registerer); err != nil {
		return nil, err
	}
	return a, nil
}

// Close writes out the refusals that have only been counted.
func (a *Authorizer) Close() error {
	if a == nil {
		return nil
	}
	return a.audit.close()
}

// Warn logs ACLs that are not enforced, and an authorizer that nobody can get past.
func (a *Authorizer) Warn(image *metadata.Image, logger *slog.Logger) {
	switch count := image.ACLCount(); {
	case a == nil && count > 0:
		logger.Warn("ACLs are stored but not enforced, so every client may do everything; set authorizer.class.name", "acls", count)
	case a != nil && count == 0 && len(a.superUsers) == 0 && !a.allowIfNoACL:
		logger.Warn("there are no ACLs and nobody may create one, so every client is refused; set super.users")
	}
}

// Check is Allows for something that the caller has asked for by the named request: a refusal is audited.
func (a *Authorizer) Check(image *metadata.Image, caller Caller, request string, action Action) bool {
	if a.Allows(image, caller, action) {
		return true
	}
	a.audit.record(refusal{caller, request, action})
	return false
}

// Allows reports whether the caller may perform the action.
func (a *Authorizer) Allows(image *metadata.Image, caller Caller, action Action) bool {
	return a.granted(image, caller, action.Type, action.Name).has(action.Operation)
}

// Operations returns the bit field of authorized operations that answers carry.
func (a *Authorizer) Operations(image *metadata.Image, caller Caller, kind kmsg.ACLResourceType, name string) int32 {
	return int32(a.granted(image, caller, kind, name) & operationsOn[kind])
}

// AllowsSome reports whether there could be a resource of the type on which the caller may perform the
// operation, which must not be one that others imply.
func (a *Authorizer) AllowsSome(image *metadata.Image, caller Caller, operation kmsg.ACLOperation, kind kmsg.ACLResourceType) bool {
	// No name but the wildcard matches the empty one.
	found := a.Allows(image, caller, Action{operation, kind, ""})
	image.VisitACLs(metadata.ACL{ResourceType: kind}, func(acl metadata.ACL) bool {
		if found || acl.ResourceType != kind {
			return false
		}
		if (acl.Principal == caller.Principal || acl.Principal == everyone) && acl.Permission == kmsg.ACLPermissionTypeAllow &&
			allowedBy(acl.Operation).has(operation) && hostMatches(acl.Host, caller.Addr) {
			s := search{image: image, caller: caller, kind: kind}
			s.patternsCovering(acl.PatternType, acl.Name)
			found = !s.denied.has(operation)
		}
		return true
	})
	return found
}

func (a *Authorizer) granted(image *metadata.Image, caller Caller, kind kmsg.ACLResourceType, name string) operations {
	if a == nil || a.superUsers[caller.Principal] {
		return allOperations
	}
	s := search{image: image, caller: caller, kind: kind}
	s.patternsCovering(literal, name)
	if !s.guarded && a.allowIfNoACL {
		return allOperations
	}
	return s.allowed &^ s.denied
}

// search gathers what the ACLs of some patterns say about one caller.
type search struct {
	image  *metadata.Image
	caller Caller
	kind   kmsg.ACLResourceType

	allowed, denied operations
	// guarded says that one of the patterns has an ACL, for whomever.
	guarded bool
}

// patternsCovering visits each pattern that matches all the names that the given one does.
func (s *search) patternsCovering(patternType kmsg.ACLResourcePatternType, name string) {
	s.pattern(literal, wildcard)
	if patternType == literal {
		s.pattern(literal, name)
	}
	// The last pattern up to a name is its longest prefix, or else shares more with it than any prefix does.
	for name != "" {
		const afterAllPrincipals = "\xff" // They are UTF-8.
		last := s.image.ACLUpTo(metadata.ACL{ResourceType: s.kind, PatternType: prefixed, Name: name, Principal: afterAllPrincipals})
		if last.ResourceType != s.kind || last.PatternType != prefixed {
			return
		}
		shared := sharedLength(name, last.Name)
		if shared == len(last.Name) {
			s.pattern(prefixed, last.Name)
			shared--
		}
		name = name[:shared]
	}
}

func sharedLength(a, b string) (length int) {
	for length < min(len(a), len(b)) && a[length] == b[length] {
		length++
	}
	return length
}

// pattern reads through a pattern's ACLs if they are few, and otherwise searches for the two principals that count.
func (s *search) pattern(patternType kmsg.ACLResourcePatternType, name string) {
	const few = 16
	first, seen := metadata.ACL{ResourceType: s.kind, PatternType: patternType, Name: name}, 0
	s.image.VisitACLs(first, func(acl metadata.ACL) bool {
		if !acl.SamePattern(first) {
			return false
		}
		s.guarded, seen = true, seen+1
		s.consider(&acl)
		return seen < few
	})
	if seen < few {
		return
	}
	for _, first.Principal = range [...]string{s.caller.Principal, everyone} {
		s.image.VisitACLs(first, func(acl metadata.ACL) bool {
			more := acl.SamePattern(first) && acl.Principal == first.Principal
			if more {
				s.consider(&acl)
			}
			return more
		})
	}
}

func (s *search) consider(acl *metadata.ACL) {
	switch {
	case acl.Principal != s.caller.Principal && acl.Principal != everyone || !hostMatches(acl.Host, s.caller.Addr):
	case acl.Permission == kmsg.ACLPermissionTypeAllow:
		s.allowed |= allowedBy(acl.Operation)
	default:
		s.denied |= namedBy(acl.Operation)
	}
}

// hostMatches takes the wildcard, an address or a network. As in Kafka, a host's name matches nothing.
func hostMatches(host string, addr netip.Addr) bool {
	if host == wildcard {
		return true
	}
	addr = addr.Unmap().WithZone("")
	if strings.Contains(host, "/") {
		network, err := netip.ParsePrefix(host)
		return err == nil && network.Contains(addr)
	}
	named, err := netip.ParseAddr(host)
	return err == nil && named.Unmap().WithZone("") == addr
}

// operations has a bit for each kmsg.ACLOperation.
type operations int32

const allOperations = ^operations(0)

func (set operations) has(operation kmsg.ACLOperation) bool { return set&(1<<operation) != 0 }

func namedBy(operation kmsg.ACLOperation) operations {
	if operation == kmsg.ACLOperationAll {
		return allOperations
	}
	return 1 << operation
}

// allowedBy adds the operations that are implied. A denial implies none.
func allowedBy(operation kmsg.ACLOperation) operations {
	switch operation {
	case kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter:
		return 1<<operation | 1<<kmsg.ACLOperationDescribe
	case kmsg.ACLOperationAlterConfigs:
		return 1<<operation | 1<<kmsg.ACLOperationDescribeConfigs
	}
	return namedBy(operation)
}

// operationsOn has those that mean something, for each type of resource that answers list them for.
var operationsOn = map[kmsg.ACLResourceType]operations{
	kmsg.ACLResourceTypeTopic: describeAndConfigure | 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationWrite |
		1<<kmsg.ACLOperationCreate | 1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationAlter,
	kmsg.ACLResourceTypeGroup: describeAndConfigure | 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete,
	kmsg.ACLResourceTypeCluster: describeAndConfigure | 1<<kmsg.ACLOperationCreate | 1<<kmsg.ACLOperationAlter |
		1<<kmsg.ACLOperationClusterAction | 1<<kmsg.ACLOperationIdempotentWrite,
}

const describeAndConfigure = 1<<kmsg.ACLOperationDescribe | 1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs
