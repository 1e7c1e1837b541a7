package adopt

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
)

// accessKey identifies one of Kafka's ACLs, credentials, delegation tokens or quotas.
type accessKey struct {
	kind Kind
	id   string
}

// accessEntry is the edit that gives Cordwood the same, or else why there is none. Its text holds no secret.
type accessEntry struct {
	text    string
	edit    metadata.Edit
	problem string
}

func keep(key accessKey, entry accessEntry) change {
	return func(c *cluster) error {
		c.access[key] = entry
		return nil
	}
}

func forget(kind Kind, id string) change {
	return func(c *cluster) error {
		delete(c.access, accessKey{kind, id})
		return nil
	}
}

func decodeACL(b *body) change {
	id := b.id()
	acl := metadata.CreateACL{
		ResourceType: kmsg.ACLResourceType(b.Int8()), Name: b.CompactString(), PatternType: kmsg.ACLResourcePatternType(b.Int8()),
		Principal: b.CompactString(), Host: b.CompactString(), Operation: kmsg.ACLOperation(b.Int8()), Permission: kmsg.ACLPermissionType(b.Int8()),
	}
	return keep(accessKey{ACLs, id.String()}, accessEntry{text: describeACL(acl), edit: acl})
}

func describeACL(a metadata.CreateACL) string {
	return fmt.Sprintf("ACL %s %s on %s %s %.300q for %.300q from %.300q", a.Permission, a.Operation, a.PatternType, a.ResourceType, a.Name, a.Principal, a.Host)
}

// credentialName reads the fields with which both records about a credential begin.
func credentialName(b *body) metadata.SetCredential {
	return metadata.SetCredential{User: b.CompactString(), Mechanism: map[int8]string{1: "SCRAM-SHA-256", 2: "SCRAM-SHA-512"}[b.Int8()]}
}

func decodeCredential(b *body) change {
	c := credentialName(b)
	c.Salt, c.StoredKey, c.ServerKey = slices.Clone(b.CompactBytes()), slices.Clone(b.CompactBytes()), slices.Clone(b.CompactBytes())
	c.Iterations = b.Int32()
	return keep(accessKey{Users, describeCredential(c)}, accessEntry{text: describeCredential(c), edit: c})
}

func describeCredential(c metadata.SetCredential) string {
	return fmt.Sprintf("%s credential of user %q", c.Mechanism, c.User)
}

func decodeToken(b *body) change {
	_, _ = b.CompactString(), b.CompactString() // The owner and the requester.
	for renewers := b.CompactArrayLen(); renewers > 0 && b.Ok(); renewers-- {
		b.CompactString()
	}
	b.Span(3 * 8) // Three times.
	text := token(b)
	return keep(accessKey{Users, text}, accessEntry{text: text, problem: "Cordwood has no delegation tokens"})
}

func token(b *body) string { return fmt.Sprintf("delegation token %q", b.CompactString()) }

func decodeQuota(b *body) change {
	var quota metadata.SetQuota
	var entry accessEntry
	var parts []string
	for left := b.CompactArrayLen(); left > 0 && b.Ok(); left-- {
		entityType, name := b.CompactString(), b.CompactNullableString()
		if err := quota.Entity.Add(entityType, name); err != nil {
			entry.problem = extension.Reason(err)
		}
		parts = append(parts, describeQuotaPart(entityType, name))
		b.tags(func(uint32, *body) {})
	}
	quota.Key, quota.Value = metadata.QuotaKey(b.CompactString()), b.Float64()
	if entry.text, entry.edit = describeQuota(quota.Key, parts), quota; b.Bool() {
		return forget(Quotas, entry.text)
	}
	return keep(accessKey{Quotas, entry.text}, entry)
}

func describeQuotaPart(entityType string, name *string) string {
	if name == nil {
		return "the default " + entityType
	}
	return fmt.Sprintf("%s %q", entityType, *name)
}

func describeQuota(key metadata.QuotaKey, parts []string) string {
	slices.Sort(parts)
	return fmt.Sprintf("quota %s of %s", key, strings.Join(parts, " and "))
}

// carriedAccess returns what Cordwood can hold of Kafka's, and the rest as losses.
func (c *cluster) carriedAccess() (access metadata.Access, losses []Loss) {
	empty := metadata.NewImage()
	for key, entry := range c.access {
		if entry.problem == "" {
			if _, err := empty.Apply(entry.edit); err != nil {
				entry.problem = extension.Reason(err)
			}
		}
		if entry.problem != "" {
			losses = append(losses, Loss{Kind: key.kind, Text: entry.text + ": " + entry.problem})
			continue
		}
		switch edit := entry.edit.(type) {
		case metadata.CreateACL:
			access.ACLs = append(access.ACLs, edit)
		case metadata.SetCredential:
			access.Credentials = append(access.Credentials, edit)
		case metadata.SetQuota:
			access.Quotas = append(access.Quotas, edit)
		}
	}
	return access, losses
}

// planAccess takes Kafka's and no others. One that only Cordwood had may have been revoked in Kafka since.
func (p *plan) planAccess() {
	access, losses := p.log.cluster.carriedAccess()
	p.seed.Access, p.report.Losses = access, append(p.report.Losses, losses...)
	if len(access.ACLs) > 0 && !p.static.ACL.Enabled {
		p.note("the ACLs are kept, but every client can do everything until authorizer.class.name is set")
	}
	if p.previous.Sequence() > 0 {
		p.compareAccess(access, "%s is dropped, since Kafka does not have it", "%s is added from Kafka", "%s is replaced by Kafka's")
	}
}

// compareAccess notes each entry that only Cordwood has, that only Kafka has, and that differs.
func (p *plan) compareAccess(inKafka metadata.Access, onlyOurs, onlyTheirs, differs string) {
	ours, theirs := describeAccess(p.previous.Access()), describeAccess(inKafka)
	for _, text := range differing(ours, theirs) {
		switch {
		case theirs[text] == "":
			p.note(onlyOurs, text)
		case ours[text] == "":
			p.note(onlyTheirs, text)
		default:
			p.note(differs, text)
		}
	}
}

// describeAccess maps the text of each entry to a value to compare, which is not empty and may be secret.
func describeAccess(access metadata.Access) map[string]string {
	values := map[string]string{}
	for _, acl := range access.ACLs {
		values[describeACL(acl)] = "present"
	}
	for _, credential := range access.Credentials {
		values[describeCredential(credential)] = string(credential.StoredKey)
	}
	for _, quota := range access.Quotas {
		var parts []string
		for entityType, name := range quota.Entity.Parts() {
			parts = append(parts, describeQuotaPart(entityType, name))
		}
		values[describeQuota(quota.Key, parts)] = fmt.Sprint(quota.Value)
	}
	return values
}
