package cli

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	aclResourceFlags = "--topic, --group, --transactional-id or --cluster"
	// clusterResourceName is the only name that a cluster has in ACLs.
	clusterResourceName = "kafka-cluster"
)

// aclOperations are those that mean something for each type of resource.
var aclOperations = map[kmsg.ACLResourceType][]string{
	kmsg.ACLResourceTypeTopic:           {"all", "read", "write", "create", "delete", "alter", "describe", "describe-configs", "alter-configs"},
	kmsg.ACLResourceTypeGroup:           {"all", "read", "delete", "describe", "describe-configs", "alter-configs"},
	kmsg.ACLResourceTypeTransactionalId: {"all", "write", "describe"},
	kmsg.ACLResourceTypeCluster:         {"all", "create", "delete", "alter", "describe", "describe-configs", "alter-configs", "cluster-action", "idempotent-write"},
}

var (
	producerOperations = map[kmsg.ACLResourceType][]string{
		kmsg.ACLResourceTypeTopic: {"write", "describe", "create"}, kmsg.ACLResourceTypeTransactionalId: {"write", "describe"},
	}
	consumerOperations = map[kmsg.ACLResourceType][]string{
		kmsg.ACLResourceTypeTopic: {"read", "describe"}, kmsg.ACLResourceTypeGroup: {"read"},
	}
)

// aclWord gives one of Kafka's constants as it is typed here.
func aclWord(value fmt.Stringer) string {
	return strings.ReplaceAll(strings.ToLower(value.String()), "_", "-")
}

// aclFlags describe ACLs to create, or filters.
type aclFlags struct {
	principals, hosts, operations    []string
	topics, groups, transactionalIDs []string
	cluster, producer, consumer      bool
	pattern, permission              string
}

func (f *aclFlags) addForCreation(cmd *cobra.Command, client *clientOptions) {
	f.pattern, f.permission = "literal", "allow"
	f.add(cmd, client, []string{"literal", "prefixed"}, []string{"allow", "deny"})
}

func (f *aclFlags) addForFilters(cmd *cobra.Command, client *clientOptions) {
	f.pattern, f.permission = "any", "any"
	f.add(cmd, client, []string{"any", "literal", "prefixed", "match"}, []string{"any", "allow", "deny"})
}

func (f *aclFlags) add(cmd *cobra.Command, client *clientOptions, patterns, permissions []string) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.principals, "principal", nil, "who, as `User:NAME`; may be repeated")
	flags.StringArrayVar(&f.hosts, "host", nil, "from which `ADDRESS` or network, or * for any; may be repeated")
	flags.StringArrayVar(&f.topics, "topic", nil, "on this `TOPIC`; may be repeated")
	flags.StringArrayVar(&f.groups, "group", nil, "on this `GROUP`; may be repeated")
	flags.StringArrayVar(&f.transactionalIDs, "transactional-id", nil, "on this transactional `ID`; may be repeated")
	flags.BoolVar(&f.cluster, "cluster", false, "on the cluster")
	flags.StringArrayVar(&f.operations, "operation", nil, "these `OPERATIONS`, such as read,describe or all")
	flags.BoolVar(&f.producer, "producer", false, "the operations that a producer needs")
	flags.BoolVar(&f.consumer, "consumer", false, "the operations that a consumer in a group needs")
	addChoiceFlag(cmd, &f.pattern, "pattern", "how the names are meant", patterns...)
	addChoiceFlag(cmd, &f.permission, "permission", "whether the operations are allowed", permissions...)
	cmd.MarkFlagsMutuallyExclusive("operation", "producer")
	cmd.MarkFlagsMutuallyExclusive("operation", "consumer")
	completeFlag(cmd, "topic", client.completeTopics())
	completeFlag(cmd, "group", client.completeGroups())
	completeFlag(cmd, "operation", cobra.FixedCompletions(allACLOperations(), cobra.ShellCompDirectiveNoFileComp))
	addJSONFlag(cmd)
}

func allACLOperations() (words []string) {
	for _, some := range aclOperations {
		words = append(words, some...)
	}
	slices.Sort(words)
	return slices.Compact(words)
}

// resources returns entries that have only a type and a name.
func (f *aclFlags) resources() (resources []aclEntry) {
	add := func(kind kmsg.ACLResourceType, names ...string) {
		for _, name := range names {
			resources = append(resources, aclEntry{ResourceType: kind, ResourceName: name})
		}
	}
	add(kmsg.ACLResourceTypeTopic, f.topics...)
	add(kmsg.ACLResourceTypeGroup, f.groups...)
	add(kmsg.ACLResourceTypeTransactionalId, f.transactionalIDs...)
	if f.cluster {
		add(kmsg.ACLResourceTypeCluster, clusterResourceName)
	}
	return resources
}

