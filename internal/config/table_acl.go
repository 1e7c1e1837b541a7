package config

import (
	"log/slog"
	"slices"
	"strings"
)

// ACL holds the settings of the authorizer.
type ACL struct {
	Enabled    bool
	SuperUsers []string
	// AllowIfNoACL opens the resources that no ACL matches.
	AllowIfNoACL bool
	// AuditFile is empty if refusals go to the broker's log.
	AuditFile string
}

// StandardAuthorizer is the value of authorizer.class.name that turns ACLs on.
const StandardAuthorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"

// authorizers includes Kafka's class from before KRaft, which decides alike.
var authorizers = []string{"", StandardAuthorizer, "kafka.security.authorizer.AclAuthorizer"}

var aclTable = []setting{
	{
		name: "authorizer.class.name",
		kind: anyText.where("empty or "+StandardAuthorizer, func(v value) bool { return slices.Contains(authorizers, v.text) }).
			because("Java plug-ins cannot be loaded, so the rules that another would enforce would not hold"),
		doc:      "Turns ACLs on. kafka.security.authorizer.AclAuthorizer means the same. Without it, every client may do everything.",
		toBroker: func(b *Broker, v value) { b.ACL.Enabled = v.text != "" },
	},
	{
		name: "super.users", internal: true,
		kind: anyText.where("principals with semicolons between them, as in User:alice;User:bob", func(v value) bool {
			return !slices.ContainsFunc(splitPrincipals(v.text), func(principal string) bool { return !strings.Contains(principal, ":") })
		}),
		doc:      "The principals that may do everything, whatever the ACLs say.",
		toBroker: func(b *Broker, v value) { b.ACL.SuperUsers = splitPrincipals(v.text) },
	},
	{
		name: "allow.everyone.if.no.acl.found", kind: boolean, fallback: "false", internal: true,
		doc:      "Whether a resource that no ACL matches is open to everyone, and not only to super.users.",
		toBroker: func(b *Broker, v value) { b.ACL.AllowIfNoACL = v.boolean },
	},
	{
		name: "authorizer.audit.file", kind: anyText, internal: true,
		doc:      "The file that refusals are written to, as lines of JSON, in place of the broker's log.",
		toBroker: func(b *Broker, v value) { b.ACL.AuditFile = v.text },
	},
}

func (b *Broker) warnOfAuthorizer(logger *slog.Logger) {
	if !b.ACL.Enabled && (len(b.ACL.SuperUsers) > 0 || b.ACL.AuditFile != "") {
		logger.Warn("super.users and authorizer.audit.file do nothing without authorizer.class.name, so every client may do everything")
	}
}

// splitPrincipals splits at semicolons, since the name in a certificate has commas.
func splitPrincipals(text string) (principals []string) {
	for principal := range strings.SplitSeq(text, ";") {
		if principal = strings.TrimSpace(principal); principal != "" {
			principals = append(principals, principal)
		}
	}
	return principals
}
