package acl

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/metadata"
)

const (
	topic = kmsg.ACLResourceTypeTopic
	allow = kmsg.ACLPermissionTypeAllow
	deny  = kmsg.ACLPermissionTypeDeny
	read  = kmsg.ACLOperationRead
	write = kmsg.ACLOperationWrite
)

var alice = Caller{"User:alice", netip.MustParseAddr("10.1.2.3")}

// rule reads "allow User:alice * READ orders", in which a name that ends in … is a prefix.
func rule(text string) metadata.ACL {
	fields := strings.Fields(text)
	acl := metadata.ACL{ResourceType: topic, PatternType: literal, Principal: fields[1], Host: fields[2], Name: fields[4]}
	if err := errors.Join(acl.Permission.UnmarshalText([]byte(fields[0])), acl.Operation.UnmarshalText([]byte(fields[3]))); err != nil {
		panic(err)
	}
	if name, isPrefix := strings.CutSuffix(acl.Name, "…"); isPrefix {
		acl.Name, acl.PatternType = name, prefixed
	}
	return acl
}

func imageOf(acls ...metadata.ACL) *metadata.Image {
	var edits []metadata.Edit
	for _, acl := range acls {
		edits = append(edits, metadata.CreateACL(acl))
	}
	image, err := metadata.NewImage().Apply(edits...)
	if err != nil {
		panic(err)
	}
	return image
}

func TestDecisions(t *testing.T) {
	const nothing, everything = "", "READ WRITE CREATE DELETE ALTER DESCRIBE DESCRIBE_CONFIGS ALTER_CONFIGS"
	for _, test := range []struct {
		rules, want  string
		allowIfNoACL bool
	}{
		{"", nothing, false},
		{"", everything, true},
		{"allow User:bob * READ other", everything, true},
		{"allow User:bob * READ or…", nothing, true},
		{"deny User:bob * READ *", nothing, true},
		{"allow User:alice * READ orders", "READ DESCRIBE", false},
		{"allow User:alice * ALTER_CONFIGS orders…", "DESCRIBE_CONFIGS ALTER_CONFIGS", false},
		{"allow User:* * CREATE *", "CREATE", false},
		{"allow User:alice * ALL order;allow User:alice * ALL *…;allow User:alice * ALL orders2…;allow Group:alice * ALL *", nothing, false},
		{"allow User:alice * ALL orders;deny User:* * ALL o…", nothing, false},
		{"allow User:alice * READ orders;deny User:alice * READ *", "DESCRIBE", false},
		{"allow User:alice * READ orders;deny User:alice * DESCRIBE *", "READ", false},
		{"allow User:alice 10.1.2.3 CREATE orders;allow User:alice 10.1.2.30 ALL orders;allow User:alice localhost ALL orders", "CREATE", false},
		{"allow User:alice 10.0.0.0/8 WRITE orders;deny User:alice 10.1.3.0/24 ALL orders;deny User:alice ::/0 ALL orders", "WRITE DESCRIBE", false},
	} {
		var acls []metadata.ACL
		for text := range strings.FieldsFuncSeq(test.rules, func(r rune) bool { return r == ';' }) {
			acls = append(acls, rule(text))
		}
		a, image := &Authorizer{allowIfNoACL: test.allowIfNoACL, superUsers: map[string]bool{"User:root": true}}, imageOf(acls...)
		var got []string
		for operation := range metadata.LastACLOperation {
			if a.Operations(image, alice, topic, "orders")&(1<<operation) != 0 {
				got = append(got, operation.String())
			}
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
		if !a.Allows(image, Caller{Principal: "User:root"}, Action{read, topic, "orders"}) {
			t.Errorf("%+v: a super user was refused", test)
		}
	}
}

func TestAnAddressMatchesInAnySpelling(t *testing.T) {
	for host, addr := range map[string]string{"0:0:0:0:0:0:0:1": "::1", "::1": "::1", "10.1.2.3": "::ffff:10.1.2.3", "fe80::/10": "fe80::1%eth0"} {
		if !hostMatches(host, netip.MustParseAddr(addr)) {
			t.Errorf("%s does not match %s", host, addr)
		}
	}
}

func names(least, most int) *rapid.Generator[string] {
	return rapid.StringOfN(rapid.SampledFrom([]rune("aab*")), least, most, -1)
}

func someACLs(t *rapid.T) []metadata.ACL {
	acls := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) metadata.ACL {
		return metadata.ACL{
			ResourceType: rapid.SampledFrom([]kmsg.ACLResourceType{topic, topic, kmsg.ACLResourceTypeGroup}).Draw(t, "type"),
			Name:         names(1, 3).Draw(t, "name"),
			PatternType:  rapid.SampledFrom([]kmsg.ACLResourcePatternType{literal, prefixed}).Draw(t, "pattern"),
			Principal:    rapid.SampledFrom([]string{alice.Principal, everyone, "User:bob"}).Draw(t, "principal"),
			Host:         rapid.SampledFrom([]string{"*", "10.1.2.3", "10.9.9.9"}).Draw(t, "host"),
			Operation:    rapid.SampledFrom([]kmsg.ACLOperation{read, write, kmsg.ACLOperationAll}).Draw(t, "operation"),
			Permission:   rapid.SampledFrom([]kmsg.ACLPermissionType{allow, allow, deny}).Draw(t, "permission"),
		}
	}), 0, 20).Draw(t, "acls")
	// Some patterns have too many to read through.
	for _, crowded := range acls[:len(acls)/4] {
		for i := range 20 {
			crowded.Principal = fmt.Sprint("User:", i)
			acls = append(acls, crowded)
		}
	}
	return acls
}