func (f *aclFlags) operationsOn(kind kmsg.ACLResourceType) (operations []kmsg.ACLOperation, err error) {
	var words []string
	for _, list := range f.operations {
		words = append(words, strings.Split(list, ",")...)
	}
	if f.producer {
		words = append(words, producerOperations[kind]...)
	}
	if f.consumer {
		words = append(words, consumerOperations[kind]...)
	}
	if len(words) == 0 && (f.producer || f.consumer) {
		return nil, usagef("--producer takes --topic and --transactional-id, and --consumer takes --topic and --group")
	}
	for _, word := range words {
		operation, err := kmsg.ParseACLOperation(word)
		if err != nil {
			return nil, usagef("an operation is %s, not %q", listChoices(allACLOperations()), word)
		}
		operations = append(operations, operation)
	}
	return operations, nil
}

// expand returns every combination of the flags, as filters.
func (f *aclFlags) expand() (entries []aclEntry, err error) {
	for _, principal := range f.principals {
		if kind, name, _ := strings.Cut(principal, ":"); kind == "" || name == "" {
			return nil, usagef("a principal looks like User:alice, not %q", principal)
		} else if kind != "User" && strings.EqualFold(kind, "User") {
			return nil, usagef("a principal's type is case-sensitive: write User:%s", name)
		}
	}
	for _, entry := range orOnly(f.resources(), aclEntry{ResourceType: kmsg.ACLResourceTypeAny}) {
		entry.Pattern, _ = kmsg.ParseACLResourcePatternType(f.pattern) // The flags take no other words.
		entry.Permission, _ = kmsg.ParseACLPermissionType(f.permission)
		if entry.ResourceType == kmsg.ACLResourceTypeCluster && entry.Pattern == kmsg.ACLResourcePatternTypePrefixed {
			entry.Pattern = kmsg.ACLResourcePatternTypeLiteral
		}
		operations, err := f.operationsOn(entry.ResourceType)
		if err != nil {
			return nil, err
		}
		for _, entry.Operation = range orOnly(operations, kmsg.ACLOperationAny) {
			for _, entry.Principal = range orOnly(f.principals, "") {
				for _, entry.Host = range orOnly(f.hosts, "") {
					entries = append(entries, entry)
				}
			}
		}
	}
	return sortACLs(entries), nil
}

func orOnly[Item any](items []Item, fallback Item) []Item {
	if len(items) == 0 {
		return []Item{fallback}
	}
	return items
}

// creations refuses ACLs that a broker would store and that could never apply.
func (f *aclFlags) creations() ([]aclEntry, error) {
	switch {
	case len(f.principals) == 0:
		return nil, usagef("say who, with --principal User:NAME")
	case len(f.resources()) == 0:
		return nil, usagef("say on what, with %s", aclResourceFlags)
	case len(f.operations) == 0 && !f.producer && !f.consumer:
		return nil, usagef("say what, with --operation, --producer or --consumer")
	case f.consumer && (len(f.topics) == 0 || len(f.groups) == 0):
		return nil, usagef("--consumer needs --topic and --group; for one without a group, give --operation read")
	case f.producer && len(f.topics) == 0:
		return nil, usagef("--producer needs --topic")
	}
	f.hosts = orOnly(f.hosts, "*")
	acls, err := f.expand()
	for _, a := range acls {
		_, addressErr := netip.ParseAddr(a.Host)
		_, networkErr := netip.ParsePrefix(a.Host)
		isLiteral := a.Pattern == kmsg.ACLResourcePatternTypeLiteral
		switch meaningful := aclOperations[a.ResourceType]; {
		case !slices.Contains(meaningful, aclWord(a.Operation)):
			return nil, usagef("an operation on a %s is %s, not %s", aclWord(a.ResourceType), listChoices(meaningful), aclWord(a.Operation))
		case a.Host != "*" && addressErr != nil && networkErr != nil:
			return nil, usagef("--host takes an IP address, a network or *; a name such as %q would match nothing", a.Host)
		case strings.HasSuffix(a.ResourceName, "*") && (!isLiteral || a.ResourceName != "*" && a.ResourceType == kmsg.ACLResourceTypeTopic):
			return nil, usagef("* is a wildcard only as a whole literal name; for a prefix, leave it out and give --pattern prefixed")
		}
	}
	return acls, err
}
