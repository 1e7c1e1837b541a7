package adopt_test

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/adopt"
	"github.com/cordwood/cordwood/internal/metadata"
)

var (
	alicesACL = metadata.CreateACL{
		ResourceType: kmsg.ACLResourceTypeTopic, Name: "orders", PatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:alice", Host: "*", Operation: kmsg.ACLOperationRead, Permission: kmsg.ACLPermissionTypeAllow,
	}
	alicesQuota = metadata.SetQuota{Entity: metadata.QuotaEntity{User: metadata.QuotaName{Name: "alice"}}, Key: metadata.ProducerByteRate, Value: 1e6}
)

// expectAlice checks for all that the fixtures gave alice, and for nothing of what bob had and lost.
func (s *site) expectAlice(access metadata.Access) {
	s.Helper()
	if len(access.Credentials) != 1 {
		s.Fatalf("there are %d credentials", len(access.Credentials))
	}
	salt := access.Credentials[0].Salt
	salted, err := pbkdf2.Key(sha256.New, "test", salt, 4096, sha256.Size)
	s.check(err)
	want := metadata.Access{
		ACLs: []metadata.CreateACL{alicesACL}, Quotas: []metadata.SetQuota{alicesQuota},
		Credentials: []metadata.SetCredential{metadata.NewCredential("alice", "SCRAM-SHA-256", 4096, salt, salted)},
	}
	if !reflect.DeepEqual(access, want) {
		s.Errorf("got %+v, want %+v", access, want)
	}
}

func TestACLsUsersAndQuotasCarryOver(t *testing.T) {
	for _, release := range releases {
		s := newSite(t, release, "killed")
		delete(s.settings, "authorizer.class.name")
		s.expectSaid(s.adopt(), "until authorizer.class.name is set")
		s.expectAlice(s.image().Access())
	}
}

// When Kafka replays, in one step, a new credential and the removal of another user's that leaves the
// mechanism without users, it can lose the new one. It did at its second start here, and wrote a snapshot so.
func TestACredentialThatKafkaItselfHasLostStaysLost(t *testing.T) {
	s := newSite(t, newKafka, "returned")
	snapshot := s.find(s.log + "/*.checkpoint")
	const alicesCredentialRecord = "\x01\x0b\x00\x06alice"
	if strings.Contains(s.files(s.log)[snapshot], alicesCredentialRecord) {
		t.Fatal("the snapshot has the credential")
	}
	if report := s.adopt(); report.Credentials != 0 || report.ACLs != 1 || report.Quotas != 1 {
		t.Errorf("got %+v", report)
	}

	s = newSite(t, newKafka, "returned")
	s.check(s.disk.Remove(snapshot))
	s.adopt()
	s.expectAlice(s.image().Access())
}

func TestChangesToAccessAreListedInBothDirections(t *testing.T) {
	s := newSite(t, newKafka, "killed")
	s.adopt()
	store, err := metadata.Open(metadata.Options{Dirs: []string{"/one", "/two"}, FS: s.disk})
	s.check(err)
	carolsACL, raised := alicesACL, alicesQuota
	carolsACL.Principal, raised.Value = "User:carol", 2e6
	_, err = store.Commit(carolsACL, raised, metadata.DeleteCredential{User: "alice", Mechanism: "SCRAM-SHA-256"})
	s.check(err, store.Close())
	report, err := s.run(adopt.Options{DryRun: true})
	s.check(err)
	s.expectSaid(report, `"User:carol" from "*" is unknown to Kafka`, `of user "alice" was changed`, `credential of user "alice" was removed`)

	s.write(s.log+"/quorum-state", `{"leaderEpoch":9}`)
	s.expectSaid(s.adopt(), `"User:carol" from "*" is dropped`, `of user "alice" is replaced`, `credential of user "alice" is added`)
	s.expectAlice(s.image().Access())
}