func covers(acl metadata.ACL, name string) bool {
	if acl.PatternType == prefixed {
		return strings.HasPrefix(name, acl.Name)
	}
	return acl.Name == name || acl.Name == "*"
}

// plainlyMayWrite reads every ACL.
func plainlyMayWrite(acls []metadata.ACL, kind kmsg.ACLResourceType, name string, allowIfNoACL bool) bool {
	guarded, said := false, map[kmsg.ACLPermissionType]bool{}
	for _, acl := range acls {
		if acl.ResourceType == kind && covers(acl, name) {
			guarded = true
			if (acl.Principal == alice.Principal || acl.Principal == everyone) && acl.Host != "10.9.9.9" && acl.Operation != read {
				said[acl.Permission] = true
			}
		}
	}
	return said[allow] && !said[deny] || !guarded && allowIfNoACL
}

func TestSearchesAgreeWithReadingEveryACL(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		acls, a := someACLs(t), &Authorizer{allowIfNoACL: rapid.Bool().Draw(t, "open")}
		image := imageOf(acls...)
		for _, kind := range []kmsg.ACLResourceType{topic, kmsg.ACLResourceTypeGroup} {
			for _, name := range rapid.SliceOfN(names(0, 4), 20, 20).Draw(t, "names") {
				if got := a.Allows(image, alice, Action{write, kind, name}); got != plainlyMayWrite(acls, kind, name, a.allowIfNoACL) {
					t.Fatalf("%s %q: got %t", kind, name, got)
				}
				found, _ := Filter{kind, &name, kmsg.ACLResourcePatternTypeMatch, nil, nil, kmsg.ACLOperationAny, kmsg.ACLPermissionTypeAny}.Find(image)
				want := slices.DeleteFunc(slices.Collect(image.ACLs()), func(acl metadata.ACL) bool { return acl.ResourceType != kind || !covers(acl, name) })
				if !slices.Equal(found, want) {
					t.Fatalf("MATCH %q found %v, want %v", name, found, want)
				}
			}
			// No ACL has a z, so these are all the names that the ACLs can tell apart.
			candidates := []string{"z"}
			for _, acl := range acls {
				candidates = append(candidates, acl.Name, acl.Name+"z")
			}
			want := slices.ContainsFunc(candidates, func(name string) bool { return plainlyMayWrite(acls, kind, name, a.allowIfNoACL) })
			if got := a.AllowsSome(image, alice, write, kind); got != want {
				t.Fatalf("some %s: got %t", kind, got)
			}
		}
		for _, acl := range acls {
			found, _ := Filter{acl.ResourceType, &acl.Name, acl.PatternType, &acl.Principal, &acl.Host, acl.Operation, acl.Permission}.Find(image)
			if !slices.Equal(found, []metadata.ACL{acl}) {
				t.Fatalf("the filter for %v found %v", acl, found)
			}
		}
	})
}

// crowd returns ACLs for tenants that each have a prefix, a topic, and a place on the wildcard.
func crowd(count int) (acls []metadata.ACL) {
	for i := 0; len(acls) < count; i++ {
		tenant := metadata.ACL{ResourceType: topic, Principal: fmt.Sprint("User:tenant", i), Host: "*", Operation: write, Permission: allow}
		own, one, every := tenant, tenant, tenant
		own.PatternType, own.Name = prefixed, fmt.Sprint("tenant", i, ".")
		one.PatternType, one.Name, one.Host = literal, fmt.Sprint("tenant", i, ".orders"), "10.0.0.0/8"
		every.PatternType, every.Name, every.Operation = literal, "*", kmsg.ACLOperationDescribe
		acls = append(acls, own, one, every)
	}
	return acls[:count]
}

func TestLimitsHoldAndDeletingMakesRoom(t *testing.T) {
	long := rule("allow User:alice * READ " + strings.Repeat("x", 4096))
	for name, acls := range map[string][]metadata.ACL{"count": crowd(metadata.MaxACLs), "bytes": crowd(6120)} {
		for i := 0; name == "bytes" && i < len(acls); i++ {
			acls[i] = long
			acls[i].Principal = fmt.Sprintf("User:%010d", i)
		}
		full := imageOf(acls...)
		if _, err := full.Apply(metadata.CreateACL(long)); !errors.Is(err, kerr.PolicyViolation) {
			t.Errorf("%s: one more gave %v", name, err)
		}
		if _, err := full.Apply(metadata.CreateACL(acls[1]), metadata.DeleteACL(acls[0]), metadata.CreateACL(long)); err != nil {
			t.Errorf("%s: a repeat, and one in place of another, gave %v", name, err)
		}
	}
}

func TestADecisionAllocatesNothing(t *testing.T) {
	a, err := Open(config.ACL{Enabled: true}, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	image, tenant := imageOf(crowd(300)...), Caller{"User:tenant7", alice.Addr}
	if count := testing.AllocsPerRun(10, func() {
		if !a.Check(image, tenant, "Produce", Action{write, topic, "tenant7.orders"}) {
			t.Error("refused")
		}
	}); count != 0 {
		t.Errorf("%v allocations", count)
	}
}

func BenchmarkAllows(b *testing.B) {
	for _, count := range []int{30, 100_000} {
		a, image, tenant := new(Authorizer), imageOf(crowd(count)...), Caller{"User:tenant7", alice.Addr}
		b.Run(fmt.Sprint("acls=", count), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if !a.Allows(image, tenant, Action{write, topic, "tenant7.orders"}) {
					b.Fatal("refused")
				}
			}
		})
		b.Run(fmt.Sprint("some/acls=", count), func(b *testing.B) {
			for b.Loop() {
				if a.AllowsSome(image, alice, write, topic) {
					b.Fatal("allowed")
				}
			}
		})
	}
}
