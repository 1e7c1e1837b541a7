package api_test

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/api"
)

// guard says what one use of a request needs. The table in docs/acls.md is made from these.
type guard struct {
	request, use string
	// needs must all be met, each by any one of its rights.
	needs [][]right
	// A guard has either a request of Kafka's, which is sent at each of its versions, or one of Cordwood's own.
	kafka func(*stage) kmsg.Request
	own   func(*stage, *conn) answer
	// versions is zero for all.
	versions [2]int16
	// listed is for a request that leaves out what the caller may not see, and gives no error.
	listed func(*stage) string
	// refusal replaces the error for the type of the last right in a need. outcome is what a caller with the rights gets.
	refusal, outcome *kerr.Error
}

// unguarded gives the reason why each of these requests needs no right.
var unguarded = map[string]string{
	"ApiVersions":      "a client sends it before it has signed in",
	"SaslHandshake":    "it is how a client signs in",
	"SaslAuthenticate": "it is how a client signs in",
	"DescribeCluster":  "every client needs the brokers' addresses, which Metadata gives too",
	"Identify":         "it gives only the ids of the cluster and the broker, which Metadata gives too",
}

var refusals = map[kmsg.ACLResourceType]*kerr.Error{
	onTopic: kerr.TopicAuthorizationFailed, onGroup: kerr.GroupAuthorizationFailed,
	onCluster: kerr.ClusterAuthorizationFailed, onID: kerr.TransactionalIDAuthorizationFailed,
}

func TestEveryRequestHasARefusalCase(t *testing.T) {
	names := api.RequestNames()
	for _, name := range names {
		if guarded := slices.ContainsFunc(guards, func(g guard) bool { return g.request == name }); guarded == (unguarded[name] != "") {
			t.Errorf("%s must have either a guard or a reason to need none", name)
		}
	}
	for name := range unguarded {
		if !slices.Contains(names, name) {
			t.Errorf("%s is not served", name)
		}
	}
}

// send returns the answer at each of a guard's versions, from the newest down.
func (g guard) send(s *stage, c *conn, count int) (answers []answer) {
	if g.own != nil {
		return []answer{g.own(s, c)}
	}
	key := kmsg.Key(g.kafka(s).Key())
	least, most := max(c.served[key].MinVersion, g.versions[0]), cmp.Or(g.versions[1], c.served[key].MaxVersion)
	for version := most; version >= least && len(answers) < count; version-- {
		request := g.kafka(s)
		c.at(key, version).send(request)
		response, err := c.Request(s.t.Context(), request)
		must(s.t, err)
		answers = append(answers, answerOf(response))
	}
	return answers
}

var errorCode = regexp.MustCompile(`"(?:ErrorCode|Code|code)":(-?[1-9]\d*)`)

func (a answer) errors() (names []string) {
	for _, match := range errorCode.FindAllStringSubmatch(string(a), -1) {
		code, _ := strconv.Atoi(match[1])
		names = append(names, kerr.TypedErrorForCode(int16(code)).Message)
	}
	return slices.Compact(names)
}

func (a answer) expectError(t testing.TB, want *kerr.Error) {
	t.Helper()
	if got := a.errors(); want == nil && got != nil || want != nil && !slices.Equal(got, []string{want.Message}) {
		t.Errorf("got %v, want %v, in %s", got, want, a)
	}
}

const everyVersion = 100

func TestNoOtherRightStandsInAndARefusalChangesNothing(t *testing.T) {
	s := newStage(t)
	c := s.dialAs(alice)
	for _, g := range guards {
		for _, need := range g.needs {
			t.Run(fmt.Sprint(g.title(), " without ", need), func(t *testing.T) {
				var acls []kmsg.CreateACLsRequestCreation
				for kind := range refusals {
					acls = append(acls, right{kmsg.ACLOperationAll, kind}.acl(allow))
				}
				for _, r := range need {
					acls = append(acls, r.acl(deny))
				}
				s.admin.setACLs(acls...)
				before, audited := s.state(), s.metric("cordwood_acl_refusals_total", g.request)
				for _, got := range g.send(s, c, everyVersion) {
					if g.listed == nil {
						got.expectError(t, cmp.Or(g.refusal, refusals[need[len(need)-1].kind]))
					} else if got.expectError(t, nil); strings.Contains(string(got), g.listed(s)) {
						t.Errorf("%s shows in %s", g.listed(s), got)
					}
				}
				expect(t, "the state", s.state(), before)
				expect(t, "whether it was audited", s.metric("cordwood_acl_refusals_total", g.request) > audited, g.listed == nil)
			})
		}
	}
}

func TestACallerWithoutRightsCannotTellWhatExists(t *testing.T) {
	s := newStage(t)
	c, empty := s.dialAs(bob), s.empty()
	for _, g := range guards {
		ofNothing := g.send(empty, c, everyVersion)
		for i, got := range g.send(s, c, everyVersion) {
			// The answer may repeat a name from the request, and holds nothing else that differs.
			renamed := strings.NewReplacer(empty.orders.name, s.orders.name, "-absent", "").Replace(string(ofNothing[i]))
			expect(t, g.title(), got, answer(renamed))
			if strings.Contains(string(ofNothing[i]), s.orders.name) || strings.Contains(string(got), s.deleted.name) || strings.Contains(string(got), s.mirror.name) {
				t.Errorf("%s gives away the name behind an id: %s", g.title(), ofNothing[i])
			}
		}
	}
}

func TestTheListedRightsAreEnough(t *testing.T) {
	for _, g := range guards {
		for choice := range len(slices.MaxFunc(g.needs, func(a, b []right) int { return len(a) - len(b) })) {
			t.Run(fmt.Sprint(g.title(), " ", choice), func(t *testing.T) {
				s := newStage(t)
				for _, need := range g.needs {
					s.admin.createACLs(need[min(choice, len(need)-1)].acl(allow))
				}
				got := g.send(s, s.dialAs(alice), 1)[0]
				if got.expectError(t, g.outcome); g.listed != nil && !strings.Contains(string(got), g.listed(s)) {
					t.Errorf("%s is missing from %s", g.listed(s), got)
				}
				expect(t, "audited refusals", s.metric("cordwood_acl_refusals_total"), 0)
			})
		}
	}
}

func (g guard) title() string { return strings.TrimSpace(g.request + " " + g.use) }

func (r right) String() string {
	return r.op.String() + " on " + map[kmsg.ACLResourceType]string{
		onTopic: "the topic", onGroup: "the group", onCluster: "the cluster", onID: "the transactional id",
	}[r.kind]
}

func TestManualListsTheRightsOfEveryRequest(t *testing.T) {
	manual, err := os.ReadFile("../../docs/acls.md")
	must(t, err)
	want := "| Request | Needs |\n|---|---|\n"
	for _, name := range api.RequestNames() {
		if reason := unguarded[name]; reason != "" {
			want += fmt.Sprintf("| %s | Nothing: %s |\n", name, reason)
		}
		for _, g := range guards {
			if g.request != name {
				continue
			}
			var needs []string
			for _, need := range g.needs {
				var rights []string
				for _, r := range need {
					rights = append(rights, r.String())
				}
				needs = append(needs, strings.Join(rights, " or "))
			}
			if want += fmt.Sprintf("| %s | %s", g.title(), strings.Join(needs, "; ")); g.listed != nil {
				want += ", or it is left out"
			}
			want += " |\n"
		}
	}
	if !strings.Contains(string(manual), want+"\n") {
		t.Errorf("docs/acls.md should hold this table:\n%s", want)
	}
}
